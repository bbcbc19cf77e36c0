"""Finds the header among the first lines of a text file or a sheet, and makes a Table of the rest."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.columns import NO_COLUMN, Columns, matches, names_items, names_rows
from csefe_pyro.reading.formats.baskets import basket_table
from csefe_pyro.reading.formats.separators import commonest
from csefe_pyro.reading.formats.text import Record, title_notes
from csefe_pyro.reading.numerals import is_number, is_value, rising
from csefe_pyro.reading.table import Table

_SAMPLE_LINES, _MOST_TITLE_LINES = 1000, 100


def table_of(
    name: str, records: Iterator[tuple[int, list[str]]], layout: str, columns: Columns, header: bool | None
) -> Table:
    """The table in some numbered lines. ``header`` says whether it has one, or is None to find out."""
    # Cells with one text share one object, so a table takes little more memory than its distinct texts.
    shared = dict[str, str]().setdefault
    records = ((line, list(map(shared, fields, fields))) for line, fields in records)
    sample = [Record(*record) for record in islice(records, _SAMPLE_LINES)]
    if not sample:
        raise InputError(f"{name} is empty. Check the path, or export the data again.")
    if layout == "baskets":
        return basket_table(name, [*sample, *(Record(*record) for record in records)], columns, header)
    if layout == "long":
        start, headed = _long_start(name, sample, columns, header)
    elif layout == "wide":
        start, headed = (0, False) if header is False else (_wide_start(sample, columns), True)
    else:
        start, headed = next((at for at, record in enumerate(sample) if record.reach > 1), 0), header is not False
    first, body = sample[start], sample[start + headed :]
    if not headed:
        reach = first.reach if layout == "long" else max(record.reach for record in body)
        names = [str(number + 1) for number in range(max(reach, len(first.fields) if layout == "long" else 0))]
    else:
        names = _wide_names(name, first, body, header) if layout == "wide" else first.fields
    if headed and layout == "long":
        _check_title(name, sample[:start], first)

    width, lines, repeats = len(names), array("q"), 0
    least = width if layout == "wide" else first.reach if layout == "long" and not headed else 0
    cells: list[str] = []
    for line, fields in chain(body, records):
        if len(fields) != width:
            if len(fields) < least or any(fields[width:]):
                raise wrong_width(name, line, fields, Record(first.line, names))
            fields = (fields + [""] * width)[:width]
        if headed and fields == names and layout != "wide":
            repeats += 1
        else:
            lines.append(line)
            cells += fields
    block = np.array(cells, dtype=object).reshape(len(lines), width)
    frame = pd.DataFrame(block, pd.RangeIndex(1, len(lines) + 1), names, dtype=object, copy=False)
    notes = title_notes(sample[:start])
    notes += [] if headed else ["There is no header, so columns go by their numbers."]
    notes += [f"Skipped {counted(repeats, 'repeat')} of the header."] if repeats else []
    return Table(frame, Source(name, np.asarray(lines), is_file=True), notes, headed)


def naming(sample: list[Record], columns: Columns) -> int | None:
    """Which record holds the names of a long table's row and item columns, if one does."""
    names = [str(key) for key in columns.keys if not str(key).isdecimal()]
    for at, record in enumerate(sample[:_MOST_TITLE_LINES] if names else []):
        if record.reach > 1 and all(matches(record.fields, name) for name in names):
            return at
    return None


def _long_start(name: str, sample: list[Record], columns: Columns, header: bool | None) -> tuple[int, bool]:
    """Which record the table starts with, and whether that is a header."""
    named = None if header is False else naming(sample, columns)
    if named is not None:
        return named, True
    width = commonest(len(record.fields) for record in sample if record.reach > 1)
    start = next((at for at, record in enumerate(sample) if record.reach > 1 and len(record.fields) >= width), 0)
    first = sample[start]
    if first.reach < 2:
        raise InputError(
            f"Line {first.line} of {name} has one field, but a row and an item are needed. "
            "Name the separator with `sep=`, or pass `layout='baskets'` if each line is a basket."
        )
    if header is None:
        unlike = [record for record in sample if record.reach > 1 and len(record.fields) != width]
        if len(unlike) > max(start, len(sample) // 4):
            odd = next(record for record in sample if len(record.fields) != len(first.fields))
            raise wrong_width(name, *odd, first)
        chosen = [key for key in [*columns.row, columns.item, columns.value] if key not in (None, NO_COLUMN)]
        header = any(not str(key).isdecimal() for key in chosen) or _is_header(name, sample[start:])
    for record in [] if header else sample[:start]:
        if record.reach > 1 or is_number(record.fields[0]):
            raise wrong_width(name, *record, first)
    return start, header


def _is_header(name: str, sample: list[Record]) -> bool:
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
        f"Line {sample[0].line} of {name} may be a header or data: {listed(first)}. "
        "If it names the columns, choose them with "
        "`row=`, `item=` and `value=` (with `header=True`, if by number); if not, pass `header=False`. "
        "If each line lists the items of one basket, pass `layout='baskets'`."
    )


def _check_title(name: str, title: list[Record], header: Record) -> None:
    """Refuses data above the header, where sorting a file's lines puts it."""
    for record in title:
        if (
            record.reach == header.reach
            and all(record.fields[: record.reach])
            and any(map(is_number, record.fields[2:]))
        ):
            raise InputError(
                f"Line {record.line} of {name} looks like data, "
                f"but the header is on line {header.line}. "
                "Move the header to the top."
            )


def _wide_start(sample: list[Record], columns: Columns) -> int:
    """Which record is the header: the first that is about as wide as the table."""
    least = max(2, commonest(record.reach for record in sample if record.reach > 1) - 1)
    names = [key for key in [*columns.row, *columns.drop] if key != NO_COLUMN and not str(key).isdecimal()]
    wide_enough = [at for at, record in enumerate(sample) if record.reach >= least]
    named = (at for at in wide_enough if all(matches(sample[at].fields, key) for key in names))
    return next(named, wide_enough[0] if wide_enough else 0)


def _wide_names(name: str, first: Record, body: list[Record], header: bool | None) -> list[str]:
    """The name of each column."""
    names = first.fields[: first.reach]
    if commonest(record.reach for record in body) == len(first.fields) + 1:
        return ["", *names]  # R's write.table gives the row labels no field in the header.
    if header is None and not (names_rows(names[0]) or names_items(names[0])) and all(map(is_value, names[1:])):
        numbers = names if is_number(names[0]) else names[1:]
        if len(numbers) > 1 and not rising(numbers):
            raise InputError(
                f"Line {first.line} of {name} may be a header or data: {listed(names)}. "
                "Pass `header=True` if those are the items, or `header=False` if they are values."
            )
    return names


def wrong_width(name: str, line: int, fields: list[str], first: Record) -> InputError:
    """The refusal of a line whose fields do not line up with those of the table's first."""
    return InputError(
        f"Line {line} of {name} has {counted(len(fields), 'field')}, but line {first.line} has "
        f"{len(first.fields)}. Complete it, put quotes around a label or number that holds the separator, "
        "or check `sep=`. If each line lists the items of one basket, pass `layout='baskets'`."
    )
