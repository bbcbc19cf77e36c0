"""How well items' similarities agree with their genres, as in the paper's Table 2."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata


def cosines(vectors: np.ndarray) -> np.ndarray:
    """(items, items), from (items, dim)."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    return unit @ unit.T


def agreement(similarity: np.ndarray, genres: np.ndarray) -> list[float]:
    """Over query items: the mean Spearman correlation with genre similarity, and that similarity's mean in the top 5.

    Genre similarity is the number of genres that two items share, over the larger of their numbers.
    """
    counts, others = genres.sum(1).clip(1), ~np.eye(len(genres), dtype=bool)
    shared = genres @ genres.T / np.maximum(counts[:, None], counts)
    shared, similarity = (table[others].reshape(len(genres), -1) for table in (shared, similarity))
    first, second = (rankdata(table, axis=1) - len(genres) / 2 for table in (shared, similarity))
    spearman = (first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1)).clip(1e-30)
    nearest = np.argsort(-similarity, axis=1)[:, :5]
    return [float(spearman.mean()), float(np.take_along_axis(shared, nearest, 1).mean())]
