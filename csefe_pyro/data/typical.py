"""Rows that are like the training rows, made from counts alone, since a run holds none of its own."""

from __future__ import annotations

import numpy as np
from scipy import sparse, special

from csefe_pyro.data.support import Support


def typical_rows(support: Support, count: int) -> sparse.csr_array:
    """(count, items), the same each time. Each row has one item, chosen by how common it is, and others as often as
    they come with that. The rows' lengths have the mean and the variance that the counts imply."""
    rng, pairs, held = np.random.default_rng(0), support.pairs(), support.items
    mean = max(2.0, held.sum() / max(1, support.rows))
    spread = np.sqrt(np.log(max(1.0, pairs.sum() / max(1, support.rows) / mean**2)))
    # Any first few rows span the lengths too.
    quantiles = (0.5 + np.arange(count) * (5**0.5 - 1) / 2) % 1
    lengths = mean * np.exp(spread * special.ndtri(quantiles.clip(0.01, 0.99)) - spread**2 / 2)
    first = np.searchsorted(held.cumsum(), (rng.permutation(count) + 0.5) / count * held.sum())
    chances = pairs[first].toarray() + support.shares
    chances *= ((lengths - 1).clip(1) / chances.sum(1))[:, None]
    chances[np.arange(count), first] = 1
    # Each item comes about as often as its chances add up to.
    ends = np.floor(chances.clip(max=1).cumsum(0) + rng.random(len(held)))
    return sparse.csr_array((np.diff(ends, axis=0, prepend=0) > 0) * 1.0)
