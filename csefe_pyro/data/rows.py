"""The one place where a data set's rows become a ``Batch``, for training and for answers alike."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.data.batch import Batch


class Rows:
    """Holds a rows-by-items matrix on a device. ``labels`` are the items that its columns stand for."""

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
        return Batch(
            self._indices[cells], values, none, empty, empty, none, none, 0, 0, row=row, labels=self._labels, open=open
        )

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
        return np.where(found, cells - self.matrix.indptr[rows], -1), self.matrix.data[cells] * found

    @cached_property
    def _cell_numbers(self) -> sparse.csr_array:
        matrix = self.matrix
        return sparse.csr_array((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), matrix.shape)
