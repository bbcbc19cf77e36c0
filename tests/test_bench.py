"""The one-file parts in models/ and guides/."""

import ast
import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from click.testing import CliRunner
from pyro import poutine

import csefe_pyro as cs
from csefe_pyro.cli import main
from csefe_pyro.testing.enumeration import answered, enumerated
from guides.normal_vectors import NormalVectorsGuide
from guides.size_then_members import SizeThenMembers
from models.bulk_callers import BulkCallers
from models.fixed_size import FixedSizePrior
from models.learned_pooling import LearnedPooling
from models.popularity import PopularityPrior
from models.saturating import SaturatingModel
from models.stocking_up import StockingUp
from models.theme_caller import ThemeCaller
from tests.simulate import random_rows, scrambled

ROOT = Path(__file__).parents[1]
PRIORS = [
    "models/fixed_size.py:FixedSizePrior",
    "models/popularity.py:PopularityPrior",
    "models/hierarchical.py:HierarchicalPrior",
    "models/bulk_callers.py:BulkCallers",
    "models/sparse_links.py:SparseLinks",
]
POOLING, MODEL = "models/learned_pooling.py:LearnedPooling", "models/saturating.py:SaturatingModel"
GUIDES = [
    "guides/attention.py:AttentionGuide",
    "guides/deep_sets.py:DeepSetsGuide",
    "guides/size_then_members.py:SizeThenMembersGuide",
    "guides/normal_vectors.py:NormalVectorsGuide",
]
TERM, CALLER = "models/stocking_up.py:StockingUp", "models/theme_caller.py:ThemeCaller"
PARTS = [
    *product(["prior"], PRIORS),
    *product(["guide"], GUIDES),
    *[("pooling", POOLING), ("model", MODEL), ("terms", TERM), ("callers", CALLER)],
]
DATA = random_rows([1, 2, 3, 4, 5, 8] * 4, items=12)
FEW = DATA.take([1, 3, 5])
QUICK = {"epochs": 1, "batch_pairs": 800, "device": "cpu", "progress": False}


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("csefe_pyro.inference.ensemble._MOST_DRAWS", 2)


def reloaded(fit, folder, **parts):
    fit.save(folder)
    loaded = cs.load(folder, **parts)
    score = fit.evaluate(FEW, draws=16)["log_likelihood"]
    assert math.isfinite(score)
    assert loaded.evaluate(FEW, draws=16)["log_likelihood"] == score
    return loaded


@pytest.mark.parametrize("path", sorted([*ROOT.glob("models/*.py"), *ROOT.glob("guides/*.py")]), ids=lambda p: p.name)
def test_each_file_uses_the_public_interface_alone(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [name for name in imported if name.startswith(("csefe_pyro", "models", "guides"))] == ["csefe_pyro"]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if getattr(node.value, "id", None) == "cs"} <= set(cs.__all__)
    assert {node.attr for node in attributes if node.attr.startswith("_")} <= {"__init__"}


@pytest.mark.parametrize("prior", PRIORS)
def test_each_prior_passes_the_checks(prior):
    cs.testing.check_prior(prior)


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        cs.CSEFE("ab", 3, pooling=LearnedPooling()),
        cs.Causes("ab", 3, terms=[StockingUp()], callers=[ThemeCaller(2)], themes=2),
    ],
    ids=["model", "pooling", "term and caller"],
)
def test_the_other_parts_pass_the_checks(model):
    cs.testing.check_model(model)


def test_every_file_is_tried_here():
    files = {ROOT / part.split(":")[0] for _, part in PARTS} | {ROOT / "guides/relaxed.py"}  # In test_estimators.
    assert files == {*ROOT.glob("models/*.py"), *ROOT.glob("guides/*.py")}


@pytest.mark.parametrize("guide", GUIDES)
def test_each_guide_passes_the_checks(guide):
    cs.testing.check_guide(guide)


def every_answer(fit):
    basket, opens = {0: 2, 1: 1, 5: 3}, isinstance(fit.model, cs.Causes)
    yield from (fit.complete(basket), fit.oddities(basket), fit.explain(basket, 2, value=1, guide=True))
    yield from (fit.similar(0), fit.callers(0), fit.pairs(), fit.vectors(), fit.evaluate(FEW, ranking=True, draws=16))
    if opens:
        yield from (fit.complete(basket, open=True, order="lift"), fit.explain(basket, 2, open=True), fit.together(0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "part"), PARTS)
def test_each_file_answers_every_question_as_its_own_trace_does_and_after_loading(kind, part, tmp_path):
    fit = cs.fit(DATA, dim=3, zero_weight=1.0, **{kind: part}, **QUICK)
    fit.record.draws = draws = fit.record.ensemble().draws[:2]
    short = random_rows([2, 4], items=12)
    torch.testing.assert_close(answered(fit, short), enumerated(fit.model, short, draws), atol=2e-5, rtol=1e-4)
    fit.save(tmp_path)
    fit.record.support = fit.record.support.public()  # A run holds no pair of a single row.
    for first, second in zip(every_answer(fit), every_answer(cs.load(tmp_path, **{kind: part})), strict=True):
        assert len(first) and first.equals(second)


@pytest.mark.parametrize(("kind", "part"), dict(PARTS).items())
def test_each_kind_of_part_works_on_the_command_line(kind, part, tmp_path):
    flag = f"--{kind.removesuffix('s')}"
    file, run = str(tmp_path / "rows.csv"), str(tmp_path / "run")
    DATA.to_frame().to_csv(file, index=False)
    trained = CliRunner().invoke(main, ["fit", file, "--out", run, "--epochs", "1", "--dim", "3", flag, part])
    assert trained.exit_code == 0, trained.output
    scored = CliRunner().invoke(main, ["evaluate", run, file, "--json", flag, part])
    assert json.loads(scored.stdout)["log_likelihood"] < 0
    forgotten = CliRunner().invoke(main, ["evaluate", run, file])
    assert forgotten.exit_code != 0
    assert f"{flag} FILE.py:{part.split(':')[1]}" in forgotten.output


@pytest.mark.parametrize("prior", PRIORS)
def test_each_prior_works_with_the_objective_that_its_check_leaves_out(prior, tmp_path):
    fit = cs.fit(DATA, dim=3, prior=prior, objective="importance", **QUICK)
    assert reloaded(fit, tmp_path, prior=prior).options["prior"] == prior.split(":")[1]


@pytest.mark.parametrize("guide", GUIDES)
@pytest.mark.parametrize(
    ("prior", "objective"),
    # The checks train each guide by the ELBO under the constrained prior, the affinity prior and causes.
    [
        ("none", "elbo"),
        (PRIORS[1], "elbo"),
        *product(["constrained", "affinity", "callers", PRIORS[2]], ["importance"]),
    ],
)
def test_each_guide_works_with_each_prior(guide, prior, objective, tmp_path):
    fit = cs.fit(DATA, guide=guide, dim=3, prior=prior, objective=objective, **QUICK)
    loaded = reloaded(fit, tmp_path, guide=guide, prior=prior)
    assert loaded.explain([1, 2, 3], 0, guide=True).equals(fit.explain([1, 2, 3], 0, guide=True))


def test_the_fixed_size_prior_picks_that_many_and_refuses_other_guides():
    batch = next(DATA.batches(0))
    assert (FixedSizePrior(3)(batch).sample((5,)).sum(-1) == batch.context_size.clamp(max=3)).all()
    cs.testing.check_guide(cs.ExactGuide(), prior=FixedSizePrior(3))
    for guide in ["binning", *GUIDES]:
        with pytest.raises(cs.InputError, match="selects subsets of size 2"):
            cs.fit(DATA, guide=guide, prior=PRIORS[0], **QUICK)


def test_the_popularity_prior_learns_its_slope_and_not_the_popularity():
    fit = cs.fit(DATA, dim=3, prior=PopularityPrior(), objective="marginal", **QUICK)
    prior, log_rows = fit.model.prior, np.log1p((DATA.matrix > 0).sum(0))
    assert prior.slope != 0
    assert np.ptp(prior.popularity.table.numpy() - log_rows) < 1e-5
    common, rare = int(log_rows.argmax()), int(log_rows.argmin())
    target = next(item for item in range(12) if item not in (common, rare))
    for slope in (2.0, -2.0):
        prior.slope.data.fill_(slope)
        chances = fit.explain([common, rare], target)["prior"]
        assert np.sign(chances[common] - chances[rare]) == np.sign(slope)


@pytest.mark.parametrize("objective", ["elbo", "importance", "marginal"])
def test_the_saturating_model_trains_and_loads(objective, tmp_path):
    fit = cs.fit(DATA, SaturatingModel(DATA.items, 3, limit=0.002), objective=objective, **QUICK)
    loaded = reloaded(fit, tmp_path, model="models/saturating.py:SaturatingModel")
    assert loaded.model.log_limit != SaturatingModel(DATA.items, 3, limit=0.002).log_limit


def test_the_saturating_model_is_the_papers_at_a_far_limit():
    batch = next(DATA.batches(0))
    paper, far, near = cs.CSEFE(DATA.items, 3), *(SaturatingModel(DATA.items, 3, limit=x) for x in (1e4, 0.1))
    selection = paper.prior(batch).sample()
    for model in (far, near):
        model.load_state_dict(scrambled(cs.CSEFE(DATA.items, 3)).state_dict(), strict=False)
    scrambled(paper)
    log_joint = [
        poutine.trace(poutine.condition(model, {"selection": selection})).get_trace(batch).log_prob_sum().item()
        for model in (paper, far, near)
    ]
    assert log_joint[1] == pytest.approx(log_joint[0], rel=1e-5)
    assert log_joint[2] != pytest.approx(log_joint[0], rel=1e-2)


def test_guides_see_the_scores_of_the_saturating_model():
    model, batch = scrambled(SaturatingModel(DATA.items, 3, limit=0.5)), next(DATA.batches(0))
    guide = cs.ExactGuide().bind(model)
    # Under the true posterior every draw gives the same ELBO.
    assert cs.ELBO().loss(model, guide, batch) == pytest.approx(cs.ELBO().loss(model, guide, batch), rel=1e-5)
    assert not cs.Evidence(model, batch).scores.requires_grad


def test_the_learned_pooling_runs_from_the_mean_to_the_maximum_and_the_sum():
    pooling, scores, selection = LearnedPooling(), torch.tensor([[0.2, -0.4, 0.9, 0.5]]), torch.tensor([[1.0, 1, 0, 1]])
    for focus, growth, wanted in [(0, 0, 0.1), (30, 0, 0.5), (0, 1, 0.3)]:
        pooling.load_state_dict({"focus": torch.tensor(focus), "growth": torch.tensor(growth)})
        assert pooling(scores, selection, None).item() == pytest.approx(wanted, abs=1e-3)


def test_bulk_callers_learn_that_a_large_amount_calls():
    rows = [{"flour": 5, "yeast": 1, "salt": 1}, {"flour": 1, "salt": 1}] * 20
    fit = cs.fit(
        cs.Dataset.from_baskets(rows),
        dim=2,
        prior=BulkCallers(2),
        **QUICK | {"epochs": 8, "learning_rate": 0.2, "batch_pairs": 60},
    )
    little, much = (fit.complete({"flour": amount, "salt": 1})["probability"]["yeast"] for amount in (1, 5))
    assert fit.model.prior.power > 0
    assert much > little + 0.1


def test_binding_the_guide_over_the_vectors_leaves_the_model_as_it_was():
    model = cs.CSEFE(DATA.items, 3)
    with pytest.raises(cs.InputError, match="latent_vectors=True"):
        cs.ELBO().loss(model, NormalVectorsGuide().bind(model), next(DATA.batches(0)))
    assert not model.latent_vectors


@pytest.mark.parametrize("sizes", [1, 2, 4, 7])
@pytest.mark.parametrize("centre", [-25.0, 0.0, 20.0])
def test_size_then_members_matches_its_formula(sizes, centre):
    context = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]]).bool()
    logits = (centre + torch.randn(3, sizes, 5)).requires_grad_()
    distribution = SizeThenMembers(logits, context)
    subsets = distribution.enumerate_support()
    lines = subsets[:, 0].sum(-1).long().clamp(max=sizes) - 1
    energy = (subsets * logits[:, lines].transpose(0, 1)).sum(-1)
    wanted = energy.masked_fill((subsets * ~context).any(-1), -torch.inf).softmax(0)
    probs = distribution.log_prob(subsets).exp()
    torch.testing.assert_close(probs, wanted, atol=1e-4, rtol=1e-3)
    mix = torch.randn(probs.shape)
    slopes = [torch.autograd.grad((mix * each).sum(), logits)[0] for each in (probs, wanted)]
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-3)
    drawn = (distribution.sample((4000, 1)) == subsets).all(-1).float().mean(0)
    torch.testing.assert_close(drawn, wanted, atol=0.04, rtol=0)


def test_particles_share_one_draw_of_the_vectors(monkeypatch):
    model, batch, shapes = cs.CSEFE(DATA.items, 3, latent_vectors=True), next(DATA.batches(0)), []
    scores, guide = model.scores, NormalVectorsGuide().bind(model)
    monkeypatch.setattr(model, "scores", lambda *args: shapes.append(args[1].shape) or scores(*args))
    cs.ELBO(particles=8).loss_and_grads(model, guide, batch)
    assert shapes == [model.rho.shape] * 2  # once for the guide, and once for the model


@pytest.mark.parametrize("loss", [cs.ELBO(4), cs.ImportanceLoss(4)])
def test_an_unused_vector_has_the_gradient_of_its_kl_from_the_prior(loss):
    """The KL is counted once, whatever the particles: its slope is 4 s^2 - 1 in log s, and 4 m in the mean."""
    data = DATA.align(range(400))[0]
    model, guide = cs.CSEFE(data.items, 50, penalty=4.0, latent_vectors=True), NormalVectorsGuide(start=0.25)
    model.alpha.data.fill_(0.5)
    slopes = []
    optim = pyro.optim.SGD({"lr": 0.0})
    bound = guide.bind(model)
    guide.log_spread["alpha"].table.data.zero_()
    for table in (guide.log_spread["alpha"].table, model.alpha):
        table.register_post_accumulate_grad_hook(lambda table: slopes.append(table.grad[12:].mean().item()))
    pyro.infer.SVI(model, bound, optim, loss).step(next(data.batches(0, max_zeros=2)))
    assert sorted(slopes) == pytest.approx([4 * 0.25**2 - 1, 4 * 0.5], abs=0.03)


def test_vectors_with_more_data_are_more_certain(themed, tmp_path):
    train = themed[0].align([*themed[0].items, "unseen"])[0]
    guide = NormalVectorsGuide()
    fit = cs.fit(train, guide=guide, preset="paper", dim=4, epochs=4, learning_rate=0.05, device="cpu", progress=False)
    spread = guide.uncertainty(train.items)
    assert spread["alpha"].drop("unseen").max() < 0.6 * spread.loc["unseen", "alpha"]
    fit.save(tmp_path)
    loaded = cs.load(tmp_path, guide=NormalVectorsGuide)
    assert loaded.model.latent_vectors
    assert loaded.guide.part.uncertainty(train.items).equals(spread)
