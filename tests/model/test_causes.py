"""The causes model against its formulas, and its fast routines against their plain twins."""

import math

import numpy as np
import pytest
import torch
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.optim import Adam
from scipy import sparse

import csefe_pyro as cs
from csefe_pyro.api.presets import build_model
from csefe_pyro.batching.batch import PADDING
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.rows import Rows
from tests.simulate import random_rows, scrambled

DATA = random_rows([1, 2, 3, 5, 8, 4], items=11)


def made_up(data=DATA, **options):
    model = cs.Causes(data.items, 3, prior=cs.Callers(rank=2), themes=2, **options)
    model.initialize(data, 1.0)
    return scrambled(model, 0.3)


def log_joint(model, batch):
    calls = model.conditional(batch)
    return batch.weight @ calls.log_selecting()


@torch.no_grad()
def test_the_answers_are_the_documented_formulas():
    model, context, target = made_up(), [1, 4, 7], 2
    size, callers, themes, slope = len(context), model.prior, model.themes, model.size_effect.slope
    log_scale = model.intercept[target] + model.rho[target] @ model.alpha[context].sum(0) / size**0.42
    log_scale += (slope.shared + slope.table[target]) * (math.log(size) - model.size_effect.centre)
    log_scale += model.size_effect.levels[size - 1]
    log_scale += (
        themes.effect.table[target] @ (themes.evidence.table[context].sum(0) / size**0.35 + themes.threshold).relu()
    )
    direct = torch.zeros(2 * [len(model.items)]).scatter_add(1, model.direct.partner.long(), model.direct.links())
    direct, usual = direct[context, target], model.direct.shares @ direct[:, target]
    log_scale += direct.sum() - usual
    links = callers.offers.table[context] @ callers.seeks.table[target] + callers.salience.table[context] - 1
    rates, background = (
        (log_scale + links).exp() / size**0.5,
        (log_scale + model.background.leak.table[target] - 1).exp(),
    )
    knots = model.frailty.start + 3 * model.frailty.change
    frailty, total = math.exp(np.interp(math.log2(size), range(9), knots)), rates.sum() + background
    rate = math.log1p(frailty * total) / frailty
    rates, background, present = rates * rate / total, background * rate / total, 1 - math.exp(-rate)
    every = callers.offers.table @ callers.seeks.table[target] + callers.salience.table - 1
    own = (2 * (links - every[callers._common % len(every)].median() - 1.5)).sigmoid()
    rates, background = rates * own, background + rates @ (1 - own)
    direct -= usual / model.direct.shares.sum()
    kept, raised = rates * direct.clamp(max=0).exp(), direct.relu() * (5 * (direct - 1)).sigmoid()
    background += (rates - kept).sum()
    rates = kept * (-raised.sum()).exp() + rate * (1 - (-raised.sum()).exp()) * raised / (raised.sum() + 1e-12)
    background *= (-raised.sum()).exp()

    fit = cs.Fit(model, zero_weight=1)
    answer = fit.explain(context, target).loc[context]
    assert fit.complete(context, None, open=False).probability[target] == pytest.approx(present, rel=1e-4)
    assert np.allclose(answer.prior, 1 - (-rates).exp().numpy(), rtol=1e-4)
    assert np.allclose(answer.probability, answer.prior / present, rtol=1e-4)
    assert np.allclose(answer.background, (1 - math.exp(-background)) / present, rtol=1e-4)
    assert answer.without[4] == pytest.approx(fit.complete([1, 7], None, open=False).probability[target], rel=1e-4)


@pytest.mark.parametrize("open", [False, True])
@pytest.mark.parametrize("context_values", ["presence", "log"])
def test_a_grid_gives_the_value_and_the_gradient_of_its_listed_twin(open, context_values):
    model = made_up(context_values=context_values).requires_grad_()
    batch = next(GridBatcher(Rows(DATA.matrix), lines=6, questions={Question(open): 1}).epoch(0))
    counting = np.flatnonzero(batch.weight > PADDING)
    sides = np.split(counting, [np.searchsorted(counting, batch.layout.cells)])
    twin = sum(log_joint(model, batch.take(side)) for side in sides if len(side))
    fast, tables = log_joint(model, batch), list(model.parameters())
    assert fast.item() == pytest.approx(twin.item(), rel=1e-5)
    for ours, theirs in zip(
        *(torch.autograd.grad(each, tables, materialize_grads=True) for each in (fast, twin)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("items", "themes"), [(20, 32), (130, 64), (1200, 128), (16_001, 32)])
def test_the_number_of_themes_follows_the_catalogue(items, themes):
    data = random_rows([3] * 4, items)
    assert len(build_model("recommended", {"dim": 2}, data, data.matrix.data, 0)[0].themes.threshold) == themes


@torch.no_grad()
def test_the_estimate_for_a_long_context_matches_enumeration():
    data = random_rows([9, 10], items=14, highest=6)
    model = made_up(data)
    called = model.conditional(next(data.batches(0))).selecting
    exact = called.log_joint(called.prior.enumerate_support(expand=False)).logsumexp(0)
    assert (called.log_marginal(200_000) - exact).abs().mean() < 0.015


@pytest.mark.parametrize("likelihood", [cs.Counts, cs.Amounts])
def test_a_huge_count_has_a_finite_likelihood_and_gradient(likelihood):
    data = cs.Dataset.from_baskets([{"a": 2**24, "b": 1}, {"a": 3, "b": 80_000}])
    model = made_up(data, likelihood=likelihood())
    total = model.conditional(next(data.batches(0))).log_marginal(8).sum()
    assert total.isfinite()
    assert all(each.isfinite().all() for each in torch.autograd.grad(total, list(model.likelihood.mixing.parameters())))


def test_an_amount_follows_its_callers_and_then_says_which_called():
    rng, baskets = np.random.default_rng(0), []
    for _ in range(900):
        bought = {f"plate {n}": int(rng.integers(1, 40)) for n in rng.choice(12, 4, replace=False)}
        callers = [item for item in bought if item in ("plate 0", "plate 1", "plate 2") and rng.random() < 0.5]
        baskets.append(bought | ({"pink": bought[callers[0]]} if callers else {}))
    fit = cs.fit(cs.Dataset.from_baskets(baskets), dim=4, epochs=15, progress=False)
    basket = {"plate 0": 7, "plate 1": 30, "plate 5": 2, "plate 6": 11}
    present, seven = fit.explain(basket, "pink"), fit.explain(basket, "pink", value=7, guide=True)
    assert present.probability[["plate 0", "plate 1"]].between(0.25, 0.85).all()
    assert present.probability[["plate 5", "plate 6"]].max() < 0.02
    for column in ("probability", "guide"):
        assert seven[column]["plate 0"] > 0.8 > 0.3 > seven[column]["plate 1"]


def test_stock_svi_trains_it_and_predictive_draws_whole_targets(themed):
    train, _, test = themed
    model = cs.Causes(train.items, 4)
    guide = cs.BinningGuide().bind(model)
    svi = SVI(model, guide, Adam({"lr": 0.1}), TraceGraph_ELBO(max_plate_nesting=1))
    fit = cs.Fit(model, guide)
    before = fit.evaluate(test, draws=16, zero_weight=1).log_likelihood
    for batch in model.batches(train, seed=0, batch_pairs=2000):
        svi.step(batch)
    assert fit.evaluate(test, draws=16, zero_weight=1).log_likelihood > before + 0.1
    batch = next(test.batches(0, batch_pairs=40_000))
    draws = Predictive(model, guide=guide, num_samples=30, return_sites=["present", "value"])(batch, observe=False)
    assert ((draws["value"] > 0) == (draws["present"] > 0)).all()
    assert draws["present"].mean().item() == pytest.approx(
        model.conditional(batch).presence_logit().sigmoid().mean().item(), abs=0.01
    )
    assert fit.complete(["0-0"]).equals(fit.complete(["0-0"], open=True))
    with pytest.raises(cs.InputError, match="whole rows alone"):
        cs.Fit(cs.Causes(train.items, 4)).complete(["0-0"], open=True)


@pytest.mark.filterwarnings("ignore:These probabilities")
def test_open_probabilities_are_those_of_carts_that_go_on():
    rng = np.random.default_rng(0)
    long = [["bag", *(f"gift {n}" for n in rng.choice(8, 4, replace=False))] for _ in range(2400)]
    data = cs.Dataset.from_baskets(long + [["bag", "postage"]] * 400 + [["bag"]] * 200)
    fit = cs.fit(data, valid=data, dim=4, epochs=20, progress=False)
    closed, open = (fit.complete(["bag"], None, open=each).probability for each in (False, True))
    # One shown item is the bag in a fifth of the long rows and in half of the short: 480 against 200.
    assert closed.index[0] == "postage" and closed["gift 0"] < 0.1
    assert open["postage"] == pytest.approx(50 / 170, abs=0.08)
    assert open.drop("postage").mean() == pytest.approx(0.5 * 120 / 170, abs=0.05)


def test_open_rows_of_one_length_leave_little_unknown():
    matrix = np.random.default_rng(0).random((60, 40)) < np.linspace(0.1, 1, 40)
    fit = cs.fit(cs.Dataset.from_sparse(matrix), dim=2, epochs=10, progress=False)
    assert fit.together(20, None).probability[39] > 0.9


def test_an_open_interval_is_wide_for_a_rare_item():
    rng = np.random.default_rng(0)
    data = cs.Dataset.from_sparse((rng.random((800, 12)) < np.append(0.006, np.full(11, 0.3))) * 1.0)
    found = cs.fit(data, dim=2, epochs=10, uncertainty=8, progress=False).together(1, None)
    widths = np.log(found.high / found.low)
    assert widths[0] > 2 * widths.median()


class Wide(cs.Term):
    def forward(self, batch):
        return batch.mask.float()


def test_a_term_of_the_wrong_shape_is_named():
    with pytest.raises(cs.InputError, match=r"Wide must return one number for each target.*\(6, 2\)"):
        cs.fit(DATA, terms=[Wide()], progress=False)


def test_the_default_model_of_presence_passes_its_own_check():
    cs.testing.check_model(cs.Causes(DATA.items, 8, cs.Presence()))


@pytest.mark.parametrize(("length", "lines", "columns"), [(2, 1386, 256), (20, 512, 1280), (40, 512, 9000)])
def test_short_rows_go_in_larger_batches_whose_zeros_stand_for_all(length, lines, columns):
    items = (np.random.default_rng(0).zipf(1.5, (8192, 1)) + np.arange(length)).ravel() % 9000
    matrix = sparse.csr_array((np.ones(len(items)), (np.arange(8192).repeat(length), items)), (8192, 9000))
    data = cs.Dataset.from_sparse(matrix)
    batch = next(each for each in cs.Causes(data.items, 2).batcher(data).epoch(0) if not each.open)
    assert (len(batch.layout.row), batch.layout.columns) == (lines, columns)
    assert float(batch.weight.sum()) == pytest.approx(min(lines, 8192 / 6) * 9000, rel=0.02)
