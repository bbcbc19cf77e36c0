"""Whether the training rows hold a pair more or less often than can be explained without it.

One explanation is chance given the rows' facts, where each item leans toward long or short rows as most of its pairs
show. The other adds what both items owe to third items, by a linear regression on all of those. A pair's p-value is
against whichever explains its count better, so it is valid if either is true.
"""

from __future__ import annotations

import numpy as np

from csefe_pyro.data.support import Support

# A pair this many standard deviations from chance has less and less say in what chance is.
_OUTLYING = 2.5
_ROUNDS, _LEAST_LEANING = 30, 0.8
# No item or mix of items is taken to vary by less than this share of what chance gives it.
_LEAST_VARIANCE, _LEAST_EXPLAINED = 0.05, 1.0


def surprise(support: Support, items: np.ndarray) -> np.ndarray:
    """(4, n, n), for (n,) items: the rows that chance would give each pair, the excess over that, and its two-sided
    p-values against both explanations and against chance alone."""
    first, second = items[:, None], items
    independent, held = support.by_chance(first, second), support.items[items]
    held_twice, dispersion = held * support.shares[items], np.full(independent.shape, np.nan)
    if (explained := support.explained) is not None:
        at = np.flatnonzero(np.isin(items, explained.items))
        place = np.searchsorted(explained.items, items[at])
        given_facts = explained.pairs[np.ix_(place, place)].astype(float)
        # The estimate of a small count is rough, and may even be below zero.
        least = np.minimum(independent[np.ix_(at, at)], _LEAST_EXPLAINED)
        independent[np.ix_(at, at)], held_twice[at] = given_facts.clip(least), np.diag(given_facts)
        dispersion[np.ix_(at, at)] = explained.dispersion[np.ix_(place, place)]
    np.fill_diagonal(independent, 0)
    counts = support.pairs()[items][:, items].toarray().astype(float)
    # A count that was too low to be kept is taken to be as near chance as it can be.
    counts = np.where(counts > 0, counts, np.minimum(independent, support.floor - 1))
    holding = support.holding(first, second)
    most, lean = np.minimum(holding, holding.T), _leanings(counts, independent, alike=False)
    by_chance = np.minimum(independent * np.outer(lean, lean), most)
    # A regression allows for unlike lengths by itself, but would take rows of like lengths for rivalry between all.
    lift = min(1, _leanings(counts, independent, alike=True)[0] ** 2)
    variance = held - held_twice * lift
    excess, left = _partial(counts - independent * lift, variance.clip(0.5))
    given_others = (counts - excess).clip(0, most)
    spare = max(1, support.rows - len(items)) / support.rows
    free, still_free = 1 - by_chance / holding.clip(1), left / held.clip(1)[:, None] / spare**0.5
    if explained is not None:
        free = np.where(np.isnan(dispersion), free, np.sqrt(dispersion))
        still_free *= np.nan_to_num(np.sqrt(dispersion / np.outer(*[np.diag(dispersion)] * 2)), nan=1)
    marginal, partial = _p_values(counts, by_chance, free), _p_values(counts, given_others, still_free)
    both = np.where((counts - by_chance) * (counts - given_others) > 0, np.maximum(marginal, partial), 1)
    return np.stack([by_chance, counts - by_chance, both, marginal])


def _p_values(counts: np.ndarray, expected: np.ndarray, free: np.ndarray) -> np.ndarray:
    """From a binomial law whose variance is its mean times the share of each item's rows that is ``free`` to vary."""
    from scipy.special import betainc

    mean = expected.clip(1e-9)
    trials = np.maximum(mean / (1 - (free * free.T).clip(0, 1 - 1e-6)), counts)
    share = (mean / trials).clip(max=1)
    above, below = betainc(counts, trials - counts + 1, share), betainc(trials - counts, counts + 1, 1 - share)
    # No count can pass the trials. SciPy's versions disagree on that edge.
    return (2 * np.where(counts > expected, above, np.where(trials > counts, below, 1))).clip(max=1)


def _leanings(counts: np.ndarray, independent: np.ndarray, alike: bool) -> np.ndarray:
    """(n,) factors, such that most of the (n, n) counts are near ``independent`` times those of their two items.
    With ``alike`` they are all the same."""
    over, lean = None if alike else 1, np.ones(len(counts))
    # Most pairs of a wide survey never meet, which is no leaning. So none falls far below what its totals show.
    lift, overall = ((counts.sum(axis) + 1) / (independent.sum(axis) + 1) for axis in (over, None))
    least = _LEAST_LEANING * np.minimum(1, lift / np.sqrt(overall))
    for _ in range(_ROUNDS):
        expected = independent * np.outer(lean, lean)
        say = 1 / ((counts - expected) ** 2 / (expected + 1) / _OUTLYING**2).clip(1)
        lean = (lean * np.sqrt(((say * counts).sum(over) + 1) / ((say * expected).sum(over) + 1))).clip(least)
    return lean


def _partial(excess: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, n): what is left of each pair's ``excess`` of rows, and of its first item's (n,) ``variance``, once both
    are regressed on all other items."""
    scale = np.sqrt(np.outer(variance, variance))
    values, vectors = np.linalg.eigh(excess / scale + np.eye(len(scale)))
    precision = vectors / values.clip(_LEAST_VARIANCE) @ vectors.T
    own = np.diag(precision)
    determinant = np.outer(own, own) - precision**2 + np.eye(len(scale))
    return -precision * scale / determinant, variance[:, None] * own / determinant
