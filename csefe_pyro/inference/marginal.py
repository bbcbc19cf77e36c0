"""The one estimator of p(value | context): the Pyro model, run with selections drawn from its prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import Message
from torch import Tensor
from torch.distributions import Distribution

from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.shared import SharedSelections
from csefe_pyro.distributions.values import log_absent
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.priors import WHOLE_CONTEXT

_SHARED_ELEMENTS_AT_ONCE = 600_000
_ELEMENTS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class PriorDraws:
    """One run of the model with many selections for each target."""

    likelihood: Distribution
    """Batch shape (draws, targets)."""
    log_weight: Tensor | float
    """Of each draw. The weights are equal and sum to one, but carry the prior's gradient."""
    trace: poutine.Trace

    def log_mean(self, log_terms: Tensor) -> Tensor:
        """(targets,): the log of the mean of (draws, targets) terms."""
        if isinstance(self.log_weight, float):
            return log_terms.logsumexp(0) + self.log_weight
        return (log_terms + self.log_weight).logsumexp(0)


class _DrawSelections(Messenger):
    """Answers the ``selection`` site with draws from the prior: shared ones, if the site gives its size law."""

    log_weight: Tensor | float

    def __init__(self, batch: Batch, draws: int) -> None:
        super().__init__()
        self.batch, self.draws = batch, draws

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] != "selection":
            return
        batch, law = self.batch, (msg["infer"] or {}).get("size_law")
        sizes = torch.stack([batch.pool_size, batch.pool_size - 1], 1).clamp(min=1).view(-1)
        size_log_prob = law(sizes.to(batch.value.dtype), batch.width) if callable(law) else None
        if size_log_prob is not None:
            shared = SharedSelections(batch, size_log_prob.view(-1, 2, batch.width), self.draws)
            msg["value"], self.log_weight = shared, shared.log_weight()
            return
        prior = msg["fn"]
        assert isinstance(prior, Distribution)
        msg["value"] = selection = prior.sample((self.draws,))
        self.log_weight = -math.log(self.draws)
        if torch.is_grad_enabled():
            log_prob = prior.log_prob(selection)
            self.log_weight = (log_prob - log_prob.detach()).log_softmax(0)


def draw_from_prior(model: CSEFE, batch: Batch, draws: int) -> PriorDraws:
    """Runs the model once, with ``draws`` selections for each target."""
    proposer = _DrawSelections(batch, 1 if model.prior.support == WHOLE_CONTEXT else draws)
    with poutine.trace() as tracer, proposer:
        model(batch)
    likelihood = tracer.trace.nodes["value"]["fn"]
    assert isinstance(likelihood, Distribution)
    return PriorDraws(likelihood, proposer.log_weight, tracer.trace)


def shares_draws(model: CSEFE) -> bool:
    """Whether the estimator's cost for a target is free of its context's size."""
    own_forward = type(model).forward is not CSEFE.forward
    return not own_forward and model.prior.size_log_prob(model.rho.new_ones(1), 1) is not None


def log_marginal(model: CSEFE, batch: Batch, draws: int) -> Tensor:
    """(targets,): log p(value | context), with the selection summed out."""
    return _log_average(model, batch, draws, lambda run: run.log_mean(run.likelihood.log_prob(batch.value)))


def presence_logit(model: CSEFE, batch: Batch, draws: int, zero_weight: float) -> Tensor:
    """(targets,): the log odds that each target's item is present, given its context.

    A model trained with zeros at ``zero_weight`` has seen that much too little absence, so its odds
    are multiplied by the weight.
    """

    def log_present_and_absent(run: PriorDraws) -> Tensor:
        log_zero = log_absent(run.likelihood, batch.value)
        means = torch.stack([-log_zero.expm1().mean(0), log_zero.exp().mean(0)])
        return means.clamp(min=1e-37).log()

    present, absent = _log_average(model, batch, draws, log_present_and_absent)
    return present - absent + math.log(zero_weight)


@torch.no_grad()
def _log_average(model: CSEFE, batch: Batch, draws: int, log_mean: Callable[[PriorDraws], Tensor]) -> Tensor:
    """Combines ``log_mean`` over as many runs as keep memory bounded."""
    if shares_draws(model):
        cells = max(len(batch), len(batch.pool_items) * max(batch.width, model.rho.shape[1]))
        at_once = _SHARED_ELEMENTS_AT_ONCE // cells
    else:
        at_once = _ELEMENTS_AT_ONCE // (len(batch) * batch.width)
    at_once = max(8, at_once if batch.item.is_cpu else 64 * at_once)
    runs = 1 if model.prior.support == WHOLE_CONTEXT else -(-draws // at_once)
    total = None
    for run in range(runs):
        count = (draws + run) // runs
        with poutine.block(), model.answering():
            part = log_mean(draw_from_prior(model, batch, count)) + math.log(count / draws)
        total = part if total is None else torch.logaddexp(total, part)
    assert total is not None
    return total
