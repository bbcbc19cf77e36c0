"""The open question as a test: show a few random items of each row, and look for all the rest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.scoring.ranking import CELLS_AT_ONCE, PoolScorer, best_others
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import ranks
from csefe_pyro.batching.rows import Rows

SHOWN = (1, 3, 8)
_TENTHS = 10


def recalls(score: PoolScorer, rows: Rows, shown: int, tops: list[int], lengths: np.ndarray) -> np.ndarray:
    """(tops, longer rows): the hits in each top, over the smaller of that top and the number of items left.

    ``lengths`` (rows,) count unknown items too, which are never shown and never found.
    """
    found = [np.empty((len(tops), 0))]
    for pools, present in _parts(rows, shown):
        scores = _where_observed(score(pools).to(present.device), rows, pools, -torch.inf)
        best = best_others(scores, pools.pool_items, max(tops))
        hits = present.gather(1, best).cpu().numpy()
        found.append(np.stack([hits[:, :top].sum(1) for top in tops]))
    left = lengths[lengths > shown] - shown
    every = np.zeros((len(tops), len(left)))
    every[:, rows.lengths[lengths > shown] > shown] = np.concatenate(found, 1)
    return every / np.minimum(np.array(tops)[:, None], left)


def calibration(logits: PoolScorer, rows: Rows) -> pd.DataFrame:
    """By tenth of the probability, for all items not shown: the ``cases``, their mean ``predicted`` probability, and
    the share ``observed`` to be there."""
    sums = np.zeros((3, _TENTHS + 1))
    for shown in SHOWN:
        for pools, present in _parts(rows, shown):
            chances = logits(pools).sigmoid()
            tenth = (chances * _TENTHS).long().clamp(max=_TENTHS - 1).scatter_(1, pools.pool_items, _TENTHS)
            tenth = _where_observed(tenth, rows, pools, _TENTHS)
            for line, weights in zip(sums, (None, chances, present), strict=True):
                flat = None if weights is None else weights.cpu().numpy().ravel()
                line += np.bincount(tenth.cpu().numpy().ravel(), flat, _TENTHS + 1)
    cases, predicted, observed = sums[:, :_TENTHS]
    bands = pd.Index([f"{at / _TENTHS:.1f}-{(at + 1) / _TENTHS:.1f}" for at in range(_TENTHS)], name="band")
    table = pd.DataFrame({"predicted": predicted, "observed": observed}, bands).div(cases, axis=0)
    return table.assign(cases=cases.astype(int))[["cases", "predicted", "observed"]]


def _where_observed(cells: Tensor, rows: Rows, pools: Batch, otherwise: float) -> Tensor:
    """(pools, items) cells, with another value for the items that their row did not look for."""
    unobserved = rows.unobserved(pools.layout.row.cpu().numpy()[:, None], np.arange(rows.items))
    return cells if unobserved is None else cells.masked_fill(rows.tensor(unobserved), otherwise)


def _parts(rows: Rows, shown: int) -> Iterator[tuple[Batch, Tensor]]:
    """Open pools of ``shown`` items, the same ones each time, and which (pools, items) are in their whole rows."""
    matrix, asked = rows.matrix, np.flatnonzero(rows.lengths > shown)
    row_of_cell, slot = ranks(rows.lengths)
    shuffled = np.lexsort([np.random.default_rng(shown).random(matrix.nnz), row_of_cell])
    is_shown = np.zeros(matrix.nnz, bool)
    is_shown[shuffled] = slot < shown
    at_once = max(1, CELLS_AT_ONCE // rows.items)
    for first in range(0, len(asked), at_once):
        some = asked[first : first + at_once]
        line, place = ranks(rows.lengths[some])
        lines = rows.lines(some, is_shown[matrix.indptr[some][line] + place], open=True)
        yield lines, torch.from_numpy((matrix[some] > 0).toarray()).to(rows.device)
