"""Seeded samples of a data set's targets, and batches in which each has a pool of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide
from csefe_pyro.model.base import Model
from csefe_pyro.model.conditional import MAX_EXACT_CONTEXT

ELEMENTS_AT_ONCE = 2_000_000
# Unless a number is asked for, a sample has this many targets, or as many as make this many pairs.
_TARGETS = 2_000
_PAIRS = 100_000
_FEWEST_TARGETS = 8


@dataclass(frozen=True)
class Targets:
    """Cells of ``data`` that have a context. Each array is (targets,); ``row`` and ``item`` are positions."""

    data: Dataset
    row: np.ndarray
    item: np.ndarray
    value: np.ndarray
    context_size: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    @property
    def index(self) -> pd.MultiIndex:
        """The targets' labels."""
        rows = self.data.rows[self.row].to_flat_index()
        return pd.MultiIndex.from_arrays([rows, self.data.items[self.item]], names=["row", "item"])

    def context(self, target: int) -> np.ndarray:
        """Where one target's context is in the matrix's ``indices`` and ``data``."""
        matrix, row = self.data.matrix, self.row[target]
        cells = np.arange(matrix.indptr[row], matrix.indptr[row + 1])
        return cells[matrix.indices[cells] != self.item[target]]

    def batches(self, model: Model, draws: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yields the places of some targets, and their batch. Contexts short enough to list are never padded."""

        def kind(target: int) -> int:
            size = int(self.context_size[target])
            return size if size <= MAX_EXACT_CONTEXT else MAX_EXACT_CONTEXT + size.bit_length()

        rows = model.rows(self.data)
        for _, alike in groupby(np.argsort(self.context_size, kind="stable"), kind):
            places = np.array(list(alike))
            width = int(self.context_size[places[-1]])
            selections = max(draws, model.rho.shape[1], 2 ** (width + 1) if width <= MAX_EXACT_CONTEXT else 0)
            at_once = max(1, ELEMENTS_AT_ONCE // (selections * width))
            for first in range(0, len(places), at_once):
                yield places[first : first + at_once], self._batch(rows, places[first : first + at_once])

    def _batch(self, rows: Rows, places: np.ndarray) -> Batch:
        row, item = self.row[places], self.item[places]
        return rows.lines_without(row, rows.find(row, item)[0]).with_targets(
            np.arange(len(row)), item, self.value[places]
        )


def balanced(data: Dataset, guide: Guide | None, count: int | None, seed: int, with_zeros: bool = True) -> Targets:
    """Non-zeros and zeros in equal numbers, as far as the data has them, each kind at random."""
    rng, wanted = generator(seed), _wanted(count)
    matrix, lengths, longest = data.matrix, data.lengths, _longest(data, guide)
    nonzeros = np.where((lengths > 1) & (lengths <= longest + with_zeros), lengths, 0)
    zeros = np.where((lengths > 0) & (lengths <= longest) & with_zeros, len(data.items) - lengths, 0)
    present_rows, nth = _choose(nonzeros, max(-(-wanted // 2), wanted - int(zeros.sum())), rng)
    present_items = matrix.indices[matrix.indptr[present_rows] + nth]
    absent_rows, absent_items = _choose(zeros, wanted - len(present_rows), rng)
    for place, row in enumerate(absent_rows):
        absent_before = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]] - np.arange(lengths[row])
        absent_items[place] += np.searchsorted(absent_before, absent_items[place], side="right")
    rows, items = np.concatenate([present_rows, absent_rows]), np.concatenate([present_items, absent_items])
    order = rng.permutation(len(rows))
    return _first(data, rows[order], items[order], longest, count, 1 if with_zeros else 0.5)


def blind(data: Dataset, guide: Guide | None, count: int | None, seed: int) -> Targets:
    """Cells chosen without a look at their own values, which may therefore be set against predicted ones.

    An item's chance is in proportion to one plus the number of *other* rows that have it. An even
    choice from a large catalogue would find nothing but zeros.
    """
    rng, tries = generator(seed), 20 * _wanted(count)
    matrix, catalogue = data.matrix, len(data.items)
    if len(data) * catalogue <= _wanted(count):
        codes = rng.permutation(len(data) * catalogue)
    else:
        rows, ticket = rng.integers(len(data), size=tries), rng.integers(matrix.nnz + catalogue, size=tries)
        items = np.where(ticket < matrix.nnz, matrix.indices[ticket % matrix.nnz], ticket - matrix.nnz)
        own = (matrix.indptr[rows] <= ticket) & (ticket < matrix.indptr[rows + 1])
        codes = pd.unique((rows * catalogue + items)[~own])
    return _first(data, codes // catalogue, codes % catalogue, _longest(data, guide), count)


def generator(seed: int) -> np.random.Generator:
    """NumPy's generator for any whole number."""
    return np.random.default_rng(seed % 2**64)


def check_count(name: str, count: int, least: int) -> None:
    """Refuses anything but a whole number from ``least`` up."""
    if not isinstance(count, int | np.integer) or count < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {count!r}.")


def _wanted(count: int | None) -> int:
    if count is None:
        return _TARGETS
    check_count("targets", count, 1)
    return count


def _longest(data: Dataset, guide: Guide | None) -> int:
    return (guide and guide.max_context) or len(data.items)


def _choose(counts: np.ndarray, wanted: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Distinct cells from rows that offer ``counts`` of them: each one's row, and its rank in that row."""
    ends = counts.cumsum()
    chosen = rng.choice(int(ends[-1]), min(wanted, int(ends[-1])), replace=False)
    rows = np.searchsorted(ends, chosen, side="right")
    return rows, chosen - (ends - counts)[rows]


def _first(
    data: Dataset, rows: np.ndarray, items: np.ndarray, longest: int, count: int | None, share: float = 1
) -> Targets:
    """The first of these cells that were looked for and have a context that the guide takes, in the data's order.

    With no ``count``, they are a ``share`` of the usual number.
    """
    values = data.matrix[rows, items] if len(rows) else np.zeros(0)
    sizes = data.lengths[rows] - (values > 0)
    if len(rows) and (unobserved := Rows.of(data).unobserved(rows, items)) is not None:
        sizes[unobserved] = 0
    kept = np.flatnonzero((sizes > 0) & (sizes <= longest))[: _wanted(count)]
    if not len(kept):
        limit = f" of at most {longest} items, which is all that this guide takes" if longest < len(data.items) else ""
        raise InputError(f"Found no target with a context{limit}. Give rows that have some.")
    if count is None:
        fitting = int(np.searchsorted(sizes[kept].cumsum(), _PAIRS * share))
        kept = kept[: max(_FEWEST_TARGETS, min(fitting, int(_TARGETS * share)))]
    kept = kept[np.lexsort([items[kept], rows[kept]])]
    return Targets(data, rows[kept], items[kept].astype(np.int64), values[kept], sizes[kept])
