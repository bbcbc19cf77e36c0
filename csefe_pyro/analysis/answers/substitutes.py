"""Candidates to take an item's place: they are like it, have the same owners, and seldom come in the same row.

Seldom is judged from the counts ``G`` of rows that hold each pair. With ``d_i`` the sum of ``G_ik`` over the other
items, take one of item i's companions k at random, and then one of k's. That predicts ``sum_k G_ik G_kj / d_k`` rows
with both i and j. Where rows are any mixture of themes, and items are independent within a theme, two items of the
same company come together at least that often. So a clear shortfall is a rivalry, and not a theme or a row's length.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import normalize

from csefe_pyro.analysis.answers import neighbours
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.inference.record import Record

FEWEST_ROWS = 10
"""An item needs this many training rows to have candidates, or to be one."""
# The weights of the vectors' cosine, of the company's, and of the overlap of owners, in how alike two items are.
_WEIGHTS = (1, 2, 4)
# As if there were this many more rows on either side of a shortfall, and this many more owners of each item.
_MORE_ROWS, _MORE_OWNERS = 2, 5
# A shortfall is clear if items of at least this similarity have up to this share of the expected rows.
_ALIKE, _MOST_IF_ALIKE = 0.2, 2 / 3
# Others count if their company is unlike by no more than noise, and predicts what chance does, yet they hardly meet.
_NEAR_CHANCE, _MOST_OTHERWISE = 0.95, 0.1
# The chance that noise alone gives an item a clear shortfall of each kind. The second has no other evidence.
_FALSE_ALARMS = 0.01, 0.001


class Substitutes:
    """From the counts of the training rows, and the model's vectors and associations."""

    def __init__(self, record: Record) -> None:
        support, self._association = record.counted("substitutes"), Association.of(record)
        self._directions = normalize(neighbours.table(record.point_model(), None), eps=1e-30).cpu()
        self._shared = support.owners.pairs() if support.owners else sparse.csr_array((0, 0))
        self._support, self._seen, self._unseen = support, support.pairs(), support.floor - 1
        # Company is judged by the counts that there would be if every row had looked for every item.
        pairs = self._seen.tocoo()
        pairs.data = pairs.data / np.maximum(support.coverage(pairs.row, pairs.col), 1e-9)
        self._pairs = pairs.tocsr()
        self._totals = self._pairs.sum(1).clip(1e-9)
        self._onward = sparse.csr_array(self._pairs / self._totals)
        self._squares = (self._onward * self._pairs).sum(1)

    def of(self, asked: np.ndarray, cut: Cut) -> Columns:
        """For each ``asked`` ``item``, its ``other`` items by ``score``, with the figures behind that."""
        counts = self._pairs[asked].toarray()
        expected = (self._onward @ counts.T).T
        chance = np.outer(self._totals[asked], self._totals / self._totals.sum())
        similarity = self._similarity(asked, counts, expected, chance)
        coverage = self._support.coverage(asked[:, None], np.arange(len(self._totals)))
        expected, chance = expected * coverage, chance * coverage
        at_most = np.maximum(self._seen[asked].toarray(), self._unseen)
        usable = self._support.items >= FEWEST_ROWS
        others = usable & usable[asked, None] & (np.arange(len(usable)) != asked[:, None])
        clear = _clear(at_most, expected, chance, similarity, others)
        cosine = (self._directions[asked] @ self._directions.T).double().numpy()
        figures = {"clear": clear, "similarity": similarity, "cosine": cosine, "expected": expected}
        likeness = [cosine, similarity]
        if (owners := self._support.owners) is not None:
            figures |= self._owners(asked)
            sizes = np.outer(owners.items[asked] + _MORE_OWNERS, owners.items + _MORE_OWNERS)
            likeness.append((figures["owners"] - figures["expected_owners"]) / np.sqrt(sizes))
        apart = np.sqrt((expected + _MORE_ROWS) / ((expected + at_most) / 2 + _MORE_ROWS))
        score = np.average(likeness, 0, _WEIGHTS[: len(likeness)]).clip(0) * apart
        score[clear] += 1 - at_most[clear] / expected[clear]
        kept = others & (score > 0) & np.isin(np.arange(len(usable)), cut.candidates(len(usable)))
        line, other = (each.numpy() for each in cut.best(torch.from_numpy(np.where(kept, score, -np.inf))))
        found = {name: each[line, other] for name, each in ({"score": score} | figures).items()}
        found["association"] = self._association.of_mutual_pairs(asked[line], other).double().cpu().numpy()
        return {"item": asked[line], "other": other} | found

    def _owners(self, asked: np.ndarray) -> Columns:
        """(asked, items): the owners who had both, and as many as chance gives, where some have more than others."""
        totals = self._shared.sum(1)
        by_chance = np.outer(totals[asked], totals / max(1, totals.sum()))
        return {"owners": self._shared[asked].toarray(), "expected_owners": by_chance}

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


def _clear(
    counts: np.ndarray, expected: np.ndarray, chance: np.ndarray, similarity: np.ndarray, tested: np.ndarray
) -> np.ndarray:
    """(asked, items): which of the ``tested`` pairs fall short of the ``expected`` rows beyond doubt."""
    from scipy.special import pdtr

    alike, clear = tested & (similarity >= _ALIKE), np.zeros_like(tested)
    not_unlike = tested & (similarity >= -2 / tested.shape[1] ** 0.5) & (expected >= _NEAR_CHANCE * chance)
    for kind, most, alarms in zip((alike, not_unlike), (_MOST_IF_ALIKE, _MOST_OTHERWISE), _FALSE_ALARMS, strict=True):
        line, other = cells = np.nonzero(kind & (counts < most * expected))
        clear[line, other] |= pdtr(counts[cells], expected[cells]) * kind.sum(1)[line] <= alarms
    return clear
