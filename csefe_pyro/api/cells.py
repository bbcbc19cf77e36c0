"""Questions about the facts of cells, such as prices: what a row would hold at others, and what a change does."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers.effects import Changes
from csefe_pyro.api import facts, feature_effects
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.questions import Items, Ranking
from csefe_pyro.data.catalogue import Catalogue, positions
from csefe_pyro.data.dataset import Dataset, with_facts
from csefe_pyro.data.facts import Facts
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.terms.cells import Column
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.given import given_cells
from csefe_pyro.reading.table import matches

# Each part of an answer costs a pass over the whole catalogue, so there are only a few.
_FEWEST_AT_ONCE, _MOST_PARTS = 256, 8


def with_cells(record: Record, data: Dataset, cells: Any) -> Dataset:
    """The rows with the values of ``cells=`` in each."""
    if cells is None:
        return data
    columns, known = facts.cell_columns(record.model), Catalogue(record.model.items, record.names)
    categories = {name: column.scale.kind == "category" for name, column in columns.items()}
    for name, feature in given_cells(Facts(), cells, 1, known, categories).cell_features.items():
        items, codes, _ = feature.on(known.items).entries()
        _check_seen(columns[name], known.items[items], items, feature.values[codes])
    return with_facts(data, given_cells(data.facts, cells, len(data), known, categories))


def _check_seen(column: Column, labels: pd.Index, items: np.ndarray, values: np.ndarray) -> None:
    """Refuses values that the model could only ignore, and warns of those that the training rows say nothing of."""
    scale, (lowest, highest, seen) = column.scale, column.seen.table.cpu().numpy()[items].T
    name, figures = shown(scale.column), scale.encode(values)
    if (unknown := np.isnan(figures)).any():
        takes = {"price": "numbers above zero", "number": "numbers"}.get(scale.kind, listed(scale.levels))
        raise InputError(f"In `cells=`, {name} takes {takes}, not {listed(values[unknown])}.")
    if not seen.all():
        raise InputError(f"The training rows had no {name} for {listed(labels[seen == 0])}, so none can be given.")
    beyond = ~np.isclose(figures, figures.clip(lowest, highest), atol=column.grain)
    if scale.kind == "category":
        beyond = column.usual.table.cpu().numpy()[items, figures.astype(np.int64)] == 0
    if beyond.any():
        warn(
            f"The training rows never had such a {name} for {listed(labels[beyond])}, so the answer rests on other "
            "values and on other items."
        )


def effects(record: Record, column: str, items: Items | None, ranking: Ranking, given: Any) -> Answer:
    """See ``Fit.effects``."""
    scales = {scale.column: scale for scale in facts.scales(record.model)}
    if found := matches(list(scales), column):
        return feature_effects.effects(record, list(scales.values())[found[0]], items, ranking, given)
    changes, known = changes_to(record, column, given), record.model.items
    asked = moved(record, changes, items)
    if not (record.model.answers_open_rows or record.model.likelihood.chooses):
        warn("Only own effects are given. Those on other items take the default model, with its open rows trained.")
    ranking = ranking.of_open_rows(record.model.answers_open_rows)
    groups, cut = ranking.parts(np.array_split(asked, min(_MOST_PARTS, -(-len(asked) // _FEWEST_AT_ONCE))), known)
    answer = Answer(record, groups, lambda group: changes.effects(group, cut(group)), ["item", "other"])
    return replace(answer, counts={"items": len(asked)}, if_empty="No link joins these items, so there is no effect.")


def changes_to(record: Record, column: str, given: Any) -> Changes:
    """To a feature of cells, in a row with the features of ``given=``."""
    model, every = record.model, Changes.of(record.ensemble())
    if not (found := matches(list(every), column)):
        names = [*every, *dict.fromkeys(scale.column for scale in facts.scales(model))]
        has = f"It has {listed(names)}" if names else "Read the training rows with `cell_table=` or `feature=`"
        raise InputError(f"The run has no feature of cells called {shown(column)}. {has}.")
    row = facts.blank_rows(model, 1)
    if given is not None:
        row = facts.with_given(model, row, given, record.reading.get("time_format"))
        facts.warn_of_gaps(model, row, "the question", wanted=False)
    return replace(list(every.values())[found[0]], given=row.facts)


def moved(record: Record, changes: Changes, items: Items | None) -> np.ndarray:
    """The positions of those of some items, or of all, whose fact moved in the training rows."""
    known, name = record.model.items, shown(changes.column.scale.column)
    asked = np.arange(len(known)) if items is None else positions(known, items, record.names)
    if not len(asked):
        raise InputError("Name at least one item.")
    kept = changes.column.moved[asked]
    still = f"In the training rows {name} never moved for {counted(int((~kept).sum()), 'item')}"
    if not kept.any():
        raise InputError(f"{still}, so its effect is unknown: {listed(known[asked])}.")
    if not kept.all():
        warn(f"{still}, so they are left out: {listed(known[asked[~kept]])}.")
    return asked[kept]
