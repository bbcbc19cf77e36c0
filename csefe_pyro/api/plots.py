"""Plots of a fit. Each draws on ``ax``, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.checks import posterior, predictive
from csefe_pyro.api import cells, predictions
from csefe_pyro.api.fitted import Fit
from csefe_pyro.api.inputs import Earlier, held_out
from csefe_pyro.api.kinds import of_presence
from csefe_pyro.api.questions import Items, Ranking, known_positions
from csefe_pyro.data.catalogue import positions
from csefe_pyro.errors import InputError
from csefe_pyro.reporting import charts, figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from csefe_pyro.data.dataset import Dataset
    from csefe_pyro.reading.queries import Baskets, Label

__all__ = [
    "calibration",
    "callers",
    "demand",
    "explanation",
    "guide_vs_exact",
    "item_map",
    "links",
    "response",
    "rootogram",
    "selection_size",
    "training",
]
_MOST_DRAWN = 100


def training(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The training objective and the validation log-likelihood, by epoch."""
    history = _checked(fit).history
    return charts.training(_axes(ax), history)


def explanation(
    fit: Fit, basket: Baskets, target: Label, *, value: float | None = None, ax: Axes | None = None
) -> Axes:
    """``fit.explain`` for one basket: each item's prior and posterior probability of selection, and its effect.

    For an ordered row it shows the target among its neighbours, with how much it leaned on each.
    """
    answer = _checked(fit).explain(basket, target, value=value)
    if isinstance(answer.index, pd.MultiIndex):
        raise InputError("The plot shows one basket. Give a list of items, or a dict from item to value.")
    label = str(fit.model.items[positions(fit.model.items, [target], fit.names)[0]])
    if "offset" in answer:
        return charts.sequence(_axes(ax, (8, 3)), answer, fit.names.get(label, label))
    return charts.explanation(_axes(ax), answer, fit.names.get(label, label))


@of_presence
def selection_size(fit: Fit, data: Dataset, *, earlier: Earlier = None, ax: Axes | None = None) -> Axes:
    """For sampled targets: the mean number of items that the prior selects, and how the posterior changes it."""
    targets = _compare(fit, data, earlier).targets
    return charts.selection_size(_axes(ax), targets)


@of_presence
def guide_vs_exact(fit: Fit, data: Dataset, *, earlier: Earlier = None, ax: Axes | None = None) -> Axes:
    """How far the guide moves each selection probability from the prior's, against how far it should."""
    pairs = _compare(fit, data, earlier).pairs
    return charts.guide_vs_exact(_axes(ax), pairs, fit.guide is not None)


@of_presence
def calibration(fit: Fit, data: Dataset, *, earlier: Earlier = None, ax: Axes | None = None) -> Axes:
    """The predicted over the observed number of items present, each predicted from the rest of its row."""
    table = predictive.calibration(_predict(fit, data, earlier))
    return charts.calibration(_axes(ax), table)


@of_presence
def rootogram(fit: Fit, data: Dataset, *, earlier: Earlier = None, ax: Axes | None = None) -> Axes:
    """How often each non-zero value occurs, hung from how often it is predicted. Bars should end near zero."""
    table = predictive.frequencies(_predict(fit, data, earlier))
    return charts.rootogram(_axes(ax), table)


def response(
    fit: Fit,
    item: Label,
    feature: str,
    *,
    given: Mapping[Any, Any] | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The probability of an item across a feature's training range, or across the last year for the time's column.

    The other features are ``given``, or else at their average. A run with a posterior adds a band that holds ``level``.
    """
    table = predictions.response(_checked(fit).record, item, feature, given, level)
    title = figures.titles(fit.record, positions(fit.model.items, [item], fit.names))[0]
    return charts.response(_axes(ax), table, title)


def demand(
    fit: Fit,
    item: Label,
    column: str = "price",
    *,
    given: Mapping[Any, Any] | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The probability that a row holds an item, across the prices that it had in training, or another fact's values.

    The row is as in ``fit.effects``. A run with a posterior adds a band that holds ``level``.
    """
    record = _checked(fit).record
    changes, cut = cells.changes_to(record, column, given), Ranking(record, None, None, None, level=level).cut
    return figures.demand(_axes(ax), record, changes, int(cells.moved(record, changes, [item])[0]), cut)


def item_map(
    fit: Fit,
    *,
    by: str | None = None,
    labels: Items | Mapping[Any, str] | None = None,
    colours: Mapping[Any, Any] | pd.Series | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The 3,000 commonest items, on the first two principal axes of ``fit.vectors(by)``.

    :param labels: the items to name, or a dict from item to its text. By default the commonest, as room allows.
    :param colours: by item, a category for a legend or a float for a colour bar. Items that it lacks are grey.
    """
    record, named = _checked(fit).record, None
    if labels is not None:
        own = isinstance(labels, Mapping)
        places = positions(fit.model.items, labels, fit.names)
        texts = map(str, dict(labels).values()) if own else figures.titles(record, places)  # type: ignore[arg-type]
        named = dict(zip(places.tolist(), texts, strict=True))
    shades = None if colours is None else _by_position(fit, pd.Series(colours))
    return figures.item_map(_axes(ax, (9, 6.5)), record, by, named, shades)


@of_presence
def links(fit: Fit, items: Items | None = None, *, ax: Axes | None = None) -> Axes:
    """``fit.associations`` as a clustered heat map. By default, of the 20 commonest."""
    chosen = _chosen(fit, items, 20)
    return figures.links(_axes(ax, (9, 7.5)), fit.record, chosen)


@of_presence
def callers(fit: Fit, items: Items | None = None, *, top: int = 3, ax: Axes | None = None) -> Axes:
    """A network with an arrow to each item from its ``top`` callers. By default, to each of the 10 commonest."""
    chosen = _chosen(fit, items, 10)
    return figures.callers(_axes(ax, (8, 8)), fit.record, chosen, top)


def _chosen(fit: Fit, items: Items | None, count: int) -> np.ndarray:
    if items is None:
        return _checked(fit).record.commonest_first()[:count]
    chosen = pd.unique(positions(_checked(fit).model.items, items, fit.names))
    if not 0 < len(chosen) <= _MOST_DRAWN:
        raise InputError(f"The plot has room for 1 to {_MOST_DRAWN} items, not {len(chosen):,}.")
    return chosen


def _by_position(fit: Fit, colours: pd.Series) -> pd.Series:
    """A table of categories may well hold items that the model lacks."""
    places = known_positions(fit.model.items, colours.index, fit.names)[0]
    known = colours.set_axis(places)[places >= 0]
    if known.empty or not known.index.is_unique:
        raise InputError("`colours=` must be keyed by the model's items, with one entry for each at most.")
    return known


def _compare(fit: Fit, data: Dataset, earlier: Earlier) -> posterior.Comparison:
    record = _checked(fit).record
    targets = posterior.selecting_targets(record, held_out(record, data, earlier), None, seed=0)
    return posterior.compare(record, targets, posterior.DRAWS, seed=0)


def _predict(fit: Fit, data: Dataset, earlier: Earlier) -> predictive.Predictions:
    aligned = held_out(_checked(fit).record, data, earlier)
    return predictive.predict(fit.record.ensemble(), aligned)


def _checked(fit: Fit) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"A plot takes a Fit first, not a {type(fit).__name__}. Get one from cs.fit or cs.load.")
    return fit


def _axes(ax: Axes | None, size: tuple[float, float] = (6, 4)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]
