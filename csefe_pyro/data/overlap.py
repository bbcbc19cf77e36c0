"""Knows rows again in another data set, whatever the order of its rows and items."""

from __future__ import annotations

import hashlib

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted


def without_rows_of(valid: Dataset | None, train: Dataset, notes: list[str], decides: bool) -> Dataset:
    """The training rows, less those that have the label and the items of a validation row.

    Most of them cannot be held out. That is refused if validation ``decides`` when to stop.
    """
    if valid is None:
        return train
    labels = [_hashed(data.rows) for data in (train, valid)]
    rows = [own + _of_rows(data.matrix, data.items) for own, data in zip(labels, (train, valid), strict=True)]
    shared = np.isin(rows[0], rows[1]) & (train.lengths > 0)
    # Two files may each number their rows from the start. Few such namesakes have the same items, and by chance.
    if 2 * shared.sum() <= (np.isin(labels[0], labels[1]) & (train.lengths > 0)).sum():
        return train
    if 2 * shared.sum() > len(train):
        overlap = f"{shared.sum():,} of the {len(train):,} training rows are validation rows too"
        if decides:
            raise InputError(
                f"{overlap}, so validation could not tell when to stop. Give other rows as `valid=`, or leave it out "
                "to have a tenth held out."
            )
        notes.append(f"{overlap}, so the validation score is not a held-out one.")
        return train
    notes.append(f"Held out {counted(int(shared.sum()), 'training row')} that the validation rows also have.")
    return train.take(~shared)


def history_digest(*parts: Dataset | None) -> str | None:
    """A digest of the rows that count as these data sets' history, if any do. A row given twice counts once."""
    hashes = [
        pd.util.hash_array(_hashed(past.owner) + pd.util.hash_array(past.time))
        + _of_rows(past.cells.on(past.cells.items), past.cells.items)
        for data in parts
        if data is not None
        for past in data.facts.past
    ]
    return hashlib.sha256(np.unique(np.concatenate(hashes)).tobytes()).hexdigest() if hashes else None


def _hashed(labels: pd.Index | np.ndarray) -> np.ndarray:
    return pd.util.hash_array(np.array([str(label) for label in labels], object))


def _of_rows(matrix: sparse.csr_array, items: pd.Index) -> np.ndarray:
    """(rows,): the sum of each row's items' hashes. Sums wrap around."""
    running = np.cumsum(_hashed(items)[matrix.indices], dtype=np.uint64)
    return np.diff(np.append(np.uint64(0), running)[matrix.indptr])
