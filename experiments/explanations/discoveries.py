"""How many of the pairs that are called real are false, on rows whose true pairs are known."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

import csefe_pyro as cs
from experiments.explanations.planted import TRUE_PAIRS, planted

Known = tuple[cs.Dataset, set[frozenset[str]]]
"""Rows, and the pairs of items that act on each other in them."""


def with_causes(rows: int, seed: int, uneven: bool) -> Known:
    """See ``planted``."""
    return planted(rows, 40, seed, uneven), TRUE_PAIRS


def network(rows: int, seed: int, items: int = 40, field: float = -2.2) -> Known:
    """An Ising law in which each item has two neighbours on average, so that many pairs are linked indirectly."""
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((items, items)) < 2 / items, 1) * rng.uniform(0.6, 1.6, (items, items))
    upper *= rng.choice([1, -1], upper.shape, p=[0.7, 0.3])
    couplings, fields, held = upper + upper.T, rng.normal(field, 0.5, items), np.zeros((items, rows))
    for item in np.tile(np.arange(items), 30):
        held[item] = rng.random(rows) < expit(fields[item] + couplings[item] @ held)
    return _known(held.T, np.argwhere(upper))


def shopping(rows: int, seed: int, items: int = 150, pairs: int = 15) -> Known:
    """Rows of very unlike lengths over items of very unlike shares, in which some items bring another along."""
    rng = np.random.default_rng(seed)
    rates = np.outer(rng.lognormal(0, 0.8, rows), 1 / np.arange(3, items + 3))
    held, ends = rng.random(rates.shape) < -np.expm1(-rates), rng.permutation(items)[: 2 * pairs].reshape(-1, 2)
    held[:, ends[:, 1]] |= held[:, ends[:, 0]] & (rng.random((rows, pairs)) < 0.25)
    return _known(held, ends)


def _known(held: np.ndarray, ends: np.ndarray) -> Known:
    data = cs.Dataset.from_sparse(held[held.any(1)] * 1.0, items=[f"item {at}" for at in range(held.shape[1])])
    return data, {frozenset(data.items[pair]) for pair in ends}


FAMILIES: dict[str, Callable[[int, int], Known]] = {
    "planted causes": partial(with_causes, uneven=False),
    "planted causes, uneven rows": partial(with_causes, uneven=True),
    "sparse network": network,
    "long-tailed shop": shopping,
}
