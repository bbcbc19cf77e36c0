"""Whether the training rows give any sign that a feature bears on the items."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from csefe_pyro.data.scales import Scale

_BANDS, _FEWEST_EXPECTED = 4, 5
# A feature with this p-value is as likely noise as not. Noise keeps this much of its prior's spread.
_EVEN_ODDS, _LEAST = 0.002, 0.05


def relevance(scale: Scale, levels: np.ndarray, weights: np.ndarray, matrix: sparse.csr_array) -> float:
    """Up to 1, from ``Scale.encode`` of some rows. It rests on Pearson's tests of the items against the feature's
    levels: of all items together, and of the one that depends on it most."""
    from scipy.special import chdtrc

    known = np.flatnonzero(weights.any(1))
    level = levels[known, weights[known].argmax(1)] if scale.kind != "season" else levels[known, -1]
    level = np.unique(level * _BANDS // len(scale.levels) if scale.is_ordered else level, return_inverse=True)[1]
    held, sizes = (matrix[known] > 0).astype(float), np.bincount(level)
    shares = held.sum(0) / max(1, len(known))
    tested = np.flatnonzero(len(known) * np.minimum(shares, 1 - shares) >= _FEWEST_EXPECTED)
    if len(sizes) < 2 or not len(tested):
        return 1.0
    seen, share = (
        sparse.csr_array((sizes[level] ** -0.5, (level, np.arange(len(level))))) @ held[:, tested],
        shares[tested],
    )
    squares, freedom = (seen.power(2).sum(0) - len(known) * share**2) / (share * (1 - share)), len(sizes) - 1
    p_value = 2 * min(chdtrc(freedom * len(tested), squares.sum()), chdtrc(freedom, squares.max()) * len(tested))
    return max(_LEAST, _EVEN_ODDS / (_EVEN_ODDS + p_value))
