"""A user's script for release 0.1.0: every Python name and argument. Later releases run it unchanged.

It holds whichever model the default preset is, and however messages are worded.
"""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from matplotlib.figure import Figure
from pyro import poutine
from pyro.distributions import Laplace, Normal
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from scipy import sparse

import csefe_pyro as cs
from csefe_pyro.testing import check_prior
from tests.release import parts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PARTS = Path(parts.__file__)
QUICK = {"dim": 3, "epochs": 1, "progress": False}
BASKET = ["a0", "a1", "b2"]


@pytest.fixture(scope="module")
def default(train, valid):
    return cs.fit(train=train, valid=valid, epochs=2, names={"a0": "Apples"}, device="cpu", progress=False)


@pytest.fixture(scope="module")
def paper(train, valid):
    return cs.fit(train, valid=valid, preset="paper", **QUICK)


@pytest.fixture
def batch(valid):
    return next(iter(valid.batches(seed=0, batch_pairs=2000, zero_weight=0.5, max_zeros=4, device="cpu")))


def cells(data):
    return {(str(row), item): value for row, item, value in data.to_frame().itertuples(index=False)}


def assert_answers(fit, rows):
    assert -10 < fit.evaluate(rows, draws=8)["log_likelihood"] < 0
    assert fit.complete(BASKET)["probability"].between(0, 1).all()
    assert fit.explain(BASKET, "a2")["probability"].between(0, 1 + 1e-5).all()


def test_reading(tmp_path):
    path = tmp_path / "sales.txt"
    lines = ["id|what|n", "1|thé|2,5", "1|thé|9", "1|jam|X", "1|oats|1", "2|thé|-1", "2||1", "3|jam|4"]
    path.write_text("\n".join(lines), encoding="cp1252")
    data = cs.read(
        path=path, layout="long", row="id", item="what", value="n", sep="|", header=True, decimal=",",
        encoding="cp1252", duplicates="max", negative="drop", missing="drop", uncounted=3,
        min_value=2, shift=-1, cap=5, presence=False, min_item_rows=1, min_row_items=2,
    )  # fmt: skip
    assert cells(data) == {("1", "thé"): 5, ("1", "jam"): 2}
    assert cells(cs.read(path, **data.reading)).items() >= cells(data).items()
    assert data.fingerprint() != data.align(["jam"])[0].fingerprint()
    assert data.notes
    assert "thé" in data.locate(cell=int(data.matrix.data.argmax()))
    assert len(cs.trips()) == 20_000


def test_datasets(train):
    frame = pd.DataFrame({"site": ["n", "n"], "bird": ["jay", "owl"], "seen": [2, "X"]})
    matrix, rows, items = sparse.csr_array([[2.0, 1.0]]), ["n"], ["jay", "owl"]
    for data in [
        cs.Dataset(matrix=matrix, rows=rows, items=items),
        cs.Dataset.from_frame(
            frame=frame, layout="long", row="site", item="bird", value="seen",
            duplicates="last", negative="drop", missing="drop", uncounted=1,
        ),
        cs.Dataset.from_frame(pd.DataFrame([[2, 1]], rows, items), layout="wide"),
        cs.Dataset.from_sparse(
            matrix=matrix, rows=rows, items=items, duplicates="max", negative="drop", missing="drop"
        ),
        cs.Dataset.from_baskets(
            baskets=[["jay", "owl", "jay"]], rows=rows, duplicates="sum", negative="error", missing="error"
        ),
    ]:  # fmt: skip
        assert cells(data) == {("n", "jay"): 2, ("n", "owl"): 1}
        assert (list(data.rows), list(data.items), list(data.lengths)) == (rows, items, [2])
    prepared = data.prepare(min_value=2, shift=1, cap=2, presence=True, min_item_rows=1, min_row_items=1)
    assert cells(prepared) == {("n", "jay"): 1}
    aligned, dropped = data.align(items=["owl", "emu"])
    assert (list(aligned.items), dropped["jay"]) == (["owl", "emu"], 1)
    split = train.take(positions=range(100)).split(valid=0.2, test=0.1, seed=1, by=np.arange(100) // 2)
    assert [len(part) for part in split] == [70, 20, 10]


def test_errors(train):
    assert issubclass(cs.InputError, ValueError)
    assert issubclass(cs.TrainingError, RuntimeError)
    with pytest.raises(cs.InputError):
        cs.fit(train, dim=0)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_answers(name, request, valid):
    fit = request.getfixturevalue(name)
    assert isinstance(fit, cs.Fit)
    assert isinstance(fit.model, cs.CSEFE)
    assert fit.model.rho.shape == fit.model.alpha.shape == (len(fit.model.intercept), fit.options["dim"])
    assert (fit.finished, type(fit.notes), type(fit.reading), type(fit.names)) == (True, list, dict, dict)
    assert {"objective", "validation", "learning_rate", "seconds", "cpu_seconds"} <= set(fit.history)
    assert {"rows", "items", "dim", "likelihood", "guide", "epochs", "best_epoch"} <= set(fit.summary().index)
    scores = fit.evaluate(data=valid, ranking=True, zero_weight=1, draws=8)
    assert np.isfinite(scores[["log_likelihood", "standard_error", "recall_at_10", "mrr"]].astype(float)).all()
    assert list(scores[["unknown_items", "unknown_nonzeros", "targets_without_context"]]) == [0, 0, 0]
    assert fit.complete(baskets=[BASKET, {"c0": 2}], top=3)["probability"].index.nlevels == 2
    assert len(fit.complete(valid.take([0, 1]), top=3)) == 6
    explained = fit.explain(baskets=BASKET, target="a2", value=2, guide=True)
    assert sorted(explained.index) == BASKET
    assert {"probability", "error", "prior", "score", "guide"} <= set(explained)
    assert fit.similar(items=["a0", "b0"], top=2, by="alpha")["similarity"].index.names == ["query", "item"]
    assert fit.pairs(top=2, repel=True)["score"].index.names == ["item", "other"]
    assert np.array_equal(fit.vectors(by="alpha"), fit.model.alpha.detach())


def test_comparing_and_tuning(default, paper, train, valid, tmp_path):
    table = cs.compare(fits={"new": default, "old": paper}, data=valid, ranking=True, zero_weight=1, draws=8)
    assert table.index.names == ["measure", "run"]
    assert {"value", "standard_error", "difference", "difference_error"} <= set(table)
    best, trials = cs.tune(
        train=train, valid=valid, seconds=1e-3, measure="log_likelihood", out=tmp_path, overwrite=True, progress=False
    )
    assert len(trials["log_likelihood"]) == len(pd.read_csv(tmp_path / "tuning.csv")) == 1
    assert cs.load(tmp_path).vectors().equals(best.vectors())


def test_saving_and_exporting(default, tmp_path):
    default.save(folder=tmp_path / "run", overwrite=True)
    loaded = cs.load(folder=tmp_path / "run", device="cpu")
    assert loaded.complete(["Apples"]).equals(default.complete(["a0"]))
    for ending in ("npz", "csv", "txt"):
        loaded.export(path=tmp_path / f"out.{ending}", by="alpha", space="~", overwrite=True)
    with np.load(tmp_path / "out.npz") as arrays:
        assert {"items", "rho", "alpha", "intercept", "parts"} <= set(arrays)
    assert len(pd.read_csv(tmp_path / "out.csv")) == 16
    assert (tmp_path / "out.txt").read_text(encoding="utf-8").split()[:2] == ["16", str(default.options["dim"])]


def test_diagnostics(default, valid, tmp_path):
    rows = valid.take(range(6))
    found = default.diagnose(data=rows, targets=10, draws=50, seed=1)
    assert isinstance(found, cs.Diagnosis)
    assert {"gap", "prior_gap", "ess", "pareto_k", "predicted_over_observed", "dispersion"} <= set(found.summary.index)
    assert {"log_marginal", "elbo", "gap", "distance", "prior_size", "posterior_size"} <= set(found.targets)
    assert {"predicted", "observed", "ratio", "error"} <= set(found.calibration)
    assert (type(found.warnings), type(found.notes)) == (dict, list)
    again = default.report(data=rows, path=tmp_path / "page.html", overwrite=True, targets=10, draws=50, seed=1)
    assert again.calibration.equals(found.calibration)
    assert "<html" in (tmp_path / "page.html").read_text(encoding="utf-8")
    draws = default.to_arviz(data=rows, targets=10, draws=50, seed=1)
    assert {"selection", "selection_size"} <= set(draws.posterior) & set(draws.prior)
    assert {"log_p", "log_q"} <= set(draws.sample_stats)
    for group in ("log_likelihood", "posterior_predictive", "prior_predictive", "observed_data"):
        assert "value" in draws[group]
    assert {"row", "item", "context_size", "pair_target", "context_item", "score"} <= set(draws.constant_data)


def test_plots(default, valid):
    rows, axes = valid.take(range(3)), list(Figure().subplots(7))
    assert axes == [
        cs.plots.training(fit=default, ax=axes[0]),
        cs.plots.explanation(fit=default, basket=BASKET, target="a2", value=1, ax=axes[1]),
        cs.plots.selection_size(fit=default, data=rows, ax=axes[2]),
        cs.plots.guide_vs_exact(fit=default, data=rows, ax=axes[3]),
        cs.plots.calibration(fit=default, data=rows, ax=axes[4]),
        cs.plots.rootogram(fit=default, data=rows, ax=axes[5]),
        cs.plots.item_map(fit=default, by="alpha", ax=axes[6]),
    ]
    assert all(ax.has_data() for ax in axes)


@pytest.mark.parametrize(
    "options",
    [
        {"likelihood": "binomial", "trials": 3, "prior": "none", "pooling": 0.5, "size_effect": False},
        {"likelihood": "beta-binomial", "prior": "affinity", "guide": "tilted", "context_values": "log"},
        {"likelihood": "negative-binomial", "prior": "constrained", "beta": 2, "guide": "exact", "penalty": 3},
        {"likelihood": "poisson", "guide": "prior", "zero_weight": 0.5, "max_zeros": 5, "batch_pairs": 2000},
        {"likelihood": "hurdle", "objective": "importance", "particles": 3, "guide": "binning"},
        {"likelihood": "hurdle-lognormal", "objective": "marginal", "learning_rate": 0.01, "patience": 1, "seed": 3},
        {"likelihood": "bernoulli", "objective": "elbo", "baseline": "learned"},
        {"baseline": "none", "particles": 1, "beta": math.inf},
    ],
    ids=lambda options: options.get("likelihood"),
)
def test_options_by_name(options, valid):
    rows = valid.prepare(cap=1 if options.get("likelihood") == "bernoulli" else 3)
    fit = cs.fit(rows, preset="recommended", **options, **QUICK)
    assert {name: fit.options[name] for name in options} == options
    assert_answers(fit, rows)


def test_training_with_things_of_your_own(valid, tmp_path):
    def loss(model, guide, batch):
        return cs.ImportanceLoss(particles=2)(model, guide, batch)

    optim, stop = pyro.optim.Adam({"lr": 0.01}), [lambda fit: len(fit.history) == 2]
    fit = cs.fit(valid, optim=optim, loss=loss, callbacks=stop, dim=3, epochs=9)
    assert len(fit.history) == 2
    cs.fit(valid, warm_start=fit, epochs=1, out=tmp_path, overwrite=True)
    assert len(cs.fit(valid, warm_start=fit, epochs=2, out=tmp_path, resume=True).history) == 2


def test_stock_pyro(batch, valid, tmp_path):
    prior = cs.ConstrainedBernoulliPrior(beta=2, pi=0.4)
    assert prior.pi == pytest.approx(0.4)
    model = cs.CSEFE(
        items=valid.items, dim=3, likelihood=cs.Poisson(), prior=prior, penalty=2, vector_prior=Laplace(0.0, 0.5),
        pooling=0.5, size_effect=True, context_values="log", seed=1,
    )  # fmt: skip
    model.prepare(data=valid)
    part = cs.BinningGuide(bins=8, width=0.2, hidden=(6, 4), spacing=0.4, extra_inputs=False, gradient_share=1)
    guide = part.bind(model=model)
    for used, loss in [
        (guide, TraceGraph_ELBO(max_plate_nesting=1)),
        (cs.BoundGuide(guide=cs.TiltedGuide(hidden=(4,)), model=model), cs.ELBO(particles=2, baseline="leave-one-out")),
        (cs.ExactGuide().bind(model), cs.ImportanceLoss()),
        (cs.PriorGuide().bind(model), cs.ELBO()),
        (None, cs.MarginalLoss(particles=4)),
    ]:
        before = model.rho.detach().clone()
        assert math.isfinite(SVI(model, used, pyro.optim.Adam({"lr": 0.01}), loss).step(batch))
        assert not torch.equal(model.rho, before)
    assert {"targets", "selection", "value", "parameter_prior"} <= set(poutine.trace(model).get_trace(batch).nodes)
    draws = Predictive(model, guide=guide, num_samples=2, return_sites=["value"])(batch, observe=False)
    assert draws["value"].numel() == 2 * len(batch)
    cs.Fit(model=model, guide=guide, zero_weight=0.5).save(tmp_path)
    assert_answers(cs.load(tmp_path, vector_prior=Laplace(0.0, 0.5)), valid)


def test_built_parts(batch, valid):
    predictor = torch.zeros(2, len(batch))
    for likelihood in [
        cs.Poisson(), cs.NegativeBinomial(), cs.Bernoulli(), cs.Binomial(trials=4), cs.BetaBinomial(trials=4),
        cs.Hurdle(trials=None), cs.HurdleLogNormal(),
    ]:  # fmt: skip
        law = cs.CSEFE(valid.items, 2, likelihood).likelihood.forward(predictor=predictor, batch=batch)
        assert isinstance(likelihood, cs.Likelihood)
        assert (law.log_prob(torch.zeros(len(batch))) < 0).sum() == predictor.numel()
    for prior in (cs.NoSelection(), cs.AffinityPrior(beta=2, pi=0.3, rank=2, scale=1), cs.ConstrainedBernoulliPrior()):
        law = cs.CSEFE(valid.items, 2, prior=prior).prior(batch)
        assert isinstance(law, cs.SubsetDistribution)
        mass = law.log_prob(law.enumerate_support(expand=False)).exp()
        torch.testing.assert_close(mass.sum(0), torch.ones(len(batch)))
    sizes = prior.size_log_prob(context_size=batch.context_size, width=batch.width).exp()
    torch.testing.assert_close(sizes @ torch.arange(1.0, batch.width + 1), law.mean.sum(-1))
    assert law.log_mass(value=law.draw(shape=law.shape())).isfinite().all()
    table = cs.OneDraw(Normal(torch.zeros(4, 2), 1.0))
    assert table.support.check(table.rsample(sample_shape=torch.Size())).all()


def test_the_pieces_of_a_model(paper):
    batch = cs.Batch(
        pool_items=torch.tensor([[0, 1, 2]]), pool_values=torch.tensor([[1.0, 2, 1]]), item=torch.tensor([0, 5]),
        value=torch.tensor([1.0, 0]), weight=torch.ones(2), pool=torch.tensor([0, 0]), left_out=torch.tensor([0, -1]),
        depth=2, leading=1, scale=1.0, row=None, touched=None, labels=None,
    )  # fmt: skip
    assert (batch.width, batch.pool_size.tolist(), batch.context_size.tolist()) == (3, [3], [2, 3])
    assert batch.take(targets=torch.tensor([1])).context_items.tolist() == [[0, 1, 2]]
    assert torch.equal(batch.from_grid(grid=batch.to_grid(of_targets=batch.value)), batch.value)
    model, guide, whole = paper.model, paper.guide, batch.mask.float()
    with model.answering():
        rho, alpha = model.vectors(batch=batch)
        assert torch.equal(model.forward(batch=batch, observe=True), batch.value)
    torch.testing.assert_close(batch.prior_term(table=rho, log_density=torch.square), rho.square().sum())
    contexts = batch.lookup(table=alpha, items=batch.pool_items) * batch.pool_values[..., None]
    dense = batch.dot(of_targets=rho[batch.item], of_pools=contexts) * whole
    torch.testing.assert_close(model.scores(batch=batch, rho=rho, alpha=alpha).dense * whole, dense)
    pooled = cs.Scores(batch=batch, rho=rho, alpha=contexts, pooling=1.0).pool(selection=whole)
    evidence = cs.Evidence(model=model, batch=batch, vectors=guide.part.vectors(model=model, batch=batch))
    torch.testing.assert_close(evidence.predictor(selection=whole), model.intercepts(batch=batch) + pooled)
    torch.testing.assert_close(
        evidence.typical_size, evidence.mean_prior_logit.sigmoid() * batch.context_size, atol=1, rtol=0
    )
    assert evidence.prior.log_prob(whole).isfinite().all()
    torch.testing.assert_close(guide.posterior(evidence=evidence).mean, guide.part.forward(evidence=evidence).mean)


def test_checks_of_your_own_parts():
    cs.testing.check_prior(prior=f"{PARTS}:PickOne")
    cs.testing.check_likelihood(likelihood=parts.Failures)
    cs.testing.check_guide(guide=parts.Weighing(), prior=parts.CommonFirst)

    class Careless(cs.Prior):
        def forward(self, batch):
            return cs.ConstrainedBernoulli(torch.zeros(batch.mask.shape))

    with pytest.raises(AssertionError):
        check_prior(Careless)


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("prior", "PickOne", {"objective": "marginal"}),
        ("prior", "PickOne", {"guide": "exact"}),
        ("prior", "CommonFirst", {}),
        ("likelihood", "Failures", {}),
        ("guide", "Weighing", {}),
        ("guide", "Blurring", {}),
        ("guide", "Blurring", {"preset": "paper"}),
    ],
)
def test_a_part_of_your_own_trains_answers_and_reloads(kind, name, options, valid, tmp_path):
    own = {kind: f"{PARTS}:{name}"}
    fit = cs.fit(valid, out=tmp_path, **own, **options, **QUICK)
    assert fit.options[kind] == name
    assert_answers(fit, valid)
    loaded = cs.load(tmp_path, prior=own.get("prior"), likelihood=own.get("likelihood"), guide=own.get("guide"))
    assert loaded.complete(BASKET).equals(fit.complete(BASKET))


def test_a_support_in_words_refuses_a_guide_with_another(valid):
    with pytest.raises(cs.InputError):
        cs.fit(valid, prior=parts.PickOne(), guide="binning", **QUICK)


def test_a_model_of_your_own_and_a_guide_over_its_vectors(batch, valid, tmp_path):
    model, guide = parts.Softened(valid.items), parts.Blurring()
    guide.bind(model)
    assert {"rho", "alpha"} <= set(poutine.trace(model).get_trace(batch).nodes)
    start = guide.log_scale["rho"].table.detach().clone()
    fit = cs.fit(valid, model=model, guide=guide, epochs=2, out=tmp_path)
    assert fit.model is model
    assert model.gain != 1
    assert not torch.equal(guide.log_scale["rho"].table, start)
    assert_answers(fit, valid)
    loaded = cs.load(tmp_path, model=f"{PARTS}:Softened", guide=parts.Blurring)
    assert loaded.explain(BASKET, "a2").equals(fit.explain(BASKET, "a2"))
