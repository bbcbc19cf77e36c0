"""Meets a model with the facts of some rows: the terms that they call for, and what a question gives or lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.api import keys
from csefe_pyro.batching.histories import usual_gap
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.cells import CellFeature
from csefe_pyro.data.dataset import Dataset, assembled, with_facts
from csefe_pyro.data.facts import ROLES, Cells, Past
from csefe_pyro.data.privacy import FEWEST_ROWS, holders
from csefe_pyro.data.scales import RARE, Scale, scales_of
from csefe_pyro.data.tokens import tokens_of
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.terms.cells import CellFeatures, Column
from csefe_pyro.model.terms.features import Exposure, RowFeatures
from csefe_pyro.model.terms.history import History
from csefe_pyro.model.terms.item_features import ItemFeatures
from csefe_pyro.model.terms.launches import Launches, launches
from csefe_pyro.model.terms.term import Term
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.given import given_facts
from csefe_pyro.reading.table import matches

_FEW = f"under {FEWEST_ROWS} rows or one owner"


def catalogue(train: Dataset) -> pd.Index:
    """The data's items, and then those that its item table alone has."""
    table = train.facts.item_table
    if table is None or table.index.isin(texts(train.items)).all():
        return train.items
    new = table.index[~table.index.isin(texts(train.items))].tolist()
    if train.items.inferred_type == "integer":
        new = [int(text) if text.isdecimal() and str(int(text)) == text else text for text in new]
    return train.items.append(pd.Index(new))


def terms_for(train: Dataset, items: pd.Index, notes: list[str]) -> list[Term]:
    """The terms through which a new model on ``items`` takes the training rows' facts."""
    facts, terms = train.facts.as_observed(), list[Term]()
    if scales := scales_of(facts, private=True):
        terms.append(RowFeatures([tuple(scale) for scale in scales]))
    for scale in scales:
        if scale.kind == "number":
            notes.append(f"Took {shown(scale.column)} as a number. If it holds labels, read it with `category=`.")
        elif scale.kind == "category":
            notes.append(f"Took {shown(scale.column)} as a category, with {counted(len(scale.levels), 'level')}.")
            notes[-1] += f" The last pools those that {_FEW} hold." * (scale.levels[-1] == RARE)
    if lost := [name for name in facts.features if name not in [scale.column for scale in scales]]:
        notes.append(f"Left out {listed(lost)}, which has only values that {_FEW} hold.")
    holder = holders(facts, len(train))
    if of_cells := [CellScale.of(name, feature.on(items), holder) for name, feature in facts.cell_features.items()]:
        by = [tuple(scale) for scale in scales if not scale.of_time]
        amounts, seasons = bool((train.matrix.data != 1).any()), any(scale.kind == "season" for scale in scales)
        terms.append(CellFeatures([tuple(scale) for scale in of_cells], by, amounts, seasons=seasons))
        notes += [_note_on(scale, facts.cell_features[scale.column].on(items), len(items)) for scale in of_cells]
    if facts.exposure is not None:
        terms.append(Exposure(facts.columns["exposure"]))
    if facts.owner is not None:
        terms.append(History(facts.columns["owner"], facts.columns["time"], usual_gap(facts)))
    if launched := int(launches(train).any(1).sum()):
        terms.append(Launches(facts.columns["time"]))
        notes.append(
            f"Took {counted(launched, 'item')} to have arrived late, as new products do, and not to be absent before."
        )
    if facts.item_table is not None:
        tokens, held = tokens_of(facts.item_table, items)
        terms.append(ItemFeatures.of(tokens, held))
        notes.append(f"Found {counted(len(tokens), 'feature')} that two or more items share.")
    return terms


def _note_on(scale: CellScale, feature: CellFeature, items: int) -> str:
    how = {"price": "acts through its log, as a price", "number": "acts as a plain number"}
    note = f"{shown(scale.column)} {how.get(scale.kind, 'has ' + counted(len(scale.levels), 'level'))}."
    _, codes, rows = feature.entries()
    known = rows[~np.isnan(scale.encode(feature.values))[codes]].sum() / (len(feature.lines) * items)
    gaps = f" In {1 - known:.0%} of the cells it is unknown, and counts as the item's usual one."
    return note + (gaps + " If a gap means none, write that in." * (scale.kind != "price")) * bool(known < 0.99)


def for_training(model: Model, train: Dataset, notes: list[str]) -> Dataset:
    """The rows, in which an item that is known by its features alone was never looked for."""
    facts = train.facts
    unused = [
        name for name in [*facts.features, *facts.cell_features, *facts.columns.values()] if name not in roles(model)
    ]
    if unused:
        notes.append(f"The model has no term for {listed(unused)}, so that plays no part in it.")
    if model.item_features is None:
        return train
    unseen = texts(train.items)[np.bincount(train.matrix.indices, minlength=len(train.items)) == 0]
    if len(unseen):
        notes.append(f"Features alone will place {counted(len(unseen), 'item')} that no training row holds.")
    return with_facts(train, replace(facts, unobserved_items=tuple(unseen)))


def roles(model: Model) -> dict[str, str]:
    """The role of each column that the model's terms read."""
    found: dict[str, str] = {}
    for term in model.terms:
        found = term.roles | found
    return found


def scales(model: Model) -> list[Scale]:
    """The features of rows, as the model knows them."""
    return [scale for term in model.terms if isinstance(term, RowFeatures) for scale in term.scales]


def cell_columns(model: Model) -> dict[str, Column]:
    """The features of cells, as the model knows them."""
    terms = [term for term in model.terms if isinstance(term, CellFeatures)]
    return {column.scale.column: column for term in terms for column in term.columns}


def blank_rows(model: Model, count: int) -> Dataset:
    """So many rows on the model's items, of which nothing is known."""
    return assembled(sparse.csr_array((count, len(model.items))), pd.RangeIndex(count), model.items)


def with_given(model: Model, data: Dataset, given: Any, time_format: str | None) -> Dataset:
    """The rows with the ``given`` values of some columns. A row that is given no value keeps its own."""
    known, own = roles(model), data.facts
    given = _by_column(given, known, data.rows)
    for name in (name for name in given if matches(list(cell_columns(model)), name)):
        raise InputError(f"{shown(name)} belongs to an item in a row, so give it with `cells=`, and not `given=`.")
    new = given_facts(given, known, len(data), time_format)
    if new.owner is not None and new.time is None and own.time is None:
        raise InputError("An owner's history depends on the row's time. Add the time to `given=`.")

    def filled(mine: np.ndarray | None, theirs: np.ndarray | None) -> Any:
        return mine if mine is None or theirs is None else np.where(pd.isna(mine) | (mine == ""), theirs, mine)

    features = {name: filled(column, own.features.get(name)) for name, column in new.features.items()}
    new = replace(new, features=features, **{role: filled(getattr(new, role), getattr(own, role)) for role in ROLES})
    return with_facts(data, own.updated(new))


def _by_column(given: Any, known: Mapping[str, str], rows: pd.Index) -> dict[Any, Any]:
    """For each column, one value or a list of one for each row. ``given`` may be keyed by row first."""
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(f"`given=` takes a dict from a column to its value, not {given!r}.")
    columns = dict(given.items())
    if columns and all(isinstance(value, Mapping) for value in columns.values()):
        inner = dict.fromkeys(name for value in columns.values() for name in value)
        if all(matches(list(known), name) or name in ROLES for name in inner):
            columns = {name: {row: own[name] for row, own in columns.items() if name in own} for name in inner}
    return {name: keys.for_each("given", value, rows) or value for name, value in columns.items()}


def with_history(model: Model, data: Dataset, earlier: Dataset, of_row: np.ndarray | None) -> Dataset:
    """The rows, after the ``earlier`` ones, which are in order and the usual time apart.

    ``of_row`` (earlier,) rises, and has the row that each of those comes before. With None, they come before all.
    """
    if not (terms := [term for term in model.terms if isinstance(term, History)]):
        raise InputError("This run knows no history. Train on rows that were read with `owner=` and `time=`.")
    if data.facts.owner is not None:
        raise InputError("These rows have owners, whose earlier rows are their history. Use `earlier=`.")
    owners = np.arange(len(data)) * (of_row is not None)
    of_row = np.zeros(len(earlier), int) if of_row is None else of_row
    days = terms[0].gap * (np.arange(len(earlier)) - np.searchsorted(of_row, of_row, side="right"))
    past = Past(Cells(earlier.matrix, earlier.items), of_row.astype(str).astype(object), days, earlier.rows)
    return with_facts(data, replace(data.facts, owner=owners.astype(str).astype(object), past=(past,)))


def warn_of_strangers(owners: np.ndarray, past: Sequence[Past], data: Dataset) -> None:
    """Warns of those of the rows' distinct owners who have no other row, in the ``past`` or among these."""
    own = Past.of(data)
    known = [part.owner for part in past] + ([] if own is None else [own.owner[pd.Index(own.owner).duplicated()]])
    if len(strangers := owners[~pd.Index(owners).isin(np.concatenate([[""], *known]))]):
        warn(f"No earlier row belongs to {listed(strangers)}. They are taken to be new, and to have no history.")


def informative(model: Model, data: Dataset) -> np.ndarray:
    """(rows,): whether each row has a fact that the model can go on."""
    known = np.zeros(len(data), bool)
    if terms := [term for term in model.terms if term.roles]:
        facts = model.rows(data).facts
        for labels in (labels for term in terms if facts is not None for labels in term.labels(facts).values()):
            known |= labels != ""
    return known


def warn_of_gaps(model: Model, data: Dataset, what: str, wanted: bool = True) -> None:
    """Warns of new categories, far numbers, and if they are ``wanted``, the model's columns that the rows lack."""
    facts = data.facts
    lacking = [
        name
        for name, role in roles(model).items()
        if (
            name not in {*facts.features, *facts.cell_features}
            if role in ("feature", "cell")
            else role not in facts.columns
        )
        and not (role == "owner" and facts.owner is not None)
    ]
    if lacking and wanted:
        warn(f"The model was trained with {listed(lacking)}, which {what} came without.")
    for scale in scales(model):
        # The rows of a fit have the rare levels and the extreme numbers that were kept out of its scales.
        is_expected = what.endswith(("training rows", "validation rows")) and (scale.is_ordered or RARE in scale.levels)
        if (values := scale.values(facts)) is not None and not is_expected:
            for note in filter(None, [scale.note_on_new(values), scale.note_on_range(values)]):
                warn(f"In {what}, {note}")
    for name in cell_columns(model):
        feature = facts.cell_features.get(name)
        if wanted and feature and (blank := int((~feature.any_known).sum())):
            warn(f"In {what}, {shown(name)} is unknown throughout {counted(blank, 'row')}, and counts as usual there.")
