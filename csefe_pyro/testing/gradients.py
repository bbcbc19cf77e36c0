"""Gradients against finite differences, and the objectives' estimates of them against enumeration."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from pyro import poutine
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.guide.base import BoundGuide
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.inference.objectives import ELBO, MarginalLoss
from csefe_pyro.model.base import Model, as_it_stands
from csefe_pyro.testing.failures import require
from csefe_pyro.testing.selections import Selector, every_selection, log_probs

_REPEATS = 16
_PARTICLES = 128
# A large step is less hurt by rounding, and a small one by a ReLU's kink. One of them must agree.
_STEPS = (1e-2, 1e-3, 2e-4, 4e-5)


def gradient(total: Tensor, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Of a number, by name. It is zero for a tensor that the number does not depend on."""
    if not (total.requires_grad and tensors):
        return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    return dict(zip(tensors, torch.autograd.grad(total, list(tensors.values()), materialize_grads=True), strict=True))


def check_derivatives(log_prob: Callable[[], Tensor], tensors: Mapping[str, Tensor]) -> None:
    """Holds autograd to finite differences, on a random mix of the probabilities that ``log_prob`` gives."""
    mix = torch.randn(log_prob().shape, dtype=torch.float64)

    def total() -> Tensor:
        return (mix * log_prob().double().exp()).sum()

    for name, slopes in gradient(total(), tensors).items():
        require(slopes.isfinite(), f"the gradient of {name} is not finite. Mask values before a log or a division.")
        for direction in (slopes, torch.randn_like(slopes)):
            direction = direction / direction.norm().clamp(min=1e-20)
            claimed = float((slopes * direction).sum())
            slack = 0.03 * float(slopes.norm()) + 2e-3
            require(
                any(
                    abs(_difference(total, tensors[name], step * direction) / step - claimed) < slack for step in _STEPS
                ),
                f"the gradient of {name} does not match what happens when it changes. Look for a detach, a "
                "no_grad, or a tensor rebuilt from numbers.",
            )


def check_elbo_gradient(guide: BoundGuide, batch: Batch, tensors: Mapping[str, Tensor]) -> None:
    """What ``TraceGraph_ELBO`` estimates must average to the gradient of the enumerated ELBO."""
    log_joint, log_q = _log_joint(guide.model, batch), log_probs(posterior_of(guide), batch)
    possible = log_q > -torch.inf
    elbo = (log_q.exp() * (log_joint.where(possible, 0.0) - log_q.where(possible, 0.0))).sum(0)
    exact = gradient(-batch.scale * batch.weight @ elbo, tensors)
    model = poutine.block(guide.model, hide=["parameter_prior"])

    def estimate() -> dict[str, Tensor]:
        for tensor in tensors.values():
            tensor.grad = None
        ELBO(_PARTICLES).loss_and_grads(model, guide, batch)
        return {name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in tensors.items()}

    _check_estimates(
        estimate,
        exact,
        "ELBO",
        "Under TraceGraph_ELBO, a custom autograd.Function loses its gradient, a write in place hides what "
        "depends on the selection, and a selection must not claim to have rsample.",
    )


def check_marginal_gradient(model: Model, batch: Batch, tensors: Mapping[str, Tensor]) -> None:
    """What the marginal objective estimates must be near the gradient of the enumerated marginal."""
    exact = gradient(-batch.scale * batch.weight @ _log_joint(model, batch).logsumexp(0), tensors)

    def estimate() -> dict[str, Tensor]:
        with as_it_stands():
            return gradient(MarginalLoss(8 * _PARTICLES)(model, None, batch), tensors)

    _check_estimates(estimate, exact, "marginal objective", "size_log_prob must carry the gradient that forward does.")


def posterior_of(guide: BoundGuide) -> Selector:
    """The guide's distribution over the selections, as a function of the batch."""

    def posterior(batch: Batch) -> SubsetDistribution:
        with torch.no_grad():
            selecting = guide.model.conditional(batch).of_every_target
        return guide.posterior(Evidence.of(selecting))

    return posterior


def _log_joint(model: Model, batch: Batch) -> Tensor:
    """(subsets, targets): log p(selection, value), with its gradient. Under causes, that is given presence."""
    selecting = model.conditional(batch).of_every_target
    return selecting.log_joint(every_selection(selecting.batch))


def _check_estimates(
    estimate: Callable[[], dict[str, Tensor]], exact: Mapping[str, Tensor], objective: str, advice: str
) -> None:
    if not exact:
        return
    runs = [estimate() for _ in range(_REPEATS)]
    for name, wanted in exact.items():
        found = torch.stack([run[name] for run in runs])
        miss, error = (found.mean(0) - wanted).norm(), (found.var(0).sum() / _REPEATS).sqrt()
        require(
            miss <= 6 * error + 0.05 * wanted.norm() + 1e-4,
            f"the {objective}'s gradient for {name} is off by {miss:.3g}, where listing every selection gives "
            f"one of length {wanted.norm():.3g}. {advice}",
        )


@torch.no_grad()
def _difference(total: Callable[[], Tensor], tensor: Tensor, step: Tensor) -> float:
    """Half the change in ``total`` from a step back to a step forward."""
    start = tensor.clone()
    ends = []
    for moved in (start + step, start - step):
        tensor.copy_(moved)
        ends.append(float(total()))
    tensor.copy_(start)
    return (ends[0] - ends[1]) / 2
