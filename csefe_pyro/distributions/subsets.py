"""Distributions over the non-empty subsets of a padded context."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from csefe_pyro.distributions.base import BroadcastDistribution
from csefe_pyro.distributions.supports import NON_EMPTY

MAX_ENUMERATED_WIDTH = 16
_ELEMENTS_AT_ONCE = 4_000_000
_EXPLANATION_DRAWS = 16_384
_MOST_BITS = 16_000_000


def all_subsets(width: int, device: torch.device) -> Tensor:
    """(2 ** width - 1, width): every non-empty subset. Row ``i`` holds the binary digits of ``i + 1``."""
    if width > MAX_ENUMERATED_WIDTH:
        raise NotImplementedError(
            f"A context of width {width} has too many subsets to list. The most is {MAX_ENUMERATED_WIDTH}."
        )
    codes = torch.arange(1, 2**width, device=device)
    return (codes[:, None] >> torch.arange(width, device=device) & 1).to(torch.get_default_dtype())


def over_subsets(function: Callable[[Tensor], Tensor], context: Tensor) -> Tensor:
    """(subsets, ...): a function of (n, ..., width) selections at ``all_subsets``, in bounded memory."""
    subsets = all_subsets(context.shape[-1], context.device)
    subsets = subsets.view(-1, *(1,) * (context.dim() - 1), context.shape[-1])
    return torch.cat([function(part) for part in subsets.split(max(1, _ELEMENTS_AT_ONCE // context.numel()))])


class SubsetDistribution(BroadcastDistribution):
    """Base of the distributions over selections. A subclass writes ``draw`` and ``log_mass``.

    ``context`` is boolean, (..., width), and marks the slots that may be selected; each context has
    at least one. A selection is a float vector of zeros and ones. ``log_prob`` is minus infinity for
    one that is empty or leaves the context, whatever ``log_mass`` says of it.
    """

    support = NON_EMPTY
    has_enumerate_support = True

    def __init__(self, context: Tensor, validate_args: bool | None = None) -> None:
        self.context = context
        super().__init__(context.shape[:-1], context.shape[-1:], validate_args=validate_args)
        if self._validate_args and not context.any(-1).all():
            raise ValueError("Every context needs at least one item.")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every non-empty subset of the slots. Those that hold padding have probability zero."""
        subsets = all_subsets(self.event_shape[0], self.context.device)
        subsets = subsets.view(-1, *(1,) * len(self.batch_shape), *self.event_shape)
        return subsets.expand(-1, *self.shape()) if expand else subsets

    @property
    def mean(self) -> Tensor:
        """The probability that each slot is selected. By enumeration, unless a subclass knows better."""
        mass = over_subsets(self.log_prob, self.context.expand(self.shape())).exp()
        return mass.movedim(0, -1) @ all_subsets(self.event_shape[0], mass.device).to(mass.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        # Padding counts so far against a selection that no number of context items makes up for it.
        tally = (value * self._votes).sum(-1)
        return torch.where(tally > 0, self.log_mass(value), -math.inf)

    @cached_property
    def _votes(self) -> Tensor:
        return torch.where(self.context, 1.0, -float(self.context.shape[-1]))


class WholeContext(SubsetDistribution):
    """All the mass on selecting every context item: no selection at all."""

    def draw(self, shape: torch.Size) -> Tensor:
        return self.context.to(torch.get_default_dtype()).expand(shape)

    def log_mass(self, value: Tensor) -> Tensor:
        return torch.where(value.sum(-1) == self.context.sum(-1), 0.0, -math.inf)

    @property
    def mean(self) -> Tensor:
        return self.sample()


class EnumeratedSubsets(SubsetDistribution):
    """Any distribution on a short context, from (targets, subsets) logits in the order of ``all_subsets``."""

    def __init__(self, logits: Tensor, context: Tensor) -> None:
        self.logits = logits.log_softmax(-1)
        super().__init__(context)

    def draw(self, shape: torch.Size) -> Tensor:
        codes = torch.multinomial(self.logits.exp(), shape[:-2].numel(), replacement=True).T
        return all_subsets(shape[-1], codes.device)[codes].view(shape)

    def log_mass(self, value: Tensor) -> Tensor:
        codes = (value.long() << torch.arange(value.shape[-1], device=value.device)).sum(-1)
        return self.logits[torch.arange(len(self.logits), device=value.device), codes - 1]

    @property
    def mean(self) -> Tensor:
        subsets = all_subsets(self.event_shape[0], self.logits.device).to(self.logits.dtype)
        return (self.logits.exp() @ subsets).expand(self.shape())


class EitherSubsets(SubsetDistribution):
    """``first`` for the targets where the (targets,) ``which`` is true, and ``second`` for the others."""

    def __init__(self, which: Tensor, first: SubsetDistribution, second: SubsetDistribution) -> None:
        self.which, self.first, self.second = which, first, second
        super().__init__(first.context)

    def draw(self, shape: torch.Size) -> Tensor:
        return torch.where(self.which[:, None], self.first.draw(shape), self.second.draw(shape))

    def log_mass(self, value: Tensor) -> Tensor:
        return torch.where(self.which, self.first.log_prob(value), self.second.log_prob(value))


def selection_probabilities(distribution: SubsetDistribution) -> Tensor:
    """(targets, width): a distribution's mean, from draws if it has no formula and is too wide to list."""
    with suppress(NotImplementedError):
        return distribution.mean
    return many_draws(distribution).mean(0)


def many_draws(distribution: SubsetDistribution) -> Tensor:
    """(draws, targets, width): as many as an explanation needs, or as memory allows."""
    return distribution.sample((max(256, min(_EXPLANATION_DRAWS, _MOST_BITS // distribution.context.numel())),))
