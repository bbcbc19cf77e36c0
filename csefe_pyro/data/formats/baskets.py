"""The baskets layout: one line for each row, listing its items."""

from __future__ import annotations

import re
from array import array
from itertools import pairwise

import numpy as np
import pandas as pd

from csefe_pyro.data.columns import NO_COLUMN, Columns, names_rows
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.formats.coding import Column
from csefe_pyro.data.formats.headers import first_records, title_notes
from csefe_pyro.data.formats.text import Record, Text
from csefe_pyro.data.objects import row_codes
from csefe_pyro.data.phrases import listed, shown
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError

_MOST_TITLE_LINES = 5
_ENOUGH_LINES = 20
_HEADING = re.compile(r"(# |```).*|items|item\(s\)|products", re.IGNORECASE)


def read_baskets(text: Text, sep: str, columns: Columns, header: bool | None) -> Entries:
    """The entries of a file of baskets. Rows are numbered from 1, unless ``--row 1`` labels them."""
    labelled = [str(key) for key in columns.row] == ["1"]
    if (
        columns.item is not None
        or columns.value is not None
        or (columns.row not in [(), (NO_COLUMN,)] and not labelled)
    ):
        raise InputError(
            "The baskets layout has no columns to name: leave out --item and --value, "
            "and pass --row 1 only if each line starts with its basket's label."
        )
    sample = first_records(text, sep)
    title = _title(sample, header)
    if header is None and [field.casefold() for field in sample[0].fields[:2]] == ["row", "item"]:
        raise InputError(
            f"Line {sample[0].line} of {text.name} is the header of a long file. "
            "Leave out --layout baskets, or pass --no-header if it is a basket."
        )

    labels, items = Column(), Column()
    lines, lengths = array("q"), array("q")
    for line, fields in text.records(sep, after=title[-1].line if title else 0):
        if labelled:
            labels.codes.append(labels[fields.pop(0)])
        basket = [items[field] for field in fields if field]
        items.codes.extend(basket)
        lines.append(line)
        lengths.append(len(basket))

    of_rows = Source(text.name, np.asarray(lines), is_file=True)
    if labelled:
        row, rows = row_codes([labels.series(of_rows)])
    else:
        row, rows = np.arange(len(lines)), pd.RangeIndex(1, len(lines) + 1)
    record = np.repeat(np.arange(len(lines)), np.asarray(lengths))
    source = of_rows.take(record)
    item = items.series(source).cat.codes.to_numpy(np.int32)
    if not columns.row and _starts_with_labels(item, np.asarray(lengths), list(items)):
        raise InputError(
            f"Each line of {text.name} starts with something found nowhere else, such as "
            f"{shown(sample[len(title)].fields[0])}. Pass --row 1 if these label the baskets, or --row {NO_COLUMN} if "
            "they are items."
        )
    notes = title_notes(title)
    notes += [f"Each line is a row, {'labelled by its first field' if labelled else 'numbered from 1'}."]
    unsure = header is None and len(lines) > 1 and lengths[0]
    if unsure and not np.isin(item[lengths[0] :], item[: lengths[0]]).any():
        notes += [_unlike_the_rest(text, sample[len(title)], item)]
    return Entries(row[record], item, np.ones(len(item)), rows, pd.Index(list(items)), source, notes, True)


def _title(sample: list[Record], header: bool | None) -> list[Record]:
    """The lines to skip: a title that an empty line sets apart, or with ``header``, at least the first."""
    gaps = [at for at, (above, below) in enumerate(pairwise(sample), 1) if below.line > above.line + 1]
    if header is not False and gaps and gaps[0] <= _MOST_TITLE_LINES:
        above, below = sample[: gaps[0]], sample[gaps[0] :]
        known = {field for record in below for field in record.fields}
        if all(record.reach == 1 and " " in record.fields[0] and record.fields[0] not in known for record in above):
            return above
    return sample[:1] if header else []


def _starts_with_labels(item: np.ndarray, lengths: np.ndarray, items: list[str]) -> bool:
    """Whether the first fields look like receipt numbers: one-offs, where the others repeat or are not numbers."""
    first, counts = item[(lengths.cumsum() - lengths)[lengths > 0]], np.bincount(item)
    if len(first) < 2 or len(first) == len(item) or (counts[first] > 1).any():
        return False
    if len(first) >= _ENOUGH_LINES:
        return True
    return {at for at, label in enumerate(items) if label.isdecimal()} == set(first.tolist())


def _unlike_the_rest(text: Text, first: Record, item: np.ndarray) -> str:
    """The note on a first line whose items are found nowhere else; refuses it if it reads like a heading."""
    fields = [field for field in first.fields if field]
    one_offs_are_rare = (np.bincount(item) == 1).sum() < len(item) / 100
    is_phrase = len(fields) == 1 and len(fields[0].split()) > 2
    if one_offs_are_rare or is_phrase or names_rows(fields[0]) or _HEADING.fullmatch(fields[0]):
        raise InputError(
            f"Line {first.line} of {text.name} may be a heading or a basket: {listed(fields)}. "
            "Pass --header to skip it, or --no-header to keep it."
        )
    return f"Nothing on line {first.line} is found again. If it is a title or a header, pass --header."
