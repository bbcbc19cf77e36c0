"""Tells the baskets of a text file or a sheet from its title, its heading and its padding."""

from __future__ import annotations

import re
from collections import Counter
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.columns import NO_COLUMN, Columns, find, names_rows
from csefe_pyro.reading.formats.text import Record, title_notes
from csefe_pyro.reading.table import Table

_MOST_TITLE_LINES = 5
_HEADING = re.compile(r"(# |```).*|items|item\(s\)|products", re.IGNORECASE)
_PADDING = frozenset(["NA", "NaN", "nan", "<NA>", "#N/A", "NULL"])


def basket_table(name: str, records: list[Record], columns: Columns, header: bool | None) -> Table:
    """A column of lists, after a column of labels if the lines start with one."""
    if columns.drop and columns.item is None and not columns.where:
        return _with_named_columns(name, records, columns)
    labelled = [str(key) for key in columns.row] == ["1"]
    if columns.item is not None or columns.where or columns.drop or not (labelled or columns.row in [(), (NO_COLUMN,)]):
        raise InputError(
            f"As baskets, {name} has no columns to name: leave out `item=` and `where=`, "
            "and pass `row=1` only if each line starts with its basket's label."
        )
    title = _title(records[:1000], header)
    first, rest = (title[0], records) if header else (records[len(title)], records[len(title) + 1 :])
    if header is None and [field.casefold() for field in first.fields[:2]] == ["row", "item"]:
        raise InputError(
            f"Line {first.line} of {name} is the header of a long file. "
            "Leave out `layout='baskets'`, or pass `header=False` if it is a basket."
        )
    numbered = header is not False and _numbers_columns(name, first, rest, header)
    labelled |= numbered and not columns.row and names_rows(first.fields[0])
    title += [first] if numbered and not header else []
    records, notes = records[len(title) :], title_notes(title)
    baskets = [[field for field in record.fields[labelled:] if field] for record in records]
    notes += _strip_padding(baskets)
    if header is None and not numbered and len(baskets) > 1 and baskets[0]:
        notes += _unlike_the_rest(name, first, baskets)
    labels = {"": [record.fields[0] for record in records]} if labelled else {}
    index = pd.RangeIndex(1, len(records) + 1)
    frame = pd.DataFrame(labels | {"items": pd.Series(baskets, index, object)}, index)
    return Table(frame, Source(name, np.array([record.line for record in records]), is_file=True), notes, False)


def _title(sample: list[Record], header: bool | None) -> list[Record]:
    """The lines to skip: a title that an empty line sets apart, or with ``header``, at least the first."""
    gaps = [at for at, (above, below) in enumerate(pairwise(sample), 1) if below.line > above.line + 1]
    if header is not False and gaps and gaps[0] <= _MOST_TITLE_LINES:
        above, below = sample[: gaps[0]], sample[gaps[0] :]
        known = {field for record in below for field in record.fields}
        if all(record.reach == 1 and " " in record.fields[0] and record.fields[0] not in known for record in above):
            return above
    return sample[:1] if header else []


def _numbers_columns(name: str, first: Record, rest: list[Record], header: bool | None) -> bool:
    """Whether a line is 0,1,2 as pandas writes it, or V1,V2,V3 as R does, above lines of its own width."""
    heads = first.fields[names_rows(first.fields[0]) : first.reach]
    prefix = heads[0][:-1] if heads else ""
    counts = heads in ([f"{prefix}{start + at}" for at in range(len(heads))] for start in (0, 1))
    if len(heads) < 2 or not counts or not rest or any(len(record.fields) != len(first.fields) for record in rest):
        return False
    labelled = names_rows(first.fields[0])
    found_again = not set(heads).isdisjoint(chain.from_iterable(record.fields for record in rest))
    if header or labelled or (not found_again and (heads[0] in ("0", "V1", "X1"))):
        return True
    if found_again and heads[0] != "0":
        return False
    raise _heading_or_basket(name, first)


def _strip_padding(baskets: list[list[str]]) -> list[str]:
    """Removes each NA if all lines are equally long and it only ever ends them, and says so."""
    widths = set(map(len, baskets))
    padded = [basket for basket in baskets if not _PADDING.isdisjoint(basket)]
    ends = [sum(field not in _PADDING for field in basket) for basket in padded]
    trailing = all(_PADDING.isdisjoint(basket[:end]) for basket, end in zip(padded, ends, strict=True))
    if not padded or not trailing or len(widths) > 1 or widths == {1}:
        return []
    note = f"Took {padded[0][-1]} at the end of {counted(len(padded), 'line')} as padding, not as an item."
    for basket, end in zip(padded, ends, strict=True):
        del basket[end:]
    return [note]


def _unlike_the_rest(name: str, first: Record, baskets: list[list[str]]) -> list[str]:
    """The note on a first line whose items are found nowhere else; refuses it if it reads like a heading."""
    counts = Counter(chain.from_iterable(baskets))
    if any(counts[item] > count for item, count in Counter(baskets[0]).items()):
        return []
    fields = [field for field in first.fields if field]
    one_offs_are_rare = list(counts.values()).count(1) < counts.total() / 100
    is_phrase = len(fields) == 1 and len(fields[0].split()) > 2
    if one_offs_are_rare or is_phrase or names_rows(fields[0]) or _HEADING.fullmatch(fields[0]):
        raise _heading_or_basket(name, first)
    return [f"Nothing on line {first.line} is found again. If it is a title or a header, pass `header=True`."]


def _heading_or_basket(name: str, first: Record) -> InputError:
    return InputError(
        f"Line {first.line} of {name} may be a heading or a basket: {listed(filter(None, first.fields))}. "
        "Pass `header=True` to skip it, or `header=False` to keep it."
    )


def _with_named_columns(name: str, records: list[Record], columns: Columns) -> Table:
    """The first line is a header. A basket's items are its fields in the columns that have no role, and past them."""
    head, *body = records
    keys = [key for key in [*columns.row, *columns.drop] if key != NO_COLUMN]
    aside = sorted({find(head.fields, key, name) for key in keys} | ({0} if names_rows(head.fields[0]) else set()))
    if any(str(key).isdecimal() for key in keys):
        raise InputError(
            f"As baskets, {name} needs a header to tell its items from its other columns. Give those by name."
        )
    lines: list[list[Any]] = [
        [
            *((fields + [""] * aside[-1])[at] for at in aside),
            [cell for at, cell in enumerate(fields) if cell and at not in aside],
        ]
        for _, fields in body
    ]
    notes = _strip_padding([line[-1] for line in lines])
    frame = pd.DataFrame(lines, pd.RangeIndex(1, len(body) + 1), [*(head.fields[at] for at in aside), "items"], object)
    return Table(frame, Source(name, np.array([record.line for record in body]), is_file=True), notes)
