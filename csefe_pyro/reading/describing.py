"""Reads the columns and the tables that describe rows and items into ``Facts``."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import several, text_of, texts
from csefe_pyro.data.facts import ROLES, Cells, Facts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.coding import cell_texts
from csefe_pyro.reading.columns import Columns, NoSuchColumnError, find, matches
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.numerals import Numerals, is_number
from csefe_pyro.reading.opening import open_table
from csefe_pyro.reading.table import Table
from csefe_pyro.reading.times import days_of

_GAPS = ["NA", "N/A", "#N/A", "NaN", "nan", "NaT", "NULL", "null"]
# A till may stamp the lines of one sale with different minutes.
_ONE_VISIT_DAYS = 1 / 24


@dataclass(frozen=True, eq=False)
class Description:
    """The options of ``read`` that describe rows and items."""

    feature: Hashable | Sequence[Hashable] = None
    category: Hashable | Sequence[Hashable] = None
    time: Hashable = None
    time_format: str | None = None
    owner: Hashable = None
    exposure: Hashable = None
    row_table: Any = None
    item_table: Any = None
    unobserved: Any = None
    encoding: str = "utf-8"

    @property
    def remembered(self) -> dict[str, Any]:
        """The options that a sibling file is read with. A frame is not kept, and a run holds its items' features."""
        kept = {each.name: getattr(self, each.name) for each in fields(self)}
        kept |= {name: list(several(kept[name])) or None for name in ("feature", "category")}
        for name in ("row_table", "unobserved"):
            is_file = isinstance(kept[name], str | os.PathLike)
            kept[name] = str(Path(kept[name]).expanduser().absolute()) if is_file else None
        return {name: value for name, value in kept.items() if name not in ("item_table", "encoding")}

    def opened(self) -> Description:
        """The description with its row table open. If no column is named, all of that table's are features."""
        if self.row_table is None or isinstance(self.row_table, Table):
            return self
        return replace(self, row_table=_keyed(self.row_table, self.encoding))

    @property
    def own_columns(self) -> list[Hashable]:
        """Once ``opened``: the named columns that the row table lacks, so that the data's own table must have them."""
        elsewhere = [] if self.row_table is None else self.row_table.header
        return [key for _, key in self._named() if not matches(elsewhere, key)]

    def setting_aside(self, columns: Columns) -> Columns:
        """The columns, in which those that describe the rows are not taken for items or values."""
        return replace(columns, drop=tuple(dict.fromkeys([*columns.drop, *self.own_columns])))

    def applied(self, entries: Entries, table: Table | None = None, numerals: Numerals | None = None) -> Entries:
        """The entries with their facts. ``table`` is the one whose lines ``entries.line_rows`` speaks of."""
        if not self._named() and all(each is None for each in (self.row_table, self.item_table, self.unobserved)):
            return entries
        notes: list[str] = []
        facts = self._of_rows(entries, table, numerals or Numerals(), notes)
        if self.item_table is not None:
            facts = replace(facts, item_table=_item_table(_keyed(self.item_table, self.encoding), entries, notes))
        if self.unobserved is not None:
            cells = _unobserved(_keyed(self.unobserved, self.encoding), entries.rows, notes)
            facts, entries = replace(facts, unobserved=cells), _without_cells(entries, cells, notes)
        facts = entries.facts.updated(facts)
        if facts.owner is not None and facts.time is None:
            raise InputError("A history is an owner's earlier rows, so `owner=` needs `time=` too.")
        return replace(entries, facts=facts, notes=entries.notes + notes)

    def _named(self) -> list[tuple[str, Hashable]]:
        named = [(role, key) for role in ("feature", "category") for key in several(getattr(self, role))]
        return named + [(role, getattr(self, role)) for role in ROLES if getattr(self, role) is not None]

    def _of_rows(self, entries: Entries, table: Table | None, numerals: Numerals, notes: list[str]) -> Facts:
        named, beside, rows = self._named(), self.row_table, entries.rows
        if beside is not None:
            beside_rows = _rows_of(beside, rows)
            if (beside_rows < 0).all():
                raise InputError(
                    f"No line of {beside.source.name} is about a row of {entries.source.name}, such as "
                    f"{listed(rows[:3])}. The first column of `row_table=` must hold the rows' labels."
                )
            named = named or [("feature", head) for head in beside.header[rows.nlevels :] if head != ""]
        facts = Facts()
        for role, key in named:
            if beside is not None and matches(beside.header, key):
                source, row = beside, beside_rows
            elif table is not None and entries.line_rows is not None:
                source, row = table.flat(), entries.line_rows
            else:
                raise NoSuchColumnError(
                    f"Nothing here has a column {shown(key)} for the rows. Give it in `row_table=`.", key
                )
            at = find(source.header, key, source.source.name)
            used = (row >= 0) & (row < len(rows))
            source = source.take(used, "")
            name, lines = str(source.header[at]), parsed(role, source, at, numerals, self.time_format)
            column = _one_a_row(lines, row[used], rows, source, at, _ONE_VISIT_DAYS * (role == "time"), notes)
            is_category = role == "category" or isinstance(source.column(at).dtype, pd.CategoricalDtype)
            facts = facts.updated(facts_of(role, name, column, is_category))
            if gaps := int(pd.isna(column).sum() + (column == "").sum()):
                notes.append(f"{shown(name)} is missing for {counted(gaps, 'row')}.")
        return facts


def facts_of(role: str, name: str, column: np.ndarray, is_category: bool = False) -> Facts:
    """The facts that one (rows,) column gives."""
    if role in ROLES:
        held: dict[str, Any] = {role: column}
        return Facts(columns={role: name}, **held)
    return Facts({name: column}, categories=frozenset([name] * is_category))


def parsed(role: str, table: Table, at: int, numerals: Numerals, time_format: str | None) -> np.ndarray:
    """(lines,): a column as ``Facts`` holds it."""
    column, name = table.column(at), table.header[at]
    if role == "time" and column.dtype.kind == "M":
        return days_of(column, None, table.source.place)
    codes, distinct = pd.factorize(cell_texts(column))
    cells = pd.Series(distinct, dtype=object).mask(distinct.isin(_GAPS), "")
    # A column of whole numbers with a gap is often written as 17850.0.
    cells = cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True)

    def place(line: int) -> str:
        return f"{table.source.place(line)}, under {shown(name)},"

    if role == "time":
        return days_of(cells, time_format, lambda code: place(int((codes == code).argmax())))[codes]
    filled = cells[cells != ""]
    with_commas = role == "feature" and filled.str.contains(",").any() and all(map(is_number, filled))
    if role != "exposure" and not with_commas:
        return cells.to_numpy(object)[codes]
    numbers = replace(numerals, semicolons=table.semicolons, uncounted=None).parse(cells.tolist(), codes, place)[0]
    if with_commas:
        return cell_texts(pd.Series(numbers)).to_numpy(object)
    for line in np.flatnonzero((numbers <= 0) | np.isinf(numbers))[:1]:
        raise InputError(
            f"The exposure at {place(line)} is {numbers[line]:g}. It must be above 0, or left empty if it is unknown."
        )
    return numbers


def _one_a_row(
    lines: np.ndarray, row: np.ndarray, rows: pd.Index, table: Table, at: int, slack: float, notes: list[str]
) -> np.ndarray:
    """(rows,): what the lines of each row agree on, to within ``slack``. A line with a gap agrees with any."""
    is_text = lines.dtype == object
    known = np.flatnonzero(lines != "" if is_text else ~np.isnan(lines))
    known = known if is_text else known[np.argsort(lines[known], kind="stable")]
    found, firsts = np.unique(row[known], return_index=True)
    first = np.zeros(len(rows), np.int64)
    first[found] = known[firsts]
    column = np.full(len(rows), "" if is_text else np.nan, lines.dtype)
    column[found] = lines[first[found]]
    differing = known[lines[known] != column[row[known]]]
    for line in (differing if is_text else differing[lines[differing] - column[row[differing]] > slack])[:1]:
        one, other = (f"{shown(table.column(at).iloc[n])} at {table.source.place(n)}" for n in (first[row[line]], line))
        raise InputError(
            f"{shown(table.header[at])} differs within row {shown(rows[row[line]])}: it is {one}, and {other}. "
            "A row has one value of it. Correct that, or divide the row by that column with one more `row=`."
        )
    if len(differing):
        notes.append(f"Took the first time of {counted(len(set(row[differing])), 'row')} with several in one hour.")
    return column


def _keyed(source: Any, encoding: str) -> Table:
    """A table whose first columns say what each line is about. A frame's own index counts as those."""
    table = open_table(source, encoding=encoding)
    index = table.frame.index
    if index.names == [None] and (index.dtype.kind not in "iu" or len(table.header) == 1):
        table = replace(table, frame=table.frame.rename_axis(""))
    table = table.flat()
    if len(table.header) < 2:
        raise InputError(f"{table.source.name} has one column. It needs a header, then labels and what describes them.")
    return table


def _rows_of(table: Table, rows: pd.Index) -> np.ndarray:
    """(lines,): the row that each line's first columns name, or -1."""
    if len(table.header) <= rows.nlevels:
        raise InputError(
            f"{rows.nlevels} columns identify a row, so {table.source.name} must start with those, and have more."
        )
    own = [cell_texts(pd.Series(rows.get_level_values(level))) for level in range(rows.nlevels)]
    theirs = [cell_texts(table.column(level)) for level in range(rows.nlevels)]
    return pd.MultiIndex.from_arrays(own).get_indexer(pd.MultiIndex.from_arrays(theirs))


def _item_table(table: Table, entries: Entries, notes: list[str]) -> pd.DataFrame:
    item, items = pd.factorize(cell_texts(table.column(0)).replace("", None))
    table, item = table.take(item >= 0, ""), item[item >= 0]
    frame = pd.DataFrame(index=pd.Index(items, dtype=object))
    for at in range(1, len(table.header)):
        lines = pd.Series(parsed("feature", table, at, Numerals(), None), dtype=object)
        distinct = lines[lines != ""].groupby(item[lines != ""]).unique()
        for code, values in distinct[distinct.map(len) > 1].head(1).items():
            raise InputError(
                f"{shown(table.header[at])} differs for item {shown(items[code])} in {table.source.name}: "
                f"{listed(values)}. Keep one line for each item."
            )
        frame[str(table.header[at])] = distinct.str[0].reindex(range(len(items)), fill_value="").to_numpy(object)
    described = int(frame.index.isin(list(map(text_of, entries.items))).sum())
    if not described:
        raise InputError(
            f"No line of {table.source.name} is about an item of {entries.source.name}, such as "
            f"{listed(entries.items[:3])}. The first column of `item_table=` must hold the items' labels."
        )
    notes.append(f"{table.source.name} describes {described:,} of the {counted(len(entries.items), 'item')}.")
    return frame


def _unobserved(table: Table, rows: pd.Index, notes: list[str]) -> Cells:
    header = [*map(text_of, table.header)]
    if table.source.unit == "line" and rows.nlevels == 1 and header[0] in set(map(text_of, rows)):
        raise InputError(f"{table.source.name} starts with the row {shown(header[0])}. Give it a header: row,item.")
    row = _rows_of(table, rows)
    item, items = pd.factorize(cell_texts(table.column(rows.nlevels)))
    kept = row >= 0
    matrix = sparse.csr_array((np.ones(kept.sum(), bool), (row[kept], item[kept])), (len(rows), len(items)))
    others = f" Its {counted(int((~kept).sum()), 'other line')} name no row here." if not kept.all() else ""
    notes.append(f"By {table.source.name}, {counted(matrix.nnz, 'cell')} went unobserved.{others}")
    return Cells(matrix, pd.Index(items, dtype=object))


def _without_cells(entries: Entries, cells: Cells, notes: list[str]) -> Entries:
    """What was noted although it was not looked for would be a presence with no absences to set against it."""
    place = np.append(texts(cells.items).get_indexer(list(map(text_of, entries.items))), -1)[entries.item]
    listed_ = np.flatnonzero((place >= 0) & (entries.row >= 0))
    if not len(listed_):
        return entries
    hit = listed_[cells.matrix[entries.row[listed_], place[listed_]]]
    if noted := int((entries.value[hit] > 0).sum()):
        notes.append(f"Left out {counted(noted, 'value')} in unobserved cells.")
    value = entries.value.copy()
    value[hit] = 0
    return replace(entries, value=value)


def given_facts(given: Mapping[Any, Any], roles: Mapping[str, str], rows: int, time_format: str | None) -> Facts:
    """The facts of so many rows, from a value for all or a list of one for each. ``roles`` has each column's role."""
    facts, names = Facts(), list(roles)
    for key, value in given.items():
        found = [names[at] for at in matches(names, key)] or [name for name in names if roles[name] == key != "feature"]
        if not found:
            known = f"it has {listed(names)}" if names else "it was trained with none"
            raise InputError(f"`given=` names {shown(key)}, which is no feature of this run: {known}.")
        name, values = found[0], value if isinstance(value, list) else [value]
        is_iso = all(not isinstance(one, str | int | float) or str(one)[4:5] == "-" for one in values)
        table = open_table(pd.DataFrame({name: values}, dtype=object))
        table = replace(table, source=replace(table.source, name="`given=`", lines=None))
        column = parsed(roles[name], table, 0, Numerals(), None if is_iso else time_format)
        facts = facts.updated(facts_of(roles[name], name, np.resize(column, rows)))
    return facts
