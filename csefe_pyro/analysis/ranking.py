"""Completion as a test: hide each non-zero in turn, and see where it ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.completion import presence_logits
from csefe_pyro.data.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble

Scorer = Callable[[Tensor, Tensor], Tensor]
"""Takes the (contexts, width) items and values of contexts of one size, and scores (contexts, items)."""

TOP = 10


def row_ranks(scorer: Scorer, data: Dataset) -> pd.DataFrame:
    """By row: the non-zeros ``hidden``, the ``hits`` in the top ten, and the summed ``reciprocal`` ranks.

    A hidden item is ranked among all items that are not in the rest of its row, behind any that tie with it.
    """
    return _by_row(lambda pools: scorer(pools.pool_items, pools.pool_values), Rows(data.matrix), data.rows)


def model_ranks(ensemble: Ensemble, data: Dataset, *, draws: int = 128, seed: int = 0) -> pd.DataFrame:
    """``row_ranks`` by the model's probability of presence."""
    rows = ensemble.model.rows(data)
    items = torch.arange(rows.items, device=rows.device)
    with ensemble.answering(seed, presence_only=True):
        return _by_row(lambda pools: presence_logits(ensemble, pools, items, draws), rows, data.rows)


def _by_row(score: Callable[[Batch], Tensor], rows: Rows, labels: pd.Index) -> pd.DataFrame:
    sums = np.zeros((len(rows), 3))
    for row, slot in _hidden(rows):
        pools = rows.pools_without(row, slot)
        scores = score(pools)
        hidden = torch.from_numpy(rows.matrix.indices[rows.matrix.indptr[row] + slot]).long().to(scores.device)
        ahead = ~(scores < scores.gather(1, hidden[:, None]))
        rank = ahead.scatter_(1, pools.pool_items.to(scores.device), False).sum(1).cpu().numpy()
        np.add.at(sums, row, np.stack([np.ones(len(rank)), rank <= TOP, 1 / rank], 1))
    return pd.DataFrame(sums, index=labels, columns=["hidden", "hits", "reciprocal"])


def _hidden(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields rows (n,) of one length, and the slot (n,) to hide in each."""
    for length in np.unique(rows.lengths[rows.lengths > 1]):
        alike, at_once = np.flatnonzero(rows.lengths == length), max(1, 2_000_000 // max(rows.items, length))
        for first in range(0, len(alike) * length, at_once):
            nth, slot = np.divmod(np.arange(first, min(first + at_once, len(alike) * length)), length)
            yield alike[nth], slot
