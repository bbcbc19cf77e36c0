"""Scores fits on held-out rows, alone or in pairs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from csefe_pyro.analysis.evaluation import pooled, row_log_likelihoods
from csefe_pyro.analysis.ranking import model_ranks
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.labels import texts
from csefe_pyro.data.wording import counted, listed
from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.start import check_values

if TYPE_CHECKING:
    from csefe_pyro.api.fitted import Fit

_PAPER_ZERO_WEIGHT = 0.1
# Each measure's name, the name of its error, and the columns of per-row sums whose ratio it is.
_MEASURES = [
    ("log_likelihood", "standard_error", "total", "weight"),
    ("recall_at_10", "recall_standard_error", "hits", "hidden"),
    ("mrr", "mrr_standard_error", "reciprocal", "hidden"),
]


def on_model_items(model: CSEFE, data: Dataset, what: str = "the data") -> tuple[Dataset, pd.Series]:
    """``data`` on the model's items, checked against its likelihood, and the non-zeros of each unknown item.

    Warns if there are any.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"Expected a Dataset for {what}, not a {type(data).__name__}. Make one with cs.read.")
    aligned, unknown = data.align(model.items)
    if not aligned.matrix.nnz:
        raise InputError(
            f"No item of {what} is known to the model, whose items include {listed(model.items[:3])}. "
            "Check that it has rows, and that --item names the right column."
        )
    check_values(model, aligned)
    if len(unknown):
        warnings.warn(
            f"Left out {counted(int(unknown.sum()), 'non-zero')} of {counted(len(unknown), 'item')} in {what} "
            f"that the model has not seen: {listed(unknown.index)}.",
            stacklevel=4,
        )
    return aligned, unknown


def evaluate(fit: Fit, data: Dataset, ranking: bool, zero_weight: float | None, draws: int) -> pd.Series:
    """See ``Fit.evaluate``."""
    model = fit.model
    aligned, unknown = on_model_items(model, data)
    sums = _row_sums(model, aligned, ranking, _weight(zero_weight, fit, "this run"), draws)
    figures: dict[str, Any] = {}
    for name, error, total, weight in _MEASURES[: 3 if ranking else 1]:
        figures[name], figures[error] = pooled(sums[total], sums[weight])
    figures |= {
        "rows": len(data),
        "targets_without_context": int((aligned.lengths == 1).sum() + (aligned.lengths == 0).sum() * len(model.items)),
        "unknown_items": len(unknown),
        "unknown_nonzeros": int(unknown.sum()),
    }
    return pd.Series(figures, dtype=object)


def compare(
    fits: Mapping[str, Fit] | Sequence[Fit],
    data: Dataset,
    *,
    ranking: bool = False,
    zero_weight: float | None = None,
    draws: int = 1000,
) -> pd.DataFrame:
    """Scores fits on the same rows: each ``measure``'s value for each ``run``, and its difference from the first's.

    Differences are paired over rows, so their standard error is far below that of either value.
    """
    named = dict(fits.items() if isinstance(fits, Mapping) else enumerate(fits))
    if len(named) < 2:
        raise InputError("A comparison needs at least two different runs.")
    first = next(iter(named))
    sums = {}
    for name, fit in named.items():
        differing = texts(fit.model.items).symmetric_difference(texts(named[first].model.items))
        if len(differing):
            raise InputError(
                f"Runs {first} and {name} know different items ({listed(differing)}), so their scores would "
                "cover different targets. Train them on the same items."
            )
        aligned = on_model_items(fit.model, data)[0]
        sums[name] = _row_sums(fit.model, aligned, ranking, _weight(zero_weight, fit, f"run {name}"), draws)
    records = {}
    for measure, _, total, weight in _MEASURES[: 3 if ranking else 1]:
        for name, rows in sums.items():
            paired = pooled(rows[total].to_numpy() - sums[first][total].to_numpy(), rows[weight])
            records[measure, name] = (*pooled(rows[total], rows[weight]), *paired)
    index = pd.MultiIndex.from_tuples(list(records), names=["measure", "run"])
    return pd.DataFrame(list(records.values()), index, ["value", "standard_error", "difference", "difference_error"])


def _weight(given: float | None, fit: Fit, called: str) -> float:
    trained = fit._settings.zero_weight
    if given is None and trained != _PAPER_ZERO_WEIGHT:
        warnings.warn(
            f"The log-likelihood gives zeros the paper's weight of {_PAPER_ZERO_WEIGHT}, but {called} was trained with "
            f"{trained:g}, which counts against it. Use --zero-weight {trained:g} for the measure that it was trained "
            "on. Ranking does not depend on this.",
            stacklevel=4,
        )
    return _PAPER_ZERO_WEIGHT if given is None else given


def _row_sums(model: CSEFE, data: Dataset, ranking: bool, zero_weight: float, draws: int) -> pd.DataFrame:
    if draws < 1:
        raise InputError(f"At least 1 draw is needed, not {draws}.")
    if ranking and data.lengths.max() < 2:
        raise InputError("Ranking hides one item of a row and keeps the rest, but no row here has two known items.")
    sums = row_log_likelihoods(model, data, zero_weight=zero_weight, draws=draws)
    return sums.assign(**model_ranks(model, data)) if ranking else sums
