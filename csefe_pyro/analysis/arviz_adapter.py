"""The one place that knows how ArviZ 0.23 and 1.x differ. It needs NumPy and ArviZ alone."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

# Log weights nearer than this are the same selection, but for rounding.
_TIE = 1e-5
_FEWEST_IN_TAIL = 10


def from_groups(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    coords: Mapping[str, np.ndarray],
    dims: Mapping[str, list[str]],
    attrs: Mapping[str, str | float],
) -> Any:
    """An ``InferenceData`` on ArviZ 0.23, or a ``DataTree`` on 1.x. Draws lead with (chain, draw)."""
    az = _arviz()
    names = {"coords": dict(coords), "dims": dict(dims)}
    tree = az.from_dict(**groups, **names) if _is_old(az) else az.from_dict(dict(groups), **names)
    for group in groups:
        # A time stamp would make two equal answers differ.
        tree[group].attrs.pop("created_at", None)
        tree[group].attrs.update(attrs)
    return tree


def pareto_k(log_weights: np.ndarray) -> np.ndarray:
    """(targets,): the shape of the upper tail of (targets, draws) independent importance weights.

    It is NaN where the largest weights mostly repeat each other, as they do when few selections
    are likely: there is then no tail to fit.
    """
    az, draws = _arviz(), log_weights.shape[1]
    tail = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    shapes = np.full(len(log_weights), np.nan)
    for target, weights in enumerate(log_weights):
        largest = np.sort(weights)[-tail - 1 :]
        if np.isfinite(largest).all() and (np.diff(largest) > _TIE).sum() >= max(_FEWEST_IN_TAIL, 0.6 * tail):
            with np.errstate(all="ignore"):
                shapes[target] = _shape(az, np.maximum(weights, largest[0] - 1))
    return np.where(np.isfinite(shapes), shapes, np.nan)


def _shape(az: Any, log_weights: np.ndarray) -> float:
    if _is_old(az):
        return float(az.psislw(log_weights)[1])
    from arviz_stats.base import array_stats

    return float(array_stats.psislw(-log_weights)[1])


def _is_old(az: Any) -> bool:
    return az.__version__.startswith("0.")


def _arviz() -> Any:
    with warnings.catch_warnings():
        # 0.23 announces 1.x when it is imported.
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        import arviz
    return arviz
