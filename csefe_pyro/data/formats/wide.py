"""The wide layout: one line for each row, and one column for each item."""

from __future__ import annotations

from array import array
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from csefe_pyro.data.columns import NO_COLUMN, Columns, matches, names_rows
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.formats.coding import Column
from csefe_pyro.data.formats.headers import first_records, title_notes, wrong_width
from csefe_pyro.data.formats.separators import commonest
from csefe_pyro.data.formats.text import Record, Text
from csefe_pyro.data.numerals import Numerals, is_number, is_value
from csefe_pyro.data.objects import row_codes, with_values
from csefe_pyro.data.phrases import counted, listed, shown
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError

_ZEROS = frozenset(["0", "0.0", "0,0", ""])
_NO_LABELS = "Every column is an item, and rows are numbered from 1."
_TOTALS = frozenset(["total", "totals", "sum", "grand total", "all"])


def read_wide(text: Text, sep: str, columns: Columns, header: bool | None, numerals: Numerals) -> Entries:
    """The entries of a wide file. An empty cell is an absent item."""
    sample = first_records(text, sep)
    start = 0 if header is False else _table_start(sample, columns)
    first, body = sample[start], sample[start + (header is not False) :]
    names = _names(text, first, body, header)
    keys = columns.in_wide(names, text.name)
    keys = keys if columns.row else _label_column(text, names, body)
    item_at = [at for at, name in enumerate(names) if name and at not in keys]
    columns.check_items([names[at] for at in item_at], f"Line {first.line} of {text.name}")
    unnamed = [at for at, name in enumerate(names) if not name and at > 0 and at not in keys]
    items = _items(text, first, [names[at] for at in item_at])

    labels, cells = [Column(names[at] or None) for at in keys], Column()
    lines, lengths, item = array("q"), array("q"), array("i")
    blanks = 0
    for line, fields in text.records(sep, after=first.line - (header is False)):
        if len(fields) < len(names) or any(fields[len(names) :]):
            raise wrong_width(text, line, fields, Record(first.line, names))
        for at in unnamed:
            if fields[at]:
                raise InputError(
                    f"Column {at + 1} of {text.name} has a value on line {line}, but no name on line "
                    f"{first.line}. Name its item, or remove the column."
                )
        for at, column in zip(keys, labels, strict=True):
            column.codes.append(column[fields[at]])
        values = [fields[at] for at in item_at]
        present = [at for at, value in enumerate(values) if value not in _ZEROS]
        cells.codes.extend([cells[values[at]] for at in present])
        item.extend(present)
        lines.append(line)
        lengths.append(len(present))
        blanks += values.count("")

    of_rows = Source(text.name, np.asarray(lines), is_file=True)
    if keys:
        row, rows = row_codes([column.series(of_rows) for column in labels])
    else:
        row, rows = np.arange(len(lines)), pd.RangeIndex(1, len(lines) + 1)
    record = np.repeat(np.arange(len(lines)), np.asarray(lengths))
    notes = title_notes(sample[:start])
    labelled = listed(names[at] for at in keys) if any(names[at] for at in keys) else "the first column"
    notes += [f"Rows from {labelled}; each other column is an item." if keys else _NO_LABELS]
    notes += [f"Took {counted(blanks, 'empty cell')} as zero."] if blanks else []
    source = of_rows.take(record)
    entries = Entries(row[record], np.asarray(item), np.ones(len(item)), rows, items, source, notes, True)
    entries = with_values(entries, cells.series(source), numerals)
    return _without_total(_without_total(entries, "item"), "row")


def _table_start(sample: list[Record], columns: Columns) -> int:
    """Which record is the header: the first that is about as wide as the table."""
    least = max(2, commonest(record.reach for record in sample if record.reach > 1) - 1)
    names = [key for key in columns.row if key != NO_COLUMN and not str(key).isdecimal()]
    wide_enough = [at for at, record in enumerate(sample) if record.reach >= least]
    named = (at for at in wide_enough if all(matches(sample[at].fields, name) for name in names))
    return next(named, wide_enough[0] if wide_enough else 0)


def _names(text: Text, first: Record, body: list[Record], header: bool | None) -> list[str]:
    """The name of each column."""
    if header is False:
        return [str(number + 1) for number in range(max(record.reach for record in body))]
    names = first.fields[: first.reach]
    if commonest(record.reach for record in body) == len(first.fields) + 1:
        return ["", *names]  # R's write.table gives the row labels no field in the header.
    if header is None and not names_rows(names[0]) and all(map(is_value, names[1:])):
        numbers = names if is_number(names[0]) else names[1:]
        if len(numbers) > 1 and not _rising(numbers):
            raise InputError(
                f"Line {first.line} of {text.name} may be a header or data: {listed(names)}. "
                "Pass --header if those are the items, or --no-header if they are values."
            )
    return names


def _rising(texts: list[str]) -> bool:
    return all(map(str.isdecimal, texts)) and all(a < b for a, b in pairwise(map(int, texts)))


def _label_column(text: Text, names: list[str], body: list[Record]) -> list[int]:
    """The column that labels the rows, if one does. Numbers in the first could as well be an item's."""
    if names_rows(names[0]) or not body:
        return [0]
    for at in range(len(names)):
        filled = [record.fields[at] for record in body[:20] if at < len(record.fields) and record.fields[at]]
        if 2 * sum(map(is_value, filled)) < len(filled) and 2 * len(filled) > len(body[:20]):
            return [at]
    name, cells = names[0], [record.fields[0] for record in body]
    if sum(cell in _ZEROS or cell.casefold() == "false" for cell in cells) > 1:
        return []
    if len(cells) >= 5 and _rising(cells):
        return [0]
    raise InputError(
        f"The first column of {text.name}, {shown(name)}, holds numbers from line {body[0].line} on. Pass "
        f"--row {shown(name)} if they label the rows, or --row {NO_COLUMN} if they are an item's values."
    )


def _items(text: Text, header: Record, names: list[str]) -> pd.Index:
    items = pd.Index(names)
    if not names:
        raise InputError(f"Line {header.line} of {text.name} names no item. Check --sep, --row and --layout.")
    if not items.is_unique:
        raise InputError(
            f"Line {header.line} of {text.name} names an item twice: "
            f"{listed(items[items.duplicated()].unique())}. "
            "Merge or rename those columns, or pass --no-header if the line holds values."
        )
    return items


def _without_total(entries: Entries, kind: str) -> Entries:
    """Leaves out a last 'item' or 'row' that is called a total and is the sum of the others."""
    is_item = kind == "item"
    own, across = (entries.item, entries.row) if is_item else (entries.row, entries.item)
    labels = entries.items if is_item else entries.rows
    if len(labels) < 3 or str(labels[-1]).casefold() not in _TOTALS:
        return entries
    last = own == len(labels) - 1
    values = np.nan_to_num(entries.value)
    if not np.allclose(np.bincount(across + 1, values * last), np.bincount(across + 1, values * ~last), rtol=1e-3):
        return entries
    rest = entries.take(~last).noting(f"Left out the {kind} {shown(labels[-1])}, which sums the others.")
    return replace(rest, items=labels[:-1]) if is_item else replace(rest, rows=labels[:-1])
