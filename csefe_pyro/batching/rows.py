"""The one place where a data set's rows become a ``Batch``, for training and for answers alike."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.layout import Layout, ranks
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.facts import Described


class Rows:
    """A rows-by-items matrix, for batches on a device. ``labels`` are the items that its columns stand for."""

    facts: RowFacts | None = None
    _unobserved: sparse.csr_array | None = None
    _never: np.ndarray | None = None

    def __init__(
        self,
        matrix: sparse.csr_array,
        *,
        labels: pd.Index | None = None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype | None = None,
    ) -> None:
        self.matrix, self.items, self._labels = matrix, matrix.shape[1], labels
        self.device, self.dtype = torch.empty(0, device=device).device, dtype or torch.get_default_dtype()
        self.lengths = np.diff(matrix.indptr).astype(np.int64)

    @classmethod
    def of(cls, data: Described, **options: Any) -> Rows:
        """The rows of a data set, with its facts."""
        rows, facts = cls(data.matrix, **options), data.facts
        if facts:
            rows.facts = RowFacts(data, rows.device, rows.dtype)
        if facts.unobserved is not None or facts.unobserved_items:
            rows._never = texts(data.items).isin(facts.unobserved_items)
            cells = facts.unobserved.on(data.items) if facts.unobserved else sparse.csr_array(data.matrix.shape)
            rows._unobserved = sparse.csr_array(cells * ~rows._never).astype(bool)
        return rows

    def unobserved(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray | None:
        """Which cells were not looked for: of (n,) rows and (n,) items, or of (n, 1) rows by (m,) items.

        It is None if every cell of the data set was.
        """
        if self._unobserved is None or self._never is None:
            return None
        cells = self._unobserved[rows, items] if rows.ndim == 1 else self._unobserved[rows[:, 0]][:, items].toarray()
        return cells | self._never[items]

    @property
    def zeros(self) -> np.ndarray:
        """(rows,): how many items were looked for and not found."""
        if self._unobserved is None or self._never is None:
            return self.items - self.lengths
        return self.items - self.lengths - self._unobserved.sum(1) - self._never.sum()

    @property
    def looked(self) -> np.ndarray:
        """(items,): how many rows looked for each."""
        if self._unobserved is None or self._never is None:
            return np.full(self.items, len(self))
        return (len(self) - self._unobserved.sum(0)) * ~self._never

    def __len__(self) -> int:
        return len(self.lengths)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the rows' device."""
        return torch.from_numpy(array).to(self.device)

    @cached_property
    def on_device(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The (rows,) lengths and first non-zeros, and the (non-zeros,) items and values."""
        places = (self.tensor(each.astype(np.int64)) for each in (self.matrix.indptr[:-1], self.matrix.indices))
        return self.tensor(self.lengths), next(places), next(places), self._values(self.matrix.data)

    def batch(self, layout: Layout, question: Question = Question.FINISHED, **answers: Any) -> Batch:
        """The batch of some lines of these rows."""
        return Batch(layout, self._labels, self.facts, question, **answers)

    def lines(self, rows: np.ndarray, kept: np.ndarray | None = None, *, open: bool = False) -> Batch:
        """A batch with a line for each of the (lines,) ``rows``, and no targets yet.

        ``kept`` says which of those rows' non-zeros, laid end to end, to keep. With ``open``, nothing is known of
        the rest.
        """
        lengths = self.lengths[rows]
        line, slot = ranks(lengths)
        cells = self.matrix.indptr[rows][line] + slot
        if kept is not None:
            cells, lengths = cells[kept], np.bincount(line[kept], minlength=len(rows))
        row, sizes, items = (self.tensor(each.astype(np.int64)) for each in (rows, lengths, self.matrix.indices[cells]))
        width, values = int(lengths.max(initial=0)), self._values(self.matrix.data[cells])
        return self.batch(Layout.of(row, sizes, items, values, width, self.items), Question(open))

    def lines_without(self, rows: np.ndarray, slot: np.ndarray, *, open: bool = False) -> Batch:
        """``lines`` in which each row lacks its (lines,) ``slot``, or nothing where that is -1."""
        line, place = ranks(self.lengths[rows])
        return self.lines(rows, place != slot[line], open=open)

    def find(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each of (n,) items in its row, or -1; and its value there, or 0."""
        cells = self._cell_numbers[rows, items].astype(np.int64) - 1
        values = self.matrix.data[cells] if self.matrix.nnz else 0.0
        return np.where(cells >= 0, cells - self.matrix.indptr[rows], -1), values * (cells >= 0)

    def _values(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    @cached_property
    def _cell_numbers(self) -> sparse.csr_array:
        matrix = self.matrix
        return sparse.csr_array((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), matrix.shape)
