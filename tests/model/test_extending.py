"""What a researcher does with the default model: parts of their own, and a loop of their own."""

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.distributions import LogNormal
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.nn import PyroSample
from pyro.optim import Adam

import csefe_pyro as cs
from tests.model import overrides as own
from tests.simulate import random_rows, scrambled

QUICK = {"dim": 4, "progress": False}


def companions(rows=300):
    """ "b" mostly follows "a", among six other items."""
    rng = np.random.default_rng(0)
    present = rng.random((rows, 8)) < 0.25
    present[:, 1] = np.where(present[:, 0], rng.random(rows) < 0.9, rng.random(rows) < 0.05)
    return cs.Dataset.from_sparse(present, items=list("abcdefgh"))


DATA = companions()


class SameLinks(cs.Callers):
    def links(self, batch):
        return super().links(batch)


class Bounded(cs.Scorer):
    def forward(self, batch, rho, alpha):
        return batch.dot(rho, alpha).tanh()


class Best(cs.Pooling):
    def forward(self, scores, selection, batch):
        return scores.where(selection > 0, -1e9).amax(-1)


@pytest.mark.parametrize(
    "part", [{"prior": SameLinks(4)}, {"scorer": Bounded(), "pooling": Best()}, {"terms": [own.Crowding()]}], ids=str
)
def test_a_part_of_ones_own_keeps_the_open_questions(part):
    fit = cs.fit(DATA, epochs=6, **part, **QUICK)
    assert fit.complete(["a"], open=True).index[0] == fit.together("a").index[0] == "b"
    assert fit.model.pairwise == ("terms" not in part)


class Pulled(cs.Callers):
    def log_priors(self):
        yield -1000 * (self.salience.table - 1).square()


class PulledByBatch(Pulled):
    def log_priors(self, batch):
        return super().log_priors()


@pytest.mark.parametrize("links", [Pulled, PulledByBatch])
def test_any_part_may_state_log_priors(links):
    plain, pulled = (cs.Causes(DATA.items, 2, prior=each(2)) for each in (cs.Callers, links))
    first, second = (poutine.trace(each).get_trace(each.probe()).nodes["parameter_prior"] for each in (plain, pulled))
    assert (second["fn"].log_factor - first["fn"].log_factor).item() == pytest.approx(-8000)


class ByAmount(cs.Term):
    def __init__(self):
        super().__init__()
        self.slope = cs.PerItem(scale=PyroSample(LogNormal(-1.0, 1.0)))

    def forward(self, batch):
        return self.slope.of_targets(batch) * (batch.context_values[:, 0] - 2)


def test_a_hierarchical_prior_learns_how_much_the_items_differ():
    model = cs.Causes(range(40), 2, terms=[ByAmount()], themes=0, size_effect=False, likelihood=cs.Presence())
    trace = poutine.trace(model).get_trace(model.probe())
    scale, table = (trace.nodes[f"terms.0.slope.{name}"] for name in ("scale", "table"))
    assert table["fn"].log_prob(table["value"]).item() == pytest.approx(
        torch.distributions.Normal(0, scale["value"]).log_prob(table["value"]).sum().item(), rel=1e-4
    )
    rng, found = np.random.default_rng(0), []
    for spread in (0.0, 1.0):
        slopes, amounts = spread * rng.standard_normal(20), rng.choice([1, 3], (400, 1))
        rows = amounts * (rng.random((400, 20)) < 0.15 * np.exp(slopes * (amounts - 2)))
        fit = cs.fit(cs.Dataset.from_sparse(rows), terms=[ByAmount()], epochs=12, learning_rate=0.08, **QUICK)
        found.append(float(fit.record.point_model().terms[0].slope.scale))
    assert found[0] < 0.25 and 0.4 < found[1] < 1.5


class Always(cs.Caller):
    def call_rate(self, batch, log_scale):
        return 0.3 * (-log_scale).exp()


def test_a_caller_of_ones_own_adds_its_rate_and_has_a_line_in_explanations():
    plain, more = (cs.Fit(cs.Causes(DATA.items, 2, callers=callers)) for callers in ([], [Always()]))
    for fit in (plain, more):
        fit.model.frailty.start.fill_(-20)  # The rates then add up as they are.
    before, after = (fit.complete(["a", "c"], None).probability["b"] for fit in (plain, more))
    assert 1 - after == pytest.approx((1 - before) * np.exp(-0.3))
    lines = more.explain(["a", "c"], "b")
    assert lines.probability["(Always)"] == pytest.approx((1 - np.exp(-0.3)) / after, rel=1e-4)
    assert lines.background["a"] * after == pytest.approx(plain.explain(["a", "c"], "b").background["a"] * before)


def test_a_caller_that_gives_a_log_rate_is_refused():
    negative = type("Negative", (cs.Caller,), {"call_rate": lambda self, batch, log_scale: log_scale - 1})
    with pytest.raises(cs.InputError, match="rate below zero"):
        cs.fit(DATA, callers=[negative], **QUICK)


class ByParity(cs.Callers):
    """Items call those whose position has the same parity, which no table of the model knows."""

    def links(self, batch):
        return 6.0 * ((batch.context_items - batch.item[:, None]) % 2 == 0) - 4


def test_similar_follows_links_of_ones_own():
    data = random_rows([2, 3] * 60, items=30, highest=1)
    fit = cs.fit(data, prior=ByParity(1), epochs=1, learning_rate=1e-6, dim=2, progress=False)
    nearest = fit.similar(None, 5).reset_index()
    assert (nearest.iloc[:, 0] % 2 == nearest.iloc[:, 1] % 2).all()


@pytest.mark.parametrize("preset", ["recommended", "paper"])
@pytest.mark.parametrize("name", ["left_out", "value", "weight"])
def test_a_term_cannot_read_the_answer(name, preset):
    peeking = type("Peeking", (cs.Term,), {"forward": lambda self, batch: 1.0 * (getattr(batch, name) > 0)})
    with pytest.raises(cs.InputError, match=f"batch.{name}, which would give away"):
        cs.fit(DATA, terms=[peeking], preset=preset, **QUICK)


def trained_by_hand(model, batches, epochs):
    guide = cs.BinningGuide().bind(model)
    svi = SVI(model, guide, Adam({"lr": 0.05}), TraceGraph_ELBO(max_plate_nesting=1))
    for epoch in range(epochs):
        for batch in batches(epoch):
            svi.step(batch)
    return cs.Fit(model, guide)


@pytest.mark.parametrize("family", [cs.Causes, cs.CSEFE])
@pytest.mark.parametrize("weight", [0.25, 1.0])
def test_a_model_knows_the_weight_that_it_was_trained_with(family, weight):
    model = family(DATA.items, 2)
    fit = trained_by_hand(model, lambda epoch: DATA.batches(epoch, zero_weight=weight), 1)
    poutine.trace(model)(next(DATA.batches(0, zero_weight=0.5)))
    copy = family(DATA.items, 2)
    copy.load_state_dict(model.state_dict())
    assert model.zero_weight == copy.zero_weight == fit.options["zero_weight"] == weight


def test_a_new_fit_around_a_trained_model_gives_the_same_answers():
    fit = cs.fit(DATA, epochs=1, **QUICK)
    assert cs.Fit(fit.model, fit.guide).complete(["a", "c"]).equals(fit.complete(["a", "c"]))


def test_a_loop_of_ones_own_runs_the_program_of_fit_and_can_be_finished():
    model = cs.Causes(DATA.items, 4)
    fit = trained_by_hand(model, lambda epoch: model.batches(DATA, epoch), 6)
    sites = poutine.trace(model).get_trace(next(model.batches(DATA, 0))).nodes
    assert "absent" not in sites and set(sites["present"]["value"][sites["present"]["scale"] > 0].tolist()) == {0, 1}
    fit.finish(DATA)
    assert fit.together("a", order="lift").index[0] == "b"


@pytest.mark.parametrize("family", [cs.Causes, cs.CSEFE])
@pytest.mark.parametrize("weight", [0.1, 2.5])
def test_predictive_draws_presence_at_the_true_odds(family, weight):
    model, row = scrambled(family(DATA.items, 2), 0.15), cs.Dataset.from_baskets([["a", "c"]]).align(DATA.items)[0]
    model.zero_weight = weight
    wanted = cs.Fit(model).complete(["a", "c"], None, open=False).probability
    batch = next(row.batches(0, zero_weight=1.0))
    values = Predictive(model, num_samples=20_000, parallel=True, return_sites=["value"])(batch, observe=False)["value"]
    drawn = dict(zip(DATA.items[batch.item.numpy()], (values > 0).float().mean(0).flatten().tolist(), strict=True))
    assert {item: drawn[item] for item in wanted.index} == pytest.approx(wanted.to_dict(), abs=0.012)
