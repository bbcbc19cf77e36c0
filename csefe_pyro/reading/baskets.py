"""Baskets held in Python, as lists, dicts, pairs, Series, arrays or tensors, become entries."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import as_index, is_collection, text_of
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import item_codes
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import is_frame

NUMBERS = (int, float, np.bool_, Real)


def unwrapped(value: Any) -> Any:
    """The Python values in an array, a tensor, or a column of polars or Arrow. Anything else is left as it is."""
    if isinstance(value, list | dict | str | pd.Series):
        return value
    method = next((name for name in ("tolist", "to_pylist", "to_list") if hasattr(value, name)), None)
    return value if method is None else getattr(value, method)()


def is_pair(value: object) -> bool:
    """Whether this could be an item with its amount, as gensim writes them."""
    pair = isinstance(value, tuple | list) and len(value) == 2
    return pair and isinstance(value[1], NUMBERS) and not is_collection(value[0])  # type: ignore[index]


def contents(basket: Any, known: Container[str] | None = None) -> tuple[list[Any], list[Any]]:
    """The labels in one basket, and their values. ``known`` has the texts of a model's items, if there is one."""
    if type(basket) is list and set(map(type, basket)) <= {str, int}:
        return basket.copy(), [1.0] * len(basket)
    if is_frame(basket):
        raise InputError("A basket cannot be a frame. Pass its column of items, or the whole frame as one.")
    basket = unwrapped(basket)
    if isinstance(basket, pd.Series):
        return (basket.index.tolist(), basket.tolist()) if _holds_amounts(basket, known) else contents(basket.tolist())
    if isinstance(basket, Mapping):
        return list(basket), [value if isinstance(value, NUMBERS) else unwrapped(value) for value in basket.values()]
    # A set's order differs from one process to the next, and the order of the items must not.
    members = sorted(basket, key=str) if isinstance(basket, set | frozenset) else basket
    labels: list[Any] = [label if isinstance(label, str | int) else unwrapped(label) for label in members]
    if labels and all(map(is_pair, labels)):
        return [label for label, _ in labels], [value for _, value in labels]
    return labels, [1] * len(labels)


def basket_entries(
    baskets: Any, rows: Iterable[Any] | None = None, known: Container[str] | None = None, source: Source | None = None
) -> Entries:
    """The entries of several baskets. ``source`` has the line of each, if they came from a file."""
    if not is_collection(baskets) or is_frame(baskets):
        raise InputError(
            f"Baskets must be a list of lists of items, not a {type(baskets).__name__}. "
            "For a file use read with `layout='baskets'`, and for a frame Dataset.from_frame."
        )
    if getattr(baskets, "ndim", 1) == 2 and baskets.shape[1] > 2 and ((baskets == 0) | (baskets == 1)).all():
        raise InputError("The array holds only zeros and ones, so it is a matrix. Use Dataset.from_sparse.")
    if isinstance(baskets, Mapping | pd.Series):
        rows = baskets.keys() if rows is None else rows
        baskets = [basket for _, basket in baskets.items()]
    labels: list[Any] = []
    values: list[Any] = []
    ends = []
    for number, basket in enumerate(unwrapped(baskets)):
        if type(basket) is not list and not is_collection(basket):
            place = f" at {source.place(number)}" if source else ""
            raise InputError(
                f"Basket {number}{place} is {shown(basket)}, which is not a list of items. "
                "Write baskets as [['tea', 'milk'], ['bread']], or as [{'tea': 2, 'milk': 1}]."
            )
        its_labels, its_values = contents(basket, known)
        labels += its_labels
        values += its_values
        ends.append(len(labels))
    index = as_index(range(len(ends)) if rows is None else rows, "row")
    if len(index) != len(ends):
        have = f"{counted(len(index), 'row label')} for {counted(len(ends), 'basket')}"
        raise InputError(f"There are {have}. Give one label for each.")
    row = np.repeat(np.arange(len(index)), np.diff([0, *ends]).astype(np.int64))
    source = (source or Source("the baskets")).take(row)
    item, items = item_codes(pd.Series(labels, dtype=object), source)
    entries = Entries(row, item, np.ones(len(row)), index, items, source, labels_declared=True)
    return entries.with_values(pd.Series(values), Options())


def sequence_entries(sequences: Any, rows: Iterable[Any] | None = None) -> Entries:
    """The entries of several lists of items, each in its order."""
    each = sequences.values() if isinstance(sequences, Mapping) else sequences
    if isinstance(each, Iterator):
        sequences = each = list(each)
    if is_collection(each) and any(isinstance(one, Mapping | set | frozenset) for one in each):
        raise InputError("An ordered row is a list of items. A set has no order, and a dict no repeats.")
    entries = basket_entries(sequences, rows)
    return replace(entries, position=np.arange(len(entries.row)))


def _holds_amounts(series: pd.Series, known: Container[str] | None) -> bool:
    """Whether a Series has its items in the index, as value_counts gives them, rather than as its values."""
    index, values = series.index, series.tolist()
    if not values or not all(isinstance(value, NUMBERS) for value in values) or series.name == "item":
        return False
    if series.dtype.kind == "b" or any(value % 1 > 0 for value in values):
        return True
    if index.name == "item" or series.name in ("value", "count"):
        return True
    if not index.is_unique or isinstance(index, pd.MultiIndex | pd.DatetimeIndex):
        return False
    numbered = index.dtype.kind in "iu"
    if known is None:
        if not numbered or index.name is None:
            return not numbered
    else:
        found = [text_of(label) in known for label in index]
        among_values = any(text_of(value) in known for value in values)
        if not numbered:
            return any(found) or not among_values
        counts_off = index.equals(pd.RangeIndex(len(index)))
        if not (all(found) if counts_off else any(found)):
            return False
        if not among_values and not counts_off:
            return True
    raise InputError(
        f"The items of a Series could be its values ({listed(values, 3)}) or its index ({listed(index, 3)}). "
        "Pass series.tolist() if the values are items, or series.to_dict() if they are amounts."
    )
