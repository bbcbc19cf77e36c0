"""Questions about how sure a fit is: which pairs are real, what comes back with another seed, and Pyro's samplers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats

from csefe_pyro.analysis.checks import arviz_adapter, invariants
from csefe_pyro.analysis.checks.program import Program
from csefe_pyro.api.fitted import Fit
from csefe_pyro.api.inputs import Earlier, held_out
from csefe_pyro.api.questions import Items
from csefe_pyro.data.catalogue import positions, texts
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError

_EXAMINED, _MOST_EXAMINED, _FOLLOWED = 300, 2000, 50
# For each relation: its figure, and the method of ``Fit`` that ranks by it.
_RELATIONS = {"neighbour": ("similarity", Fit.similar), "link": ("score", Fit.callers)}


def real_pairs(fit: Fit, among: Items | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Examines every pair ``among`` some items, by default the 300 commonest, and says which are ``real``.

    A pair's ``effect`` is how much each item raises the log rate of the other, over what a typical item does. It is
    real if the interval from ``low`` to ``high`` at this ``level`` leaves out zero. The surest attraction comes
    first, and the surest repulsion last. The fit needs ``uncertainty=True``.
    """
    record = fit.record
    _need_intervals([fit], "Calling a pair real")
    if not 0 < level < 1:
        raise InputError(f"`level=` must lie between 0 and 1, not {level}.")
    items, support = np.sort(_asked(fit, among, _EXAMINED)), record.counted("Calling a pair real")
    if not 2 <= len(items) <= _MOST_EXAMINED:
        raise InputError(f"`among=` must name from 2 to {_MOST_EXAMINED:,} items, not {len(items):,}.")
    ensemble, (first, second) = record.ensemble(), np.triu_indices(len(items), 1)
    mean, spread = (each[first, second] for each in invariants.pair_effects(ensemble, items, support.items + 0.5))
    # Opposite draws tell the same of the spread.
    reach = spread * stats.t.ppf((1 + level) / 2, len(ensemble) // 2)
    table = pd.DataFrame(
        {
            "effect": mean,
            "low": mean - reach,
            "high": mean + reach,
            "real": abs(mean) > reach,
            "support": support.of_pairs(items[first], items[second]),
        },
        pd.MultiIndex.from_arrays([fit.model.items[items[end]] for end in (first, second)], names=["item", "other"]),
    )
    return table.iloc[np.lexsort([-mean / reach.clip(min=1e-30), -(mean - mean.clip(-reach, reach))])]


def stability(fits: Sequence[Fit], items: Items | None = None, top: int = 5) -> pd.DataFrame:
    """Which of the ``top`` neighbours and links of some items, by default the 50 commonest, come back in other fits.

    Each line has the ``share`` of the fits that list it, and the ``mean`` and ``spread`` of its similarity or score
    across them. Fits with ``uncertainty=True`` add ``rhat``.
    """
    shares = _shares(fits, items, top)
    means = np.stack([_figures(fit, shares.index, [fit.record.point_model()])[0] for fit in fits])
    table = pd.DataFrame({"share": shares, "mean": means.mean(0), "spread": means.std(0, ddof=1)})
    if all(fit.record.has_intervals for fit in fits):
        table["rhat"] = arviz_adapter.rhat(_draws(fits, shares.index))
    return table.sort_values(["relation", "item", "share", "mean"], ascending=[False, True, False, False])


def chains(fits: Sequence[Fit], items: Items | None = None, top: int = 5) -> Any:
    """Fits with ``uncertainty=True`` as ArviZ's chains, over the lines of ``stability``.

    The posterior holds ``similarity`` by ``neighbour`` and ``score`` by ``link``, which no rotation of the vectors
    changes.
    """
    _need_intervals(fits, "A chain")
    lines = _shares(fits, items, top).index
    draws, labels = _draws(fits, lines), [arviz_adapter.texts(lines.get_level_values(end)) for end in ("item", "other")]
    places = {relation: lines.get_level_values("relation") == relation for relation in _RELATIONS}
    return arviz_adapter.from_groups(
        {"posterior": {figure: draws[..., places[relation]] for relation, (figure, _) in _RELATIONS.items()}},
        {relation: (labels[0] + " <- " + labels[1])[place] for relation, place in places.items()},
        {figure: [relation] for relation, (figure, _) in _RELATIONS.items()},
        {"inference_library": "csefe_pyro"},
    )


def program(fit: Fit, data: Dataset, *, latent: Sequence[str] = (), earlier: Earlier = None) -> Program:
    """A Pyro program of every target of some rows, for stock ``Predictive`` and ``NUTS``.

    Its site ``value`` has the selection summed out and the training zero weight undone, and each target counts once.
    The parameters named in ``latent`` are sample sites under their priors, as are the model's global latents.
    The program has the ``observed`` values, their ``targets``, and the fit's ``estimates`` for those sites.
    """
    return Program(fit.record, held_out(fit.record, data, earlier), [latent] if isinstance(latent, str) else latent)


def _need_intervals(fits: Sequence[Fit], what: str) -> None:
    if not all(fit.record.has_intervals for fit in fits):
        raise InputError(f"{what} needs a posterior. Train with `uncertainty=True`.")


def _asked(fit: Fit, items: Items | None, commonest: int) -> np.ndarray:
    if items is None:
        return np.argsort(-fit.record.counted("Choosing the commonest items").items, kind="stable")[:commonest]
    return pd.unique(positions(fit.model.items, items, fit.names))


def _shares(fits: Sequence[Fit], items: Items | None, top: int) -> pd.Series:
    """By relation, item and other item: the share of the fits that have it in their top."""
    if len(fits) < 2 or not all(texts(fit.model.items).equals(texts(fits[0].model.items)) for fit in fits):
        raise InputError("Give two or more fits of the same items, such as one for each `seed=`.")
    asked = list(fits[0].model.items[_asked(fits[0], items, _FOLLOWED)])
    lines = [
        (relation, *pair)
        for relation, (_, rank) in _RELATIONS.items()
        for fit in fits
        for pair in rank(fit, asked, top).index
    ]
    return pd.DataFrame(lines, columns=["relation", "item", "other"]).value_counts(sort=False) / len(fits)


def _figures(fit: Fit, lines: pd.Index, models: Any) -> np.ndarray:
    """(models, lines)."""
    ends = [positions(fit.model.items, list(lines.get_level_values(end)), {}) for end in ("item", "other")]
    item, other = torch.from_numpy(np.stack(ends)).to(fit.model.rho.device)
    alike = lines.get_level_values("relation") == "neighbour"
    with fit.record.ensemble().answering(presence_only=True):
        return np.stack([np.where(alike, *invariants.of_pairs(model, item, other)) for model in models])


def _draws(fits: Sequence[Fit], lines: pd.Index) -> np.ndarray:
    """(fits, draws, lines)."""
    count = min(len(fit.record.ensemble()) for fit in fits)
    return np.stack([_figures(fit, lines, fit.record.ensemble(count).models()) for fit in fits])
