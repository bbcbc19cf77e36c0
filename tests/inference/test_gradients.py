"""The gradients that SVI really computes, against those from listing every subset."""

import dataclasses

import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import PyroOptim

import csefe_pyro as cs
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.subsets import all_subsets
from csefe_pyro.guide.evidence import Evidence
from tests.simulate import random_rows, scrambled


class Recorder(PyroOptim):
    """Takes no step, and keeps the gradients that SVI hands over."""

    def __init__(self, groups):
        super().__init__(torch.optim.SGD, {})
        self.groups = groups

    def __call__(self, params):
        assert set(params) >= {parameter for group in self.groups.values() for parameter in group}
        self.gradients = {name: flat(p.grad for p in group) for name, group in self.groups.items()}
        for parameter in params:
            parameter.grad = None


def flat(tensors):
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def links(model):
    return [model.prior.seeks.table, model.prior.offers.table, model.prior.salience.table]


def svi_gradients(model, guide, loss, batch, groups):
    recorder = Recorder(groups)
    SVI(model, guide, recorder, loss).step(batch)
    return recorder.gradients


def enumerated(model, guide, batch, groups, objective):
    """The exact gradients of a loss, from the formulas and in plain torch."""
    subsets = all_subsets(batch.width, "cpu")[:, None]
    possible = ~(subsets.bool() & ~batch.mask).any(-1)
    scores = (model.rho[batch.item, None] * model.alpha[batch.context_items]).sum(-1) * batch.pool_values[batch.pool]
    eta = model.intercept[batch.item] + (subsets * scores).sum(-1) / subsets.sum(-1)

    def log_mass(logits):
        return (subsets * logits).sum(-1).masked_fill(~possible, -1e4).log_softmax(0)

    p = model.prior.pi_logit.sigmoid() * (model.prior.beta / batch.context_size).clamp(max=1)
    logits = model.prior(batch).logits if isinstance(model.prior, cs.AffinityPrior) else p.logit()[:, None]
    log_p = log_mass(logits) + torch.distributions.Poisson(torch.nn.functional.softplus(eta)).log_prob(batch.value)
    terms = log_p.logsumexp(0)
    if objective != "marginal":
        log_q = log_mass(guide.posterior(Evidence(model, batch)).logits)
        wake = terms + (log_p.detach().softmax(0) * log_q).sum(0)
        terms = (log_q.exp() * (log_p - log_q)).sum(0) if objective == "elbo" else wake
    total = batch.scale * (batch.weight * terms).sum() - (model.rho.square().sum() + model.alpha.square().sum()) / 2
    return {name: -flat(torch.autograd.grad(total, group, retain_graph=True)) for name, group in groups.items()}


def problem(prior=cs.ConstrainedBernoulliPrior):
    data = random_rows([1, 2, 3, 4], items=6)
    model = scrambled(cs.CSEFE(data.items, 3, prior=prior(beta=2.5)), 0.7)
    guide = scrambled(cs.BinningGuide(), 0.1).bind(model)
    groups = {"vectors": [model.rho, model.alpha], "pi": [model.prior.pi_logit], "guide": list(guide.part.parameters())}
    return model, guide, dataclasses.replace(next(data.batches(0, zero_weight=0.5)), scale=3.0), groups


def errors(estimate, exact):
    return {name: float((estimate[name] - exact[name]).norm() / exact[name].norm()) for name in exact}


def stock(particles):
    return TraceGraph_ELBO(num_particles=particles, max_plate_nesting=1, vectorize_particles=True)


@pytest.mark.parametrize("make", [stock, cs.ELBO, lambda n: cs.ELBO(n, "learned"), lambda n: cs.ELBO(n, "none")])
def test_the_elbo_gradient_matches_enumeration(make):
    model, guide, batch, groups = problem()
    estimate = svi_gradients(model, guide, make(40_000), batch, groups)
    assert max(errors(estimate, enumerated(model, guide, batch, groups, "elbo")).values()) < 0.04


def test_that_check_fails_when_the_score_term_loses_the_likelihood(monkeypatch):
    monkeypatch.setattr("csefe_pyro.model.scores.track_provenance", lambda value, _: value)
    model, guide, batch, groups = problem()
    found = errors(
        svi_gradients(model, guide, stock(40_000), batch, groups), enumerated(model, guide, batch, groups, "elbo")
    )
    assert found["guide"] > 0.5
    assert found["vectors"] < 0.04


def test_baselines_lower_the_variance_and_leave_the_mean():
    model, guide, batch, groups = problem()
    exact, variances = enumerated(model, guide, batch, groups, "elbo")["guide"], {}
    for baseline in ("leave-one-out", "learned", "none"):
        loss = cs.ELBO(4, baseline)
        samples = torch.stack([svi_gradients(model, guide, loss, batch, groups)["guide"] for _ in range(60)])
        variances[baseline] = samples.var(0).sum()
        assert (samples.mean(0) - exact).norm() < 3 * (variances[baseline] / len(samples)).sqrt()
    assert variances["leave-one-out"] < 0.5 * variances["none"]
    assert variances["learned"] < 0.7 * variances["none"]


def test_the_learned_baseline_learns():
    model, guide, batch, _ = problem()
    loss = cs.ELBO(8, "learned")
    model.requires_grad_(False)
    svi, evidence = (
        SVI(model, guide, PyroOptim(torch.optim.Adam, lambda name: {"lr": 0.02 * ("baseline" in name)}), loss),
        Evidence(model, batch),
    )

    def error():
        q = guide.posterior(evidence)
        draws = q.sample((2000,))
        cost = evidence.log_likelihood(evidence.predictor(draws)) + evidence.prior.log_prob(draws) - q.log_prob(draws)
        return (batch.weight * (cost.mean(0) - loss.network(evidence))).square().sum()

    scrambled(loss.network, 0.3)
    before = error()
    for _ in range(60):
        svi.step(batch)
    assert error() < 0.1 * before


@pytest.mark.parametrize("prior", [cs.ConstrainedBernoulliPrior, cs.AffinityPrior])
@pytest.mark.parametrize("objective", ["marginal", "importance"])
def test_the_other_objectives_match_enumeration(prior, objective):
    model, guide, batch, groups = problem(prior)
    loss = cs.ImportanceLoss(40_000)
    if objective == "marginal":
        guide, loss = None, cs.MarginalLoss(40_000)
        del groups["guide"]
    estimate = svi_gradients(model, guide, loss, batch, groups)
    assert max(errors(estimate, enumerated(model, guide, batch, groups, objective)).values()) < 0.04


def test_an_epochs_gradients_add_up_to_the_whole():
    data = random_rows([1, 2, 2, 3, 5, 8, 40], items=45)
    model = scrambled(cs.CSEFE(data.items, 3, cs.Hurdle(), cs.NoSelection(), size_effect=True, penalty=3.0))
    guide, groups = cs.PriorGuide().bind(model), {"all": list(model.parameters())}
    (whole,) = ListBatcher(Rows(data.matrix), all_zeros=True).epoch(0)
    batches = list(ListBatcher(Rows(data.matrix), pairs=400, all_zeros=True).epoch(0))
    parts = [svi_gradients(model, guide, stock(1), batch, groups)["all"] for batch in batches]
    expected = torch.autograd.grad(-poutine.trace(model).get_trace(whole).log_prob_sum(), groups["all"])
    assert len(batches) > len(data)
    assert torch.allclose(sum(parts) / len(batches), flat(expected), atol=1e-3)


def causes_problem(feedback=True):
    data = random_rows([1, 2, 3, 3], items=5)
    model = cs.Causes(data.items, 2, prior=cs.Callers(2), feedback=feedback)
    model.initialize(data, 1.0)
    return data, scrambled(model), scrambled(cs.BinningGuide(), 0.1).bind(model)


def traced_gradients(model, guide, batch, groups, objective):
    """The exact gradients of a loss, from the traces of the model and the guide at every selection."""
    width = poutine.trace(guide).get_trace(batch).nodes["selection"]["value"].shape
    given = {"selection": all_subsets(width[1], "cpu")[:, None].expand(-1, *width)}
    p, q = (poutine.trace(poutine.condition(each, given)).get_trace(batch) for each in (model, guide))
    sites = p.nodes["selection"], p.nodes["value"], q.nodes["selection"]
    log_prior, log_likelihood, log_q = (site["fn"].log_prob(site["value"]).clamp(min=-1e4) for site in sites)
    log_p = log_prior + log_likelihood
    terms = {
        "elbo": (log_q.exp() * (log_p - log_q)).sum(0),
        "importance": log_p.logsumexp(0) + (log_p.detach().softmax(0) * log_q).sum(0),
        "marginal": log_p.logsumexp(0),
    }[objective]
    total = (p.nodes["value"]["scale"] * terms).sum() + p.log_prob_sum(
        lambda name, _: name not in ("selection", "value")
    )
    return {name: -flat(torch.autograd.grad(total, group, retain_graph=True)) for name, group in groups.items()}


def learned(*modules):
    return [each for module in modules for each in module.parameters() if each.requires_grad]


@pytest.mark.parametrize(
    ("objective", "make"),
    [("elbo", stock), ("elbo", cs.ELBO), ("importance", cs.ImportanceLoss), ("marginal", cs.MarginalLoss)],
)
def test_each_objective_matches_enumeration_under_causes(objective, make):
    data, model, guide = causes_problem()
    batch = dataclasses.replace(next(data.batches(0, zero_weight=0.5)), scale=30.0)
    groups = {"vectors": [model.rho, model.alpha], "links": links(model), "amounts": learned(model.likelihood)}
    groups |= {} if objective == "marginal" else {"guide": learned(guide.part)}
    loss = make(200_000 if make is stock else 30_000)  # The stock loss has no baseline.
    estimate = svi_gradients(model, None if objective == "marginal" else guide, loss, batch, groups)
    assert max(errors(estimate, traced_gradients(model, guide, batch, groups, objective)).values()) < 0.05


def test_an_epoch_of_grids_has_the_gradient_of_all_the_targets_listed():
    data, model, guide = causes_problem(feedback=False)
    groups, loss = {"rates": [model.rho, model.alpha, model.intercept, *links(model)]}, stock(1)
    (whole,) = ListBatcher(Rows(data.matrix), all_zeros=True, zero_weight=1.0).epoch(0)
    grids = list(GridBatcher(model.rows(data), lines=1).epoch(0))
    parts = [svi_gradients(model, guide, loss, batch, groups)["rates"] for batch in grids]
    assert len(grids) > 1
    assert torch.allclose(sum(parts) / len(grids), svi_gradients(model, guide, loss, whole, groups)["rates"], atol=1e-3)


def test_the_marginal_objective_refuses_a_guide():
    model, guide, batch, groups = problem()
    with pytest.raises(cs.InputError, match="uses no guide"):
        svi_gradients(model, guide, cs.MarginalLoss(), batch, groups)
