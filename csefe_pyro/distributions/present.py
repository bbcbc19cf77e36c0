"""Whether anything fired, given the sum of the rates."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from csefe_pyro.distributions.base import BroadcastDistribution

# Up to this rate an absence costs the rate. Presence is then certain in single precision.
_LINEAR = 20.0
_LEAST = 1e-30


class Present(BroadcastDistribution):
    r"""1 if any of some independent causes fires, and otherwise 0.

    .. math:: P(0) = e^{-\text{rate}}

    Past a rate of 20 the exponent grows with the logarithm of the rate. No probability shows that, but it bounds how
    hard one absence can pull on a log rate, so that no step of training can throw the weights far.

    A value may carry ``nonzeros``, as ``Batch.present`` does: some places that hold all its ones, and which of them
    do. It is scored several times faster, since the logarithms of presence are then taken at those places alone.
    """

    support = constraints.boolean

    def __init__(self, rate: Tensor) -> None:
        self.rate = self._plain(rate)
        super().__init__(self.rate.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return -(-self.rate).expm1().expand(self.batch_shape)

    @property
    def logits(self) -> Tensor:
        """The log odds of 1."""
        rate = self.rate.clamp(min=_LEAST)
        return rate + (-(-rate).expm1()).log()

    def draw(self, shape: torch.Size) -> Tensor:
        return torch.bernoulli(self.mean.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._provenance or value.shape != self.rate.shape or not hasattr(value, "nonzeros"):
            return super().log_prob(value)
        return _AtNonzeros.apply(self.rate, *value.nonzeros).expand(self.batch_shape)

    def log_mass(self, value: Tensor) -> Tensor:
        cost = self.rate.clamp(max=_LINEAR) + _LINEAR * (self.rate / _LINEAR).clamp(min=1).log()
        return torch.where(value > 0, (-(-self.rate.clamp(min=_LEAST)).expm1()).log(), -cost)


class _AtNonzeros(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rate: Tensor, places: Tensor, ones: Tensor) -> Tensor:
        high, own = rate.clamp(min=_LINEAR), rate.index_select(0, places).clamp_(min=_LEAST)
        ctx.save_for_backward(high, own, places, ones)
        log_prob = high.log().sub_(math.log(_LINEAR)).mul_(-_LINEAR).sub_(rate.clamp(max=_LINEAR))
        change = own.neg().expm1_().neg_().log_() - log_prob.index_select(0, places)
        return log_prob.index_add_(0, places, change * ones)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        high, own, places, ones = ctx.saved_tensors
        slope = (grad / high).mul_(-_LINEAR)
        change = grad.index_select(0, places) * ones / own.expm1() - slope.index_select(0, places) * ones
        return slope.index_add_(0, places, change), None, None
