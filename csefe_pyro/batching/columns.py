"""The one sampler of the items that a batch's lines are crossed with."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.rows import Rows


class Columns:
    """Samples of ``size`` items. An item's chance to be in one follows its (items,) weight, up to certainty."""

    def __init__(self, rows: Rows, weights: np.ndarray, size: int) -> None:
        self.size, self.whole = size, size == rows.items
        self._every_item = torch.arange(rows.items, device=rows.device)
        self._ones = torch.ones(rows.items, dtype=rows.dtype, device=rows.device)
        falling = np.sort(weights)[::-1]
        # If the first n items are certain, the others share the rest.
        factors = (size - np.arange(size)) / falling[::-1].cumsum()[::-1][:size]
        self._chances = rows.tensor(np.minimum(1, weights * factors.max()))

    def __call__(self, blocks: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """(blocks, size) items in rising order, and how many items each stands for.

        A systematic sample has each item at its chance, and is always of one size. The blocks' samples interleave, so
        an item is in about as many of them in every batch.
        """
        if self.whole:
            return self._every_item[None], self._ones[None]
        order = torch.randperm(len(self._ones), generator=generator, device=self._ones.device)
        luck = torch.rand(1, generator=generator, dtype=torch.float64, device=order.device)
        starts = (luck + torch.arange(blocks, device=order.device).double() / blocks).frac()[:, None]
        places = torch.searchsorted(self._chances.take(order).cumsum(0), starts + self._every_item[: self.size])
        items = order.take(places.clamp(max=len(order) - 1)).sort().values
        return items, (1 / self._chances.take(items)).to(self._ones)
