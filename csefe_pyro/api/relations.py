"""Questions about items and not about rows: which are alike, which call which, and which go together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from csefe_pyro.analysis import neighbours
from csefe_pyro.analysis.completion import Columns
from csefe_pyro.analysis.cuts import Cut
from csefe_pyro.api.questions import Answer, Items
from csefe_pyro.data.labels import is_collection, positions
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record


def similar(record: Record, items: Items | None, cut: Cut, by: str) -> Answer:
    """See ``Fit.similar``."""
    model, ensemble, support = record.point_model(), record.ensemble(), record.support

    def work(group: np.ndarray) -> Columns:
        found = neighbours.similar(model, ensemble, group, cut, by)
        return found if support is None else found | {"support": support.items[found["item"]]}

    return for_items(record, items, cut, work)


def callers(record: Record, items: Items | None, cut: Cut) -> Answer:
    """See ``Fit.callers``."""
    model, ensemble = record.point_model(), record.ensemble()
    return for_items(
        record,
        items,
        cut,
        lambda group: with_support(record, neighbours.callers(model, ensemble, group, cut), "query", "item"),
    )


def pairs(record: Record, cut: Cut, repel: bool, min_support: int | None) -> Answer:
    """See ``Fit.pairs``."""
    model, ensemble, usable = record.point_model(), record.ensemble(), None
    if min_support is not None and min_support > 0:
        usable = record.counted("`min_support=`").matrix() >= min_support

    def work(_: None) -> Columns:
        return with_support(record, neighbours.pairs(model, ensemble, cut, repel, usable), "item", "other")

    return Answer(record, [None], work, ["item", "other"])


def for_items(record: Record, items: Items | None, cut: Cut, work: Callable[[np.ndarray], Columns]) -> Answer:
    """An answer with the levels ``query`` and ``item``, for some items or by default for all."""
    known = record.model.items
    asked = np.arange(len(known)) if items is None else positions(known, items, record.names)
    if not len(asked):
        raise InputError("Name at least one item.")
    groups = list(neighbours.in_groups(record.ensemble(), asked, cut))
    single = items is not None and not is_collection(items)
    return Answer(record, groups, work, ["query", "item"], hidden=("query",) * single, counts={"items": len(asked)})


def with_support(record: Record, found: Columns, first: str, second: str) -> Columns:
    """The lines with the number of training rows that hold both of their items, if the run has that."""
    return (
        found if record.support is None else found | {"support": record.support.of_pairs(found[first], found[second])}
    )
