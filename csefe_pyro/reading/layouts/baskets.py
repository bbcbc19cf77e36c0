"""The baskets layout: one line for each row, with its items in one column of lists, or spread over the columns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import as_index, is_collection, text_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.baskets import basket_entries
from csefe_pyro.reading.coding import row_codes
from csefe_pyro.reading.columns import NO_COLUMN, Columns, names_rows
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.table import Table

_ENOUGH_LINES = 20


def entries(table: Table, columns: Columns) -> Entries:
    """An entry for each item of each line."""
    keys, others = columns.in_baskets(table)
    named = [at for at in others if names_rows(str(table.header[at]))]
    lists = [at for at in others if any(map(is_collection, table.column(at).iloc[:1000]))]
    if len(lists) > 1:
        raise InputError(
            f"Several columns of {table.source.name} hold lists: {listed(table.header[at] for at in lists)}. "
            "Choose one with `item=`."
        )
    if not columns.row and named and (lists or named[0] == 0):
        keys = named[:1]
    if lists:
        baskets: list[Any] = [[] if _is_gap(cell) else cell for cell in table.column(lists[0])]
    else:
        cells = table.frame.iloc[:, [at for at in others if at not in keys]].to_numpy(object)
        baskets = [[cell for cell in line if not _is_gap(cell)] for line in cells.tolist()]
    found = basket_entries(baskets, source=table.source)
    if not (lists or keys or columns.row) or not (table.headed or columns.row or keys):
        _check_unlabelled(found)
    if keys:
        line, rows = row_codes([table.column(at).rename(table.header[at] or None) for at in keys], table.source)
    else:
        line, rows = np.arange(len(baskets)), as_index(table.frame.index, "row")
    note = "Each line is a row" + (f", labelled by column {keys[0] + 1}." if keys else ".")
    return replace(found, row=line[found.row], rows=rows, notes=[*table.notes, note, *found.notes], line_rows=line)


def _is_gap(cell: Any) -> bool:
    return not is_collection(cell) and (pd.isna(cell) or cell == "")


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
