"""How many training rows hold each item and each pair, so that an answer can say what it rests on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.facts import Described
from csefe_pyro.data.privacy import holders

MOST_PAIRS, PUBLIC_FLOOR = 5_000_000, 2
_PRODUCTS_AT_ONCE = 20_000_000
_FEW_BY_CHANCE = 3


class Explained(NamedTuple):
    """How many rows would hold each pair of some items, were each to depend on the rows' facts alone."""

    items: np.ndarray
    """(n,), rising."""
    pairs: np.ndarray
    """(n, n). On the diagonal is an item's count less its variance."""
    dispersion: np.ndarray
    """(n, n): the variance of each count over its mean. On the diagonal it is that of the item's own."""


@dataclass(frozen=True)
class Support:
    """Counts of rows. Past ``MOST_PAIRS`` pairs, those in fewer than ``floor`` rows are not kept."""

    rows: int
    items: np.ndarray
    """(items,)."""
    codes: np.ndarray
    """(pairs,), rising: the lower position times the number of items, plus the higher."""
    counts: np.ndarray
    """(pairs,)."""
    floor: int = 1
    missed: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """(2, n): the codes of ordered pairs, and the rows that hold the first item and did not look for the second."""
    neither: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """(2, n): the same for the rows that looked for neither item, which may be one item twice."""
    owners: Support | None = None
    """The same counts over the owners who have several rows, each taken as one row of all that they had."""
    shared: np.ndarray | None = None
    """(pairs,), where rows have owners: whether several of those hold each pair. It is never saved."""
    explained: Explained | None = None
    """For the commonest items, once a model has been fitted to rows that have facts."""

    @classmethod
    def of(cls, data: Described, pairs: bool = True) -> Support:
        """The counts of a data set's rows, and of the cells that they did not look for; or those of its items alone."""
        if not pairs:
            items, none = np.bincount(data.matrix.indices, minlength=len(data.items)), np.zeros(0, np.int32)
            return cls(len(data.rows), items, none, none)
        facts, has_people = data.facts, data.facts.owner is not None or data.facts.person is not None
        counts = cls.count(data.matrix, holders(facts, len(data.rows))) if has_people else cls.count(data.matrix)
        if facts.owner is not None and (by_owner := _by_owner(data.matrix, facts.owner)).nnz:
            owners = cls.count(by_owner)
            counts = replace(counts, owners=replace(owners, shared=owners.counts > 1))
        if facts.unobserved is None and not facts.unobserved_items:
            return counts
        never = texts(data.items).isin(facts.unobserved_items)
        cells = facts.unobserved.on(data.items) if facts.unobserved else sparse.csr_array(data.matrix.shape)
        cells = (sparse.csr_array(cells * ~never) > 0).astype(np.int64)
        neither = cells.T @ cells + sparse.diags_array(never * counts.rows, dtype=np.int64)
        return replace(counts, missed=_coded((data.matrix > 0).T @ cells), neither=_coded(neither))

    @classmethod
    def count(cls, matrix: sparse.csr_array, holder: np.ndarray | None = None) -> Support:
        """From a rows-by-items matrix, in bounded memory. ``holder`` (rows,) numbers the people whose rows they are."""
        present = sparse.csr_array((np.ones(matrix.nnz, np.int32), matrix.indices, matrix.indptr), matrix.shape)
        by_item, width = present.T.tocsr(), matrix.shape[1]
        items = np.diff(by_item.indptr).astype(np.int64)
        cost = np.minimum(by_item @ np.diff(matrix.indptr).astype(np.int64), width).cumsum()
        if holder is not None:
            # Each person adds a random mark, as an imaginary part. A pair's mean mark is a mark only if it is one's.
            marks = np.random.default_rng(0).integers(2**36, size=holder.max(initial=0) + 1)[holder]
            present = sparse.csr_array(present * (1 + 1j * marks)[:, None])
        codes, sums, floor = np.empty(0, np.int64), np.empty(0, present.dtype), 1
        for block in np.split(np.arange(width), np.flatnonzero(np.diff(cost // _PRODUCTS_AT_ONCE)) + 1):
            block = block[items[block] >= floor]
            found = (by_item[block] @ present).tocoo()
            kept = (block[found.row] < found.col) & (found.data.real >= floor)
            codes = np.append(codes, block[found.row[kept]] * width + found.col[kept])
            codes, sums, floor = _commonest(codes, np.append(sums, found.data[kept]), floor)
        order = codes.argsort()
        shared = None if holder is None else ~pd.Index(sums.imag / sums.real).isin(marks.astype(float))[order]
        counts = sums.real[order].astype(np.int32)
        return cls(matrix.shape[0], items, _narrow(codes[order], width), counts, floor, shared=shared)

    def plus(self, later: Support, sign: int = 1) -> Support:
        """The counts of both sets of rows. ``later`` has these items first, and any more are absent from these rows.

        With a ``sign`` of -1, its rows are among these and are taken out. Where either has a ``floor``, a pair's count
        lacks what fell below it. An owner in both counts twice.
        """
        old, width = len(self.items), len(later.items)

        def widened(codes: np.ndarray) -> np.ndarray:
            return codes.astype(np.int64) // old * width + codes % old

        def added(mine: Any, theirs: Any) -> np.ndarray:
            cells = np.divmod(np.append(widened(mine[0]), theirs[0]), width)
            table = _coded(sparse.coo_array((np.append(mine[1], sign * theirs[1]), cells), (width, width)))
            return table.compress(table[1] > 0, 1)

        pairs = added((self.codes, self.counts), (later.codes, later.counts))
        codes, counts, floor = _commonest(pairs[0], pairs[1], 1)
        shared = None
        if self.shared is not None or later.shared is not None:
            shared = np.isin(codes, np.append(widened(self.codes[self._of_several]), later.codes[later._of_several]))
        lone, explained = later.owners if sign > 0 else self.owners, self.explained
        if explained is not None:
            explained = explained._replace(pairs=explained.pairs * (1 - later.rows / self.rows)) if sign < 0 else None
        return Support(
            self.rows + sign * later.rows,
            np.pad(self.items, (0, width - old)) + sign * later.items,
            _narrow(codes, width),
            counts.astype(np.int32),
            max(floor, self.floor + (later.floor - 1) * (sign > 0)),
            added(self.missed, later.missed),
            added(self.neither, later.neither),
            self.owners.plus(later.owners, sign) if self.owners and later.owners else lone,
            shared,
            explained,
        )

    def public(self) -> Support:
        """The counts that may be saved or shown to others: none of a pair that one row or one owner alone holds."""
        kept, (first, second) = self._of_several, np.divmod(self.neither[0], len(self.items))
        if (explained := self.explained) is not None:
            # What the facts explain of a rare pair is close to its own count.
            ends = explained.items[:, None], explained.items
            chance, counts = (
                self.by_chance(*ends),
                self._at((self.codes[kept], kept[kept]), *np.sort(np.broadcast_arrays(*ends), 0)),
            )
            hidden = (counts == 0) & (chance < _FEW_BY_CHANCE) & (ends[0] != ends[1])
            explained = explained._replace(pairs=np.where(hidden, chance, explained.pairs).astype(np.float32))
        return replace(
            self,
            explained=explained,
            codes=self.codes[kept],
            counts=self.counts[kept],
            floor=self.floor if kept.all() else max(self.floor, PUBLIC_FLOOR),
            missed=self.missed.compress(self.missed[1] > 1, 1),
            neither=self.neither.compress((self.neither[1] > 1) | (first == second), 1),
            owners=self.owners and self.owners.public(),
            shared=None,
        )

    @property
    def _of_several(self) -> np.ndarray:
        return self.counts >= PUBLIC_FLOOR if self.shared is None else self.shared

    @property
    def looked(self) -> np.ndarray:
        """(items,): the rows that looked for each item."""
        everyone = np.arange(len(self.items))
        return self.rows - self._at(self.neither, everyone, everyone)

    @property
    def shares(self) -> np.ndarray:
        """(items,): the share that hold each item of the rows that looked, with half a row so that none is zero."""
        return (self.items + 0.5) / (self.looked + 1)

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> pd.api.extensions.ExtensionArray:
        """The rows that hold both of each pair of positions. It is missing if only known to be below ``floor``."""
        counts = self._at((self.codes, self.counts), np.minimum(first, second), np.maximum(first, second))
        return pd.arrays.IntegerArray(counts, (counts == 0) & (self.floor > 1))

    def holding(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The rows that hold the ``first`` item and looked for the ``second``. The positions broadcast."""
        return np.minimum(self.items[first] - self._at(self.missed, first, second), self.looked[second])

    def by_chance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How many of the rows that looked for both items would hold both, if the two were independent."""
        looked = self.looked
        both = looked[first] + looked[second] - self.rows + self._at(self.neither, first, second)
        return self.holding(first, second) * self.holding(second, first) / both.clip(1)

    def coverage(self, first: np.ndarray, second: np.ndarray) -> np.ndarray | float:
        """``by_chance`` as a share of what it would be if every row had looked for both."""
        if not self.neither.size:
            return 1.0
        shares = self.items / self.looked.clip(1)
        return self.by_chance(first, second) / (shares[first] * shares[second] * self.rows).clip(1e-300)

    def pairs(self) -> sparse.csr_array:
        """(items, items): the pairs that are kept, both ways round."""
        width = len(self.items)
        starts = np.searchsorted(self.codes, (np.arange(width + 1) * width).astype(self.codes.dtype))
        upper = sparse.csr_array((self.counts.astype(np.int64), self.codes % width, starts), (width, width))
        return sparse.csr_array(upper + upper.T)

    def matrix(self) -> sparse.csr_array:
        """``pairs``, with each item's own count on the diagonal: the Gram matrix of presence."""
        return sparse.csr_array(self.pairs() + sparse.diags_array(self.items, dtype=np.int64))

    def _at(self, table: Any, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The counts that a table of rising codes has for some pairs, or zero."""
        codes, counts = table
        if not len(codes):
            return np.zeros(np.broadcast(first, second).shape, np.int64)
        wanted = (first.astype(np.int64) * len(self.items) + second).astype(codes.dtype)
        place = np.searchsorted(codes, wanted).clip(max=len(codes) - 1)
        return np.where(codes[place] == wanted, counts[place], 0).astype(np.int64)


def _by_owner(matrix: sparse.csr_array, owner: np.ndarray) -> sparse.csr_array:
    """(owners, items): the sum of the rows of each owner who has several."""
    rows = np.flatnonzero(pd.Index(owner).duplicated(keep=False) & (owner != ""))
    code, owners = pd.factorize(owner[rows])
    return sparse.csr_array((np.ones(len(rows)), (code, rows)), (len(owners), len(owner))) @ matrix


def _coded(table: Any) -> np.ndarray:
    """(2, n): the rising codes of a sparse (items, items) table's non-zeros, and their counts."""
    cells = sparse.coo_array(table)
    cells.sum_duplicates()
    cells.eliminate_zeros()
    codes = cells.row.astype(np.int64) * cells.shape[1] + cells.col
    return np.array([codes, cells.data], np.int64).take(codes.argsort(), 1)


def _commonest(codes: np.ndarray, counts: np.ndarray, floor: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The pairs from ``floor`` up, and the floor, which rises until at most ``MOST_PAIRS`` are left."""
    if len(counts) > MOST_PAIRS:
        floor = max(floor, int(np.partition(counts.real, -MOST_PAIRS - 1)[-MOST_PAIRS - 1]) + 1)
    return codes[counts.real >= floor], counts[counts.real >= floor], floor


def _narrow(codes: np.ndarray, width: int) -> np.ndarray:
    return codes.astype(np.int32 if width**2 < 2**31 else np.int64)
