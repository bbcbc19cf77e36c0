"""The objectives. Each is a loss that Pyro's ``SVI`` takes, and each runs the same Pyro model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import TraceGraph_ELBO
from pyro.infer.enum import get_importance_trace
from pyro.ops.provenance import detach_provenance
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from csefe_pyro.data.batch import Batch
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import network, squashed
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.inference.marginal import draw_from_prior
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.parts import Part, register

BASELINES = ("leave-one-out", "learned", "none")


class _LearnedBaseline(Part):
    """Predicts a target's unscaled cost: its log-likelihood at the typical predictor, plus a learned correction."""

    def __init__(self) -> None:
        super().__init__()
        self.network = network([6, 32, 1])

    def forward(self, evidence: Evidence) -> Tensor:
        batch, predictor = evidence.batch, evidence.typical_predictor
        with torch.no_grad():
            typical = evidence.log_likelihood(predictor)
        spread = evidence.scores.square().sum(-1) / batch.context_size
        features = [typical, predictor, spread, batch.value, batch.context_size.log(), evidence.slope]
        return typical + self.network(squashed(features))[:, 0]


class ELBO(TraceGraph_ELBO):
    """Pyro's ``TraceGraph_ELBO`` with vectorized particles, and a baseline for the site ``selection``.

    :param baseline: ``leave-one-out`` compares each particle with the mean of the target's others;
        ``learned`` trains a small network to predict the cost; ``none`` uses the bare score function.
    """

    def __init__(self, particles: int = 4, baseline: str = "leave-one-out") -> None:
        if baseline not in BASELINES:
            raise InputError(f"The baseline is one of {', '.join(BASELINES)}, not {baseline!r}.")
        if particles < (2 if baseline == "leave-one-out" else 1):
            raise InputError(
                f"{particles} particles are too few: the leave-one-out baseline needs 2, and the others 1. "
                "Raise --particles, or use --baseline learned."
            )
        super().__init__(num_particles=particles, max_plate_nesting=1, vectorize_particles=True)
        self.baseline = baseline
        self.network = _LearnedBaseline() if baseline == "learned" else None

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[poutine.Trace, poutine.Trace]:
        # The baseline is filled in here, once the costs are known, so that they are computed once.
        model_trace, guide_trace = super()._get_trace(model, guide, args, kwargs)
        site = guide_trace.nodes["selection"]
        costs = [model_trace.nodes["selection"], model_trace.nodes["value"], site]
        # Pyro reads what a cost depends on from its "log_prob_sum". Tracking the terms as well only slows it.
        for node in costs:
            node["log_prob"] = detach_provenance(node["log_prob"])
        log_prior, log_likelihood, log_q = (node["log_prob"] for node in costs)
        if self.baseline == "none" or not log_q.requires_grad:
            return model_trace, guide_trace
        if self.network is None:
            cost = (log_prior + log_likelihood - log_q).detach()
            baseline = (cost.sum(0) - cost) / (self.num_particles - 1)
        else:
            register("csefe_baseline", self.network.to(log_q))
            baseline = (site["scale"] * self.network(site["infer"]["evidence"])).expand(log_q.shape)
        # Pyro drops a leading dimension of size one from the costs, and wants the same shape here.
        site["infer"]["baseline"] = {"baseline_value": baseline.squeeze(0)}
        return model_trace, guide_trace


class ImportanceLoss:
    """Weights the guide's draws for each target by ``p(selection, value) / q(selection)``.

    The model climbs the importance-weighted bound, and the guide is fitted to the weighted draws, as in
    the wake phase of reweighted wake-sleep.
    """

    def __init__(self, particles: int = 8) -> None:
        if particles < 2:
            raise InputError(f"Importance weights need at least 2 particles, not {particles}.")
        self.particles = particles

    def __call__(self, model: CSEFE, guide: Callable[[Batch], Any], batch: Batch) -> Tensor:
        particles = pyro.plate("particles", self.particles, dim=-2)
        model_trace, guide_trace = get_importance_trace("flat", 2, particles(model), particles(guide), (batch,), {})
        log_p = sum(model_trace.nodes[name]["unscaled_log_prob"] for name in ("selection", "value"))
        log_q = guide_trace.nodes["selection"]["unscaled_log_prob"]
        log_ratio = log_p - log_q.detach()
        bound = log_ratio.logsumexp(0) - torch.full_like(log_ratio[0], self.particles).log()
        # Taking the mean weight away leaves the expected gradient, since E[grad log q] is zero.
        wake = ((log_ratio.detach().softmax(0) - 1 / self.particles) * (log_q - log_q.detach())).sum(0)
        shared = (_outside_targets(model_trace) - _outside_targets(guide_trace)) / self.particles
        return -(batch.scale * (batch.weight * (bound + wake)).sum() + shared)


class MarginalLoss:
    """Sums the selection out with draws from the prior, and so needs no guide.

    The posterior is near enough to the prior to make it a good proposal. A row's targets share their
    draws if the prior is exchangeable, and the cost is then linear in the row's length.
    """

    def __init__(self, particles: int = 32) -> None:
        if particles < 1:
            raise InputError(f"The marginal objective needs at least 1 particle, not {particles}.")
        self.particles = particles

    def __call__(self, model: CSEFE, guide: None, batch: Batch) -> Tensor:
        if guide is not None:
            raise InputError("The marginal objective draws from the prior, and uses no guide. Pass None for it.")
        draws = draw_from_prior(model, batch, self.particles)
        log_marginal = draws.log_mean(draws.likelihood.log_prob(batch.value))
        shared = _outside_targets(prune_subsample_sites(draws.trace))
        return -(batch.scale * (batch.weight * log_marginal).sum() + shared)


def _outside_targets(trace: poutine.Trace) -> Tensor | float:
    """The log probability of the sites that belong to no target, such as the prior on the vectors."""
    return trace.log_prob_sum(lambda name, _: name not in ("selection", "value"))
