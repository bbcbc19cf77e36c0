"""Completion as a test: hide each non-zero in turn, and see where it ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.completion import presence_logits
from csefe_pyro.analysis.answers.cuts import top_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.ensemble import Ensemble

Scorer = Callable[[Tensor, Tensor], Tensor]
"""Takes the (contexts, width) items and values of contexts of one size, and scores (contexts, items)."""
PoolScorer = Callable[[Batch], Tensor]
"""Scores (pools, items), for pools of one size."""

TOP = 10
CELLS_AT_ONCE = 2_000_000
_DRAWS = 128


@dataclass(frozen=True)
class Ranks:
    """Each hidden non-zero's ``row``, ``item`` and ``rank``, all (hidden,).

    It is ranked among all items that were looked for and are not in the rest of its row,
    behind any that tie with it. One that could not be ranked has an infinite rank, and an unknown item is -1.
    """

    rows: int
    row: np.ndarray
    item: np.ndarray
    rank: np.ndarray
    best_place: np.ndarray
    """(items,): the best place that each item took in any list, or infinity if it was in none."""

    def by_row(self, figures: np.ndarray) -> np.ndarray:
        """(rows,): the sums of (hidden,) figures."""
        return np.bincount(self.row, figures, self.rows).astype(float)

    def sums(self, labels: pd.Index) -> pd.DataFrame:
        """By row: the non-zeros ``hidden``, the ``hits`` in the top ten, and the summed ``reciprocal`` ranks."""
        figures = {"hidden": self.rank > 0, "hits": self.rank <= TOP, "reciprocal": 1 / self.rank}
        return pd.DataFrame({name: self.by_row(figure) for name, figure in figures.items()}, labels)


def row_ranks(scorer: Scorer, data: Dataset) -> pd.DataFrame:
    """``Ranks.sums`` for any way to score."""
    return hidden_ranks(lambda pools: scorer(pools.pool_items, pools.pool_values), Rows.of(data)).sums(data.rows)


def model_ranks(ensemble: Ensemble, data: Dataset, *, draws: int = _DRAWS, seed: int = 0) -> pd.DataFrame:
    """``row_ranks`` by the model's probability of presence. The items that it lacks are misses."""
    rows = ensemble.model.rows(data.align(ensemble.model.items)[0])
    with ensemble.answering(seed, presence_only=True):
        return hidden_ranks(model_scorer(ensemble, draws), rows, lengths=data.lengths).sums(data.rows)


def model_scorer(ensemble: Ensemble, draws: int = _DRAWS) -> PoolScorer:
    """The log odds of presence. Call it inside ``ensemble.answering``."""
    items = np.arange(len(ensemble.model.items))
    return lambda pools: presence_logits(ensemble, pools, items, draws)


def hidden_ranks(score: PoolScorer, rows: Rows, listed: int = 0, lengths: np.ndarray | None = None) -> Ranks:
    """The rank of every non-zero that has a context, and the first ``listed`` places of its list.

    ``lengths`` (rows,) count unknown items too. Those are misses, and so is an item whose whole context is unknown.
    """
    found, best_place = [np.empty((3, 0), np.int64)], np.full(rows.items, np.inf)
    for row, slot in _hidden(rows):
        pools = rows.lines_without(row, slot)
        scores = score(pools)
        item = rows.matrix.indices[rows.matrix.indptr[row] + slot].astype(np.int64)
        shown = pools.pool_items.to(scores.device)
        if (unobserved := rows.unobserved(row[:, None], np.arange(rows.items))) is not None:
            scores = scores.masked_fill(torch.from_numpy(unobserved).to(scores.device), -torch.inf)
        behind = scores < scores.gather(1, torch.from_numpy(item).to(scores.device)[:, None])
        rank = rows.items - behind.scatter_(1, shown, True).sum(1, dtype=torch.int32)
        found.append(np.stack([row, item, rank.cpu().numpy()]))
        if listed:
            top = best_others(scores, shown, listed).cpu().numpy()
            np.minimum.at(best_place, top.ravel(), np.tile(np.arange(1.0, top.shape[1] + 1), len(top)))
    row, item, rank = np.concatenate(found, 1)
    lengths = rows.lengths if lengths is None else lengths
    alone = np.flatnonzero((rows.lengths == 1) & (lengths > 1))
    unknown = np.repeat(np.arange(len(rows)), (lengths - rows.lengths) * (lengths > 1))
    row = np.concatenate([row, alone, unknown])
    item = np.concatenate([item, rows.matrix.indices[rows.matrix.indptr[alone]], np.full(len(unknown), -1)])
    return Ranks(len(rows), row, item, np.append(rank, np.full(len(row) - len(rank), np.inf)), best_place)


def best_others(scores: Tensor, shown: Tensor, top: int) -> Tensor:
    """(pools, top or fewer): the best items by (pools, items) scores, but for the (pools, width) that are shown."""
    return top_of(scores.scatter(1, shown, -torch.inf), min(top, scores.shape[1] - shown.shape[1]))[1]


def _hidden(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields rows (n,) of one length, and the slot (n,) to hide in each."""
    for length in np.unique(rows.lengths[rows.lengths > 1]):
        alike, at_once = np.flatnonzero(rows.lengths == length), max(1, CELLS_AT_ONCE // max(rows.items, length))
        for first in range(0, len(alike) * length, at_once):
            nth, slot = np.divmod(np.arange(first, min(first + at_once, len(alike) * length)), length)
            yield alike[nth], slot
