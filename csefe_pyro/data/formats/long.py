"""The long layout: one line for each row and item, with or without a value and a header."""

from __future__ import annotations

from array import array
from dataclasses import replace

import numpy as np

from csefe_pyro.data.columns import NO_COLUMN, Columns, describe, matches, names_rows
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.formats import separators
from csefe_pyro.data.formats.coding import Column
from csefe_pyro.data.formats.headers import first_records, title_notes, wrong_width
from csefe_pyro.data.formats.text import Record, Text
from csefe_pyro.data.numerals import Numerals, is_number, is_value
from csefe_pyro.data.objects import long_entries
from csefe_pyro.data.phrases import counted, listed
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError

_MOST_TITLE_LINES = 100
# Row, item, value and a time: a table with more columns than that and no header is likelier wide.
_MOST_UNNAMED_COLUMNS = 4


def separator(text: Text, columns: Columns) -> str:
    """The separator under which a line names the columns, or else the most regular one."""
    named = (sep for sep in separators.DETECTED if _named_header(text.sample(sep), columns) is not None)
    return next(named, None) or separators.of_table(text)


def read_long(text: Text, sep: str, columns: Columns, header: bool | None, numerals: Numerals) -> Entries:
    """The entries of a long file. ``header`` says whether it has one, or is None to find out."""
    sample = first_records(text, sep)
    start, header = _table_start(text, sample, columns, header)
    first = sample[start]
    width = len(first.fields)
    names = first.fields if header else [str(number + 1) for number in range(first.reach)]
    try:
        rows, item, value = (columns if header else _by_position(columns, first)).in_long(names, text.name)
    except InputError as error:
        if header and any(map(is_number, names)):
            raise InputError(f"{error} If line {first.line} is data and not a header, pass --no-header.") from None
        raise
    if header and value is not None:
        _check_title(text, sample[:start], first, value)

    used = {at: Column(names[at]) for at in [*rows, item, value] if at is not None}
    collectors = [(at, column, column.codes.append) for at, column in used.items()]
    lines, repeated_headers = array("q"), 0
    for line, fields in text.records(sep, after=first.line - (not header)):
        if len(fields) != width:
            if any(fields[width:]) or (not header and len(fields) < first.reach):
                raise wrong_width(text, line, fields, first)
            fields = (fields + [""] * width)[:width]
        if header and fields == names:
            repeated_headers += 1
            continue
        lines.append(line)
        for at, column, append in collectors:
            append(column[fields[at]])

    source = Source(text.name, np.asarray(lines), is_file=True)
    series = {at: column.series(source) for at, column in used.items()}
    values = None if value is None else series[value]
    entries = long_entries([series[at] for at in rows], series[item], values, numerals, source)
    notes = title_notes(sample[:start])
    notes += [] if header else ["There is no header, so columns go by their numbers."]
    notes += [describe(names, rows, item, value)]
    notes += [f"Skipped {counted(repeated_headers, 'repeat')} of the header."] if repeated_headers else []
    return replace(entries, notes=notes + entries.notes)


def _names(columns: Columns) -> list[str]:
    """The row and item columns that go by a name rather than by a number."""
    return [str(key) for key in columns.keys if not str(key).isdecimal()]


def _named_header(sample: list[Record], columns: Columns) -> int | None:
    """Which record holds the names of the row and item columns, if one does."""
    names = _names(columns)
    for at, record in enumerate(sample[:_MOST_TITLE_LINES] if names else []):
        if record.reach > 1 and all(matches(record.fields, name) for name in names):
            return at
    return None


def _table_start(text: Text, sample: list[Record], columns: Columns, header: bool | None) -> tuple[int, bool]:
    """Which record the table starts with, and whether that is a header."""
    named = None if header is False else _named_header(sample, columns)
    if named is not None:
        return named, True
    width = separators.commonest(len(record.fields) for record in sample if record.reach > 1)
    start = next((at for at, record in enumerate(sample) if record.reach > 1 and len(record.fields) >= width), 0)
    first = sample[start]
    if first.reach < 2:
        raise InputError(
            f"Line {first.line} of {text.name} has one field, but a row and an item are needed. "
            "Name the separator with --sep, or pass --layout baskets if each line is a basket."
        )
    if header is None:
        unlike = [record for record in sample if record.reach > 1 and len(record.fields) != width]
        if len(unlike) > max(start, len(sample) // 4):
            odd = next(record for record in sample if len(record.fields) != len(first.fields))
            raise wrong_width(text, *odd, first)
        chosen = [key for key in [*columns.row, columns.item, columns.value] if key not in (None, NO_COLUMN)]
        header = any(not str(key).isdecimal() for key in chosen) or _is_header(text, sample[start:])
        if not header and not chosen and first.reach > _MOST_UNNAMED_COLUMNS:
            raise InputError(
                f"Line {first.line} of {text.name} has {first.reach} fields, "
                "and does not name a row and an item "
                "column. Pass --layout wide or --layout baskets, or --no-header to read columns 1, 2 and 3."
            )
    for record in [] if header else sample[:start]:
        if record.reach > 1 or is_number(record.fields[0]):
            raise wrong_width(text, *record, first)
    return start, header


def _is_header(text: Text, sample: list[Record]) -> bool:
    """Whether the first record is unlike those below it, as the names of columns are."""
    first = sample[0].fields[: sample[0].reach]
    rest = [record.fields for record in sample[1:] if record.fields != sample[0].fields]
    below = [[fields[at] for fields in rest if at < len(fields)] for at in range(len(first))]
    heads_numbers = [
        not is_value(field) and 2 * sum(map(is_number, column)) > len(column)
        for field, column in zip(first, below, strict=True)
    ]
    if first[0] not in below[0] and names_rows(first[0]):
        return True
    if len(first) > 2 and is_number(first[2]) and not heads_numbers[0]:
        return False
    if any(heads_numbers):
        return True
    if any(is_number(field) or field in column for field, column in zip(first, below, strict=True)):
        return False
    raise InputError(
        f"Line {sample[0].line} of {text.name} may be a header or data: {listed(first)}. "
        "If it names the columns, "
        "choose them with --row, --item and --value (with --header, if by number); if not, pass --no-header. "
        "If each line lists the items of one basket, pass --layout baskets."
    )


def _by_position(columns: Columns, first: Record) -> Columns:
    """Without a header, the row, item and value are columns 1, 2 and 3 unless others are chosen."""
    row, item = columns.row or ("1",), "2" if columns.item is None else columns.item
    third = "3" if first.reach > 2 and "3" not in map(str, [*row, item]) else NO_COLUMN
    return Columns(row, item, third if columns.value is None else columns.value)


def _check_title(text: Text, title: list[Record], header: Record, value: int) -> None:
    """Refuses data above the header, where sorting a file's lines puts it."""
    for record in title:
        if record.reach == header.reach and all(record.fields[: record.reach]) and is_number(record.fields[value]):
            raise InputError(
                f"Line {record.line} of {text.name} looks like data, "
                f"but the header is on line {header.line}. "
                "Move the header to the top."
            )
