"""Questions about how sure a fit is: which pairs are real, what comes back with another seed, and Pyro's samplers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch.nn.functional import cosine_similarity

from csefe_pyro.analysis.answers import neighbours
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.checks import arviz_adapter
from csefe_pyro.analysis.checks.program import Program
from csefe_pyro.api import relations
from csefe_pyro.api.fitted import Fit
from csefe_pyro.api.inputs import Earlier, held_out
from csefe_pyro.api.kinds import of_presence
from csefe_pyro.api.questions import Items, Ranking
from csefe_pyro.data.catalogue import positions, texts
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble

_FOLLOWED = 50
# For each relation: its figure, and the method of ``Fit`` that ranks by it.
_RELATIONS = {"neighbour": ("similarity", Fit.similar), "link": ("score", Fit.callers)}


@of_presence
def real_pairs(fit: Fit, among: Items | None = None, *, fdr: float = 0.05, level: float = 0.95) -> pd.DataFrame:
    """Examines every pair ``among`` some items, by default the 300 commonest, and says which are ``real``.

    A pair's ``effect`` is its association, as in ``Fit.pairs``. It is real if its ``support`` departs from the rows
    ``expected`` by chance in that direction, and third items do not explain why. Chance allows for the rows'
    features, time, exposure and owners. Of the pairs called real, a share of at most ``fdr`` is expected to be false,
    and ``q_value`` is the least such share that would admit a pair. ``marginal_q_value`` is the same against chance
    alone. The real attractions come first, and the real repulsions last. A posterior adds an interval at this
    ``level``.
    """
    return relations.real_pairs(fit.record, Ranking(fit.record, None, among, None, level=level), fdr).deliver()


@of_presence
def stability(fits: Sequence[Fit], items: Items | None = None, top: int = 5) -> pd.DataFrame:
    """Which of the ``top`` neighbours and links of some items, by default the 50 commonest, come back in other fits.

    Each line has the ``share`` of the fits that list it, and the ``mean`` and ``spread`` of its similarity or score
    across them. Fits with ``uncertainty=True`` add ``rhat``.
    """
    shares = _shares(fits, items, top)
    means = np.stack([_figures(fit, shares.index, fit.record.ensemble().centre)[0] for fit in fits])
    table = pd.DataFrame({"share": shares, "mean": means.mean(0), "spread": means.std(0, ddof=1)})
    if all(fit.record.has_intervals for fit in fits):
        table["rhat"] = arviz_adapter.rhat(_draws(fits, shares.index))
    return table.sort_values(["relation", "item", "share", "mean"], ascending=[False, True, False, False])


@of_presence
def chains(fits: Sequence[Fit], items: Items | None = None, top: int = 5) -> Any:
    """Fits with ``uncertainty=True`` as ArviZ's chains, over the lines of ``stability``.

    The posterior holds ``similarity`` by ``neighbour`` and ``score`` by ``link``, which no rotation of the vectors
    changes.
    """
    if not all(fit.record.has_intervals for fit in fits):
        raise InputError("A chain needs a posterior. Pass `uncertainty=True` to cs.fit or to fit.finish.")
    lines = _shares(fits, items, top).index
    draws, labels = _draws(fits, lines), [arviz_adapter.texts(lines.get_level_values(end)) for end in ("item", "other")]
    places = {relation: lines.get_level_values("relation") == relation for relation in _RELATIONS}
    return arviz_adapter.from_groups(
        {"posterior": {figure: draws[..., places[relation]] for relation, (figure, _) in _RELATIONS.items()}},
        {relation: (labels[0] + " <- " + labels[1])[place] for relation, place in places.items()},
        {figure: [relation] for relation, (figure, _) in _RELATIONS.items()},
        {"inference_library": "csefe_pyro"},
    )


@of_presence
def program(fit: Fit, data: Dataset, *, latent: Sequence[str] = (), earlier: Earlier = None) -> Program:
    """A Pyro program of every target of some rows, for stock ``Predictive`` and ``NUTS``.

    Its site ``value`` has the selection summed out and the training zero weight undone, and each target counts once.
    The parameters named in ``latent`` are sample sites under their priors, as are the model's global latents.
    The program has the ``observed`` values, their ``targets``, and the fit's ``estimates`` for those sites.
    """
    return Program(fit.record, held_out(fit.record, data, earlier), [latent] if isinstance(latent, str) else latent)


def _shares(fits: Sequence[Fit], items: Items | None, top: int) -> pd.Series:
    """By relation, item and other item: the share of the fits that have it in their top."""
    if len(fits) < 2 or not all(texts(fit.model.items).equals(texts(fits[0].model.items)) for fit in fits):
        raise InputError("Give two or more fits of the same items, such as one for each `seed=`.")
    first = fits[0].record
    chosen = first.commonest_first()[:_FOLLOWED] if items is None else positions(first.model.items, items, first.names)
    asked = list(first.model.items[pd.unique(chosen)])
    lines = [
        (relation, *pair)
        for relation, (_, rank) in _RELATIONS.items()
        for fit in fits
        for pair in rank(fit, asked, top).index
    ]
    return pd.DataFrame(lines, columns=["relation", "item", "other"]).value_counts(sort=False) / len(fits)


def _figures(fit: Fit, lines: pd.Index, ensemble: Ensemble) -> np.ndarray:
    """(members, lines): figures that no rotation of the vectors changes."""
    item, other = (positions(fit.model.items, list(lines.get_level_values(end)), {}) for end in ("item", "other"))
    alike, found = lines.get_level_values("relation") == "neighbour", []
    for member, model in zip(ensemble.members(), ensemble.models(), strict=True):
        vectors = neighbours.table(model, None).cpu()
        score = Association.of(fit.record, member).of_pairs(other, item).cpu()
        found.append(np.where(alike, cosine_similarity(vectors[item], vectors[other], eps=1e-30), score))
    return np.stack(found)


def _draws(fits: Sequence[Fit], lines: pd.Index) -> np.ndarray:
    """(fits, draws, lines)."""
    count = min(fit.record.refits for fit in fits)
    return np.stack([_figures(fit, lines, fit.record.ensemble().spread)[:count] for fit in fits])
