"""The one place that knows how ArviZ 0.23 and 1.x differ. It needs NumPy and ArviZ alone."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from csefe_pyro.errors import InputError

# Log weights nearer than this are the same selection, but for rounding.
_TIE = 1e-5
_FEWEST_IN_TAIL = 10
_NUDGE = 1e-6


def from_groups(
    groups: Mapping[str, Mapping[str, np.ndarray]],
    coords: Mapping[str, np.ndarray],
    dims: Mapping[str, list[str]],
    attrs: Mapping[str, str | float],
) -> Any:
    """An ``InferenceData`` on ArviZ 0.23, or a ``DataTree`` on 1.x. Draws lead with (chain, draw).

    ``dims`` names the other axes of each variable, which is given as ``name`` or as ``group/name``.
    """
    az = _arviz()
    import xarray

    sets = {}
    for group, arrays in groups.items():
        variables = {}
        labels: dict[str, Any] = {}
        for name, array in arrays.items():
            own = dims.get(f"{group}/{name}", dims[name])
            variables[name] = axes, _ = ["chain", "draw"][: array.ndim - len(own)] + own, array
            labels |= {axis: coords.get(axis, np.arange(size)) for axis, size in zip(axes, array.shape, strict=True)}
        sets[group] = xarray.Dataset(variables, labels, dict(attrs))
    return az.InferenceData(**sets) if _is_old(az) else xarray.DataTree.from_dict(sets)


def texts(labels: Iterable[Any]) -> np.ndarray:
    """Labels as coordinates that survive netCDF."""
    return np.array(
        [" / ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels], object
    )


def held_out_draws(totals: np.ndarray, draws: int) -> np.ndarray:
    """(draws, rows): held-out rows' log-likelihoods, in the form for which ``loo`` gives back their sum.

    Leaving out a row that was never used changes nothing, so its importance weights are all equal. ArviZ cannot fit
    a tail to equal weights, so the draws are spread evenly over a millionth of a nat on either side.
    """
    return totals + np.linspace(-_NUDGE, _NUDGE, draws + 2)[1:-1, None]


def rhat(draws: np.ndarray) -> np.ndarray:
    """(n,), for (chains, draws, n)."""
    return _arviz().rhat(from_groups({"posterior": {"x": draws}}, {}, {"x": ["n"]}, {}))["x"].values


def pareto_k(log_weights: np.ndarray) -> np.ndarray:
    """(targets,): the shape of the upper tail of (targets, draws) independent importance weights.

    Where few selections are likely the largest weights repeat each other, and no tail can be fitted to ties. Those
    targets' weights are multiplied by factors from 0.5 to 1.5, which parts them and leaves a heavy tail as heavy as it
    was. It is NaN only with too few draws, or too few that are possible.
    """
    az, draws = _arviz(), log_weights.shape[1]
    tail = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    parting = np.log(np.random.default_rng(0).permutation(np.linspace(0.5, 1.5, draws)))
    shapes = np.full(len(log_weights), np.nan)
    for target, weights in enumerate(log_weights):
        largest = np.sort(weights)[-tail - 1 :]
        if tail >= _FEWEST_IN_TAIL and np.isfinite(largest).all():
            tied = (np.diff(largest) > _TIE).sum() < 0.6 * tail
            with np.errstate(all="ignore"):
                shapes[target] = _shape(az, np.maximum(weights, largest[0] - 2) + tied * parting)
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
        try:
            import arviz
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"ArviZ could not start ({error}). It needs a folder to keep its cache in: set the environment "
                "variables XDG_CACHE_HOME and NUMBA_CACHE_DIR to one that can be written."
            ) from error
    return arviz
