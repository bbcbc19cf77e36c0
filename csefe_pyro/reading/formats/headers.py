"""Finds the header among the first lines of a text file or a sheet, and makes a Table of the rest."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.formats.records import Record, Records
from csefe_pyro.reading.formats.separators import commonest
from csefe_pyro.reading.formats.text import SAMPLE_LINES
from csefe_pyro.reading.numerals import is_number, is_value, rising
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, folded, names_items, names_rows

_MOST_TITLE_LINES = 100


def table_of(name: str, records: Records, options: Options, labels: Container[str] | None) -> Table:
    """The table in some records. A side table comes with the ``labels`` that its lines may start with."""
    sample, is_wide = list(records[:SAMPLE_LINES]), options.layout == "wide"
    if not sample:
        raise InputError(f"{name} is empty. Check the path, or export the data again.")
    is_long = labels is None and not is_wide
    start, headed = _long_start(name, sample, options) if is_long else _other_start(name, sample, options, labels)
    first, body = sample[start], sample[start + headed :]
    names = first.fields if is_long else first.fields[: first.reach]
    if not headed:
        names = [str(at + 1) for at in range(len(names) if is_long else max(record.reach for record in body))]
    elif not is_long and commonest(record.reach for record in body) == len(first.fields) + 1:
        names = ["", *names]  # R's write.table gives the row labels no field in the header.
    least = len(names) if is_wide else first.reach if is_long and not headed else 0
    records = records[start + headed :]
    grid = records.grid(len(names))
    for odd in records[(records.widths < least) | (np.count_nonzero(grid, 1) < records.filled)][:1]:
        raise _wrong_width(name, odd, Record(first.line, names))
    labelled = pd.CategoricalDtype(pd.Index(records.texts, object))
    kept = (grid != labelled.categories.get_indexer(names)).any(1) | (is_wide or not headed)
    repeats, grid = int((~kept).sum()), grid.compress(kept, 0)
    if is_long:  # Its few columns stay coded, so that their many cells are never compared as texts.
        frame = pd.DataFrame({at: pd.Categorical.from_codes(each, dtype=labelled) for at, each in enumerate(grid.T)})
    else:
        frame = pd.DataFrame(records.texts[grid], dtype=object, copy=False)
    frame.index, frame.columns = pd.RangeIndex(1, len(grid) + 1), pd.Index(names, dtype=object)
    notes = title_notes(sample[:start]) + ["There is no header, so columns go by their numbers."] * (not headed)
    notes += [f"Skipped {counted(repeats, 'repeat')} of the header."] if repeats else []
    return Table(frame, Source(name, records.lines[kept], is_file=True), notes, headed)


def naming(sample: Sequence[Record], keys: Sequence[Any], how: Any = any) -> int | None:
    """The first record that holds ``any`` or ``all`` of the names among ``keys``, if one does."""
    names = {folded(key) for key in keys if key not in (None, NO_COLUMN) and not str(key).isdecimal()}
    for at, record in enumerate(sample[:_MOST_TITLE_LINES] if names else []):
        fields = set(map(folded, record.fields))
        if record.reach > 1 and how(name in fields for name in names):
            return at
    return None


def title_notes(title: Sequence[Record]) -> list[str]:
    """The note on lines that were passed over above the table, if any were."""
    first = " ".join(title[0].fields).strip() if title else ""
    return [f"Skipped {counted(len(title), 'line')} above the table: {shown(first)}."] if title else []


def _long_start(name: str, sample: list[Record], options: Options) -> tuple[int, bool]:
    """Which record a long table starts with, and whether that is a header."""
    keys, header = [*(options.row or ["row"]), "item" if options.item is None else options.item], options.header
    if header is not False and (start := naming(sample, keys, all)) is not None:
        for above in sample[:start]:
            is_full = above.reach == sample[start].reach and all(above.fields[: above.reach])
            if is_full and any(map(is_number, above.fields[2:])):
                raise InputError(
                    f"Line {above.line} of {name} looks like data, but the header is on line {sample[start].line}. "
                    "Move the header to the top."
                )
        return start, True
    width = commonest(len(record.fields) for record in sample if record.reach > 1)
    start = next((at for at, record in enumerate(sample) if record.reach > 1 and len(record.fields) >= width), 0)
    first = sample[start]
    if first.reach < 2:
        raise InputError(
            f"Line {first.line} of {name} has one field, but a row and an item are needed. "
            "Name the separator with `sep=`, or pass `layout='baskets'` if each line is a basket."
        )
    if header is None:
        if sum(record.reach > 1 and len(record.fields) != width for record in sample) > max(start, len(sample) // 4):
            raise _wrong_width(name, next(one for one in sample if len(one.fields) != len(first.fields)), first)
        chosen = [key for key in [*options.row, options.item, options.value] if key not in (None, NO_COLUMN)]
        header = any(not str(key).isdecimal() for key in chosen) or _is_header(sample[start:])
    if header is None:
        raise InputError(
            f"Line {first.line} of {name} may be a header or data: {listed(first.fields)}. If it names the columns, "
            "choose them with `row=`, `item=` and `value=` (with `header=True`, if by number); if not, pass "
            "`header=False`. If each line lists the items of one basket, pass `layout='baskets'`."
        )
    for record in [] if header else sample[:start]:
        if record.reach > 1 or is_number(record.fields[0]):
            raise _wrong_width(name, record, first)
    return start, header


def _other_start(name: str, sample: list[Record], options: Options, labels: Container[str] | None) -> tuple[int, bool]:
    """The same for a wide table or a side table, which start with the first record that is about as wide as most."""
    if options.header is False and labels is None:
        return 0, False
    least = max(2, commonest(record.reach for record in sample if record.reach > 1) - 1)
    wide_enough = [at for at, record in enumerate(sample) if record.reach >= least] or [0]
    named = naming([sample[at] for at in wide_enough[:5]], [*options.row, *options.drop_columns, *options.describing])
    start = wide_enough[named or 0]
    heads = sample[start].fields[: sample[start].reach]
    if options.header is not None or named is not None or names_rows(heads[0]) or names_items(heads[0]):
        return start, options.header is not False or named is not None
    if labels is not None:
        return start, heads[0] not in labels and _is_header(sample[start:]) is not False
    numbers = heads if is_number(heads[0]) else heads[1:]
    is_short = commonest(record.reach for record in sample[start + 1 :]) == len(sample[start].fields) + 1
    if all(map(is_value, heads[1:])) and len(numbers) > 1 and not rising(numbers) and not is_short:
        raise InputError(
            f"Line {sample[start].line} of {name} may be a header or data: {listed(heads)}. "
            "Pass `header=True` if those are the items, or `header=False` if they are values."
        )
    return start, True


def _is_header(sample: list[Record]) -> bool | None:
    """Whether the first record is unlike those below it, as the names of columns are. None is for cannot tell."""
    first = sample[0].fields[: sample[0].reach]
    rest = [record.fields for record in sample[1:] if record.fields != sample[0].fields]
    below = [(field, [fields[at] for fields in rest if at < len(fields)]) for at, field in enumerate(first)]
    heads_numbers = [not is_value(field) and 2 * sum(map(is_number, column)) > len(column) for field, column in below]
    if first[0] not in below[0][1] and names_rows(first[0]):
        return True
    if len(first) > 2 and is_number(first[2]) and not heads_numbers[0]:
        return False
    if any(heads_numbers):
        return True
    return False if any(is_number(field) or field in column for field, column in below) else None


def _wrong_width(name: str, odd: Record, first: Record) -> InputError:
    return InputError(
        f"Line {odd.line} of {name} has {counted(len(odd.fields), 'field')}, but line {first.line} has "
        f"{len(first.fields)}. Complete it, put quotes around a label or number that holds the separator, "
        "or check `sep=`. If each line lists the items of one basket, pass `layout='baskets'`."
    )
