"""Means of the weights over steps, which take out most of the noise of a large learning rate."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

_SNAPSHOTS = 8
# The running mean looks back over about this share of the steps so far.
_HORIZON = 0.25
_UPDATES = 40


class TailMean:
    """An epoch of ``steps`` ends at the mean of the weights over its second half, and the next goes on from there."""

    latest: list[Tensor] | None = None
    """The weights that the next epoch starts from, if those are not the mean."""

    def __init__(self, steps: int) -> None:
        self._snapshots = set(np.linspace(steps // 2, steps - 1, _SNAPSHOTS).round().astype(int).tolist())

    def begin(self, weights: list[Tensor], steps_before: int) -> None:
        """Call it before an epoch."""
        self._weights, self._means, self._taken = weights, [torch.zeros_like(weight) for weight in weights], 0

    def after(self, step: int) -> None:
        """Call it after each step of the epoch."""
        if step in self._snapshots:
            self._taken += 1
            torch._foreach_lerp_(self._means, self._weights, 1 / self._taken)

    def end(self) -> None:
        """Puts the mean in place of the weights."""
        torch._foreach_copy_(self._weights, self._means)
        self._means = []


class RunningMean(TailMean):
    """An epoch ends at a mean that reaches back over earlier ones, and the next goes on from the last step.

    It suits epochs of few steps, whose second half is too short to average.
    """

    def __init__(self, steps: int) -> None:
        self._every = max(1, steps // _UPDATES)

    def begin(self, weights: list[Tensor], steps_before: int) -> None:
        self._weights, self._means, self._before = weights, [weight.clone() for weight in weights], steps_before
        if self.latest is not None:
            torch._foreach_copy_(weights, self.latest)

    def after(self, step: int) -> None:
        if (step + 1) % self._every == 0:
            share = self._every / (_HORIZON * (self._before + step + 1))
            torch._foreach_lerp_(self._means, self._weights, min(1.0, share))

    def end(self) -> None:
        self.latest = [weight.clone() for weight in self._weights]
        super().end()
