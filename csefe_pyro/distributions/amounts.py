"""Distributions over the value of a target that is present."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import hardtanh, relu

from csefe_pyro.distributions.base import BroadcastDistribution

_LARGEST = 2.0**24
# Narrow components put most values far into their tails, where a CPU's exp takes ninety times as long. Past this
# distance the exponential is below rounding error anyway.
_FAR = 30.0


class LogLogisticMixture(BroadcastDistribution):
    """A mixture of logistic distributions of the log value.

    Under a discrete ``support`` the value is rounded, and the support's two ends take all that lies beyond them.

    :param logits: (components, ...), as are ``loc`` and ``scale``, to which it broadcasts.
    """

    def __init__(self, logits: Tensor, loc: Tensor, scale: Tensor, support: constraints.Constraint) -> None:
        self.log_weight, self.loc, self.scale = self._plain(logits).log_softmax(0), self._plain(loc), scale
        self._support, self._highest = support, float(getattr(support, "upper_bound", torch.inf))
        super().__init__(self.loc.shape[1:])

    @property
    def support(self) -> Any:
        return self._support

    def draw(self, shape: torch.Size) -> Tensor:
        tables = [each.movedim(0, -1).expand(*shape, -1) for each in (self.log_weight, self.loc, self.scale)]
        level = torch.rand(*shape, 1, device=self.loc.device)
        component = (tables[0].exp().cumsum(-1)[..., :-1] < level).sum(-1, keepdim=True)
        loc, scale = (table.gather(-1, component)[..., 0] for table in tables[1:])
        value = (loc + scale * torch.rand_like(loc).logit(1e-7)).exp().clamp(max=_LARGEST)
        return value.round().clamp(1, self._highest) if self._support.is_discrete else value

    def log_mass(self, value: Tensor) -> Tensor:
        room = (slice(None), *(None,) * max(0, value.dim() + 1 - self.loc.dim()))
        log_weight, loc, scale = self.log_weight[room], self.loc[room], self.scale[room]
        if not self._support.is_discrete:
            distance = (value.log() - loc) / scale
            return _log_sum(log_weight + 2 * _log_sigmoid(distance) - distance - scale.log()) - value.log()
        # The mass between two points is a product of three factors. As a difference it would vanish in the tails.
        has_lower, has_upper = value > 1, value < self._highest
        upper = torch.where(has_upper, (value + 0.5).log(), 1e3)
        lower = torch.where(has_lower, (value - 0.5).clamp(min=0.5).log(), -1e3)
        width = torch.where(has_lower & has_upper, (1 / (value - 0.5).clamp(min=0.5)).log1p(), 1e3)
        between = (-(-(width / scale).clamp(max=_FAR)).expm1()).log()
        above, below = _log_sigmoid((upper - loc) / scale), _log_sigmoid((loc - lower) / scale)
        return _log_sum(log_weight + between + above + below)


def _log_sigmoid(x: Tensor) -> Tensor:
    """Right to an absolute 1e-7. Torch's own keeps the relative error small too, and takes eight times as long."""
    return hardtanh(x, -_FAR, _FAR).sigmoid().log() - relu(-_FAR - x)


def _log_sum(terms: Tensor) -> Tensor:
    largest = terms.detach().amax(0)
    return hardtanh(terms - largest, -_FAR, 1.0).exp().sum(0).log() + largest


class Ones(BroadcastDistribution):
    """Always 1. ``like`` gives the batch shape."""

    support = constraints.integer_interval(1, 1)

    def __init__(self, like: Tensor) -> None:
        self._like = self._plain(like).detach()
        super().__init__(self._like.shape)

    def draw(self, shape: torch.Size) -> Tensor:
        return self._like.new_ones(shape)

    def log_mass(self, value: Tensor) -> Tensor:
        return (value == 1).to(self._like.dtype).log()


class IfPresent(BroadcastDistribution):
    """Zero where ``present`` is 0, and otherwise a draw of ``amount``."""

    def __init__(self, present: Tensor, amount: Distribution) -> None:
        self.present, self.amount = self._plain(present) > 0, amount
        super().__init__(torch.broadcast_shapes(present.shape, amount.batch_shape))

    @property
    def support(self) -> Any:
        return with_zero(self.amount.support)

    def draw(self, shape: torch.Size) -> Tensor:
        return self.amount.expand(shape).sample() * self.present

    def log_mass(self, value: Tensor) -> Tensor:
        log_amount = self.amount.log_prob(torch.where(value > 0, value, 1.0))
        return torch.where(self.present == (value > 0), log_amount * self.present, -torch.inf)


def with_zero(support: Any) -> constraints.Constraint:
    """The support of an amount, and zero."""
    if not support.is_discrete:
        return constraints.nonnegative
    highest = getattr(support, "upper_bound", None)
    return constraints.nonnegative_integer if highest is None else constraints.integer_interval(0, highest)
