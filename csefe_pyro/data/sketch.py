"""A trace of each training row, by which a fit can tell them from held-out and from new ones.

A trace is the hash of the row's label, with four bits that depend on its items too. Those tell most namesakes apart,
and one in 16 of all baskets fits them. A sketch is the rising traces, then ``_END``, then any hashes that it inherits.
Formats 2 and 3 hold only such hashes, each of a label and all its items, and of many rows only the lowest ``_SAMPLE``.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.spelling import plain
from csefe_pyro.data.support import Support
from csefe_pyro.errors import InputError

_ITEM_BITS = 0b1111
_SAMPLE, _END = 4096, np.iinfo(np.int64).max
_SHIFTS, _SHIFTED_ROWS = 32, 400_000


def sketch(data: Dataset, earlier: np.ndarray | None = None) -> np.ndarray:
    """The sketch of these rows, together with an ``earlier`` one."""
    labels, items = _parts(data)
    traces, hashes = _halves(np.array([_END]) if earlier is None else earlier)
    replaced = np.isin(hashes, labels[1] + items)
    hashes = hashes if len(hashes) == _SAMPLE and not replaced.all() else hashes[~replaced]
    return np.concatenate([np.union1d(traces, _traces(labels, items)), [_END], hashes])


def share_seen(kept: np.ndarray, data: Dataset) -> float | None:
    """About what share of these rows went into a sketch, or None if it can speak for none of them."""
    (labels, items), hashes = _parts(data), _halves(kept)[1]
    again = _again(kept, labels, items)[data.lengths > 0]
    own = (labels[1] + items)[data.lengths > 0]
    if len(hashes) != _SAMPLE:
        return float(again.mean()) if len(again) else None
    traced = again & ~np.isin(own, hashes)
    sampled = again[~traced & (own <= hashes[-1])]
    if not len(sampled):
        return float(traced.mean()) if traced.any() else None
    return float(np.where(traced, 1, sampled.mean()).mean())


def share_given(kept: np.ndarray, data: Dataset) -> float:
    """About what share of the rows that went into a sketch are among these."""
    (labels, items), (traces, hashes) = _parts(data), _halves(kept)
    again = _again(kept, labels, items)
    given = np.isin(traces, _traces(labels, items)[again]).sum(), np.isin(hashes, (labels[1] + items)[again]).sum()
    rows_per_hash = 1 / (int(hashes[-1]) / 2**64 + 0.5) if len(hashes) == _SAMPLE else 1
    return float((given[0] + rows_per_hash * given[1]) / (len(traces) + rows_per_hash * len(hashes)))


def new_rows(kept: np.ndarray | None, data: Dataset) -> Dataset:
    """Those that did not go into a sketch."""
    return data if kept is None else data.take(~_again(kept, *_parts(data)))


def counts_apart_from(data: Dataset, counts: Support, kept: np.ndarray | None) -> Support:
    """The ``counts`` of the rows of a sketch, less those that come again in ``data``, which has their items first."""
    if kept is None:
        return counts
    (labels, items), (traces, hashes) = _parts(data), _halves(kept)
    if not (again := _again(kept, labels, items)).any():
        return counts
    if len(hashes) == _SAMPLE < counts.rows and not np.isin(_traces(labels, items)[again], traces).all():
        raise InputError(
            "Some of these rows were trained on before, and a run from version 0.3 or earlier cannot tell which. "
            "Give only the new rows, or train from the beginning."
        )
    return counts.plus(Support.of(data.take(again)), -1)


def _again(kept: np.ndarray, labels: np.ndarray, items: np.ndarray) -> np.ndarray:
    """(rows,): whether a sketch has each row. It has none of them if no more agree with it than do by chance."""
    rising, traces = np.sort(kept), _halves(kept)[0]

    def among(names: np.ndarray) -> np.ndarray:
        sought = np.array([_traces(names, items), names[1] + items])
        return (rising[rising.searchsorted(sought).clip(max=len(rising) - 1)] == sought).any(0)

    again = among(labels)
    namesakes = traces.searchsorted(labels[0] | _ITEM_BITS, "right") - traces.searchsorted(labels[0] & ~_ITEM_BITS)
    all_agree = again[namesakes > 0].all() if namesakes.any() else again.all()
    # A label that has been used for many rows agrees with most baskets.
    if not again.any() or (all_agree and 2 * namesakes.max() <= _ITEM_BITS):
        return again
    # Two files may each number their rows from the start. Shifted labels show how often those then agree by chance.
    shifts = range(1, int(np.clip(_SHIFTED_ROWS // len(items), 4, _SHIFTS)) + 1)
    chance = np.mean([among(np.roll(labels, shift, 1)).sum() for shift in shifts])
    return again & (again.sum() > chance + 4 * np.sqrt(chance))


def _halves(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The traces and the inherited hashes."""
    ends = np.flatnonzero(kept == _END)
    return (kept[: ends[0]], kept[ends[0] + 1 :]) if len(ends) else (kept[:0], kept)


def _traces(labels: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The items' bits depend on the label too, so that two rows do not show whether they hold the same."""
    return labels[0] & ~_ITEM_BITS | pd.util.hash_array(labels[0] + items).view(np.int64) & _ITEM_BITS


def _parts(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """(2, rows): the hashes of the labels in any spelling and as written. (rows,): the sums of the items' hashes."""
    rows = data.rows.tolist()
    spelled = ["\n".join(map(_plain, label)) if isinstance(label, tuple) else _plain(label) for label in rows]
    written = [str(label).removesuffix(".0") for label in rows]
    labels = np.array([pd.util.hash_array(np.array(texts, object), categorize=False) for texts in (spelled, written)])
    running = np.cumsum(pd.util.hash_array(np.arange(len(data.items)))[data.matrix.indices], dtype=np.uint64)
    return labels.view(np.int64), np.diff(np.append(np.uint64(0), running)[data.matrix.indptr]).view(np.int64)


def _plain(label: object) -> str:
    """Most labels are whole numbers, which are much quicker to pass over."""
    text = str(label)
    return text if text.isdecimal() and text[0] != "0" else plain(text)
