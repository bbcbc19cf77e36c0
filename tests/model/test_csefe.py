import dataclasses
import math

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceGraph_ELBO
from pyro.optim import Adam
from scipy import stats

import csefe_pyro as cs
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.testing.rearranging import repadded, shuffled
from tests.simulate import random_rows, scrambled


@pytest.fixture
def data():
    return random_rows([1, 2, 3, 4, 6], items=9)


@pytest.mark.parametrize(
    ("context_values", "transform"), [("raw", lambda x: x), ("log", np.log1p), ("presence", np.ones_like)]
)
@pytest.mark.parametrize(("pooling", "size_effect"), [(1.0, False), (0.5, True)])
def test_prior_none_is_efe(data, context_values, transform, pooling, size_effect):
    options = {"context_values": context_values, "pooling": pooling, "size_effect": size_effect}
    model = scrambled(cs.CSEFE(data.items, 3, prior=cs.NoSelection(), **options))
    rho, alpha, intercept = (table.detach().numpy() for table in (model.rho, model.alpha, model.intercept))
    slope = (
        (model.size_effect.slope.table + model.size_effect.slope.shared).detach().numpy()
        if size_effect
        else np.zeros(9)
    )
    total = weights = 0.0
    for row in data.matrix.toarray():
        for item, value in enumerate(row):
            context = [other for other in np.flatnonzero(row) if other != item]
            if context:
                eta = transform(row[context]) @ alpha[context] @ rho[item] / len(context) ** pooling
                eta += intercept[item] + slope[item] * math.log(len(context))
                weight = 1 if value else 0.1
                total, weights = total + weight * stats.poisson.logpmf(value, np.logaddexp(0, eta)), weights + weight
    (batch,) = ListBatcher(Rows(data.matrix), all_zeros=True).epoch(0)
    trace = poutine.trace(model).get_trace(batch)
    assert trace.log_prob_sum(lambda name, _: name != "parameter_prior").item() == pytest.approx(total, rel=1e-5)
    assert cs.Fit(model).evaluate(data).log_likelihood == pytest.approx(total / weights, rel=1e-5)


@pytest.mark.parametrize(("beta", "pi"), [(2.0, 0.3), (math.inf, 0.3), (math.inf, 1 - 1e-12), (2.0, 1e-15)])
def test_the_prior_is_the_papers(beta, pi):
    prior, sizes = cs.ConstrainedBernoulliPrior(beta, pi), torch.tensor([1.0, 2.0, 7.0, 5000.0])
    p = pi * np.minimum(1, beta / sizes.double().numpy())
    logit = prior.logit(sizes)
    assert logit.tolist() == pytest.approx(np.log(p / (1 - p)).tolist(), rel=1e-5)
    assert torch.autograd.grad(logit.sum(), prior.pi_logit)[0].isfinite()


@pytest.mark.parametrize("prior", [cs.ConstrainedBernoulliPrior, cs.AffinityPrior])
def test_padding_and_order_change_nothing(data, prior):
    model = scrambled(cs.CSEFE(data.items, 3, prior=prior(), size_effect=True))
    guide = scrambled(cs.BinningGuide(), 0.2).bind(model)
    batch = next(data.take([4]).batches(0, zero_weight=1.0))
    selection, rearranged = model.prior(batch).sample(), shuffled(repadded(batch).batch)
    other, moved = rearranged.batch, rearranged.carry(torch.nn.functional.pad(selection, (0, 2)))
    for program in (model, guide):
        first, second = (
            poutine.trace(poutine.condition(program, {"selection": bits})).get_trace(one).log_prob_sum().item()
            for one, bits in [(batch, selection), (other, moved)]
        )
        assert first == pytest.approx(second, rel=1e-5)


def test_a_batch_of_other_items_is_refused():
    batch = next(random_rows([2] * 30, items=9).batches(0, zero_weight=1.0))
    unlabelled = dataclasses.replace(batch, labels=None)
    with pytest.raises(IndexError):
        poutine.trace(cs.CSEFE(range(5)))(unlabelled)


def test_the_model_works_under_trace_condition_and_predictive(data):
    model = scrambled(cs.CSEFE(data.items, 3))
    guide, batch = cs.BinningGuide().bind(model), next(data.batches(0))
    trace = poutine.trace(poutine.condition(model, {"selection": batch.mask.float()})).get_trace(batch)
    assert torch.equal(trace.nodes["value"]["value"], batch.value)
    evidence = Evidence(model, batch)
    expected = torch.nn.functional.softplus(evidence.intercepts + evidence.mean_score)
    assert torch.allclose(trace.nodes["value"]["fn"].mean, expected, atol=1e-5)
    for options in [{}, {"guide": guide}, {"guide": guide, "parallel": True}]:
        draws = Predictive(model, num_samples=20, return_sites=["selection", "value"], **options)(batch, observe=False)
        assert draws["selection"].reshape(20, len(batch), batch.width).any(-1).all()
        assert draws["value"].reshape(20, len(batch)).std(0).max() > 0


def test_two_models_train_side_by_side_under_stock_svi(themed):
    train, _, test = themed
    runs = []
    for likelihood in (cs.Poisson(), cs.Binomial(3)):
        model, guide = cs.CSEFE(train.items, 8, likelihood), cs.BinningGuide()
        svi = SVI(model, guide.bind(model), Adam({"lr": 0.05}), TraceGraph_ELBO(max_plate_nesting=1))
        runs.append((svi, guide, cs.Fit(model).evaluate(test, draws=50).log_likelihood))
    for batch in train.batches(seed=0, batch_pairs=6000):
        for svi, _, _ in runs:
            svi.step(batch)
    for svi, guide, before in runs:
        assert cs.Fit(svi.model, guide).evaluate(test, draws=50).log_likelihood > before + 0.02
        assert guide.rest[-1].weight.abs().max() > 0
    assert pyro.param("csefe_model.rho") is runs[1][0].model.rho


def test_the_penalty_is_a_normal_prior(data):
    batch, gradients = next(data.batches(0)), []
    for options in [{"penalty": 4.0}, {"vector_prior": pyro.distributions.Normal(0.0, 0.5)}]:
        model = scrambled(cs.CSEFE(data.items, 3, **options))
        prior = poutine.trace(model).get_trace(batch).log_prob_sum(lambda name, _: name == "parameter_prior")
        gradients.append(torch.autograd.grad(prior, model.alpha)[0])
    assert torch.allclose(gradients[0], -4 * model.alpha)
    assert torch.allclose(gradients[1], -4 * model.alpha)


def test_mistakes_in_a_hand_written_loop_are_named():
    data = cs.Dataset.from_baskets([["a", "b"], ["b", "c"]])
    model, batch = cs.CSEFE(["c", "b", "a"], 2), next(data.batches(0))
    for program in (model, cs.BinningGuide().bind(model)):
        with pytest.raises(cs.InputError, match=r"data\.align"):
            program(batch)
        program(next(data.align(model.items)[0].batches(0)))
    with pytest.raises(cs.InputError, match=r"guide\.bind"):
        cs.BinningGuide()(batch)
    with pytest.raises(cs.InputError, match="not 'poisson'"):
        cs.CSEFE(data.items, likelihood="poisson")
