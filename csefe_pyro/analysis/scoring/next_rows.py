"""Prediction as a test: show nothing of a row, and look for all its items. The peers see its history too."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import product, starmap

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.analysis.answers.cuts import top_of
from csefe_pyro.analysis.scoring.peers import Ease
from csefe_pyro.analysis.scoring.ranking import CELLS_AT_ONCE, TOP
from csefe_pyro.batching.histories import Histories
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.support import Support

RowScorer = Callable[[np.ndarray], Tensor]
"""Takes (n,) rows, and scores (n, items)."""
_PENALTIES, _WEIGHTS, _TUNING_ROWS = (100, 1_000, 10_000), (0.1, 0.3, 1.0, 3.0), 2_000
_HALF_LIVES = (np.inf, 1_000, 300, 100, 30, 10, 3, 1)


def hits(score: RowScorer, rows: Rows, asked: np.ndarray, top: int) -> np.ndarray:
    """(asked, top or fewer): whether each of a row's best items is in it."""
    found = []
    for some in np.array_split(asked, min(len(asked), -(-len(asked) * rows.items // CELLS_AT_ONCE))):
        scores = score(some).cpu()
        if (unobserved := rows.unobserved(some[:, None], np.arange(rows.items))) is not None:
            scores = scores.masked_fill(torch.from_numpy(unobserved), -torch.inf)
        best = top_of(scores, min(top, rows.items))[1].numpy()
        found.append(np.take_along_axis(rows.matrix[some].toarray(), best, 1) > 0)
    return np.concatenate(found)


def recalls(found: np.ndarray, lengths: np.ndarray, top: int) -> np.ndarray:
    """(rows,): the ``hits`` in the top, over the smaller of that top and the row's length."""
    return found[:, :top].sum(1) / np.minimum(top, lengths)


def ndcgs(found: np.ndarray, lengths: np.ndarray, top: int) -> np.ndarray:
    """(rows,): the discounted gain of the ``hits`` in the top, over the most that the row allows."""
    gains = 1 / np.log2(np.arange(min(top, found.shape[1])) + 2)
    return found[:, :top] @ gains / gains.cumsum()[np.minimum(len(gains), lengths) - 1]


def frequency(histories: Histories, support: Support, half_life: float = np.inf) -> RowScorer:
    """By the share of the owner's earlier rows that hold an item, and among equals by popularity.

    An earlier row's weight in that share halves in ``half_life`` days.
    """
    items, ties = len(support.items), 1e-3 * support.shares
    return lambda rows: torch.from_numpy(_shares(histories, rows, items, half_life).toarray() + ties)


def decayed_frequency(histories: Histories, support: Support, rows: Rows) -> RowScorer:
    """``frequency`` at the half-life that is best for these rows."""
    return _best((frequency(histories, support, days) for days in _HALF_LIVES), rows)


def ease_plus_frequency(histories: Histories, support: Support, rows: Rows) -> RowScorer:
    """``frequency``, plus what EASE makes of those shares. Its penalty and weight are the best for these rows."""
    ease, own = Ease(support), frequency(histories, support)

    def scorer(penalty: float, weight: float) -> RowScorer:
        links = ease.weights(penalty).numpy()
        return lambda some: own(some) + weight * torch.from_numpy(_shares(histories, some, rows.items) @ links)

    return _best(starmap(scorer, product(_PENALTIES, _WEIGHTS)), rows)


def _best(scorers: Iterable[RowScorer], rows: Rows) -> RowScorer:
    """By the recall on a sample of the rows."""
    sample = np.random.default_rng(0).permutation(np.flatnonzero(rows.lengths))[:_TUNING_ROWS]
    return max(scorers, key=lambda score: recalls(hits(score, rows, sample, TOP), rows.lengths[sample], TOP).mean())


def _shares(histories: Histories, rows: np.ndarray, items: int, half_life: float = np.inf) -> sparse.csr_array:
    found = histories.of(torch.from_numpy(rows), [half_life])
    line, item, counts = (each[found.had].numpy() for each in (found.line, found.item, found.counts[:, 0]))
    return sparse.csr_array((counts / found.totals[:, 0].numpy()[line], (line, item)), (len(rows), items))
