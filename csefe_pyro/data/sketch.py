"""A hash of each training row, by which a fit can tell them from held-out and from new ones."""

from __future__ import annotations

import numpy as np
import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.support import Support
from csefe_pyro.errors import InputError

# Formats 2 and 3 kept only so many of the lowest hashes. A whole sketch of that length is given one more, the highest.
_SAMPLE, _HIGHEST = 4096, np.iinfo(np.int64).max
_SHIFTS = 32


def sketch(data: Dataset, earlier: np.ndarray | None = None) -> np.ndarray:
    """The rising hashes of the rows' labels and items, together with an ``earlier`` sketch."""
    hashes = np.unique(_hashes(data) if earlier is None else np.append(_hashes(data), earlier))
    if earlier is not None and len(earlier) == _SAMPLE:
        return hashes[:_SAMPLE]
    return np.append(hashes, _HIGHEST) if len(hashes) == _SAMPLE else hashes


def share_seen(kept: np.ndarray, data: Dataset) -> float | None:
    """About what share of these rows went into a sketch, or None if it can speak for none of them."""
    hashes = _hashes(data)[data.lengths > 0]
    covered = hashes[hashes <= kept[-1]] if len(kept) == _SAMPLE else hashes
    return float(np.isin(covered, kept).mean()) if len(covered) else None


def share_given(kept: np.ndarray, data: Dataset) -> float:
    """About what share of the rows that went into a sketch are among these."""
    return float(np.isin(kept[kept != _HIGHEST], _hashes(data)).mean())


def counts_apart_from(data: Dataset, counts: Support, kept: np.ndarray | None) -> Support:
    """The ``counts`` of the rows of a sketch, less those that come again in ``data``, which has their items first."""
    if kept is None:
        return counts
    # Two files may each number their rows from the start. Shifted labels show how often those then agree by chance.
    labels, items = _parts(data)
    again, *shifted = (_among(kept, np.roll(labels, shift) + items) for shift in range(min(_SHIFTS, len(data))))
    chance = np.sum(shifted) / _SHIFTS
    if again.sum() <= chance + 4 * np.sqrt(chance) and not again.all():
        return counts
    if len(kept) == _SAMPLE < counts.rows:
        raise InputError(
            "Some of these rows were trained on before, and a run from version 0.3 or earlier cannot tell which. "
            "Give only the new rows, or train from the beginning."
        )
    return counts.plus(Support.of(data.take(again)), -1)


def _among(kept: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return kept[np.searchsorted(kept, hashes).clip(max=len(kept) - 1)] == hashes


def _hashes(data: Dataset) -> np.ndarray:
    return np.add(*_parts(data))


def _parts(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """(rows,): the hashes of the labels, and the sums of those of the items. Sums wrap around."""
    labels = pd.util.hash_array(np.array([str(label).removesuffix(".0") for label in data.rows], object))
    running = np.cumsum(pd.util.hash_array(np.arange(len(data.items)))[data.matrix.indices], dtype=np.uint64)
    return labels.view(np.int64), np.diff(np.append(np.uint64(0), running)[data.matrix.indptr]).view(np.int64)
