"""Rows from which one item is chosen at each position. A window of its neighbours is cut out when it is needed."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Bounds, Layout, Window, ranks, spans
from csefe_pyro.batching.rows import Rows

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class Windows(Rows):
    """A position is a place in ``entries``. A row that holds a single choice has one, and its window is empty."""

    entries: np.ndarray
    window: Window

    @classmethod
    def around(cls, data: Dataset, window: Window, **options: Any) -> Windows:
        """The positions of a data set."""
        rows: Any = cls.of(data, **options)
        rows.entries, rows.lengths, rows.window = data.entries, data.lengths, window
        return rows

    @cached_property
    def ends(self) -> np.ndarray:
        """(rows,): the position past each one's last."""
        return self.lengths.cumsum()

    def lines(self, rows: np.ndarray, kept: np.ndarray | None = None, *, open: bool = False) -> Batch:
        """For each of (lines,) rows, the window of what would come next, with no targets yet."""
        row = self.tensor(rows.astype(np.int64))
        return self.batch(self._cut(row, self._on_device[1].take(row), self.window.behind, exact=True))

    def at(self, positions: Tensor, window: Window | None = None, history: Any = None, **answers: Any) -> Batch:
        """A line for each of (n,) positions, with its item as the target. With the room for their ``history``, the
        shapes do not depend on which positions they are."""
        entries, ends, _ = self._on_device
        row, window = torch.searchsorted(ends, positions, right=True), window or self.window
        layout, line = self._cut(row, positions, window, history is None), torch.arange(len(row), device=row.device)
        layout = replace(
            layout,
            line=line,
            item=entries.take(positions).long(),
            left_out=torch.full_like(line, -1),
            bounds=None if history is None else Bounds(1, 0, history),
        )
        return self.batch(layout, values=layout.values.new_ones(len(line)), **answers)

    def shown_beside(self, positions: np.ndarray, after: bool) -> np.ndarray:
        """(n, items): which items each position's row has had before it, or with ``after`` anywhere."""
        row = np.searchsorted(self.ends, positions, side="right")
        starts, had = self.ends[row] - self.lengths[row], np.zeros((len(row), self.items), bool)
        line, nth = ranks(self.lengths[row] if after else positions - starts)
        had[line, self.entries[starts[line] + nth]] = True
        return had

    def _cut(self, row: Tensor, position: Tensor, window: Window, exact: bool) -> Layout:
        entries, ends, lengths = self._on_device
        end, width = ends.take(row), sum(window)
        before = (position - end + lengths.take(row)).clamp(max=window.before)
        sizes = before + (end - position - 1).clamp(0, window.after)
        line, slot, real = spans(sizes, None if exact else width * len(row))
        offsets = slot - before.index_select(0, line)
        offsets = (offsets + (offsets >= 0)) * real
        items = entries.index_select(0, (position.index_select(0, line) + offsets) * real).long()
        layout = Layout.of(row, sizes, items, real.to(self.dtype), width, self.items)
        return replace(layout, offsets=offsets, window=window)

    @cached_property
    def _on_device(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.tensor(self.entries), self.tensor(self.ends), self.tensor(self.lengths)
