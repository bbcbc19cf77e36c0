"""Plots of a fit. Each draws on ``ax``, or on a new figure, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from csefe_pyro.analysis import posterior, predictive
from csefe_pyro.api.fitted import Fit
from csefe_pyro.api.inputs import on_model_items
from csefe_pyro.data.labels import positions
from csefe_pyro.errors import InputError
from csefe_pyro.reporting import charts, figures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from csefe_pyro.data.dataset import Dataset
    from csefe_pyro.data.queries import Baskets, Label

__all__ = ["calibration", "explanation", "guide_vs_exact", "item_map", "rootogram", "selection_size", "training"]


def training(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The training objective and the validation log-likelihood, by epoch."""
    history = _checked(fit).history
    return charts.training(_axes(ax), history)


def explanation(
    fit: Fit, basket: Baskets, target: Label, *, value: float | None = None, ax: Axes | None = None
) -> Axes:
    """``fit.explain`` for one basket: each item's posterior probability of being selected, beside its prior one."""
    answer = _checked(fit).explain(basket, target, value=value)
    if isinstance(answer.index, pd.MultiIndex):
        raise InputError("The plot shows one basket. Give a list of items, or a dict from item to value.")
    label = str(fit.model.items[positions(fit.model.items, [target], fit.names)[0]])
    return charts.explanation(_axes(ax), answer, fit.names.get(label, label))


def selection_size(fit: Fit, data: Dataset, *, ax: Axes | None = None) -> Axes:
    """For sampled targets: the mean number of items that the prior selects, and how the posterior changes it."""
    targets = _compare(fit, data).targets
    return charts.selection_size(_axes(ax), targets)


def guide_vs_exact(fit: Fit, data: Dataset, *, ax: Axes | None = None) -> Axes:
    """How far the guide moves each selection probability from the prior's, against how far it should."""
    pairs = _compare(fit, data).pairs
    return charts.guide_vs_exact(_axes(ax), pairs, fit.guide is not None)


def calibration(fit: Fit, data: Dataset, *, ax: Axes | None = None) -> Axes:
    """The predicted over the observed number of items present, each predicted from the rest of its row."""
    table = predictive.calibration(_predict(fit, data))
    return charts.calibration(_axes(ax), table)


def rootogram(fit: Fit, data: Dataset, *, ax: Axes | None = None) -> Axes:
    """How often each non-zero value occurs, hung from how often it is predicted. Bars should end near zero."""
    table = predictive.frequencies(_predict(fit, data))
    return charts.rootogram(_axes(ax), table)


def item_map(fit: Fit, *, by: str = "rho", ax: Axes | None = None) -> Axes:
    """The 3,000 items with the highest intercepts, on the first two principal axes of ``rho`` or ``alpha``."""
    return figures.item_map(_axes(ax, (9, 6.5)), _checked(fit).record, by)


def _compare(fit: Fit, data: Dataset) -> posterior.Comparison:
    record = _checked(fit).record
    targets = posterior.selecting_targets(record, on_model_items(record.model, data)[0], None, seed=0)
    return posterior.compare(record, targets, posterior.DRAWS, seed=0)


def _predict(fit: Fit, data: Dataset) -> predictive.Predictions:
    aligned = on_model_items(_checked(fit).model, data)[0]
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
