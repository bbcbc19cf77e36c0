"""Scores fits on held-out rows, alone or in pairs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import means
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows, row_log_likelihoods
from csefe_pyro.analysis.scoring.ranking import model_ranks
from csefe_pyro.api import choices, held_items, measures, next_measures
from csefe_pyro.api.facts import roles
from csefe_pyro.api.inputs import Earlier, held_out, listed_data, on_model_items, with_earlier
from csefe_pyro.api.kinds import check_presence
from csefe_pyro.api.predictions import asks_next, check_predicts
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
    next: bool,
    peers: bool,
    earlier: Earlier,
) -> pd.Series:
    """See ``Fit.evaluate``."""
    check_open(record, open)
    model, tops, ranking = record.model, measures.checked_tops(k), ranking or (k is not None and not (open or next))
    for_peers = listed_data(earlier)
    if model.likelihood.is_real and (ranking or next):
        check_presence(model, "A ranking")
    if next and not model.likelihood.chooses:
        check_predicts(record)
        earlier = earlier if "owner" in roles(model).values() else None
    aligned, unknown = on_model_items(model, with_earlier(record, data, earlier))
    _check(aligned, (ranking or open) and model.of_presence, draws, held_items.ADVICE)
    held_items.warn_of_training_rows(record, aligned, by_label=not next)
    counts = {"rows": len(data), "unknown_items": len(unknown), "unknown_nonzeros": int(unknown.sum())}
    if zero_weight not in (None, 1):
        check_presence(model, "`zero_weight=`")
    if model.likelihood.chooses:
        return pd.Series(choices.evaluate(record, aligned, tops, next, draws, peers) | counts, dtype=object)
    weight = record.settings.zero_weight if zero_weight is None else zero_weight
    sums = row_log_likelihoods(record.ensemble(), aligned, zero_weight=weight, draws=draws)
    figures: dict[str, Any] = {}
    figures["log_likelihood"], figures["standard_error"] = ratio_over_rows(sums["total"], sums["weight"])
    if model.likelihood.is_real:
        batches = model.scoring_batcher(aligned, 1.0, record.ensemble().shares_draws).epoch(0)
        figures["rmse"] = means.squared_error(record.ensemble(), batches) ** 0.5
    if ranking:
        figures |= measures.of_hidden_items(record, aligned, data.lengths, tops, peers)
    if open:
        figures |= measures.of_open_rows(record, aligned, data.lengths, tops, peers)
    if next:
        figures |= next_measures.of_next_rows(record, aligned, data.lengths, tops, peers, for_peers)
    alone = int((aligned.lengths == 1).sum() + (aligned.lengths == 0).sum() * len(model.items))
    figures |= {"zero_weight": weight, "rows": len(data), "targets_without_context": alone}
    return pd.Series(figures | counts, dtype=object)


def evaluate_items(record: Record, data: Dataset, next: bool | None, earlier: Earlier) -> pd.DataFrame:
    """See ``Fit.evaluate_items``."""
    next, aligned = asks_next(record, next), held_out(record, data, earlier)
    return next_measures.of_items(record, aligned, next_measures.chances_of(record, aligned, next))


def compare(
    named: Mapping[Any, list[Record]],
    data: Dataset,
    ranking: bool,
    zero_weight: float | None,
    draws: int,
    earlier: Earlier,
) -> pd.DataFrame:
    """See ``cs.compare``."""
    if len(named) < 2 or not all(named.values()):
        raise InputError("A comparison needs at least two different runs, each of one fit or more.")
    first, every = next(iter(named)), [(name, record) for name, seeds in named.items() for record in seeds]
    sums, weights = {name: list[pd.DataFrame]() for name in named}, {record.settings.zero_weight for _, record in every}
    if zero_weight is None:
        zero_weight = weights.pop() if len(weights) == 1 else 1.0
    for name, record in every:
        differing = texts(record.model.items).symmetric_difference(texts(named[first][0].model.items))
        if len(differing):
            raise InputError(
                f"Runs {first} and {name} know different items ({listed(differing)}), so their scores would "
                "cover different targets. Train them on the same items."
            )
        rows, ensemble = with_earlier(record, data, earlier), record.ensemble()
        aligned = on_model_items(record.model, rows)[0]
        _check(aligned, ranking and record.model.of_presence, draws)
        if _kind(record) != _kind(named[first][0]):
            raise InputError(f"Runs {first} and {name} are of different kinds of rows, so their scores do not compare.")
        if record.model.likelihood.chooses:
            sums[name].append(choices.by_row(choices.scored(record, aligned, False, draws)))
            continue
        if ranking or zero_weight != 1:
            check_presence(record.model, "A ranking" if ranking else "`zero_weight=`")
        own = row_log_likelihoods(ensemble, aligned, zero_weight=zero_weight, draws=draws, converted=True)
        sums[name].append(own.assign(**model_ranks(ensemble, rows)) if ranking else own)
    records = {}
    for measure, total, weight in _MEASURES[: 3 if ranking else 1]:
        totals = {name: np.stack([each[total] for each in seeds]) for name, seeds in sums.items()}
        for name, of_seeds in totals.items():
            sizes = sums[name][0][weight]
            value, error = ratio_over_rows(of_seeds.mean(0), sizes)
            difference, paired = ratio_over_rows(of_seeds.mean(0) - totals[first].mean(0), sizes)
            own_error, first_error = (_error_of_mean(each.sum(1) / sizes.sum()) for each in (of_seeds, totals[first]))
            paired = math.hypot(paired, own_error, first_error) * (name != first)
            records[measure, name] = value, math.hypot(error, own_error), difference, paired
    index = pd.MultiIndex.from_tuples(list(records), names=["measure", "run"])
    return pd.DataFrame(list(records.values()), index, ["value", "standard_error", "difference", "difference_error"])


def _kind(record: Record) -> tuple[bool, bool]:
    return record.model.likelihood.chooses, record.model.likelihood.is_real


def _error_of_mean(of_seeds: np.ndarray) -> float:
    return float(of_seeds.std(ddof=1) / len(of_seeds) ** 0.5) if len(of_seeds) > 1 else 0.0


def _check(data: Dataset, ranking: bool, draws: int, advice: str = "") -> None:
    if draws < 1:
        raise InputError(f"At least 1 draw is needed, not {draws}.")
    if ranking and data.lengths.max() < 2:
        why = "Ranking hides one item of a row and keeps the rest, but no row here has two known items."
        raise InputError(f"{why} {advice}".rstrip())
