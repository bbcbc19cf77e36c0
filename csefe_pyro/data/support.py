"""How many training rows hold each item and each pair, so that an answer can say what it rests on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

MOST_PAIRS = 5_000_000
_PRODUCTS_AT_ONCE = 20_000_000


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

    @classmethod
    def count(cls, matrix: sparse.csr_array) -> Support:
        """From a rows-by-items matrix, in bounded memory."""
        present = sparse.csr_array((np.ones(matrix.nnz, np.int32), matrix.indices, matrix.indptr), matrix.shape)
        by_item, width = present.T.tocsr(), matrix.shape[1]
        items = np.diff(by_item.indptr).astype(np.int64)
        cost = np.minimum(by_item @ np.diff(matrix.indptr).astype(np.int64), width).cumsum()
        codes, counts, floor = np.empty(0, np.int64), np.empty(0, np.int32), 1
        for block in np.split(np.arange(width), np.flatnonzero(np.diff(cost // _PRODUCTS_AT_ONCE)) + 1):
            block = block[items[block] >= floor]
            found = (by_item[block] @ present).tocoo()
            kept = (block[found.row] < found.col) & (found.data >= floor)
            codes = np.append(codes, block[found.row[kept]] * width + found.col[kept])
            counts = np.append(counts, found.data[kept])
            if len(counts) > MOST_PAIRS:
                floor = int(np.partition(counts, -MOST_PAIRS - 1)[-MOST_PAIRS - 1]) + 1
                codes, counts = codes[counts >= floor], counts[counts >= floor]
        order = codes.argsort()
        narrow = np.int32 if width**2 < 2**31 else np.int64
        return cls(matrix.shape[0], items, codes[order].astype(narrow), counts[order], floor)

    @property
    def shares(self) -> np.ndarray:
        """(items,): the share of rows that hold each item, with half a row added so that none is zero."""
        return (self.items + 0.5) / (self.rows + 1)

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> pd.api.extensions.ExtensionArray:
        """The rows that hold both of each pair of positions. It is missing if only known to be below ``floor``."""
        wanted = np.minimum(first, second).astype(np.int64) * len(self.items) + np.maximum(first, second)
        place = np.searchsorted(self.codes, wanted.astype(self.codes.dtype))
        found = place < len(self.codes)
        found[found] = self.codes[place[found]] == wanted[found]
        counts = np.zeros(len(wanted), np.int64)
        counts[found] = self.counts[place[found]]
        return pd.arrays.IntegerArray(counts, ~found & (self.floor > 1))

    def pairs(self) -> sparse.csr_array:
        """(items, items): the pairs that are kept, both ways round."""
        width = len(self.items)
        starts = np.searchsorted(self.codes, (np.arange(width + 1) * width).astype(self.codes.dtype))
        upper = sparse.csr_array((self.counts.astype(np.int64), self.codes % width, starts), (width, width))
        return sparse.csr_array(upper + upper.T)

    def matrix(self) -> sparse.csr_array:
        """``pairs``, with each item's own count on the diagonal: the Gram matrix of presence."""
        return sparse.csr_array(self.pairs() + sparse.diags_array(self.items, dtype=np.int64))
