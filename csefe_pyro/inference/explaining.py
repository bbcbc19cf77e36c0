"""Counts the pairs of items that the rows' facts would bring together, were no item to depend on another."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.support import Explained
from csefe_pyro.inference.ensemble import Ensemble

MOST_ITEMS = 400
_ROWS_AT_ONCE, _ROWS_A_PERIOD = 4096, 8


@torch.no_grad()
def explained(ensemble: Ensemble, data: Dataset, items: np.ndarray) -> Explained:
    """For (n,) rising items. A pair's count, less the products of its items' residuals, is what the facts explain.

    A residual is the item's presence less its probability given the row's facts alone. What the model misses of a
    season or of an owner's taste would be shared by many items, so the residuals are centred on each few days and on
    each owner.
    """
    rows, held = ensemble.model.rows(data), (data.matrix[:, items] > 0).astype(np.float32)
    pieces = np.array_split(np.arange(len(data)), len(data) // _ROWS_AT_ONCE + 1)
    residuals, unobserved = held.toarray(), rows.unobserved(np.arange(len(data))[:, None], items)
    means, variances = np.full((2, len(items), len(items)), 1e-9)
    with ensemble.answering(presence_only=True):
        for some in pieces:
            grid = rows.lines(some, np.zeros(data.lengths[some].sum(), bool)).crossed(items)
            chances = ensemble.presence_logit(grid, 1).sigmoid().view(len(some), -1).cpu().numpy()
            residuals[some] -= chances
            for sums, each in (means, chances), (variances, chances * (1 - chances)):
                sums += each.T @ each + np.diag((each - each**2).sum(0))
    looked = 1 if unobserved is None else ~unobserved
    residuals *= looked
    for group in _groups(data):
        members = sparse.csr_array((np.ones(len(group), np.float32), (group, np.arange(len(group)))))
        centres = members @ residuals / members.sum(1)[:, None]
        for some in pieces:
            residuals[some] -= centres[group[some]]
        residuals *= looked
    pairs = (held.T @ held).toarray() - residuals.T @ residuals
    return Explained(items, pairs.astype(np.float32), (variances / means).astype(np.float16))


def _groups(data: Dataset) -> list[np.ndarray]:
    """Ways to number the rows: all alike, by whole days that hold a few, and by owner where one has several."""
    facts, groups = data.facts, [np.zeros(len(data), int)]
    if facts.time is not None:
        days = np.floor(np.nan_to_num(facts.time))
        groups.append(np.searchsorted(np.sort(days), days) // _ROWS_A_PERIOD)
    if facts.owner is not None:
        groups.append(np.where(pd.Index(facts.owner).duplicated(keep=False), facts.owner, ""))
    return [pd.factorize(each)[0] for each in groups]
