"""Makes the user's rows ready for a model: on its items, within its likelihood, and with some held out."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.api import facts
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.facts import Past
from csefe_pyro.data.splitting import split_by_time
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import EPOCHS_WITHOUT_VALIDATION
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.start import check_values
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.queries import Baskets, Query, as_rows


def check_training_data(train: Dataset, valid: Dataset | None) -> None:
    """Refuses what no model could be trained on."""
    for data in [train] if valid is None else [train, valid]:
        if not isinstance(data, Dataset):
            raise InputError(
                f"Expected a Dataset, not a {type(data).__name__}. Make one with cs.read, or with "
                "cs.Dataset.from_frame, from_sparse or from_baskets."
            )
    if train.lengths.max(initial=0) < 2:
        raise InputError(
            "No row has two or more items, so no item ever has a context to learn from. Check that `row=` names "
            "what the items share, such as a basket, a customer or a checklist."
        )


def for_training(
    model: CSEFE, train: Dataset, valid: Dataset | None, settings: Settings, notes: list[str]
) -> tuple[Dataset, Dataset | None, Settings]:
    """The training and validation rows on the model's items, and the settings, which may gain ``epochs``."""
    train = on_model_items(model, train, "the training rows")[0]
    if valid is not None:
        valid = on_model_items(model, valid, "the validation rows")[0].after(train)
    elif settings.epochs is None:
        train, valid, settings = _hold_out(train, settings, notes)
    check_training_data(train, None)
    train = facts.for_training(model, train, notes)
    if alone := int((train.lengths == 1).sum()):
        notes.append(
            f"Left out {counted(alone, 'target')} with no context: the items of one-item rows. Their zeros stay."
        )
    return train, valid, settings


def past_to_keep(train: Dataset, valid: Dataset | None, old: Record | None) -> tuple[Past, ...] | None:
    """The rows that a fit keeps as history. It has None if it went on from a run whose own rows are unknown."""
    if old is not None and old.past is None:
        return None
    rows = train.after(train, *([] if valid is None else [valid])).facts.past
    return tuple({id(part.cells.matrix): part for part in [*(old.past or () if old else ()), *rows]}.values())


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
            "Check that it has rows, and that `item=` names the right column."
        )
    check_values(model, aligned)
    warn_of_unknown(unknown, what)
    facts.warn_of_gaps(model, aligned, what)
    # Any part of these rows then keeps the whole history.
    return aligned.after(aligned), unknown


def question(
    record: Record,
    baskets: Baskets,
    *,
    given: Mapping[Any, Any] | None = None,
    history: Baskets | None = None,
    earlier: Dataset | Iterable[Dataset] | None = None,
) -> Query:
    """The baskets that an answer was asked about, as rows on the model's items with their facts."""
    model, time_format = record.model, record.reading.get("time_format")
    roles = facts.roles(model)
    query = as_rows(baskets, model.items, record.names, roles, time_format)
    warn_of_unknown(query.unknown, "the question")
    if not roles and given is None and history is None and earlier is None:
        return query
    data = facts.with_given(model, query.data, given or {}, time_format)
    if history is not None:
        past = as_rows(history, model.items, record.names)
        warn_of_unknown(past.unknown, "the history")
        data = facts.with_history(model, data, past.data)
    data = with_earlier(data, earlier)
    facts.warn_of_gaps(model, data, "the question", wanted=isinstance(baskets, Dataset))
    facts.warn_of_no_history(model, data)
    return replace(query, data=data)


def with_earlier(data: Dataset, earlier: Dataset | Iterable[Dataset] | None) -> Dataset:
    """The rows, with those of ``earlier`` as more history."""
    if earlier is None or not isinstance(data, Dataset):
        return data
    parts = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    if parts and not all(isinstance(part, Dataset) and part.facts.owner is not None for part in [data, *parts]):
        raise InputError("With `earlier=`, those rows and the later ones must be read with `owner=` and `time=`.")
    return data.after(*parts)  # type: ignore[arg-type]


def has_context(model: CSEFE, data: Dataset, besides: np.ndarray | int = 0) -> np.ndarray:
    """(rows,): whether each row gives the model something to go on, ``besides`` so many of its items."""
    return (data.lengths > besides) | facts.informative(model, data)


def warn_of_unknown(unknown: pd.Series, what: str) -> None:
    """``unknown`` counts the non-zeros of each item that the model has not seen."""
    if len(unknown):
        warnings.warn(
            f"Left out {counted(int(unknown.sum()), 'non-zero')} of {counted(len(unknown), 'item')} in {what} "
            f"that the model has not seen: {listed(unknown.index)}.",
            stacklevel=5,
        )


def _hold_out(data: Dataset, settings: Settings, notes: list[str]) -> tuple[Dataset, Dataset | None, Settings]:
    order, time = np.random.default_rng(settings.seed % 2**64).permutation(len(data)), data.facts.time
    held, which = np.sort(order[: len(data) // 10]), "a tenth"
    if time is not None and len(np.unique(time)) > 1:
        latest = split_by_time(time, 0.1, 0)[1]
        # With a few distinct times, such as three years, the last of them would take too many rows from training.
        held, which = (latest, "the latest tenth") if len(data) / 20 <= len(latest) <= len(data) / 5 else (held, which)
    valid, train = data.take(held), data.take(np.delete(np.arange(len(data)), held))
    if min(part.lengths.max(initial=0) for part in (train, valid)) < 2:
        notes.append(f"There are too few rows to hold some out, so all train, for {EPOCHS_WITHOUT_VALIDATION} epochs.")
        return data, None, replace(settings, epochs=EPOCHS_WITHOUT_VALIDATION)
    notes.append(f"Held out {which} of the rows ({len(valid):,}) to decide when to stop.")
    return train, valid, settings
