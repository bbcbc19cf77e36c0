"""Made-up data and models for the tests."""

from functools import cache

import numpy as np
import torch

import csefe_pyro as cs


def themed_baskets(rows, themes=12, size=10, seed=0):
    """Each basket takes 2 or 3 themes, and 2 to 4 items from each. Item "3-7" is the eighth of theme 3."""
    rng = np.random.default_rng(seed)
    baskets = []
    for _ in range(rows):
        chosen = rng.choice(themes, rng.integers(2, 4), replace=False)
        items = [f"{theme}-{item}" for theme in chosen for item in rng.choice(size, rng.integers(2, 5), replace=False)]
        baskets.append({item: 1 + rng.binomial(2, 0.15) for item in items})
    return cs.Dataset.from_baskets(baskets)


@cache
def short_trips():
    """The first 500 of the built-in trips that have five to eight items, on the whole catalogue."""
    trips = cs.trips()
    return trips.take(np.flatnonzero((trips.lengths >= 5) & (trips.lengths <= 8))[:500])


def random_rows(lengths, items, highest=3, seed=0):
    """Rows of these lengths, with values from 1 to ``highest``."""
    rng = np.random.default_rng(seed)
    matrix = np.zeros((len(lengths), items))
    for row, length in zip(matrix, lengths, strict=True):
        row[rng.choice(items, length, replace=False)] = rng.integers(1, highest + 1, length)
    return cs.Dataset.from_sparse(matrix)


def scrambled(module, spread=0.5, seed=0):
    """The module, with every parameter moved off its starting value."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += spread * torch.randn(parameter.shape, generator=generator).to(parameter)
    return module
