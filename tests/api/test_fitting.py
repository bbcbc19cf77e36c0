import math

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI, TraceGraph_ELBO

import csefe_pyro as cs
from csefe_pyro.api.presets import build_model
from csefe_pyro.data.value_kinds import pick_likelihood
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.training import Trainer
from tests.simulate import random_rows, themed_baskets

QUICK = {"dim": 4, "device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def small():
    return themed_baskets(200, themes=4, size=5).split(valid=0.2, test=0)[:2]


@pytest.mark.parametrize(
    ("preset", "prior"),
    [(None, cs.Callers), ("pooled", cs.ConstrainedBernoulliPrior), ("paper", cs.ConstrainedBernoulliPrior)],
)
def test_each_preset_runs_through_svi_and_tracegraph_elbo(small, monkeypatch, preset, prior):
    steps, stepped, surrogate, step = [], [], TraceGraph_ELBO._loss_and_surrogate_loss, SVI.step
    monkeypatch.setattr(TraceGraph_ELBO, "_loss_and_surrogate_loss", lambda *a: steps.append(a) or surrogate(*a))
    monkeypatch.setattr(SVI, "step", lambda svi, batch: stepped.append(batch) or step(svi, batch))
    fit = cs.fit(small[0], preset=preset, epochs=1, **QUICK)
    assert stepped and stepped == [batch for _, _, _, (batch,), _ in steps][-len(stepped) :]
    assert all(guide is fit.guide for _, _, guide, *_ in steps)
    assert any(batch.open for batch in stepped) == (preset is None)
    assert isinstance(fit.guide.part, cs.BinningGuide)
    assert type(fit.model.prior) is prior


@pytest.mark.parametrize("setting", [{"beta": 3}, {"prior": "none"}, {"likelihood": "hurdle"}])
def test_a_setting_of_the_papers_model_selects_it_and_says_so(small, setting):
    preset = "pooled" if "likelihood" in setting else "paper"
    fit = cs.fit(small[0], epochs=1, **setting, **QUICK)
    same = cs.fit(small[0], epochs=1, **setting | {"preset": preset}, **QUICK)
    assert f"Used the {preset} preset" in fit.notes[0]
    assert type(fit.model) is cs.CSEFE and fit.vectors().equals(same.vectors())
    with pytest.raises(cs.InputError, match="Use `preset='pooled'`"):
        cs.fit(small[0], preset="recommended", **setting, **QUICK)


def test_a_setting_that_both_models_have_keeps_the_default(small):
    fit = cs.fit(small[0], epochs=1, penalty=3, pooling=0.5, trials=4, context_values="log", **QUICK)
    assert type(fit.model) is cs.Causes
    assert fit.options.items() >= {"penalty": 3, "pooling": 0.5, "trials": 4, "likelihood": "ratings"}.items()


@pytest.mark.parametrize(
    ("scores", "ends"),
    [
        ([-3, -1, -1.1, -1.2, -1.3], True),
        ([-3, -1, -1.3, -1.1, -1.1001], False),
        ([-3, -1, -1.3, -1.1, -1.2, -1.1, -1.05], True),
    ],
)
def test_a_lucky_epoch_ends_training_only_once_the_rate_is_low(small, scores, ends):
    record = cs.Fit(cs.CSEFE(small[0].items, 2), cs.BinningGuide()).record
    record.epochs = [{"validation": s, "stalled": s <= max(scores[:at], default=-9)} for at, s in enumerate(scores)]
    assert Trainer(record, *small, Team(torch.device("cpu"))).finished == ends


def test_the_same_seed_gives_the_same_fit(small):
    first, again, other = (cs.fit(small[0], epochs=2, seed=seed, **QUICK).vectors() for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_global_state_is_left_as_it_was(small, tmp_path):
    mine = pyro.param("csefe_model.rho", torch.ones(2))

    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        validation = pyro.infer.is_validation_enabled(), torch.distributions.Distribution._validate_args
        return generators, validation, torch.get_num_threads(), list(pyro.get_param_store())

    before = state()
    cs.fit(small[0], valid=small[1], epochs=1, baseline="learned", out=tmp_path, **QUICK)
    fit = cs.load(tmp_path)
    fit.evaluate(small[1], ranking=True, draws=10), fit.complete("0-0"), fit.explain(["0-0", "1-1"], "0-1")
    assert state() == before
    assert pyro.param("csefe_model.rho") is mine


def test_early_stopping_keeps_the_best_epoch():
    train, valid, _ = random_rows([6] * 60, items=30).split(valid=0.3, test=0)
    kept = []
    options = {"preset": "paper", "penalty": 0.01, "learning_rate": 0.1, "patience": 2}
    fit = cs.fit(train, valid=valid, callbacks=[lambda fit: kept.append(fit.vectors())], **options, **QUICK)
    best = fit.summary().best_epoch
    assert best < len(fit.history) <= best + 2
    assert fit.vectors().equals(kept[best - 1])


def test_a_users_optimiser_loss_and_callback_are_used(small):
    calls = []

    def loss(model, guide, batch):
        calls.append(batch)
        return cs.ImportanceLoss(2)(model, guide, batch)

    model = cs.CSEFE(small[0].items, 4)
    start, still = model.rho.detach().clone(), pyro.optim.SGD({"lr": 0.0})
    fit = cs.fit(small[0], model, optim=still, loss=loss, epochs=9, callbacks=[lambda fit: len(fit.history) == 2])
    assert calls and len(fit.history) == 2
    assert torch.equal(fit.model.rho.cpu(), start)


def test_what_was_decided_and_left_out_is_said(capsys):
    fit = cs.fit(random_rows([1] * 4 + [3] * 96, items=8, highest=1), patience=1, dim=2, callbacks=[lambda _: True])
    said = capsys.readouterr().err
    assert said.splitlines() == fit.notes
    assert "presence likelihood, because every value is 1" in said
    assert "Held out a tenth of the rows (10)" in said
    assert "with no context" in said


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1] * 50, ("bernoulli", None)),
        ([1] * 400 + [2] * 60 + [3] * 9, ("hurdle", None)),
        ([1, 2, 3, 4, 5] * 40, ("hurdle", 5)),
        ([0.5, 4.0], ("hurdle-lognormal", None)),
    ],
)
def test_the_likelihood_follows_the_values(values, expected):
    pooled = build_model("pooled", {"dim": 2}, cs.Dataset.from_baskets([["a", "b"]]), np.array(values, float), 0)[0]
    assert (pooled.likelihood.name, pooled.options.get("trials")) == expected
    under_causes = {("bernoulli", None): "presence", ("hurdle", None): "counts", ("hurdle", 5): "ratings"}
    assert pick_likelihood(np.array(values, float))[:2] == (under_causes.get(expected, "amounts"), expected[1])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (random_rows([3] * 20, 9, highest=5), {"likelihood": "binomial", "preset": "paper"}, "up to 3.*trials=5"),
        (random_rows([3] * 20, 9, highest=5), {"likelihood": "bernoulli"}, "train with a likelihood for counts"),
        (cs.Dataset.from_baskets([{"a": 0.5, "b": 1}]), {"likelihood": "poisson"}, "item 'a'.*hurdle-lognormal"),
        (random_rows([1] * 20, 9), {}, "no item ever has a context"),
        (random_rows([3] * 20, 9), {"device": "cuda:99"}, "device='cpu'"),
        (random_rows([3] * 20, 9), {"objective": "marginal", "guide": "binning"}, "uses no guide"),
        (random_rows([13] * 20, 20), {"guide": "exact"}, "at most 12"),
        (random_rows([3] * 20, 9), {"particles": 1}, "leave-one-out baseline needs 2"),
        (random_rows([3] * 20, 9), {"prior": "sparse"}, "constrained, none, affinity"),
        (random_rows([3] * 20, 9), {"beta": math.nan}, "beta must be above 0"),
        (random_rows([3] * 20, 9), {"epochs": 0}, "epochs="),
        ([["a", "b"]], {}, "Expected a Dataset"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(data, options, message, tmp_path):
    with pytest.raises(cs.InputError, match=message):
        cs.fit(data, out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_a_warm_start_keeps_what_was_learned_and_adds_items(themed, themed_fit):
    frame = themed[0].to_frame()
    twins = frame[frame["item"] == "0-0"].assign(item="new")
    data = cs.Dataset.from_frame(frame.iloc[::-1].merge(twins, how="outer"))
    frozen = cs.fit(data, warm_start=themed_fit, epochs=1, learning_rate=1e-9, progress=False)
    assert list(frozen.model.items) == [*themed_fit.model.items, "new"]
    assert np.allclose(frozen.vectors().iloc[:-1], themed_fit.vectors(), atol=1e-5)
    assert torch.allclose(frozen.guide.part.from_score.cpu(), themed_fit.guide.part.from_score, atol=1e-5)
    trained = cs.fit(data, warm_start=themed_fit, epochs=2, progress=False)
    assert trained.similar("new", 1).index[0].startswith("0-")
    with pytest.raises(cs.InputError, match="with dim 8, but `dim=` asks for 3"):
        cs.fit(data, warm_start=themed_fit, dim=3)


@pytest.mark.parametrize("preset", ["paper", "pooled", "recommended"])
def test_a_huge_count_and_a_long_row_train_to_finite_results(preset):
    matrix = random_rows([600] + [4] * 30, items=700).matrix.toarray()
    matrix[0, matrix[0].argmax()] = matrix[1, matrix[1].argmax()] = 80_000
    data = cs.Dataset.from_sparse(matrix)
    fit = cs.fit(data, preset=preset, epochs=2, **QUICK)
    assert math.isfinite(fit.evaluate(data, draws=8).log_likelihood)


def test_two_fits_never_train_one_part(small):
    parts = {"prior": cs.ConstrainedBernoulliPrior(), "likelihood": cs.Hurdle()}
    first = cs.fit(small[0], epochs=1, **parts, **QUICK)
    before = first.complete(["0-0"])
    second = cs.fit(small[0], epochs=1, **parts, **QUICK)
    assert first.complete(["0-0"]).equals(before)
    assert second.complete(["0-0"]).equals(before)


def test_what_a_preset_gives_a_custom_prior_is_said(small):
    class Mine(cs.ConstrainedBernoulliPrior):
        pass

    assert "The paper preset gave Mine beta=5." in cs.fit(small[0], prior=Mine, epochs=1, **QUICK).notes
    notes = cs.fit(small[0], prior=Mine(), beta=9, epochs=1, **QUICK).notes
    assert "`beta=` was not used: the Mine prior came ready built." in notes


def test_a_warm_start_refuses_another_preset(themed, themed_fit):
    with pytest.raises(cs.InputError, match="preset='pooled'` asks for"):
        cs.fit(themed[0], warm_start=themed_fit, preset="pooled")
