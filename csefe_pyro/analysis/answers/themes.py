"""Groups of items that attract each other."""

from __future__ import annotations

import numpy as np

# A theme's items attract each other by this share of a usual item's strongest association, and by no less than this.
_SHARE, _LEAST = 0.5, 0.4
_FEWEST_ITEMS = 3


def tree(associations: np.ndarray) -> tuple[np.ndarray, float]:
    """SciPy's average linkage of (n, n) associations, in which a distance is the strongest of them less each."""
    from scipy.cluster.hierarchy import linkage

    pairs = associations[np.triu_indices(len(associations), 1)]
    return linkage(pairs.max() - pairs, "average", optimal_ordering=True), pairs.max()


def clusters(associations: np.ndarray) -> list[np.ndarray]:
    """The rising places of each theme's items, from (n, n) associations with NaN on the diagonal."""
    from scipy.cluster.hierarchy import fcluster

    if len(associations) < _FEWEST_ITEMS:
        return []
    joins, strongest = tree(associations)
    least = max(_LEAST, _SHARE * float(np.median(np.nanmax(associations, 1))))
    theme = fcluster(joins, strongest - least, "distance")
    return [np.flatnonzero(theme == each) for each in np.flatnonzero(np.bincount(theme) >= _FEWEST_ITEMS)]
