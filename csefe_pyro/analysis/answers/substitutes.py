"""Items that keep the same company, yet come together less often than that company predicts.

All of it follows from the counts ``G`` of rows that hold each pair. With ``d_i`` the sum of ``G_ik`` over the other
items, take one of item i's companions k at random, and then one of k's. That predicts ``sum_k G_ik G_kj / d_k`` rows
with both i and j. Where rows are any mixture of themes, and items are independent within a theme, two items of the
same company come together at least that often. So a clear shortfall is a rivalry, and not a theme or a row's length.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse

from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.data.support import Support

# Items of at least this similarity may have up to this share of the expected rows.
_ALIKE, _MOST_IF_ALIKE = 0.2, 2 / 3
# Others count if their company is unlike by no more than noise, and predicts what chance does, yet they hardly meet.
_NEAR_CHANCE, _MOST_OTHERWISE = 0.95, 0.1
# The chance that noise alone gives an item a substitute of either kind.
_FALSE_ALARMS = 0.01


class Company:
    """Each item's companions in the training rows."""

    def __init__(self, support: Support) -> None:
        self._support, self._seen, self._unseen = support, support.pairs(), support.floor - 1
        # Company is judged by the counts that there would be if every row had looked for every item.
        pairs = self._seen.tocoo()
        pairs.data = pairs.data / np.maximum(support.coverage(pairs.row, pairs.col), 1e-9)
        self._pairs = pairs.tocsr()
        self._totals = self._pairs.sum(1).clip(1e-9)
        self._onward = sparse.csr_array(self._pairs / self._totals)
        self._squares = (self._onward * self._pairs).sum(1)

    def substitutes(self, asked: np.ndarray, cut: Cut) -> Columns:
        """For each ``asked`` ``item``, its ``other`` items by ``score``, with the figures behind that."""
        from scipy.special import pdtr

        counts = self._pairs[asked].toarray()
        expected = (self._onward @ counts.T).T
        chance = np.outer(self._totals[asked], self._totals / self._totals.sum())
        similarity = self._similarity(asked, counts, expected, chance)
        coverage = self._support.coverage(asked[:, None], np.arange(len(self._totals)))
        expected, chance = expected * coverage, chance * coverage
        at_most = np.maximum(self._seen[asked].toarray(), self._unseen)
        others = np.arange(len(self._totals)) != asked[:, None]
        alike, kept = others & (similarity >= _ALIKE), np.zeros_like(others)
        not_unlike = others & (similarity >= -2 / len(self._totals) ** 0.5) & (expected >= _NEAR_CHANCE * chance)
        for tested, most in (alike, _MOST_IF_ALIKE), (not_unlike, _MOST_OTHERWISE):
            line, other = cells = np.nonzero(tested & (at_most < most * expected))
            kept[line, other] |= pdtr(at_most[cells], expected[cells]) * tested.sum(1)[line] <= _FALSE_ALARMS
        if cut.allowed is not None:
            kept &= np.isin(np.arange(kept.shape[1]), cut.allowed)
        score = np.full(kept.shape, -np.inf)
        score[kept] = (1 + similarity[kept]) / 2 * (1 - at_most[kept] / expected[kept])
        line, other = (each.numpy() for each in cut.best(torch.from_numpy(score)))
        figures = {"score": score, "similarity": similarity, "expected": expected}
        return {"item": asked[line], "other": other} | {name: each[line, other] for name, each in figures.items()}

    def _similarity(
        self, asked: np.ndarray, counts: np.ndarray, expected: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        """(asked, items): the cosine of two items' Pearson residuals with every third item."""
        theirs, whole = self._totals, self._totals.sum()
        own = theirs[asked, None]
        excess = counts - chance
        # Each is a sum over all items, less the terms of the pair's own two.
        product = expected - chance + excess * (own + theirs) / whole
        first = self._squares[asked, None] - own**2 / whole - own**3 / whole**2 - excess**2 / theirs
        second = self._squares - theirs**2 / whole - theirs**3 / whole**2 - excess**2 / own
        return (product / np.sqrt(first.clip(1e-9) * second.clip(1e-9))).clip(-1, 1)
