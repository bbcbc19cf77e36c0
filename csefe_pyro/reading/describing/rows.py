"""The features, time, owner and exposure of each row, from the data's own table or from a row table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import several
from csefe_pyro.data.facts import ONE_VISIT, Facts
from csefe_pyro.data.privacy import identifies, names_people
from csefe_pyro.data.scales import dates_of
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing.columns import AND, facts_of, given_gaps, is_category, mostly_numbers, parsed
from csefe_pyro.reading.describing.joins import Joined, Key, joined, open_side, unjoined
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import NoSuchColumnError, Table, matches, names_rows

_NOBODY = ("0", "-1", "guest", "anonymous", "unknown", "none")


class RowColumns:
    """Every column that the rows have: in the data's own table, in a row table, and among their labels and facts."""

    def __init__(self, entries: Entries, own: Joined | None, options: Options, notes: list[str]) -> None:
        rows, facts, self.own = entries.rows, entries.facts, own
        self._options, self._notes, self._each = options, notes, np.arange(len(rows))
        labels = Table(pd.DataFrame({at: rows.get_level_values(at) for at in range(rows.nlevels)}), Source())
        role = "row" if rows.nlevels == 1 else "part"
        self.labels = [Key(name, labels.texts(at), role) for at, name in enumerate(rows.names)]
        held = {key.name: key.texts for key in self.labels if key.name is not None} | dict(facts.features)
        held |= {} if facts.owner is None else {facts.columns["owner"]: facts.owner}
        held |= {} if facts.time is None else {facts.columns["time"]: dates_of(facts.time)}
        table = Table(pd.DataFrame(held, self._each), Source(entries.source.name))
        self._sources = [*([] if own is None else [own]), Joined(table, self._each, self._each)]
        """In order of precedence. The last has the labels and the facts that the rows already have."""
        self._owner = facts.columns.get("owner") if options.owner is None else options.owner
        self.side = None if options.row_table is None else self._joined_row_table(rows)
        if self.side is not None:
            self._sources.insert(-1, self.side)

    def join_keys(self) -> list[Key]:
        """The labels, and then each other column that has one value in a row. A row's time is its first."""
        found = {key.name: key for key in self.labels}
        for source in self._sources:
            for at in source.spare:
                if (name := source.table.header[at]) not in found and not source.table.holds_lists(at):
                    texts, _, differing = source.agreed(source.table.texts(at))
                    if not len(differing) or any(matches([name], key) for key in self._options.time):
                        role = "owner" if matches([name], self._owner) else "id" if names_rows(str(name)) else "fact"
                        found[name] = Key(name, texts, role)
        return [*self.labels, *(key for key in found.values() if key not in self.labels)]

    def has(self, key: Any) -> bool:
        """Whether a column is so called."""
        return any(matches(source.table.header, key) for source in self._sources)

    def unnamed(self) -> list[Any]:
        """The columns of a row table of which the options name none, but for those that identify someone.

        Those that the data has too are the data's.
        """
        named = [self.find(key)[0] for key in self._options.describing if self.has(key)]
        if self.side is None or self.side in named:
            return []
        table = self.side.table
        own = {
            table.header[at]: table.texts(at) for at in self.side.spare if self.find(table.header[at])[0] is self.side
        }
        if telling := [head for head, texts in own.items() if identifies(str(head), texts, mostly_numbers(texts))]:
            self._notes.append(f"Left out {listed(telling)}, which may identify someone. Name any that is a feature.")
        return sorted(own.keys() - set(telling), key=str)

    def people(self, facts: Facts) -> np.ndarray | None:
        """(rows,): whose each row is, if a column that is no feature is called the customer or the like."""
        for source in self._sources:
            for at, head in enumerate(source.table.header):
                if names_people(str(head)) and head not in facts.features and at not in source.taken:
                    return source.agreed(source.table.texts(at))[0]
        return None

    def find(self, key: Any) -> tuple[Joined, int]:
        """The table and the position of the column called ``key``, or numbered so in the data's own table."""
        found = [(source, source.table.find(key)) for source in self._sources if matches(source.table.header, key)]
        spare = [(source, at) for source, at in found if at in source.spare and source is not self._sources[-1]]
        if len(spare) > 1 and str(key).isdecimal():
            raise InputError(
                f"The data and its row table both have a column {key}. Name the latter's with `row_columns=`."
            )
        if found:
            return (spare or found)[0]
        if str(key).isdecimal() and len(self._sources) > 1:
            return self._sources[0], self._sources[0].table.find(key)
        heads = dict.fromkeys(source.table.header[at] for source in self._sources for at in source.spare)
        raise NoSuchColumnError(
            f"No column is called {shown(key)}; the rows have {listed(heads, 60) or 'none'}. Give it in `row_table=`.",
            key,
        )

    def facts(self, role: str, key: Any) -> Facts | None:
        """The facts that a column gives, or None for a feature that varies with the item in most rows."""
        (source, at), *more = map(self.find, several(key))
        if any(other is not source for other, _ in more):
            raise InputError("The columns of `time=` must be in one table.")
        table, columns = source.table, [at, *(at for _, at in more)]
        role = "category" if role == "feature" and is_category(table, at, self._options) else role
        name = AND.join(str(table.header[at]) for at in columns)
        lines = parsed(role, table, columns, self._options, self._notes)
        column, first, second = source.agreed(lines)
        varying, way = len(set(source.line[second])), "give the data the columns that set those lines apart"
        if source.item is not None and role in ("feature", "category"):
            if 2 * varying > (np.bincount(source.line) > 1).sum():
                return None
            way = f"name it with `cell_feature={name!r}` if it varies by item, as a price does"
        elif source is self.own:
            way = "divide the row by that column with one more `row=`"
        for n in np.flatnonzero(lines[second] - lines[first] > ONE_VISIT if role == "time" else second >= 0)[:1]:
            raise InputError(f"{source.disagreement(columns[-1], first[n], second[n], 'row')} Correct that, or {way}.")
        if varying:
            self._notes.append(f"Took the first time of {counted(varying, 'row')} with several in one hour.")
        if gaps := int(pd.isna(column).sum() + (column == "").sum()):
            self._notes.append(f"{shown(name)} is missing for {counted(gaps, 'row')}.")
        if role == "owner" and given_gaps(name, self._options) is None:
            _check_owners(column, name)
        return facts_of(role, name, column)

    def _joined_row_table(self, rows: pd.Index) -> Joined:
        """Rows that have no labels but their numbers meet a table that has none by position."""
        keys, options = self.join_keys(), self._options
        side = open_side("row_table", options.row_columns, keys, options)
        if found := joined(side, keys, self._notes):
            return found.trimmed()
        are_numbered = rows.name is None and any(rows.equals(pd.Index(self._each + start)) for start in (0, 1))
        if are_numbered and len(side.frame) == len(rows):
            self._notes.append(f"The rows have no labels, so the lines of {side.source.name} are matched by position.")
            return Joined(side, self._each, self._each)
        raise unjoined(side, "row_table", keys)


def _check_owners(owners: np.ndarray, name: str) -> None:
    """Refuses an owner that stands out by its name and by its many rows, as a till's code for a guest does."""
    counts = pd.Series(owners[owners != ""]).value_counts()
    if len(counts) < 2 or counts.index[0].casefold() not in _NOBODY:
        return
    if counts.iloc[0] >= max(4, min(2 * counts.iloc[1], 0.55 * counts.sum())):
        raise InputError(
            f"The owner {shown(counts.index[0])} has {counts.iloc[0]:,} of the {counted(len(owners), 'row')}. If it "
            f"stands for nobody, as for guests, pass `gaps={ {name: counts.index[0]} }`. If it is one owner, pass "
            f"`gaps={ {name: ''} }`."
        )
