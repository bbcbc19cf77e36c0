"""The one signed measure of how an item bears on another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.analysis.answers.completion import listed_logits, presence_logits
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import ranks
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record

# The rows that are averaged over: in a small catalogue, in any other, and for a model that works pair by pair.
_SMALL, _ROWS = 64, (256, 64, 16)
# Where selections must be summed out, a row is cut to so many items, so that the sum is exact.
_SUMMED_ITEMS = 2
# A line costs as much as so many of its targets. A rough table takes no more targets than this in all.
_LINE_COST, _ROUGH_CELLS = 200, 30_000_000
_CELLS_AT_ONCE = 2_500_000


class Association:
    """The log odds ratio of a target between some ``rows`` with a source item put into each, and the same rows with it
    taken out. All else in a row stays as it is. The probabilities are averaged over the rows before the odds are taken.

    Items are given as positions.
    """

    def __init__(self, ensemble: Ensemble, rows: Rows) -> None:
        self.ensemble, self.rows = ensemble, rows

    @classmethod
    def of(cls, record: Record, ensemble: Ensemble | None = None) -> Association:
        """Over the run's typical rows: at the centre of its draws, or for one of them."""
        model = record.model
        matrix = record.typical_rows[: _ROWS[2 if model.pairwise else len(model.items) > _SMALL]]
        if not model.exact_presence:
            row, slot = ranks(np.diff(matrix.indptr))
            kept = np.lexsort([np.random.default_rng(0).random(len(row)), row])[slot < _SUMMED_ITEMS]
            matrix = sparse.csr_array((matrix.data[kept], (row[kept], matrix.indices[kept])), matrix.shape)
        return cls(ensemble or record.ensemble().centre, Rows(matrix, device=model.rho.device, dtype=model.rho.dtype))

    def at_each_draw(self, ensemble: Ensemble) -> Iterator[Association]:
        """Over the same rows."""
        return (Association(member, self.rows) for member in ensemble.spread.members())

    def rough(self, sources: int, targets: int, cells: int = _ROUGH_CELLS) -> Association:
        """Over as few of the rows as keep a table of this size quick, for finding the pairs to look at."""
        count, rows = max(2, cells // sources // (targets + _LINE_COST)), self.rows
        if count >= len(rows):
            return self
        return Association(self.ensemble, Rows(rows.matrix[:count], device=rows.device, dtype=rows.dtype))

    @torch.no_grad()
    def table(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """(sources, targets). An item's figure for itself means nothing."""
        (items, column), rows = np.unique(targets, return_inverse=True), self.rows
        as_they_are, holds = self._crossed(rows, items)[:, None], self._holds(items)[:, None]

        def of(some: np.ndarray) -> Tensor:
            switched = self._crossed(self._switched(some), items).view(len(rows), len(some), len(items))
            return self._log_odds_ratio(as_they_are, switched, self._holds(some)[..., None], holds)

        return torch.cat([*map(of, self._pieces(sources, len(items)))])[:, column]

    @torch.no_grad()
    def of_pairs(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """(n,): each of n sources with its own target."""
        rows, found = self.rows, self.ensemble.model.rho.new_zeros(len(sources))
        if not len(sources):
            return found
        items, column = np.unique(targets, return_inverse=True)
        as_they_are = self._crossed(rows, items)
        for at in self._pieces(np.argsort(sources, kind="stable"), _LINE_COST):
            some, which = np.unique(sources[at], return_inverse=True)
            line = (np.arange(len(rows))[:, None] * len(some) + which).ravel()
            switched = self._listed(self._switched(some), line, np.tile(targets[at], len(rows))).view(len(rows), -1)
            holds = self._holds(sources[at]), self._holds(targets[at])
            found[at] = self._log_odds_ratio(as_they_are[:, column[at]], switched, *holds)
        return found

    def mutual(self, first: np.ndarray, second: np.ndarray) -> Tensor:
        """(first, second): the mean of the two ways."""
        table = self.table(first, second)
        return (table + (table if np.array_equal(first, second) else self.table(second, first)).T) / 2

    def matrix(self, items: np.ndarray) -> Tensor:
        """(n, n): the same among (n,) items, with NaN on the diagonal."""
        return self.mutual(items, items).fill_diagonal_(torch.nan)

    def of_mutual_pairs(self, first: np.ndarray, second: np.ndarray) -> Tensor:
        """(n,): the mean of the two ways."""
        return self.of_pairs(np.append(first, second), np.append(second, first)).view(2, len(first)).mean(0)

    def _log_odds_ratio(self, as_they_are: Tensor, switched: Tensor, has_source: Tensor, has_target: Tensor) -> Tensor:
        """From figures for each row, along the first dimension. One that holds nothing else is left out."""
        lengths = self.rows.tensor(self.rows.lengths).view(-1, *(1,) * (switched.dim() - 1))
        counts = (lengths - has_source.long() > has_target).to(switched)

        def log_odds(logits: Tensor) -> Tensor:
            present, absent = ((sign * logits).sigmoid_().mul_(counts).sum(0).clamp(min=1e-37) for sign in (1, -1))
            return present.log() - absent.log()

        return log_odds(as_they_are.where(has_source, switched)) - log_odds(switched.where(has_source, as_they_are))

    def _pieces(self, whole: np.ndarray, targets: int) -> list[np.ndarray]:
        cells = len(whole) * len(self.rows) * (targets + _LINE_COST)
        return np.array_split(whole, min(len(whole), cells // _CELLS_AT_ONCE + 1))

    def _holds(self, items: np.ndarray) -> Tensor:
        """(rows, n)."""
        return self.rows.tensor(self.rows.matrix[:, items].toarray() != 0)

    def _switched(self, sources: np.ndarray) -> Rows:
        """Each row once for each source, which is put in if it is absent, and taken out if it is there."""
        rows, count = self.rows, len(self.rows) * len(sources)
        copies = rows.matrix[np.arange(count) // len(sources)]
        ones = sparse.csr_array((np.ones(count), np.tile(sources, len(rows)), np.arange(count + 1)), copies.shape)
        matrix = sparse.csr_array(copies + ones - ones * (copies + copies.sign()))
        matrix.eliminate_zeros()
        return Rows(matrix, device=rows.device, dtype=rows.dtype)

    def _lines(self, of: Rows) -> Batch:
        """Of the rows or of their copies, each with its row's facts."""
        lines = of.lines(np.arange(len(of)))
        row = lines.layout.row // (len(of) // len(self.rows))
        return replace(lines, _layout=replace(lines.layout, row=row), facts=self.rows.facts)

    def _crossed(self, of: Rows, items: np.ndarray) -> Tensor:
        """(rows, n): the log odds of each of some rising items, given the rest of each row."""
        with self.ensemble.answering(presence_only=True):
            logits = presence_logits(self.ensemble, self._lines(of), items, 1)
        line, column = of.matrix[:, items].nonzero()
        if len(line):
            logits[line, column] = self._listed(of, line, items[column])
        return logits

    def _listed(self, of: Rows, line: np.ndarray, item: np.ndarray) -> Tensor:
        """(n,): the same of n rising rows and their items."""
        slot = np.where(of.lengths[line] > 1, of.find(line, item)[0], -1)
        with self.ensemble.answering(presence_only=True):
            return listed_logits(self.ensemble, self._lines(of).with_targets(line, item, left_out=slot), 1)
