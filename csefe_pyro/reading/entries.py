"""What every layout is read into, and the one place where bad and repeated entries are dealt with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import as_index, item_index, texts
from csefe_pyro.data.dataset import Dataset, assembled, sorted_matrix
from csefe_pyro.data.facts import Facts
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

_MOST_TWINNED = 200_000


@dataclass(frozen=True, eq=False)
class Entries:
    """One (row, item, value) for each line or cell of the input, as yet unchecked."""

    row: np.ndarray
    """(entries,): positions in ``rows``, or -1 where the label is missing."""
    item: np.ndarray
    """(entries,): positions in ``items``, or -1 where the label is missing."""
    value: np.ndarray
    """(entries,): floats, NaN where the value is missing."""
    rows: pd.Index
    items: pd.Index
    source: Source
    notes: list[str] = field(default_factory=list)
    labels_declared: bool = False
    """Whether the input lists its rows and items apart from its entries, as a matrix does."""
    names: dict[str, str] = field(default_factory=dict)
    """Titles, by the text of their item."""
    facts: Facts = field(default_factory=Facts)
    line_rows: np.ndarray | None = None
    """Straight from a table whose lines each belong to a row: (lines,) positions in ``rows``."""

    def locate(self, entry: int) -> str:
        """Such as "line 12 of sales.csv (row '3', item 'tea')"."""
        keys = [("row", self.rows, self.row[entry]), ("item", self.items, self.item[entry])]
        known = ", ".join(f"{what} {shown(labels[at])}" for what, labels, at in keys if at >= 0)
        return self.source.place(entry) + (f" ({known})" if known else "")

    def take(self, entries: np.ndarray) -> Entries:
        """Some of the entries, given as indices or as a mask."""
        row, item, value = self.row[entries], self.item[entries], self.value[entries]
        return replace(self, row=row, item=item, value=value, source=self.source.take(entries))

    def transposed(self) -> Entries:
        """The same entries with rows for items, and items for rows."""
        items = self.rows.to_flat_index()
        return replace(self, row=self.item, item=self.row, rows=self.items, items=items, line_rows=None)

    def noting(self, note: str) -> Entries:
        """The same entries with one more note."""
        return replace(self, notes=[*self.notes, note])

    def dataset(self) -> Dataset:
        """The data set of entries that ``Rules.settle`` has passed."""
        matrix = sorted_matrix(self.row, self.item, self.value, (len(self.rows), len(self.items)))
        rows, items = as_index(self.rows, "row"), item_index(self.items)
        return assembled(matrix, rows, items, self.facts, self.source, self.notes, self.names)


@dataclass(frozen=True)
class Rules:
    """What to do with repeated, negative and incomplete entries."""

    duplicates: str = "sum"
    negative: str = "error"
    missing: str = "error"

    def __post_init__(self) -> None:
        check_choice("duplicates", self.duplicates, ["sum", "last", "max", "error"])
        check_choice("negative", self.negative, ["error", "drop"])
        check_choice("missing", self.missing, ["error", "drop"])

    def settle(self, entries: Entries) -> Entries:
        """Returns one positive entry for each cell, sorted by row and then by item."""
        limits.check_size(entries.source.name, rows=len(entries.rows), items=len(entries.items))
        before = len(entries.value)
        entries = self._without_negative(self._without_missing(entries))
        if len(entries.value) < before and not entries.labels_declared:
            entries = _without_unused_labels(entries)
        entries = self._without_repeats(entries)
        return entries if entries.value.all() else entries.take(entries.value != 0)

    def _without_missing(self, entries: Entries) -> Entries:
        gaps = {"row label": entries.row < 0, "item": entries.item < 0, "value": np.isnan(entries.value)}
        bad = np.logical_or.reduce(list(gaps.values()))
        if not bad.any():
            return entries
        first, count = int(bad.argmax()), int(bad.sum())
        if self.missing == "error":
            what = next(name for name, gap in gaps.items() if gap[first])
            raise InputError(
                f"The {what} is missing at {entries.locate(first)}{_in_all(count, 'incomplete')}. "
                f"Fill it in, or leave such entries out with `missing='drop'`."
            )
        note = f"Dropped {counted(count, 'incomplete record')}, the first at {entries.locate(first)}."
        return entries.take(~bad).noting(note)

    def _without_negative(self, entries: Entries) -> Entries:
        infinite = np.isinf(entries.value)
        if infinite.any():
            place = entries.locate(int(infinite.argmax()))
            raise InputError(f"The value is infinite at {place}. Correct it, or remove that entry.")
        bad = entries.value < 0
        if not bad.any():
            return entries
        first, count = int(bad.argmax()), int(bad.sum())
        if self.negative == "error":
            raise InputError(
                f"The value {entries.value[first]:g} at {entries.locate(first)} is negative"
                f"{_in_all(count, 'negative')}. "
                f"If such values are returns, leave them out with `negative='drop'`."
            )
        note = f"Dropped {counted(count, 'negative value')} (returns), the first at {entries.locate(first)}."
        return entries.take(~bad).noting(note)

    def _without_repeats(self, entries: Entries) -> Entries:
        cell = entries.row.astype(np.int64) * len(entries.items) + entries.item
        order = np.argsort(cell, kind="stable")
        starts = np.flatnonzero(np.diff(cell[order], prepend=-1))
        repeats = len(order) - len(starts)
        if not repeats:
            return entries.take(order)
        sizes = np.diff(starts, append=len(order))
        if self.duplicates == "error":
            repeated = starts[sizes > 1]
            start = repeated[order[repeated + 1].argmin()]
            raise InputError(
                f"The row and item at {entries.locate(order[start + 1])} repeat those at "
                f"{entries.source.place(order[start])}{_in_all(repeats, 'repeats')}. "
                "Remove the repeats, or merge them with `duplicates='sum'`, 'last' or 'max'."
            )
        pairs = counted(repeats, "repeated row-item pair")
        if self.duplicates == "sum":
            merged = entries.take(order[starts])
            total = np.add.reduceat(entries.value[order], starts)
            merged = replace(merged, value=total, source=replace(merged.source, summed=sizes > 1))
            return merged.noting(f"Summed {pairs}.")
        if self.duplicates == "max":
            order = np.lexsort((entries.value, cell))
        kept = "largest" if self.duplicates == "max" else "last"
        return entries.take(order[starts + sizes - 1]).noting(f"Merged {pairs}, keeping the {kept} value.")


def from_entries(
    entries: Entries, rules: Rules, steps: Preparation | None = None, reading: Mapping[str, Any] | None = None
) -> Dataset:
    """The data set of unchecked entries. Limits apply after preparation, which may bring it within them."""
    twins = _near_twins(entries.items, "Items") + _near_twins(entries.rows, "Rows")
    data = rules.settle(replace(entries, notes=entries.notes + twins)).dataset()
    if not data.matrix.nnz:
        raise InputError(" ".join([f"There is no value above zero in {entries.source.name}.", *data.notes]))
    data.reading = dict(reading or {})
    data.names = {label: title for label, title in data.names.items() if label in texts(data.items)}
    return data.prepare(**vars(steps or Preparation()))


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuses an option that is not one of its choices."""
    if value not in choices:
        named = listed(choice for choice in choices if choice is not None)
        raise InputError(f"`{name}=` must be one of {named}, not {value!r}.")


def _near_twins(labels: pd.Index, what: str) -> list[str]:
    """The notes on 'Items' or 'Rows' that are kept apart though they may well be one."""
    if labels.inferred_type != "string":
        return []
    some, notes = labels[:_MOST_TWINNED].tolist(), []
    whole = {label.rstrip("0")[:-1]: label for label in some if label.rstrip("0").endswith(".") and label[-1] == "0"}
    for label in [label for label in some if label in whole][:1]:
        notes.append(
            f"{what} that are one number written in two ways stay apart, such as {listed([label, whole[label]])}."
        )
    seen: dict[str, str] = {}
    for label in some if what == "Items" else ():
        twin = seen.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            return [
                *notes,
                f"Items that differ only in letter case or spacing stay apart, such as {listed([twin, label])}.",
            ]
    return notes


def _in_all(count: int, kind: str) -> str:
    return f"; {count:,} entries in all are {kind}" if count > 1 else ""


def _without_unused_labels(entries: Entries) -> Entries:
    """A row or item that only dropped entries named, such as a refund's invoice, goes with them."""
    row, rows = pd.factorize(entries.row)
    item, items = pd.factorize(entries.item)
    facts = entries.facts.take(rows).without_items(map(str, entries.items.delete(items)))
    return replace(entries, row=row, item=item, rows=entries.rows[rows], items=entries.items[items], facts=facts)
