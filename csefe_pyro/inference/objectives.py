"""The objectives. Each is a loss that Pyro's ``SVI`` takes, and each runs the same Pyro model."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import TraceGraph_ELBO
from pyro.infer.enum import get_importance_trace
from pyro.ops.provenance import detach_provenance
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import Message
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.present import Present
from csefe_pyro.distributions.subsets import WholeContext
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import network, squashed
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.inference.losses import Loss
from csefe_pyro.model.base import Model
from csefe_pyro.model.latents import SharedGlobals
from csefe_pyro.model.parts import Part
from csefe_pyro.model.sites import PLATES, is_global, register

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


class ELBO(Loss, TraceGraph_ELBO):
    """Pyro's ``TraceGraph_ELBO`` with vectorized particles, and a baseline for the site ``selection``.

    :param baseline: ``leave-one-out`` compares each particle with the mean of the target's others;
        ``learned`` trains a small network to predict the cost; ``none`` uses the bare score function.
    :param capture: records a step once for each shape of batch, and replays it. That changes the time and nothing
        else. By default it is done on CUDA.
    """

    def __init__(self, particles: int = 4, baseline: str = "leave-one-out", capture: bool | None = None) -> None:
        if baseline not in BASELINES:
            raise InputError(f"The baseline is one of {', '.join(BASELINES)}, not {baseline!r}.")
        if particles < (2 if baseline == "leave-one-out" else 1):
            raise InputError(
                f"{particles} particles are too few: the leave-one-out baseline needs 2, and the others 1. "
                "Raise `particles=`, or use `baseline='learned'`."
            )
        super().__init__(capture, num_particles=particles, max_plate_nesting=1, vectorize_particles=True)
        self.baseline = baseline
        self.network = _LearnedBaseline() if baseline == "learned" else None

    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        return TraceGraph_ELBO.loss(self, model, guide, *args, **kwargs)

    def terms(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        elbo, surrogate = self._loss_and_surrogate_loss(model, guide, args, kwargs)
        return -elbo, surrogate

    def _vectorized_num_particles(self, fn: Any) -> Any:
        return _PresenceOnce(self.num_particles)(super()._vectorized_num_particles(fn))

    def _get_vectorized_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Any:
        return super()._get_vectorized_trace(model, SharedGlobals()(guide), args, kwargs)

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[poutine.Trace, poutine.Trace]:
        # The baseline is filled in here, once the costs are known, so that they are computed once.
        model_trace, guide_trace = super()._get_trace(model, guide, args, kwargs)
        if "selection" not in guide_trace.nodes:
            return model_trace, guide_trace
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
            if "evidence" not in site["infer"]:
                raise InputError("The learned baseline reads the evidence of a cs.Guide. Use another baseline.")
            register("csefe_baseline", self.network.to(log_q))
            baseline = (site["scale"] * self.network(site["infer"]["evidence"])).expand(log_q.shape)
        # Pyro drops a leading dimension of size one from the costs, and wants the same shape here.
        site["infer"]["baseline"] = {"baseline_value": baseline.squeeze(0)}
        return model_trace, guide_trace


class ImportanceLoss(Loss):
    """Weights the guide's draws for each target by ``p(selection, value) / q(selection)``.

    The model climbs the importance-weighted bound, and the guide is fitted to the weighted draws, as in
    the wake phase of reweighted wake-sleep.
    """

    def __init__(self, particles: int = 8, capture: bool | None = None) -> None:
        if particles < 2:
            raise InputError(f"Importance weights need at least 2 particles, not {particles}.")
        super().__init__(capture, num_particles=particles)

    def __call__(self, model: Model, guide: Callable[[Batch], Any], batch: Batch) -> Tensor:  # type: ignore[override]
        particles = pyro.plate("particles", self.num_particles, dim=-2)
        programs = _PresenceOnce(self.num_particles)(particles(model)), particles(SharedGlobals()(guide))
        model_trace, guide_trace = get_importance_trace("flat", 2, *programs, (batch,), {})
        shared = (_summed_exactly(model_trace) - _summed_exactly(guide_trace)) / self.num_particles
        if "selection" not in model_trace.nodes:
            return -shared
        log_p = sum(model_trace.nodes[name]["unscaled_log_prob"] for name in ("selection", "value"))
        log_q = guide_trace.nodes["selection"]["unscaled_log_prob"]
        log_ratio = log_p - log_q.detach()
        bound = log_ratio.logsumexp(0) - torch.full_like(log_ratio[0], self.num_particles).log()
        of_guide = (self._signals(log_ratio.detach()) * (log_q - log_q.detach())).sum(0)
        return -((model_trace.nodes["value"]["scale"] * (bound + of_guide)).sum() + shared)

    def _signals(self, log_ratio: Tensor) -> Tensor:
        """(particles, targets): what multiplies the gradient of each draw's log q."""
        # Taking the mean weight away leaves the expected gradient, since E[grad log q] is zero.
        return log_ratio.softmax(0) - 1 / self.num_particles


class VimcoLoss(ImportanceLoss):
    """The guide climbs the importance-weighted bound too, by VIMCO (Mnih and Rezende 2016).

    Each draw's baseline is the bound with the geometric mean of the other draws' weights in place of its own.
    """

    def _signals(self, log_ratio: Tensor) -> Tensor:
        own = torch.eye(self.num_particles, dtype=torch.bool, device=log_ratio.device)[..., None]
        of_others = (log_ratio.sum(0) - log_ratio) / (self.num_particles - 1)
        return (
            log_ratio.logsumexp(0) - torch.where(own, of_others, log_ratio[:, None]).logsumexp(0) - log_ratio.softmax(0)
        )


class MarginalLoss(Loss):
    """Sums the selection out with draws from the prior, and so needs no guide, but for any global latents.

    The posterior is near enough to the prior to make it a good proposal. A row's targets share their
    draws if the prior is exchangeable, and the cost is then linear in the row's length.
    """

    def __init__(self, particles: int = 32, capture: bool | None = None) -> None:
        if particles < 1:
            raise InputError(f"The marginal objective needs at least 1 particle, not {particles}.")
        super().__init__(capture, num_particles=particles)

    def __call__(self, model: Model, guide: Callable[[Batch], Any] | None, batch: Batch) -> Tensor:  # type: ignore[override]
        guide_trace = poutine.Trace() if guide is None else poutine.trace(guide).get_trace(batch)
        if "selection" in guide_trace.nodes:
            raise InputError("The marginal objective draws from the prior, and uses no guide. Pass None for it.")
        with poutine.trace() as tracer, poutine.replay(trace=guide_trace), _DrawSelections(self.num_particles) as draws:
            model(batch)
        trace = prune_subsample_sites(tracer.trace)
        if unguided := [name for name, site in trace.nodes.items() if is_global(site) and name not in guide_trace]:
            raise InputError(f"The model has the global latent {unguided[0]}. Pass an autoguide over it as the guide.")
        total = _summed_exactly(trace) - _summed_exactly(prune_subsample_sites(guide_trace))
        if "selection" in trace.nodes:
            site: Any = trace.nodes["value"]
            log_marginal = (site["fn"].log_prob(site["value"]) + draws.log_weight).logsumexp(0)
            total = total + (site["scale"] * log_marginal).sum()
        return -total


class _PresenceOnce(Messenger):
    """Takes the site ``present`` out of the plate of particles, on which it does not depend, to count for them all."""

    def __init__(self, particles: int) -> None:
        super().__init__()
        self.particles = particles

    def _pyro_sample(self, msg: Message) -> None:
        if isinstance(fn := msg["fn"], Present) and msg["is_observed"]:
            msg["fn"], msg["scale"] = Present(fn.rate), msg["scale"] * self.particles
            msg["cond_indep_stack"] = tuple(frame for frame in msg["cond_indep_stack"] if frame.name in PLATES)


class _DrawSelections(Messenger):
    """Answers the ``selection`` site with draws from the prior: shared ones, if the site's conditional allows."""

    log_weight: Tensor | float
    """Of each draw. The weights are equal and sum to one, but carry the prior's gradient."""

    def __init__(self, draws: int) -> None:
        super().__init__()
        self.draws = draws

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] != "selection":
            return
        prior: Any = msg["fn"]
        conditional: Any = (msg["infer"] or {}).get("conditional")
        draws = 1 if isinstance(prior, WholeContext) else self.draws
        if conditional is not None and (shared := conditional.shared_selections(draws)) is not None:
            msg["value"], self.log_weight = shared, shared.log_weight()
            return
        msg["value"] = selection = prior.sample((draws,))
        self.log_weight = -math.log(draws)
        if torch.is_grad_enabled():
            log_prob = prior.log_prob(selection)
            self.log_weight = (log_prob - log_prob.detach()).log_softmax(0)


def _summed_exactly(trace: poutine.Trace) -> Any:
    """The log probability of the sites that no selection touches, such as presence and the priors on parameters."""
    return trace.log_prob_sum(lambda name, _: "selection" not in trace or name not in ("selection", "value"))
