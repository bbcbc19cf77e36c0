"""Distributions over a target's value.

Torch has most of these, but broadcasts their parameters first, and so takes log-gamma functions of
the value once for every draw of the selection. These take them once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Beta, Distribution, Gamma, constraints
from torch.nn.functional import logsigmoid, softplus

from csefe_pyro.distributions.base import BroadcastDistribution


def log_softplus(x: Tensor) -> Tensor:
    """Finite where the softplus itself underflows."""
    floored = x.clamp(min=-20)
    return softplus(floored).log() + (x - floored)


def log_absent(distribution: Distribution, like: Tensor) -> Tensor:
    """The log probability of a zero. ``like`` is (targets,), and gives the device and the type."""
    if isinstance(distribution, HurdleValues):
        return logsigmoid(-distribution.logits)
    return distribution.log_prob(torch.zeros_like(like))


def log_present(distribution: Distribution, like: Tensor) -> Tensor:
    """The log probability of anything but a zero."""
    return (-log_absent(distribution, like).expm1()).clamp(min=1e-37).log()


class SoftplusPoisson(BroadcastDistribution):
    """Poisson counts with rate ``softplus(predictor)``."""

    support = constraints.nonnegative_integer

    def __init__(self, predictor: Tensor) -> None:
        self.predictor = self._plain(predictor)
        super().__init__(self.predictor.shape)

    @property
    def mean(self) -> Tensor:
        return softplus(self.predictor).expand(self.batch_shape)

    def draw(self, shape: torch.Size) -> Tensor:
        return torch.poisson(self.mean.expand(shape))

    def log_mass(self, value: Tensor) -> Tensor:
        floored = self.predictor.clamp(min=-20)
        rate = softplus(floored)
        return value * (rate.log() + (self.predictor - floored)) - rate - (value + 1).lgamma()


class NegativeBinomialCounts(BroadcastDistribution):
    """Counts with variance ``mean + mean ** 2 / concentration``, from the logs of those two."""

    support = constraints.nonnegative_integer

    def __init__(self, log_mean: Tensor, log_concentration: Tensor) -> None:
        self.concentration = log_concentration.exp()
        self.logits = self._plain(log_mean) - log_concentration
        super().__init__(self.logits.shape)

    @property
    def mean(self) -> Tensor:
        return (self.concentration * self.logits.exp()).expand(self.batch_shape)

    def draw(self, shape: torch.Size) -> Tensor:
        return torch.poisson(Gamma(self.concentration.expand(shape), 1.0).sample() * self.logits.exp())

    def log_mass(self, value: Tensor) -> Tensor:
        total = value + self.concentration
        ways = total.lgamma() - self.concentration.lgamma() - (value + 1).lgamma()
        return value * self.logits - total * softplus(self.logits) + ways


class BinomialCounts(BroadcastDistribution):
    """Successes in ``trials`` trials, each with probability ``sigmoid(logits)``."""

    def __init__(self, trials: int, logits: Tensor) -> None:
        self.trials, self.logits = trials, self._plain(logits)
        super().__init__(self.logits.shape)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.trials)

    @property
    def mean(self) -> Tensor:
        return (self.trials * self.logits.sigmoid()).expand(self.batch_shape)

    def draw(self, shape: torch.Size) -> Tensor:
        return torch.binomial(self.logits.new_full(shape, self.trials), self._draw_probs(shape))

    def log_mass(self, value: Tensor) -> Tensor:
        return value * self.logits - self.trials * softplus(self.logits) + self._log_ways(value)

    def _draw_probs(self, shape: torch.Size) -> Tensor:
        return self.logits.sigmoid().expand(shape)

    def _log_ways(self, value: Tensor) -> Tensor:
        return math.lgamma(self.trials + 1) - (value + 1).lgamma() - (self.trials + 1 - value).lgamma()


class BetaBinomialCounts(BinomialCounts):
    """A binomial whose probability is beta distributed, with mean ``sigmoid(logits)``."""

    def __init__(self, trials: int, logits: Tensor, log_concentration: Tensor) -> None:
        super().__init__(trials, logits)
        self.concentration = log_concentration.exp()
        logits = self.logits.clamp(-30, 30)
        self._shapes = self.concentration * logits.sigmoid(), self.concentration * (-logits).sigmoid()

    def log_mass(self, value: Tensor) -> Tensor:
        (a, b), total = self._shapes, self.concentration
        constant = self._log_ways(value) - (total + self.trials).lgamma() + total.lgamma()
        return (a + value).lgamma() - a.lgamma() + ((b + (self.trials - value)).lgamma() - b.lgamma()) + constant

    def _draw_probs(self, shape: torch.Size) -> Tensor:
        return Beta(*self._shapes).expand(shape).sample()


class HurdleValues(BroadcastDistribution):
    """Zero with probability ``sigmoid(-logits)``, and otherwise ``shift`` plus a draw of an amount.

    ``amount`` makes that distribution from the logits, and is called only if it is needed.
    """

    def __init__(self, logits: Tensor, amount: Callable[[Tensor], Distribution], support: Any, shift: int) -> None:
        self.logits, self._make_amount, self._support, self._shift = (
            self._plain(logits),
            amount,
            support,
            shift,
        )
        super().__init__(self.logits.shape)

    @property
    def support(self) -> Any:
        return self._support

    @property
    def mean(self) -> Tensor:
        return (self.logits.sigmoid() * (self._amount.mean + self._shift)).expand(self.batch_shape)

    def draw(self, shape: torch.Size) -> Tensor:
        present = torch.bernoulli(self.logits.sigmoid().expand(shape))
        return torch.where(present > 0, self._amount.expand(shape).sample() + self._shift, 0.0)

    def log_mass(self, value: Tensor) -> Tensor:
        present = value > 0
        log_amount = self._amount.log_prob(torch.where(present, value, 1.0) - self._shift)
        return present * (self.logits + log_amount) - softplus(self.logits)

    @cached_property
    def _amount(self) -> Distribution:
        return self._make_amount(self.logits)


class Reweighted(BroadcastDistribution):
    """``values``, with the odds of anything but zero multiplied by ``factor``.

    Those odds have the (targets,) ``logit`` once the selection is summed out, so the result is right after that sum.
    Non-zeros are thinned. A factor above 1 first takes the first non-zero of several tries.
    """

    def __init__(self, values: Any, logit: Tensor, factor: float) -> None:
        self.values, self._tries, self._like = values, math.ceil(factor), logit
        found = -(self._tries * logsigmoid(-logit)).expm1()
        self._kept = ((logit + math.log(factor)).sigmoid() / found.clamp(min=1e-37)).clamp(max=1)
        super().__init__(values.batch_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.values.support

    def draw(self, shape: torch.Size) -> Tensor:
        tries = self.values.sample((self._tries, *shape[: len(shape) - len(self.values.batch_shape)]))
        first = tries.gather(0, (tries > 0).byte().argmax(0, keepdim=True))[0].expand(shape)
        return first * (torch.rand(shape, device=first.device) < self._kept)

    def log_mass(self, value: Tensor) -> Tensor:
        chance = -(self._tries * log_absent(self.values, self._like)).expm1() * self._kept
        given_presence = self.values.log_prob(value) - log_present(self.values, self._like)
        return torch.where(value > 0, given_presence + chance.log(), (-chance).log1p())
