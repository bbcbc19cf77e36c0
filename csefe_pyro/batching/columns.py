"""The one sampler of the items that a batch's lines are crossed with."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.rows import Rows

# The weights that a block's own lines give the items add up to this many times those that all blocks share.
_OWN = 1.5


class Columns:
    """Samples of ``size`` items. An item's chance to be in one follows its (items,) weight, up to certainty."""

    def __init__(self, rows: Rows, weights: np.ndarray, size: int) -> None:
        self.size, self.whole = size, size == rows.items
        self._every_item = torch.arange(rows.items, device=rows.device)
        self._ones = torch.ones(rows.items, dtype=rows.dtype, device=rows.device)
        self._weights = rows.tensor(weights / weights.sum())[None]
        self.usual_chances = self._chances(self._weights)

    def __call__(self, blocks: int, generator: torch.Generator, likely: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(blocks, size) items in rising order, and how many items each stands for.

        A systematic sample has each item at its chance, and is always of one size. The blocks' samples interleave, so
        an item is in about as many of them in every batch.

        :param likely: (blocks, items), which draws each block toward the items that its own lines make likely.
        """
        if self.whole:
            return self._every_item[None], self._ones[None]
        chances = self.usual_chances
        if likely is not None:
            chances = self._chances(self._weights + likely * (_OWN / likely.sum(1, keepdim=True).clamp(min=1e-30)))
        order = torch.randperm(len(self._ones), generator=generator, device=self._ones.device)
        luck = torch.rand(1, generator=generator, dtype=torch.float64, device=order.device)
        starts = (luck + torch.arange(blocks, device=order.device).double() / blocks).frac()[:, None]
        ends = chances.gather(1, order.expand_as(chances)).cumsum(1).squeeze(0)
        places = torch.searchsorted(ends, starts + self._every_item[: self.size])
        items = order.take(places.clamp(max=len(order) - 1)).sort().values
        return items, (1 / chances.expand(blocks, -1).gather(1, items)).to(self._ones)

    def _chances(self, weights: Tensor) -> Tensor:
        """Of each line of some (n, items) weights. If its first few items are certain, the others share the rest."""
        first = weights.topk(self.size).values
        rest = (weights.sum(1, keepdim=True) - first.cumsum(1) + first).maximum(first)
        return (weights * ((self.size - self._every_item[: self.size]) / rest).amax(1, keepdim=True)).clamp_(max=1)
