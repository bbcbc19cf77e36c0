"""Turns the baskets in a question into rows on a model's items, by the rules that files and frames follow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import Catalogue, is_collection, positions, texts
from csefe_pyro.data.dataset import Dataset, one_row
from csefe_pyro.data.sequences import Sequences
from csefe_pyro.data.source import Source
from csefe_pyro.data.value_kinds import names_ratings
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.baskets import NUMBERS, basket_entries, contents, is_pair, sequence_entries, unwrapped
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.formats.matrices import matrix_entries
from csefe_pyro.reading.given import options_for, without_options
from csefe_pyro.reading.layouts import entries_of
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, is_frame, matches, names_rows

Label = str | int
Baskets = Label | Iterable[Any] | Mapping[Any, Any] | Dataset
"""One basket (an item, a list of items, or a dict from item to value), or many: a list or dict of baskets,
a Dataset, a frame, or a sparse matrix whose columns are the model's items."""

_SOURCE = Source("the question")
_NONE_UNKNOWN = pd.Series([], pd.Index([], name="item"), np.int64, "nonzeros")


@dataclass(frozen=True, eq=False)
class Query:
    """The baskets that were asked about."""

    data: Dataset
    """One row for each basket, in the order asked, on exactly the model's items. A row may be empty."""
    single: bool
    """Whether one basket was asked about, rather than a collection, which may itself hold just one."""
    unknown: pd.Series
    """For each item that the model does not know, how many non-zeros were left out."""


@dataclass(frozen=True, eq=False)
class _Known(Catalogue):
    signed: bool = False

    def check(self, label: object, value: Any) -> None:
        least = -limits.MAX_VALUE * self.signed
        if not (isinstance(value, NUMBERS) and least <= float(value) <= limits.MAX_VALUE):
            raise InputError(
                f"The value of {label!r} is {value!r}. It must be a number from {least:,} to {limits.MAX_VALUE:,}."
            )

    def held(self, values: Any) -> Any:
        """A signed value that is given as zero is shown all the same, so it is kept as the least that can be stored."""
        return np.where(np.equal(values, 0), limits.MIN_VALUE * self.signed, values)


def as_sequences(sequences: Baskets, items: pd.Index, names: Mapping[str, str]) -> Query:
    """The same as ``as_rows`` for lists of items in order. A text that is no item is split at its white space."""
    known, asked = _Known(items, names), unwrapped(sequences)
    if is_frame(asked) or (isinstance(asked, Dataset) and not asked.ordered):
        raise InputError("This run is of ordered rows. Give lists of items, or a Dataset that has their `position=`.")
    if isinstance(asked, Dataset):
        return _aligned(asked, known)

    def words(one: Any) -> Any:
        return one if is_collection(one) else one.split() if isinstance(one, str) and one not in known else [one]

    if isinstance(asked, set | frozenset):
        raise InputError("An ordered row is a list of items. A set has no order.")
    keyed = isinstance(asked, Mapping | pd.Series)
    members = [member for _, member in asked.items()] if keyed else list(words(asked))
    if isinstance(asked, Mapping) and all(isinstance(member, NUMBERS) for member in members):
        raise InputError("An ordered row is a list of items, and has no values.")
    if not (isinstance(asked, Mapping) or any(is_collection(one) or len(words(one)) > 1 for one in members)):
        found = positions(items, members, names)
        return Query(Sequences.of(found, np.array([len(found)]), pd.RangeIndex(1), items, False), True, _NONE_UNKNOWN)
    rows = pd.Index(list(asked.keys()), tupleize_cols=False) if keyed else None
    return _many(sequence_entries([words(one) for one in members], rows), known)


def as_rows(
    baskets: Baskets,
    items: pd.Index,
    names: Mapping[str, str],
    roles: Mapping[str, str] | None = None,
    time_format: str | None = None,
    signed: bool = False,
) -> Query:
    """The baskets as rows on ``items``, each found by its text or by its title in ``names``.

    An unknown item is an error in a single basket. Among many, it is left out and counted. ``roles`` has the role of
    each column by which a frame may describe its rows. Values may be negative only if they are ``signed``.
    """
    known = _Known(items, names, signed)
    asked: Any = baskets
    if isinstance(asked, Dataset):
        if asked.ordered:
            raise InputError("These rows are ordered, and the run is not of such rows. Read them without their order.")
        return _aligned(asked, known)
    if is_frame(asked):
        table = Table.of_frame(asked, _SOURCE)
        with without_options("Give them to Dataset.from_frame, and ask about the data set that it makes."):
            return _of_frame(table, known, options_for(table, roles or {}, time_format))
    if sparse.issparse(asked):
        return _many(_of_matrix(asked, items), known)
    if hasattr(asked, "ndim") and not isinstance(asked, pd.Series | pd.Index):
        _check_holds_labels(np.asarray(asked.tolist()) if asked.shape[-1:] == (len(items),) else np.empty(0))
    asked = unwrapped(asked)
    if not is_collection(asked):
        return _single([asked], known)
    keyed = isinstance(asked, Mapping | pd.Series)
    asked = asked if keyed or isinstance(asked, set | frozenset) else list(asked)
    members = [member for _, member in asked.items()] if keyed else list(asked)
    if not any(map(is_collection, members)) or (not keyed and _are_pairs(members, known)):
        return _single(asked, known)
    rows = pd.Index(list(asked.keys()), tupleize_cols=False) if keyed else None
    return _many(basket_entries([one if is_collection(one) else [one] for one in members], rows, known), known)


def _single(basket: Any, known: _Known) -> Query:
    labels, values = contents(basket, known)
    totals: dict[int, float] = {}
    for label, value, at in zip(labels, values, positions(known.items, labels, known.names).tolist(), strict=True):
        known.check(label, value)
        if value := float(known.held(value)):
            totals[at] = totals.get(at, 0.0) + value
    return Query(one_row(totals, known.items), True, _NONE_UNKNOWN)


def _many(entries: Entries, known: _Known) -> Query:
    for at in np.flatnonzero(
        ~((known.signed | (entries.value >= 0)) & (abs(entries.value) <= limits.MAX_VALUE)) & (entries.item >= 0)
    )[:1]:
        known.check(entries.items[entries.item[at]], float(entries.value[at]))
    if (entries.item < 0).any() or (entries.row < 0).any():
        place = entries.locate(int(np.minimum(entries.item, entries.row).argmin()))
        raise InputError(f"A label is missing at {place}. Fill it in, or leave that entry out.")
    options = Options(duplicates="last" if names_ratings(entries.facts.heading) else "sum", negative="keep")
    return _aligned(_by_label(replace(entries, value=known.held(entries.value)), known).settled(options), known)


def _aligned(data: Dataset, known: _Known) -> Query:
    if not len(data):
        raise InputError("There are no baskets in the question.")
    aligned, unknown = data.align(known.items)
    if known.names and not data.ordered and any(label in known for label in texts(unknown.index)):
        return _many(Entries.of(data, _SOURCE), known)
    aligned.rows = aligned.rows.to_flat_index()
    return Query(aligned, False, unknown)


def _by_label(entries: Entries, known: _Known) -> Entries:
    """The entries with each item under the text of its label, whichever way it was written."""
    if entries.items is known.items:
        return entries
    codes, items = pd.factorize(pd.Index([known.text(label) for label in entries.items], dtype=object))
    return replace(entries, item=codes[entries.item], items=items)


def _check_holds_labels(array: np.ndarray) -> None:
    """Refuses a dense array, as wide as the catalogue, that may hold amounts."""
    if array.size > 1 and array.dtype.kind in "biuf":
        lines = array.size // array.shape[-1]
        if array.max() <= 1 or (array == 0).sum() > lines:
            raise InputError(
                "The array has one column for each item, so it could hold labels or amounts. Pass array.tolist() "
                "if it holds labels, or scipy.sparse.csr_array(array) if it holds amounts."
            )


def _are_pairs(members: list[Any], known: _Known) -> bool:
    """Whether some tuples are one basket's items with their amounts, rather than baskets of two items."""
    if not all(isinstance(member, tuple) and is_pair(member) for member in members):
        return False
    if not any(known.text(amount) in known for _, amount in members):
        return True
    raise InputError(
        f"Tuples such as {members[0]} could be baskets of two items, or items with their amounts. "
        "Write baskets as lists, or pass dict(pairs) for one basket with amounts."
    )


def _of_matrix(matrix: Any, items: pd.Index) -> Entries:
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    if matrix.shape[1] != len(items):
        way_out = "Transpose it." if matrix.shape[0] == len(items) else "Label its columns with Dataset.from_sparse."
        raise InputError(
            f"The matrix has {counted(matrix.shape[1], 'column')}, but the model has "
            f"{counted(len(items), 'item')}. {way_out}"
        )
    return matrix_entries(matrix, None, items, _SOURCE)


def _of_frame(table: Table, known: _Known, about: Options) -> Query:
    """A frame is wide if its columns are the model's items, and long if one of them is called item."""
    frame, header = table.frame, table.header
    others = [name for name, at in zip(header, known.find(header)[0], strict=True) if at < 0]
    if matches(others, "item"):
        if set(header) <= {"item", "value"} and frame.index.names == [None]:
            amounts = frame["value"].tolist() if "value" in header else [1] * len(frame)
            for label, amount in zip(frame["item"], amounts, strict=True):
                known.check(label, amount)
            return _single(list(zip(frame["item"].tolist(), amounts, strict=True)), known)
        is_bare = all(matches(["row", "item", *about.describing], name) for name in header)
        return _many(entries_of(table, replace(about, value=NO_COLUMN) if is_bare else about), known)
    if len(others) == len(header):
        raise InputError(
            f"The frame's columns are {listed(header)}: none is an item of the model, and none is called 'item'. "
            "Say what they hold with Dataset.from_frame, and ask about that."
        )
    keys = tuple(name for name in others if names_rows(str(name)) and not matches(about.describing, name))
    return _many(entries_of(table, replace(about, layout="wide", row=keys or NO_COLUMN)), known)
