"""What every layout is read into, and the one place where bad and repeated entries are dealt with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import as_index, item_index, text_of, texts
from csefe_pyro.data.dataset import Dataset, assembled, sorted_matrix
from csefe_pyro.data.facts import Cells, Facts
from csefe_pyro.data.sequences import Sequences
from csefe_pyro.data.source import Source
from csefe_pyro.data.value_kinds import names_counts, names_ratings
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.labels import TOTALS, near_twins
from csefe_pyro.reading.numerals import numbers
from csefe_pyro.reading.options import Options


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
    position: np.ndarray | None = None
    """(entries,): what puts each row in order, if anything does. It is NaN where it is missing."""

    @classmethod
    def of(cls, data: Dataset, source: Source) -> Entries:
        """The non-zeros of a data set."""
        cells = data.matrix.tocoo()
        return cls(
            cells.row, cells.col, cells.data, data.rows, data.items, source, data.notes, True, data.names, data.facts
        )

    def locate(self, entry: int) -> str:
        """Such as "line 12 of sales.csv (row '3', item 'tea')"."""
        keys = [("row", self.rows, self.row[entry]), ("item", self.items, self.item[entry])]
        known = ", ".join(f"{what} {shown(labels[at])}" for what, labels, at in keys if at >= 0)
        return self.source.place(entry) + (f" ({known})" if known else "")

    def take(self, entries: np.ndarray) -> Entries:
        """Some of the entries, given as indices or as a mask."""
        row, item, value = self.row[entries], self.item[entries], self.value[entries]
        position = None if self.position is None else self.position[entries]
        return replace(self, row=row, item=item, value=value, source=self.source.take(entries), position=position)

    def transposed(self) -> Entries:
        """The same entries with rows for items, and items for rows."""
        return replace(self, row=self.item, item=self.row, rows=self.items, items=self.rows.to_flat_index())

    def noting(self, *notes: str) -> Entries:
        """The same entries with more notes."""
        return replace(self, notes=[*self.notes, *notes])

    def with_values(self, column: pd.Series, options: Options, semicolons: bool = False) -> Entries:
        """The entries with their values taken from a column of numbers or their texts."""
        values, notes = numbers(column, self.locate, options, semicolons)
        return replace(self, value=values).noting(*notes)

    def observed(self, unobserved: Cells) -> Entries:
        """The entries, with more cells that were not looked for. A value in one has no absences to be set against."""
        place = np.append(texts(unobserved.items).get_indexer(list(map(text_of, self.items))), -1)[self.item]
        hit = np.flatnonzero((place >= 0) & (self.row >= 0))
        hit = hit[unobserved.hold(self.row[hit], place[hit])] if len(hit) else hit
        value, facts = self.value.copy(), replace(self.facts, unobserved=unobserved.beside(self.facts.unobserved))
        noted, value[hit] = int((abs(value[hit]) > 0).sum()), 0
        notes = [f"Left out {counted(noted, 'value')} in unobserved cells."] if noted else []
        return replace(self, value=value, facts=facts).noting(*notes)

    def settled(self, options: Options) -> Dataset:
        """The data set with one positive value for each cell. It may be empty, or past the limits on values."""
        limits.check_size(self.source.name, rows=len(self.rows), items=len(self.items))
        entries = _without_missing(_without_totals(self), options.missing, options.negative == "keep")
        entries = _without_negative(entries, options.negative)
        if len(entries.value) < len(self.value) and not self.labels_declared:
            entries = _without_unused_labels(entries)
        if entries.position is not None:
            return _in_order(entries)
        entries = _without_repeats(entries, options.duplicates)
        entries = entries if entries.value.all() else entries.take(entries.value != 0)
        matrix = sorted_matrix(entries.row, entries.item, entries.value, (len(entries.rows), len(entries.items)))
        rows, items = as_index(entries.rows, "row"), item_index(entries.items)
        names = {label: title for label, title in self.names.items() if label in texts(items)}
        return assembled(matrix, rows, items, entries.facts, entries.source, entries.notes, names)

    def dataset(self, options: Options) -> Dataset:
        """The same for a user's own data, which must hold something."""
        data = self.noting(*near_twins(self.items, "Items"), *near_twins(self.rows, "Rows")).settled(options)
        if not data.matrix.nnz:
            raise InputError(" ".join([f"There is no value above zero in {self.source.name}.", *data.notes]))
        return data


def _in_order(entries: Entries) -> Sequences:
    """Each entry is one position, unless its value is zero. Entries that tie stay as they were given."""
    notes = ["Ordered rows have no values, so each line counts once."] * bool(
        (entries.value % 1 + (entries.value > 1)).any()
    )
    entries = entries.take(entries.value != 0)
    assert entries.position is not None
    order = np.lexsort((entries.position, entries.row))
    if ties := int(((np.diff(entries.position[order]) == 0) & (np.diff(entries.row[order]) == 0)).sum()):
        notes.append(f"Kept the file's order for {counted(ties, 'line')} with the same position as another.")
    source = Source(entries.source.name, is_file=entries.source.is_file)
    about = {"facts": entries.facts, "source": source, "notes": [*entries.notes, *notes], "names": entries.names}
    lengths = np.bincount(entries.row, minlength=len(entries.rows))
    return Sequences.of(entries.item[order], lengths, entries.rows, entries.items, False, **about)


def _without_totals(entries: Entries) -> Entries:
    """Leaves out the lines of an item or a row that is called a total, if they sum up the others."""
    for kind in () if entries.labels_declared else ("item", "row"):
        labels, values = getattr(entries, f"{kind}s"), np.nan_to_num(entries.value)
        if labels.inferred_type == "string" and len(named := np.flatnonzero(labels.str.casefold().isin(TOTALS))):
            own = np.isin(getattr(entries, kind), named)
            if 0 < own.sum() < (~own).sum() and np.isclose(values[own].sum(), values[~own].sum(), rtol=1e-3):
                entries = entries.take(~own).noting(
                    f"Left out the {kind} {shown(labels[named[0]])}, which sums up the others."
                )
    return entries


def _without_missing(entries: Entries, rule: str, signed: bool) -> Entries:
    """A ``signed`` value that is dropped is unobserved, since a zero would be a value."""
    hit = np.isnan(entries.value) & (entries.row >= 0) & (entries.item >= 0)
    if (rule == "unobserved" or (signed and rule == "drop")) and hit.any():
        cells = sparse.csr_array(
            (hit[hit], (entries.row[hit], entries.item[hit])), (len(entries.rows), len(entries.items))
        )
        entries = entries.observed(Cells(cells, item_index(entries.items)))
        entries = entries.noting(f"Took {counted(int(hit.sum()), 'missing value')} as unobserved.")
    gaps = {"row label": entries.row < 0, "item": entries.item < 0, "value": np.isnan(entries.value)}
    gaps |= {} if entries.position is None else {"position": np.isnan(entries.position)}
    bad = np.logical_or.reduce(list(gaps.values()))
    if not bad.any():
        return entries
    first, count = int(bad.argmax()), int(bad.sum())
    if rule != "drop":
        what = next(name for name, gap in gaps.items() if gap[first])
        absences = ", which makes them absences. If they were not looked for, pass `missing='unobserved'`"
        raise InputError(
            f"The {what} is missing at {entries.locate(first)}{_in_all(count, 'incomplete')}. Fill it in, or leave "
            f"such entries out with `missing='drop'`{absences if what == 'value' and not signed else ''}."
        )
    note = f"Dropped {counted(count, 'incomplete record')}, the first at {entries.locate(first)}."
    return entries.take(~bad).noting(note)


def _without_negative(entries: Entries, rule: str) -> Entries:
    for at in np.flatnonzero(np.isinf(entries.value))[:1]:
        raise InputError(f"The value is infinite at {entries.locate(at)}. Correct it, or remove that entry.")
    bad = entries.value < 0
    if rule == "keep" or not bad.any():
        return entries
    first, count = int(bad.argmax()), int(bad.sum())
    if rule == "error":
        raise InputError(
            f"The value {entries.value[first]:g} at {entries.locate(first)} is negative{_in_all(count, 'negative')}. "
            "If such values are returns, leave them out with `negative='drop'`. If they are measurements, in which "
            "a zero is a value too, pass `negative='keep'`."
        )
    note = f"Dropped {counted(count, 'negative value')} (returns), the first at {entries.locate(first)}."
    return entries.take(~bad).noting(note)


def _without_repeats(entries: Entries, rule: str | None) -> Entries:
    """One entry for each cell, sorted by row and then by item."""
    cell = entries.row.astype(np.int64) * len(entries.items) + entries.item
    order = np.argsort(cell, kind="stable")
    starts = np.flatnonzero(np.diff(cell[order], prepend=-1))
    repeats, sizes = len(order) - len(starts), np.diff(starts, append=len(order))
    if not repeats:
        return entries.take(order)
    add_up = names_counts(entries.facts.heading) or not _like_ratings(entries.value)
    rule = rule or ("last" if names_ratings(entries.facts.heading) else "sum" if add_up else None)
    if rule in (None, "error"):
        start = starts[sizes > 1][order[starts[sizes > 1] + 1].argmin()]
        raise InputError(
            f"The row and item at {entries.locate(order[start + 1])} repeat those at "
            f"{entries.source.place(order[start])}{_in_all(repeats, 'repeats')}. "
            + "The values look like ratings, which do not add up. " * (rule is None)
            + "Keep the last with `duplicates='last'`, or add counts up with `duplicates='sum'`."
        )
    pairs = counted(repeats, "repeated row-item pair")
    if rule == "sum":
        merged, total = entries.take(order[starts]), np.add.reduceat(entries.value[order], starts)
        return replace(merged, value=total, source=replace(merged.source, summed=sizes > 1)).noting(f"Summed {pairs}.")
    order, kept = (np.lexsort((entries.value, cell)), "largest") if rule == "max" else (order, "last")
    return entries.take(order[starts + sizes - 1]).noting(f"Merged {pairs}, keeping the {kept} value.")


def _like_ratings(values: np.ndarray) -> bool:
    """Counts thin out from 1 upward, whereas the top of a scale of 3 to 10 points is about as well used as 1."""
    top = values.max()
    is_scale = len(values) >= 20 and 3 <= top <= 10 and not (values % 0.5).any()
    return is_scale and (values == top).sum() >= max((values == 1).sum() / 2, np.count_nonzero(values) / 50)


def _in_all(count: int, kind: str) -> str:
    return f"; {count:,} entries in all are {kind}" if count > 1 else ""


def _without_unused_labels(entries: Entries) -> Entries:
    """A row or item that only dropped entries named, such as a refund's invoice, goes with them."""
    row, rows = pd.factorize(entries.row)
    item, items = pd.factorize(entries.item)
    facts = entries.facts.take(rows).without_items(map(str, entries.items.delete(items)))
    return replace(entries, row=row, item=item, rows=entries.rows[rows], items=entries.items[items], facts=facts)
