"""Groups of items that attract each other."""

from __future__ import annotations

import numpy as np
from scipy import sparse

# A theme's items attract each other by this share of a usual item's strongest association, and by no less than this.
_SHARE, _LEAST = 0.5, 0.4
_FEWEST_ITEMS = 3
_STANDARD_ERRORS = 3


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


def hold_together(matrix: sparse.csr_array, items: np.ndarray) -> bool:
    """Whether some rows hold clearly more pairs of (n,) items than rows of their lengths would by chance."""
    held, lengths = (matrix[:, items] > 0).astype(float), np.diff(matrix.indptr).astype(float)
    within, shares = held.sum(1), held.sum(0) / max(1, matrix.nnz)
    expected = lengths @ (lengths - 1) * (shares.sum() ** 2 - shares @ shares) / 2
    return bool(within @ (within - 1) / 2 > expected + _STANDARD_ERRORS * np.sqrt(expected + 1))
