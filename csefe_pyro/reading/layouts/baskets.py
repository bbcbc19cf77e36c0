"""The baskets layout: one line for each row, with its items in one cell, or spread over the columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import as_index, is_collection, text_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.baskets import basket_entries
from csefe_pyro.reading.describing.joins import Joined
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import row_codes
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, names_rows

_ENOUGH_LINES = 20
_opens_list = re.compile(r"\{[^}]*|\[[^\]]*|c?\([^)]*|\{.*,.*\}").fullmatch


def entries(table: Table, free: list[int], options: Options) -> tuple[Entries, Joined]:
    """An entry for each item of each line, and the lines as they describe the rows."""
    if options.value is not None or options.name is not None:
        raise InputError("The baskets layout has only items. Leave out `value=` and `name=`.")
    keys = [table.find(key) for key in options.row if key != NO_COLUMN]
    others = [at for at in (free if options.item is None else [table.find(options.item)]) if at not in keys]
    named = [at for at in free if names_rows(str(table.header[at])) and (options.item is None or at not in others)]
    lists = [at for at in others if table.holds_lists(at)]
    if len(lists) > 1:
        heads = listed(table.header[at] for at in lists)
        raise InputError(f"Several columns of {table.source.name} hold lists: {heads}. Choose one with `item=`.")
    if not options.row and named and (lists or named[0] == 0):
        keys = named[:1]
    others = lists or [at for at in others if at not in keys]
    if lists:
        baskets: list[Any] = [[] if _is_gap(cell) else cell for cell in table.column(lists[0])]
    else:
        lines = table.frame.iloc[:, others].to_numpy(object).tolist()
        baskets = [[cell for cell in line if not _is_gap(cell)] for line in lines]
    notes = [*table.notes, "Each line is a row" + (f", labelled by column {keys[0] + 1}." if keys else ".")]
    is_written = not lists or table.source.unit == "line"
    one_cell = is_written and all(type(one) is list and len(one) < 2 for one in baskets)
    if one_cell and (mark := joining_mark([cell for one in baskets for cell in one])):
        baskets = [[part.strip() for cell in one for part in str(cell).split(mark) if part.strip()] for one in baskets]
        notes.append(f"Split each basket's one cell on {mark!r}.")
    found = basket_entries(baskets, source=table.source)
    for label in filter(_opens_list, map(str, found.items) if is_written else ()):
        raise InputError(
            f"A basket of {table.source.name} stands in brackets, which would become a part of {shown(label)}. "
            "Write its items without them, as in tea,jam."
        )
    if not (keys or options.row or (lists and table.headed)):
        _check_unlabelled(found)
    line, rows = row_codes(table, keys) if keys else (np.arange(len(baskets)), as_index(table.frame.index, "row"))
    found = replace(found, row=line[found.row], rows=rows, notes=notes + found.notes)
    return found, Joined(table, line, np.arange(len(rows)), keys, others).trimmed()


def joining_mark(cells: Sequence[Any]) -> str | None:
    """The mark that joins several items in a third or more of some cells, if one does."""
    counts = {mark: sum(isinstance(cell, str) and mark in cell for cell in cells[:1000]) for mark in "|;,"}
    return next((mark for mark, count in counts.items() if 3 * count >= len(cells[:1000]) > 0), None)


def _is_gap(cell: Any) -> bool:
    return type(cell) is not list and not is_collection(cell) and (pd.isna(cell) or cell == "")


def _check_unlabelled(found: Entries) -> None:
    """Refuses first items that look like receipt numbers: one-offs, where the others repeat or are not numbers."""
    first = found.item[np.flatnonzero(np.diff(found.row, prepend=-1))]
    if len(first) < 2 or len(first) == len(found.item) or (np.bincount(found.item)[first] > 1).any():
        return
    numbers = {at for at, label in enumerate(found.items) if text_of(label).isdecimal()}
    if len(first) >= _ENOUGH_LINES or numbers == set(first.tolist()):
        raise InputError(
            f"Each line of {found.source.name} starts with something found nowhere else, such as "
            f"{shown(found.items[first[0]])}. Pass `row=1` if these label the baskets, or `row={NO_COLUMN!r}` if "
            "they are items."
        )
