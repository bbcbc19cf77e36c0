"""Whether the training rows hold a pair more or less often than can be explained without it.

There are two explanations. One is chance, where each item leans toward long or short rows as it does in most of its
pairs. The other adds what both items owe to third items, by a linear regression on all of those. A pair's p-value is
against whichever explains its count better, so it is valid if either is true.
"""

from __future__ import annotations

import numpy as np

from csefe_pyro.data.support import Support

# A pair this many standard deviations from chance has less and less say in what chance is.
_OUTLYING = 2.5
_ROUNDS = 30
# No item or mix of items is taken to vary by less than this share of what chance gives it.
_LEAST_VARIANCE = 0.05


def surprise(support: Support, items: np.ndarray) -> np.ndarray:
    """(3, n, n), for (n,) items: the rows that chance would give each pair, the excess over that, and its two-sided
    p-value."""
    from scipy.stats import binom

    first, second = items[:, None], items
    independent, held = support.by_chance(first, second), support.items[items]
    np.fill_diagonal(independent, 0)
    counts = support.pairs()[items][:, items].toarray().astype(float)
    # A count that was too low to be kept is taken to be as near chance as it can be.
    counts = np.where(counts > 0, counts, np.minimum(independent, support.floor - 1))
    lean = _leanings(counts, independent)
    trials = np.minimum(support.holding(first, second), support.holding(second, first))
    by_chance = np.minimum(independent * np.outer(lean, lean), trials)
    variance = held * (1 - support.shares[items] * lean**2).clip(_LEAST_VARIANCE)
    given_others = (counts - _partial(counts - by_chance, variance.clip(0.5))).clip(0, trials)
    expected = np.clip(counts, np.minimum(by_chance, given_others), np.maximum(by_chance, given_others))
    share = expected / trials.clip(1)
    tail = np.where(counts > expected, binom.sf(counts - 1, trials, share), binom.cdf(counts, trials, share))
    return np.stack([by_chance, counts - by_chance, np.where(counts == expected, 1, 2 * tail).clip(max=1)])


def _leanings(counts: np.ndarray, independent: np.ndarray) -> np.ndarray:
    """(n,) factors, such that most of the (n, n) counts are near ``independent`` times those of their two items."""
    lean = np.ones(len(counts))
    for _ in range(_ROUNDS):
        expected = independent * np.outer(lean, lean)
        say = 1 / ((counts - expected) ** 2 / (expected + 1) / _OUTLYING**2).clip(1)
        lean *= np.sqrt(((say * counts).sum(1) + 1) / ((say * expected).sum(1) + 1))
    return lean


def _partial(excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(n, n): the part of each pair's ``excess`` of rows that is left once both are regressed on all other items."""
    scale = np.sqrt(np.outer(variance, variance))
    values, vectors = np.linalg.eigh(excess / scale + np.eye(len(scale)))
    precision = vectors / values.clip(_LEAST_VARIANCE) @ vectors.T
    own = np.diag(precision)
    return -precision * scale / (np.outer(own, own) - precision**2 + np.eye(len(scale)))
