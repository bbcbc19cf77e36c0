"""Whether the training rows hold a pair more or less often than can be explained without it.

One explanation is chance, where each item leans toward long or short rows as most of its pairs show. The other adds
what both items owe to third items, by a linear regression on all of those. A pair's p-value is against whichever
explains its count better, so it is valid if either is true.
"""

from __future__ import annotations

import numpy as np

from csefe_pyro.data.support import Support

# A pair this many standard deviations from chance has less and less say in what chance is.
_OUTLYING = 2.5
_ROUNDS = 30
# Among fewer items, a leaning is hard to tell from an item's own pairs, so all may also be taken to lean alike.
_FEW_ITEMS = 36
# No item or mix of items is taken to vary by less than this share of what chance gives it.
_LEAST_VARIANCE = 0.05


def surprise(support: Support, items: np.ndarray) -> np.ndarray:
    """(3, n, n), for (n,) items: the rows that chance would give each pair, the excess over that, and its two-sided
    p-value."""
    first, second = items[:, None], items
    independent, held = support.by_chance(first, second), support.items[items]
    np.fill_diagonal(independent, 0)
    counts = support.pairs()[items][:, items].toarray().astype(float)
    # A count that was too low to be kept is taken to be as near chance as it can be.
    counts = np.where(counts > 0, counts, np.minimum(independent, support.floor - 1))
    holding, explanations = support.holding(first, second), []
    most = np.minimum(holding, holding.T)
    for alike in (False, True) if len(items) < _FEW_ITEMS else (False,):
        lean = _leanings(counts, independent, alike)
        by_chance = np.minimum(independent * np.outer(lean, lean), most)
        variance = held * (1 - support.shares[items] * lean**2).clip(_LEAST_VARIANCE)
        explanations += [by_chance, (counts - _partial(counts - by_chance, variance.clip(0.5))).clip(0, most)]
    nearest = counts.clip(np.min(explanations, 0), np.max(explanations, 0))
    return np.stack([explanations[0], counts - explanations[0], _p_values(counts, nearest, holding)])


def _p_values(counts: np.ndarray, expected: np.ndarray, holding: np.ndarray) -> np.ndarray:
    """From a binomial law with the hypergeometric's variance, given the rows ``holding`` each item of a pair."""
    from scipy.special import betainc

    mean = expected.clip(1e-9)
    room = (1 - mean / holding.clip(1)).clip(0)
    trials = np.maximum(mean / (1 - room * room.T), counts)
    share = (mean / trials).clip(max=1)
    above, below = betainc(counts, trials - counts + 1, share), betainc(trials - counts, counts + 1, 1 - share)
    return np.where(counts == expected, 1, 2 * np.where(counts > expected, above, below)).clip(max=1)


def _leanings(counts: np.ndarray, independent: np.ndarray, alike: bool) -> np.ndarray:
    """(n,) factors, such that most of the (n, n) counts are near ``independent`` times those of their two items.
    With ``alike`` they are all the same."""
    lean = np.ones(len(counts))
    for _ in range(_ROUNDS):
        expected = independent * np.outer(lean, lean)
        say = 1 / ((counts - expected) ** 2 / (expected + 1) / _OUTLYING**2).clip(1)
        over = None if alike else 1
        lean *= np.sqrt(((say * counts).sum(over) + 1) / ((say * expected).sum(over) + 1))
    return lean


def _partial(excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(n, n): the part of each pair's ``excess`` of rows that is left once both are regressed on all other items."""
    scale = np.sqrt(np.outer(variance, variance))
    values, vectors = np.linalg.eigh(excess / scale + np.eye(len(scale)))
    precision = vectors / values.clip(_LEAST_VARIANCE) @ vectors.T
    own = np.diag(precision)
    return -precision * scale / (np.outer(own, own) - precision**2 + np.eye(len(scale)))
