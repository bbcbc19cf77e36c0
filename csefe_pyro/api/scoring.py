"""Scores fits on held-out rows, alone or in pairs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows, row_log_likelihoods, scoring_weight
from csefe_pyro.analysis.scoring.ranking import model_ranks
from csefe_pyro.api import measures
from csefe_pyro.api.facts import warn_of_no_history
from csefe_pyro.api.inputs import on_model_items
from csefe_pyro.api.questions import check_open
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.phrases import listed

# Each measure that runs are compared by, and the columns of per-row sums whose ratio it is.
_MEASURES = [("log_likelihood", "total", "weight"), ("recall_at_10", "hits", "hidden"), ("mrr", "reciprocal", "hidden")]


def evaluate(
    record: Record,
    data: Dataset,
    ranking: bool,
    zero_weight: float | None,
    draws: int,
    k: int | Iterable[int] | None,
    open: bool,
    peers: bool,
) -> pd.Series:
    """See ``Fit.evaluate``."""
    check_open(record, open)
    model, tops, ranking = record.model, measures.checked_tops(k), ranking or (k is not None and not open)
    aligned, unknown = on_model_items(model, data)
    warn_of_no_history(model, data)
    _check(aligned, ranking or open, draws)
    weight = scoring_weight(zero_weight, record.settings.zero_weight, "this run")
    sums = row_log_likelihoods(record.ensemble(), aligned, zero_weight=weight, draws=draws)
    figures: dict[str, Any] = {}
    figures["log_likelihood"], figures["standard_error"] = ratio_over_rows(sums["total"], sums["weight"])
    if ranking:
        figures |= measures.of_hidden_items(record, aligned, tops, peers)
    if open:
        figures |= measures.of_open_rows(record, aligned, tops, peers)
    figures |= {
        "rows": len(data),
        "targets_without_context": int((aligned.lengths == 1).sum() + (aligned.lengths == 0).sum() * len(model.items)),
        "unknown_items": len(unknown),
        "unknown_nonzeros": int(unknown.sum()),
    }
    return pd.Series(figures, dtype=object)


def compare(
    named: Mapping[Any, Record], data: Dataset, ranking: bool, zero_weight: float | None, draws: int
) -> pd.DataFrame:
    """See ``cs.compare``."""
    if len(named) < 2:
        raise InputError("A comparison needs at least two different runs.")
    first = next(iter(named))
    sums = {}
    for name, record in named.items():
        differing = texts(record.model.items).symmetric_difference(texts(named[first].model.items))
        if len(differing):
            raise InputError(
                f"Runs {first} and {name} know different items ({listed(differing)}), so their scores would "
                "cover different targets. Train them on the same items."
            )
        aligned = on_model_items(record.model, data)[0]
        warn_of_no_history(record.model, data)
        sums[name] = _row_sums(
            record, aligned, ranking, scoring_weight(zero_weight, record.settings.zero_weight, f"run {name}"), draws
        )
    records = {}
    for measure, total, weight in _MEASURES[: 3 if ranking else 1]:
        for name, rows in sums.items():
            paired = ratio_over_rows(rows[total].to_numpy() - sums[first][total].to_numpy(), rows[weight])
            records[measure, name] = (*ratio_over_rows(rows[total], rows[weight]), *paired)
    index = pd.MultiIndex.from_tuples(list(records), names=["measure", "run"])
    return pd.DataFrame(list(records.values()), index, ["value", "standard_error", "difference", "difference_error"])


def _check(data: Dataset, ranking: bool, draws: int) -> None:
    if draws < 1:
        raise InputError(f"At least 1 draw is needed, not {draws}.")
    if ranking and data.lengths.max() < 2:
        raise InputError("Ranking hides one item of a row and keeps the rest, but no row here has two known items.")


def _row_sums(record: Record, data: Dataset, ranking: bool, zero_weight: float, draws: int) -> pd.DataFrame:
    _check(data, ranking, draws)
    ensemble = record.ensemble()
    sums = row_log_likelihoods(ensemble, data, zero_weight=zero_weight, draws=draws)
    return sums.assign(**model_ranks(ensemble, data)) if ranking else sums
