"""How often rare items meet each target, and those counts lined up with a batch's contexts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from csefe_pyro.batching.layout import NOTHING, Layout, ranks

# A longer row says next to nothing of any pair, and would cost the square of its length.
_LONGEST_ROW = 2000
_PRODUCTS_AT_ONCE = 10_000_000
# A table of the last bits of the listed cells rules out most links before they are searched for.
_SIEVE = 2**19 - 1


class PairCounts(nn.Module):
    """For each item but the ``common`` ones: the ``partners`` that it meets most, for how common they are.

    A pair's weight is the sum of ``1 / sqrt(length)`` over the rows that hold both. A pair that one row alone holds is
    not kept. The link from an item to a partner is ``weight ** power / count ** damping``, with the item's own count.
    The tables stay on the host, where a batch's work on indices is done.
    """

    def __init__(self, items: int, common: int, partners: int, power: float, damping: float) -> None:
        super().__init__()
        self._common, self._power, self._damping = common, power, damping
        self._row_codes = np.empty(0, np.uint64)
        self.is_common = nn.Buffer(torch.zeros(items, dtype=torch.bool))
        self.counts = nn.Buffer(torch.zeros(items, dtype=torch.float32))
        """(items,): the rows that hold each."""
        self.partner = nn.Buffer(torch.zeros(items, partners, dtype=torch.int32))
        self.weight = nn.Buffer(torch.zeros(items, partners, dtype=torch.float32))
        self.rows = nn.Buffer(torch.zeros(items, partners, dtype=torch.uint8))
        """(items, partners): those that hold the pair, up to 255. It is 0 where an item has fewer partners."""
        self.cutoff = nn.Buffer(torch.zeros(items, dtype=torch.float32))
        """(items,): the merit of the best pair that there was no room for."""
        self.known = nn.Buffer(torch.tensor(0))
        """How many items there were when it last counted. A warm start may have added more."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return self

    def count(self, matrix: sparse.csr_array, add: bool = False) -> None:
        """Counts a rows-by-items matrix in bounded memory: afresh, or to ``add`` to the pairs that were kept.

        The first count decides which items are common.
        """
        items, partners = self.partner.shape
        lengths, counts = np.diff(matrix.indptr), self.counts.numpy()
        for table in (self.is_common, self.counts, self.rows):
            table[int(self.known) :] = 0
        self.known.fill_(items)
        counts[:] = np.bincount(matrix.indices, minlength=items) + add * counts
        if not self.is_common.any():
            self.is_common.numpy()[np.argsort(-counts, kind="stable")[: self._common]] = True
        self._row_codes = self._row_codes if add else self._row_codes[:0]
        self.recognise(matrix)

        def with_cells(cells: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((np.repeat(cells, lengths), matrix.indices, matrix.indptr), matrix.shape)

        # One product gives both sums: the rows are its real part, and the weights its imaginary one.
        weighted = with_cells((1 + 1j * lengths.clip(1) ** -0.5).astype(np.complex64))
        by_item = with_cells((lengths <= _LONGEST_ROW).astype(np.float32)).T.tocsr()
        by_item.eliminate_zeros()
        rare = np.flatnonzero(~self.is_common.numpy())
        cost = (np.minimum(by_item @ lengths, items) + partners)[rare].cumsum(dtype=np.int64)
        for block in np.split(rare, np.flatnonzero(np.diff(cost // _PRODUCTS_AT_ONCE)) + 1):
            pairs = by_item[block] @ weighted
            self._keep_best(block, (pairs + self._kept(block) if add else pairs).tocoo())

    def recognise(self, matrix: sparse.csr_array) -> None:
        """Notes that some rows are among those counted. No saved run holds that."""
        self._row_codes = np.union1d(self._row_codes, _row_codes(matrix))

    def were_counted(self, matrix: sparse.csr_array) -> np.ndarray:
        """(rows,): whether each is known to be among the rows that were counted."""
        return np.isin(_row_codes(matrix), self._row_codes) & (np.diff(matrix.indptr) <= _LONGEST_ROW)

    def sums(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The rising (n,) targets that their contexts have links to, and the (n,) sums of those links."""
        columns = np.full(len(self.counts), -1, np.int32)
        columns[layout.grid] = np.arange(len(layout.grid))
        entry, place, partner = self._calls(layout, layout.cells, lambda _, partners: columns.take(partners) >= 0)
        cell = layout.entry_line[entry] * len(layout.grid) + columns[partner]
        on_grid = self._links(layout.items[entry], self.weight.numpy().take(place))
        target, _, listed = self.by_slot(layout)
        sums = np.bincount(np.append(cell, layout.cells + target), np.append(on_grid, listed))
        linked = np.flatnonzero(sums > 0)
        return linked, sums[linked].astype(float, copy=False)

    def by_slot(self, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each link to a listed target: its (n,) place in the list, the (n,) slot that calls, and the (n,) link.

        A target's own row is taken out of the counts, which would otherwise give its presence away.
        """
        items = len(self.counts)
        cells, sieve = layout.line * items + layout.item, np.zeros(_SIEVE + 1, bool)
        sieve[cells & _SIEVE] = True
        entry, place, partner = self._calls(layout, len(cells), lambda line, to: sieve[line * items + to & _SIEVE])
        wanted, order = layout.entry_line[entry] * items + partner, cells.argsort(kind="stable")
        cells, first, repeats = np.unique(cells[order], return_index=True, return_counts=True)
        found = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
        hits = np.flatnonzero(cells[found] == wanted)
        link, nth = ranks(repeats[found[hits]])
        link = hits[link]
        target, entry, place = order[first[found[link]] + nth], entry[link], place[link]

        item, slot, left_out = layout.items[entry], entry - layout.starts[layout.line[target]], layout.left_out[target]
        weight, kept = self.weight.numpy().take(place), slot != left_out
        if layout.counted_in is not None:
            length = layout.counted_in[target]
            weight = weight - (length > 0) * length.clip(1) ** -0.5
            enough = self._merit(weight, layout.item[target]) >= self.cutoff.numpy()[item]
            kept &= (length == 0) | (enough & (self.rows.numpy().take(place) > 2))
        slot -= (left_out >= 0) & (slot > left_out)
        return target[kept], slot[kept], self._links(item[kept], weight[kept])

    def _calls(self, layout: Layout, targets: int, wanted: Callable[..., Any]) -> tuple[np.ndarray, ...]:
        """The entry, the flat place in the tables and the partner of each link that is ``wanted``, given its line and
        its partner. With no ``targets`` there are none."""
        entries = np.flatnonzero(~self.is_common.numpy()[layout.items]) if targets else NOTHING
        items, width = layout.items[entries], self.partner.shape[1]
        partners = self.partner.numpy()[items]
        hits = np.flatnonzero(wanted(layout.entry_line[entries, None], partners) & (self.rows.numpy()[items] > 0))
        which = hits // width
        return entries[which], hits + (items[which] - which) * width, partners.take(hits)

    def _links(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.exp(self._power * np.log(weights) - self._damping * np.log(self.counts.numpy()[items]))

    def _merit(self, weights: np.ndarray, partners: np.ndarray) -> np.ndarray:
        return weights / np.sqrt(self.counts.numpy()[partners])

    def _kept(self, items: np.ndarray) -> sparse.csr_array:
        rows = self.rows.numpy()[items]
        line, nth = rows.nonzero()
        cells = rows[line, nth] + 1j * self.weight.numpy()[items[line], nth]
        return sparse.csr_array((cells, (line, self.partner.numpy()[items[line], nth])), (len(items), len(self.counts)))

    def _keep_best(self, items: np.ndarray, pairs: sparse.coo_array) -> None:
        usable = (pairs.data.real >= 2) & (items[pairs.row] != pairs.col)
        line, partner, sums = pairs.row[usable], pairs.col[usable], pairs.data[usable]
        merit = self._merit(sums.imag, partner)
        order = np.argsort(line + 1 / (2 + merit.astype(float)), kind="stable")
        line, rank = ranks(np.bincount(line, minlength=len(items)))
        kept, runner_up = rank < self.partner.shape[1], rank == self.partner.shape[1]
        for table, figures in (self.partner, partner), (self.weight, sums.imag), (self.rows, sums.real.clip(max=255)):
            table.numpy()[items] = 0
            table.numpy()[items[line[kept]], rank[kept]] = figures[order[kept]]
        self.cutoff.numpy()[items] = np.bincount(line[runner_up], merit[order[runner_up]], len(items))


def _row_codes(matrix: sparse.csr_array) -> np.ndarray:
    """(rows,): a hash of each one's set of items."""
    codes = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    return np.diff(np.append(np.uint64(0), codes[matrix.indices].cumsum())[matrix.indptr])
