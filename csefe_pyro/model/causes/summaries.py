"""What a trained causes model says of a sample of its training rows, which a run keeps in place of the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.data.support import Support
from csefe_pyro.model.base import Model

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# The rows and the items that are looked at: with the usual parts, and with a researcher's.
_MOST, _MOST_WITH_OWN_PARTS = 2000, 150
_FEW_ROWS, _LONGEST_ROW, _PAIRS_AT_ONCE = 300, 300, 1_000_000


class Sample:
    """Evenly spaced rows of two or more items, but for very long ones."""

    def __init__(self, model: Model, data: Dataset, support: Support) -> None:
        self._model, self._data, self._rows, lengths = model, data, model.rows(data), data.lengths
        usable = np.flatnonzero((lengths > 1) & (lengths <= max(_LONGEST_ROW, np.median(lengths))))
        usable = usable if len(usable) else np.flatnonzero(lengths > 1)
        self.rows = _spaced(usable, _MOST_WITH_OWN_PARTS if model.has_own_parts else _MOST)
        self._counts, self._counted_rows = support.items, support.rows
        self.commonest = np.sort(np.argsort(-self._counts, kind="stable")[:_MOST])
        """(n,) items."""
        self.log_sizes = self._rows.tensor(np.log(lengths[self.rows]))
        """(rows,)."""

    def rates(self, items: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """(rows, n): the rate of each of some rising items, given each whole row."""
        lines = self._rows.lines(self.rows if rows is None else rows)
        count = len(lines.layout.row)
        pairs = count * len(items) * (lines.width if self._model.pairwise else 0.25)
        pieces = np.array_split(items, min(len(items), int(pairs // _PAIRS_AT_ONCE) + 1))
        return torch.cat([self._model.conditional(lines.crossed(some)).rate.view(count, -1) for some in pieces], 1)

    def selected_share(self) -> Tensor:
        """The share of its context that one item of a row selects, on average."""
        rows, matrix = _spaced(self.rows, _FEW_ROWS), self._data.matrix
        line = np.arange(len(rows))
        slot = line % self._data.lengths[rows]
        batch = self._rows.lines_without(rows, slot).with_targets(line, matrix.indices[matrix.indptr[rows] + slot])
        return (self._model.conditional(batch).prior.mean[:, 1:].sum(-1) / batch.context_size).mean()

    def shares_of_unseen_items(self) -> Tensor:
        """(items,): the share of rows that would hold each item that none does, and 0 for the others.

        Features say little of how common an item is. So these are on average as common as the known items, and their
        log shares differ by half as much as their mean chances in some rows do.
        """
        known, unseen = self._counts[self._counts > 0], np.flatnonzero(self._counts == 0)
        shares = torch.zeros_like(self._model.intercept)
        if len(unseen):
            logs = (-(-self.rates(unseen, _spaced(self.rows, _FEW_ROWS))).expm1().mean(0)).clamp(min=1e-12).log()
            typical = np.log(known / self._counted_rows).mean()
            shares[self._rows.tensor(unseen)] = ((logs - logs.mean()) / 2 + typical).exp().clamp(max=1)
        return shares


def _spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]
