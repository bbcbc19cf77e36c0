"""How often one item comes soon after another in ordered rows, and those counts lined up with a batch's windows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from csefe_pyro.batching.layout import Layout
from csefe_pyro.batching.pair_counts import PairCounts

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class Successions(PairCounts):
    """A row holds a pair if the partner comes at most ``ahead`` positions after the item. The link from an item of a
    window falls with a learned power of its distance from the target, and is zero beyond that."""

    _longest_row = np.iinfo(np.int32).max

    def __init__(self, items: int, ahead: int, partners: int) -> None:
        super().__init__(items, 0, partners)
        self.ahead, self.decay = ahead, nn.Parameter(torch.tensor(1.0))

    def sums(self, layout: Layout) -> Tensor:
        partner, links = (each.flatten(1) for each in self._from_nearest(layout))
        cells = layout.cell(torch.arange(len(layout.row), device=layout.device)[:, None], partner)
        on_grid = links.new_zeros(len(layout) + 1).index_add_(0, cells.view(-1), links.view(-1))
        listed = (links[layout.line] * (partner[layout.line] == layout.item[:, None])).sum(1)
        return torch.cat([on_grid[: layout.cells], listed])

    def by_slot(self, layout: Layout) -> Tensor:
        assert layout.offsets is not None
        (line, item, _), (partner, links) = layout.targets(), self._from_nearest(layout)
        links = (links[line] * (partner[line] == item[:, None, None])).sum(-1)
        nth = layout.by_slot(layout.offsets)[line] + self.ahead
        return links.gather(1, nth.clamp(0, self.ahead - 1)) * ((nth >= 0) & (nth < self.ahead))

    def _from_nearest(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """(lines, ahead, partners) each: the partners of the last items before the target, and the links to them."""
        near = layout.by_offset[layout.window.before - self.ahead : layout.window.before].T
        caller, own = near.clamp(max=layout.catalogue - 1), None
        partner, weight, rows = (each[caller] for each in (self.partner, self.weight, self.rows))
        if layout.counted is not None and layout.onward is not None:
            later = torch.cat([near[:, 1:], layout.onward], 1).int().unfold(1, self.ahead, 1)
            own = (partner[..., None] == later[:, :, None]).any(-1) * self._share(layout.counted)[:, None, None]
        strength = torch.arange(self.ahead, 0, -1, device=layout.device).to(weight) ** -self.decay * (near == caller)
        return partner, self._links(caller[..., None], partner, weight, rows, own, strength[..., None])

    def _entries(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return np.append(0, data.lengths.cumsum()), data.entries

    def _met(self, entry: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        return entry + 1, (end - entry - 1).clamp(max=self.ahead)

    def _once(self, pairs: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        first = (pairs.diff(prepend=pairs[:1] - 1) != 0) | (row != row.roll(1))
        return pairs[first], row[first]
