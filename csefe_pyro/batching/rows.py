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
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.facts import Described


class Rows:
    """Holds a rows-by-items matrix on a device. ``labels`` are the items that its columns stand for."""

    facts: RowFacts | None = None
    _unobserved: sparse.csr_array | None = None
    _opens_bare = False
    _never: np.ndarray | None = None

    def __init__(
        self,
        matrix: sparse.csr_array,
        *,
        labels: pd.Index | None = None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype | None = None,
    ) -> None:
        self.matrix, self.items, self.device, self._labels = matrix, matrix.shape[1], torch.device(device), labels
        starts = matrix.indptr.astype(np.int64)
        self.lengths = starts[1:] - starts[:-1]
        """(rows,), on the host, so that batches are planned without waiting for the device."""
        self._starts, self._lengths = self.tensor(starts[:-1]), self.tensor(self.lengths)
        # One cell more, for the padding of an empty last row to point at.
        self._indices = self.tensor(np.append(matrix.indices, 0).astype(np.int64, copy=False))
        self._values = self.tensor(np.append(matrix.data, 0)).to(dtype or torch.get_default_dtype())

    @classmethod
    def of(cls, data: Described, *, opens_bare: bool = False, **options: Any) -> Rows:
        """The rows of a data set, with its facts. With ``opens_bare``, pools that are all empty are open."""
        rows, facts = cls(data.matrix, **options), data.facts
        rows._opens_bare = opens_bare
        if facts:
            rows.facts = RowFacts(data, rows.device, rows._values.dtype)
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
        # SciPy cannot index with an array whose memory is torch's.
        cells = (
            self._unobserved[rows.copy(), items.copy()]
            if rows.ndim == 1
            else self._unobserved[rows[:, 0]][:, items].toarray()
        )
        return cells | self._never[items]

    @property
    def zeros(self) -> np.ndarray:
        """(rows,): how many items were looked for and not found."""
        if self._unobserved is None or self._never is None:
            return self.items - self.lengths
        return self.items - self.lengths - self._unobserved.sum(1) - self._never.sum()

    def __len__(self) -> int:
        return len(self.lengths)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the rows' device."""
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def pools(
        self, rows: np.ndarray, slots: np.ndarray | None = None, *, on_device: Tensor | None = None, open: bool = False
    ) -> Batch:
        """A batch with a pool for each of the (pools,) ``rows``, and no targets yet.

        ``slots`` (pools, width) keeps only some of each row: places within it, and then -1 for padding. With
        ``open``, nothing is known of the rest. ``on_device`` is ``rows`` again, if it is there already.
        """
        row = self.tensor(rows) if on_device is None else on_device
        if slots is None:
            place = torch.arange(max(1, int(self.lengths[rows].max())), device=self.device)
            real = place < self._lengths[row][:, None]
        else:
            place = self.tensor(slots)
            real = place >= 0
        cells = self._starts[row][:, None] + place * real
        values = self._values[cells] * real
        none, empty = row[:0], values.new_empty(0)
        bare = self.facts is not None and not (self.lengths[rows].any() if slots is None else (slots >= 0).any())
        open = open or (bare and self._opens_bare)
        about: dict[str, Any] = {"row": row, "labels": self._labels, "open": open, "facts": self.facts, "bare": bare}
        return Batch(self._indices[cells], values, none, empty, empty, none, none, 0, 0, **about)

    def pools_without(self, rows: np.ndarray, slot: np.ndarray, *, open: bool = False) -> Batch:
        """``pools`` in which each row lacks its (pools,) ``slot``, or nothing where that is -1."""
        sizes = self.lengths[rows] - (slot >= 0)
        place = np.arange(max(1, int(sizes.max())))
        slots = place + ((place >= slot[:, None]) & (slot >= 0)[:, None])
        return self.pools(rows, np.where(place < sizes[:, None], slots, -1), open=open)

    def find(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each of (n,) items in its row, or -1; and its value there, or 0."""
        cells = self._cell_numbers[rows, items].astype(np.int64) - 1
        found = cells >= 0
        return np.where(found, cells - self.matrix.indptr[rows], -1), self.matrix.data[
            cells
        ] * found if self.matrix.nnz else found * 0.0

    @cached_property
    def _cell_numbers(self) -> sparse.csr_array:
        matrix = self.matrix
        return sparse.csr_array((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), matrix.shape)
