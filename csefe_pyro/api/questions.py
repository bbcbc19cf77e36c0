"""Questions about rows: checks what was asked, and plans the work."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch

from csefe_pyro.analysis.answers import completion, explanation
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.fact_lines import FactLines
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.inputs import has_context
from csefe_pyro.data.catalogue import Catalogue, is_collection, positions, texts
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.start import value_support
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.baskets import unwrapped
from csefe_pyro.reading.queries import Label, Query

Items = Label | Iterable[Label]
# A note says to ask the open question of a basket up to this long, if the training rows are far longer.
_VERY_SHORT = 2


def cut_of(
    record: Record,
    top: int | None,
    among: Items | None,
    exclude: Items | None,
    order: str | None,
    orders: tuple[str, ...],
    level: float | None,
    min_support: int | None = None,
) -> Cut:
    """A ranking's arguments, checked. ``orders`` are those that it can take, with its default first."""
    if order not in (None, *orders):
        raise InputError(f"`order=` is one of {', '.join(orders)}, not {order!r}.")
    if level is not None and not 0 < level < 1:
        raise InputError(f"`level=` must lie between 0 and 1, not {level}.")
    allowed = None
    if among is not None or exclude is not None or min_support is not None:
        kept = np.ones(len(record.model.items), bool)
        if among is not None:
            kept &= _marked(record, among, "among")
        if exclude is not None:
            kept &= ~_marked(record, exclude, "exclude")
        if min_support is not None:
            kept &= record.counted("`min_support=`").items >= min_support
        if not kept.any():
            raise InputError("No item is left to rank. Loosen `among=`, `exclude=` or `min_support=`.")
        allowed = np.flatnonzero(kept)
    return Cut(top, allowed, order, level if record.has_intervals else None)


def complete(record: Record, query: Query, cut: Cut, open: bool) -> Answer:
    """See ``Fit.complete``."""
    check_open(record, open)
    ensemble, rows = record.ensemble(), record.model.rows(query.data)
    asked, counts = _answerable(record, query, "A basket needs at least one item.")
    if query.single and not open:
        _note_if_very_short(record, int(rows.lengths[0]))
    shares = record.counted("`order='lift'`").shares if cut.order == "lift" else None
    groups = list(completion.in_groups(ensemble, rows, asked, cut))

    def work(group: np.ndarray) -> Columns:
        return completion.complete(ensemble, rows, group, cut, shares, open)

    return Answer(record, groups, work, ["row", "item"], query.data.rows, ("row",) * query.single, counts)


def oddities(record: Record, query: Query, cut: Cut) -> Answer:
    """See ``Fit.oddities``."""
    ensemble, rows = record.ensemble(), record.model.rows(query.data)
    asked, counts = _answerable(record, query, "A basket needs at least one item.")
    groups = list(completion.in_groups(ensemble, rows, asked, cut))

    def work(group: np.ndarray) -> Columns:
        return completion.oddities(ensemble, rows, group, cut)

    return Answer(record, groups, work, ["row", "item"], query.data.rows, ("row",) * query.single, counts)


def explain(
    record: Record, query: Query, target: Label | None, cut: Cut, value: float | None, guide: bool, open: bool
) -> Answer:
    """See ``Fit.explain``."""
    check_open(record, open)
    if guide and record.guide is None:
        raise InputError("This fit has no guide to show: its objective drew from the prior.")
    if open and (guide or value is not None):
        raise InputError("An open row's values are not modelled. Leave out `value=` and `guide=`, or `open=`.")
    ensemble, rows, data = record.ensemble(), record.model.rows(query.data), query.data
    lonely = "The basket holds nothing but the target. Add the items that might explain it."
    if target is None:
        kept, counts = _answerable(record, query, lonely, besides=1)
        if not data.lengths[kept].any():
            raise InputError("The basket is empty, so name the item to explain with `target=`.")
        asked, targets = np.repeat(kept, data.lengths[kept]), data.matrix[kept].indices.astype(np.int64)
    else:
        targets = np.full(len(data), positions(record.model.items, [target], record.names)[0])
        asked, counts = _answerable(record, query, lonely, besides=rows.find(np.arange(len(data)), targets)[0] >= 0)
        targets = targets[asked]
    if value is not None or guide:
        _check_values(record, rows.find(asked, targets)[1] if value is None else np.array([value]))
    facts = FactLines(record.model, rows)
    exact = record.model.exact_presence and value is None and not guide

    def work(span: slice) -> Columns:
        return explanation.explain(
            record, ensemble, rows, asked[span], targets[span], cut, value=value, guide=guide, open=open, facts=facts
        )

    spans = list(explanation.in_groups(ensemble, rows, asked, exact))
    hidden = ("row",) * query.single + ("target",) * (target is not None)
    return Answer(record, spans, work, ["row", "target", "item"], data.rows, hidden, counts, further=facts.labels)


def _answerable(
    record: Record, query: Query, refusal: str, besides: np.ndarray | int = 0
) -> tuple[np.ndarray, dict[str, int]]:
    """The positions of the rows that have a context, and counts of what had to be left out."""
    usable = has_context(record.model, query.data, besides)
    if not usable.any():
        raise InputError(refusal if query.single else "No basket of the question has an item that the model can go on.")
    if not usable.all():
        empty = query.data.rows[~usable]
        warnings.warn(
            f"Left out {counted(len(empty), 'row')} with no known item left to go on: {listed(empty)}.", stacklevel=4
        )
    counts = {"rows": int(usable.sum()), "empty_rows": int((~usable).sum()), "unknown_items": len(query.unknown)}
    return np.flatnonzero(usable), counts


def check_open(record: Record, open: bool) -> None:
    """Refuses the open question of a run that was not trained for it."""
    if open and not record.model.answers_open_rows:
        raise InputError(
            "This run was trained on whole rows alone, so it cannot say what an open row ends up with. "
            "That takes cs.fit and the recommended preset. Any term of your own must set broadcasts = True, and "
            "the links, scores, pooling and intercepts must be the library's."
        )


def _note_if_very_short(record: Record, size: int) -> None:
    if not 0 < size <= _VERY_SHORT or record.support is None or not record.model.answers_open_rows:
        return
    usual = record.support.items.sum() / record.support.rows
    if usual >= 2 * (size + 1):
        warnings.warn(
            f"These probabilities are for a finished row of {size + 1} items, and the training rows hold {usual:.0f} "
            "on average. For a row that is still being filled, or for what is bought with these, use `open=True`.",
            stacklevel=4,
        )


def _check_values(record: Record, values: np.ndarray) -> None:
    refused = ~value_support(record.model).check(torch.from_numpy(values)).numpy()
    if refused.any():
        likelihood = record.model.likelihood
        raise InputError(
            f"The {likelihood.name} likelihood takes {likelihood.takes}, or 0, so the target cannot have the value "
            f"{values[refused][0]:g}."
        )


def _marked(record: Record, labels: Items, argument: str) -> np.ndarray:
    """(items,): which of the model's items some labels name. A stock list may well hold others, so they only warn."""
    marked = np.zeros(len(record.model.items), bool)
    found, unknown = known_positions(record.model.items, labels, record.names)
    if unknown:
        warnings.warn(
            f"`{argument}=` names {counted(len(unknown), 'item')} that the model has not seen: {listed(unknown)}.",
            stacklevel=4,
        )
    marked[found[found >= 0]] = True
    return marked


def known_positions(items: pd.Index, labels: Items, names: dict[str, str]) -> tuple[np.ndarray, list[str]]:
    """The position of each label or title, or -1 if it is unknown; and the text of the unknown ones."""
    known = Catalogue(items, names)
    asked = [known.text(label) for label in (unwrapped(labels) if is_collection(labels) else [labels])]
    found = texts(items).get_indexer(asked)
    return found, [text for text, at in zip(asked, found, strict=True) if at < 0]
