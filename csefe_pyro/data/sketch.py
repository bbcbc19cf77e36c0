"""A small trace of the training rows, by which a fit can tell them from held-out ones."""

from __future__ import annotations

import numpy as np
import pandas as pd

from csefe_pyro.data.dataset import Dataset

_KEPT = 4096


def sketch(data: Dataset, earlier: np.ndarray | None = None) -> np.ndarray:
    """The lowest hashes of the rows' labels and items, together with an ``earlier`` sketch."""
    return np.unique(_hashes(data) if earlier is None else np.append(_hashes(data), earlier))[:_KEPT]


def share_seen(kept: np.ndarray, data: Dataset) -> float | None:
    """About what share of these rows went into a sketch, or None if it can speak for none of them."""
    hashes = _hashes(data)
    covered = hashes[hashes <= kept[-1]] if len(kept) == _KEPT else hashes
    return float(np.isin(covered, kept).mean()) if len(covered) else None


def share_given(kept: np.ndarray, data: Dataset) -> float:
    """About what share of the rows that went into a sketch are among these."""
    return float(np.isin(kept, _hashes(data)).mean())


def _hashes(data: Dataset) -> np.ndarray:
    """For each row that has items. Sums wrap around."""
    labels = pd.util.hash_array(np.array([str(label) for label in data.rows], object))
    running = np.cumsum(pd.util.hash_array(np.arange(len(data.items)))[data.matrix.indices], dtype=np.uint64)
    items = np.diff(np.append(np.uint64(0), running)[data.matrix.indptr])
    return (labels + items).view(np.int64)[data.lengths > 0]
