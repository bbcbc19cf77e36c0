"""Makes the user's rows ready for a model: on its items, within its likelihood, and with some held out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.api import facts, keys
from csefe_pyro.api.cells import with_cells
from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.dataset import Dataset, with_facts
from csefe_pyro.data.facts import Past
from csefe_pyro.data.splitting import first_copies
from csefe_pyro.data.value_kinds import holds_choices
from csefe_pyro.errors import InputError
from csefe_pyro.inference.closing import Parts
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import EPOCHS_WITHOUT_VALIDATION
from csefe_pyro.model.base import Model
from csefe_pyro.model.values import check_values
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.baskets import is_pair
from csefe_pyro.reading.queries import Baskets, Query, as_rows, as_sequences

Earlier = Dataset | Sequence[Dataset] | None
_WITHOUT_OWNERS = "With `earlier=`, those rows and the later ones must be read with `owner=` and `time=`."


def check_training_data(train: Dataset, valid: Dataset | None) -> None:
    """Refuses what no model could be trained on."""
    for data in [train] if valid is None else [train, valid]:
        if not isinstance(data, Dataset):
            raise InputError(
                f"Expected a Dataset, not a {type(data).__name__}. Make one with cs.read, or with "
                "cs.Dataset.from_frame, from_sparse or from_baskets."
            )
    if train.lengths.max(initial=0) < 2 and not holds_choices(train):
        raise InputError(
            "No row has two or more items, so no item ever has a context to learn from. Check that `row=` names "
            "what the items share, such as a basket, a customer or a checklist. If each row is a single choice, "
            "give what it depended on with `cell_table=` or `feature=`."
        )


def for_training(
    model: Model, train: Dataset, valid: Dataset | None, settings: Settings, notes: list[str]
) -> tuple[Parts, Settings]:
    """The rows on the model's items, and the settings, which may gain ``epochs``."""
    train = whole = on_model_items(model, train, "the training rows")[0]
    if valid is not None:
        valid = on_model_items(model, valid, "the validation rows")[0].after(train)
    elif settings.epochs is None:
        train, valid, settings = _hold_out(train, settings, notes)
    check_training_data(train, None)
    train = facts.for_training(model, train, notes)
    if model.likelihood.chooses:
        notes += [
            f"Left out {counted(none, 'row')} with no choice." for none in [int((train.lengths == 0).sum())] if none
        ]
    elif alone := int((train.lengths == 1).sum()):
        notes.append(
            f"Left out {counted(alone, 'target')} with no context: an item that is alone in its row has no other to "
            "be predicted from. Those rows still show what does not come with it."
        )
    return Parts(train, valid, facts.for_training(model, whole, []) if len(whole) > len(train) else train), settings


def past_to_keep(train: Dataset, valid: Dataset | None, old: Record | None) -> tuple[Past, ...] | None:
    """The rows that a fit keeps as history. It has None if it went on from a run whose own rows are unknown."""
    if old is not None and old.past is None:
        return None
    rows = train.after(train, *([] if valid is None else [valid])).facts.past
    return tuple({id(part.cells.table): part for part in [*(old.past or () if old else ()), *rows]}.values())


def on_model_items(model: Model, data: Dataset, what: str = "the data") -> tuple[Dataset, pd.Series]:
    """``data`` on the model's items, checked against its likelihood, and the non-zeros of each unknown item.

    Warns if there are any.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"Expected a Dataset for {what}, not a {type(data).__name__}. Make one with cs.read.")
    model.check_rows(data)
    aligned, unknown = data.align(model.items)
    if not len(aligned.entries):
        raise InputError(
            f"No item of {what} is known to the model, whose items include {listed(model.items[:3])}. "
            "Check that it has rows, and that `item=` names the right column."
        )
    check_values(model, aligned)
    warn_of_unknown(unknown, what)
    facts.warn_of_gaps(model, aligned, what)
    # Any part of these rows then keeps the whole history.
    return aligned.after(aligned), unknown


def held_out(record: Record, data: Dataset, earlier: Earlier) -> Dataset:
    """Rows to check a fit on: on its items, and with their history."""
    return on_model_items(record.model, with_earlier(record, data, earlier))[0]


def question(
    record: Record, baskets: Baskets, given: Any, history: Baskets | None, earlier: Earlier, cells: Any = None
) -> Query:
    """The baskets that an answer was asked about, as rows on the model's items with their facts."""
    model, time_format = record.model, record.reading.get("time_format")
    if model.window is not None:
        query = as_sequences(baskets, model.items, record.names)
    else:
        query = as_rows(baskets, model.items, record.names, facts.roles(model), time_format, model.likelihood.is_real)
        query = replace(query, data=model.likelihood.as_rows(query.data)) if isinstance(baskets, Dataset) else query
    warn_of_unknown(query.unknown, "the question")
    data = query.data if given is None else facts.with_given(model, query.data, given, time_format)
    data = with_earlier(record, data, earlier) if history is None or earlier is not None else data
    if history is not None:
        past, of_row = _histories(record, history, query)
        warn_of_unknown(past.unknown, "the history")
        data = facts.with_history(model, data, past.data, of_row)
    data = with_cells(record, data, cells)
    facts.warn_of_gaps(model, data, "the question", wanted=isinstance(baskets, Dataset))
    return replace(query, data=data)


def _histories(record: Record, history: Any, query: Query) -> tuple[Query, np.ndarray | None]:
    """The rows of ``history=``, and the row of the question that each comes before, or None if before them all."""
    items, asked = record.model.items, query.data.rows
    if query.single or not keys.holds_items_by_key(history):
        past = as_rows(history, items, record.names)
        in_order = isinstance(history, list | tuple)
        if len(asked) == 1 or past.single or (in_order and len(history) != len(asked)):
            return past, None
        if in_order:
            raise InputError(
                "`history=` has a line for each basket, so it could be one history for all, or one for each. "
                "Give it as a dict from each basket's key or position to its own history."
            )
        places = keys.by_key("history", pd.Series(range(len(past.data)), past.data.rows), asked)
        having = np.flatnonzero(pd.notna(np.array(places)))
        return replace(past, data=past.data.take([places[at] for at in having])), having
    each = [_as_list_of_rows(own) for own in keys.by_key("history", history, asked)]
    rows = as_rows([row for own in each for row in own], items, record.names)
    return rows, np.repeat(np.arange(len(each)), [len(own) for own in each])


def _as_list_of_rows(history: Any) -> list[Any]:
    if history is None or not is_collection(history):
        return [] if history is None else [[history]]
    several = isinstance(history, list | tuple) and any(is_collection(row) and not is_pair(row) for row in history)
    return list(history) if several else [history]


def with_earlier(record: Record, data: Dataset, earlier: Earlier) -> Dataset:
    """The rows with their history: that of ``earlier``, and unless it is an empty list, the fit's own rows."""
    if not isinstance(data, Dataset):
        return data
    more = past_of(earlier)
    if more and data.facts.owner is None:
        raise InputError(_WITHOUT_OWNERS)
    if data.facts.owner is None or "owner" not in facts.roles(record.model).values():
        return data
    if earlier is None and record.past is None and not data.facts.past:
        raise InputError(
            "This run predicts from each owner's earlier rows, and holds none of them. Give them with `earlier=`, "
            "or use `earlier=[]` if these rows have no history but each other."
        )
    own, owners = (record.past or ()) if more or earlier is None else (), pd.unique(data.facts.owner)
    past = tuple(part.of_owners(owners) for part in (*data.facts.past, *own, *more))
    if past:
        facts.warn_of_strangers(owners, past, data)
    return with_facts(data, replace(data.facts, past=Past.agreeing(Past.of(data), past) if more else past))


def listed_data(earlier: Earlier) -> list[Dataset]:
    """The data sets of ``earlier=``."""
    parts: list[Any] = [] if earlier is None else list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    if not all(isinstance(part, Dataset) for part in parts):
        raise InputError("`earlier=` takes data sets that were read with `owner=` and `time=`. Make them with cs.read.")
    return parts


def past_of(earlier: Earlier) -> list[Past]:
    """The rows of ``earlier=``, and those that they have as history."""
    parts = listed_data(earlier)
    if any(data.facts.owner is None for data in parts):
        raise InputError(_WITHOUT_OWNERS)
    return [part for data in parts for part in (Past.of(data), *data.facts.past) if part is not None]


def warn_of_unknown(unknown: pd.Series, what: str) -> None:
    """``unknown`` counts the non-zeros of each item that the model has not seen."""
    if len(unknown):
        warn(
            f"Left out {counted(int(unknown.sum()), 'non-zero')} of {counted(len(unknown), 'item')} in {what} "
            f"that the model has not seen: {listed(unknown.index)}."
        )


def hold_out(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The other rows, and a random tenth with their copies."""
    drawn = np.random.default_rng(seed % 2**64).permutation(len(data)) < len(data) // 10
    held = drawn[first_copies(data.matrix)]
    return data.take(~held), data.take(held)


def _hold_out(data: Dataset, settings: Settings, notes: list[str]) -> tuple[Dataset, Dataset | None, Settings]:
    train, valid = hold_out(data, settings.seed)
    if min(part.lengths.max(initial=0) for part in (train, valid)) < min(2, data.lengths.max()):
        notes.append(f"There are too few rows to hold some out, so all train, for {EPOCHS_WITHOUT_VALIDATION} epochs.")
        return data, None, replace(settings, epochs=EPOCHS_WITHOUT_VALIDATION)
    notes.append(
        f"Held out a tenth of the rows ({len(valid):,}) to decide when to stop. The model learns from them afterwards."
    )
    return train, valid, settings
