"""Reads a file into a Dataset."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted
from csefe_pyro.reading.columns import Columns
from csefe_pyro.reading.describing import Description
from csefe_pyro.reading.ebird import read_ebird
from csefe_pyro.reading.entries import Entries, Rules, check_choice, from_entries
from csefe_pyro.reading.formats.matrices import read_matrix_market, read_npz
from csefe_pyro.reading.layouts import entries_of
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.opening import find_file, open_table

_MATRICES = {".mtx": read_matrix_market, ".mm": read_matrix_market, ".npz": read_npz}


def read(
    path: str | os.PathLike[str],
    *,
    layout: str | None = None,
    row: str | int | Sequence[str | int] | None = None,
    item: str | int | None = None,
    value: str | int | None = None,
    name: str | int | None = None,
    where: Mapping[Any, Any] | None = None,
    drop_columns: str | int | Sequence[str | int] | None = None,
    transpose: bool = False,
    sheet: str | None = None,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    duplicates: str = "sum",
    negative: str = "error",
    missing: str = "error",
    uncounted: float | None = None,
    min_value: float | None = None,
    shift: float | None = None,
    cap: float | None = None,
    presence: bool = False,
    min_item_rows: int | None = None,
    min_row_items: int | None = None,
    drop_items: str | int | Sequence[str | int] | None = None,
    max_row_items: int | None = None,
    feature: str | int | Sequence[str | int] | None = None,
    category: str | int | Sequence[str | int] | None = None,
    time: str | int | None = None,
    time_format: str | None = None,
    owner: str | int | None = None,
    exposure: str | int | None = None,
    row_table: Any = None,
    item_table: Any = None,
    unobserved: Any = None,
) -> Dataset:
    """Reads delimited text (plain, .gz, .bz2, .xz or .zip), Parquet, Excel, JSON lines, Matrix Market or .npz.

    Args:
        layout: ``long`` (a line for each row and item; the default), ``wide`` (a column for each item),
            ``baskets`` (a line for each row) or ``ebird`` (the Basic Dataset, or a personal export).
        row, item, value: columns, by name or by number from 1. Several columns may identify a row.
            They default to those called row, item and value, or without a header to the first three.
            With no value column, or ``value="none"``, each line counts 1.
        name: the column of the items' titles, which become ``Dataset.names``.
        where: keeps the lines that have a value, or one of a list of values, in each of some columns.
        drop_columns: columns to pass over, such as those of a wide table that are not items.
        transpose: whether a wide table or a matrix has a line for each item, and a column for each row.
        sheet: the name of a workbook's sheet, where it has several.
        sep: the separator, or ``space`` or ``tab``. Commas, semicolons, tabs and ``::`` are detected.
        header: whether the table starts with one, where the file does not show it.
        decimal: the decimal mark, ``.`` or ``,``, where the values do not show it.
        encoding: the text encoding. It is never guessed.
        duplicates: ``sum``, ``last``, ``max`` or ``error``, for a repeated row and item.
        negative: ``error`` or ``drop``, for negative values such as returns.
        missing: ``error`` or ``drop``, for an entry that lacks its row, item or value.
        uncounted: the value of an ``X``, which eBird writes for a species present but not counted.
        feature: columns that describe the row, each a category or a number.
        category: more such columns, which are categories even if they are written as numbers.
        time: the column of the row's date, which gives the season and a trend.
        time_format: such as ``%d/%m/%Y``, or ``seconds`` or ``days`` since 1970, if dates are not ISO 8601.
        owner: the column of the customer or site, whose earlier rows are the row's history.
        exposure: the column of how long or how widely the row was looked at.
        row_table: a file or frame that has those columns instead, after the rows' labels. If none is named, all of
            its columns are features.
        item_table: a file or frame of items' labels, and then their categories, numbers or names.
        unobserved: a file or frame of the row and item pairs that were not looked for.

    The remaining options are those of ``Dataset.prepare``.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"read takes the path of a file, not a {type(path).__name__}. "
            "For data in memory, use Dataset.from_frame, from_sparse or from_baskets."
        )
    check_choice("layout", layout, [None, "long", "wide", "baskets", "ebird"])
    rules, numerals = Rules(duplicates, negative, missing), Numerals(decimal, uncounted)
    steps = Preparation(min_value, shift, cap, presence, min_item_rows, min_row_items, drop_items, max_row_items)
    columns = Columns.of(row, item, value, name, drop_columns, where)
    about = Description(
        feature, category, time, time_format, owner, exposure, row_table, item_table, unobserved, encoding
    )
    options = about.remembered | {
        "layout": layout,
        "row": list(columns.row) or None,
        "item": item,
        "value": value,
        "name": name,
        "where": {str(column): kept for column, kept in columns.where.items()} or None,
        "drop_columns": list(columns.drop) or None,
        "transpose": transpose or None,
        "sheet": sheet,
        "sep": sep,
        "header": header,
        "decimal": decimal,
        "encoding": None if encoding == "utf-8" else encoding,
        "duplicates": None if duplicates == "sum" else duplicates,
        "negative": None if negative == "error" else negative,
        "missing": None if missing == "error" else missing,
        "uncounted": None if uncounted is None else float(uncounted),
    }
    file, kind = find_file(path)
    about = about.opened()
    try:
        if kind in _MATRICES:
            if columns.where or columns.drop or name is not None:
                raise InputError("A matrix has no named columns. Leave out `where=`, `drop_columns=` and `name=`.")
            entries = about.applied(_oriented(_MATRICES[kind](file), transpose))
        elif layout == "ebird":
            if columns.row or item is not None or value is not None:
                raise InputError("eBird's columns are known. Leave out `row=`, `item=` and `value=`.")
            also = list(dict.fromkeys([*columns.where, *([] if name is None else [name]), *about.own_columns]))
            table = read_ebird(file, also, uncounted=uncounted, encoding=encoding)
            entries = entries_of(table, "long", replace(columns, drop=()), numerals, transpose, about)
        else:
            layout = layout or ("wide" if transpose else "long")
            aside = columns if transpose else about.setting_aside(columns)
            table = open_table(file, layout, aside, sep=sep, header=header, encoding=encoding, sheet=sheet)
            entries = entries_of(table, layout, columns, numerals, transpose, about)
        return from_entries(entries, rules, steps, {key: given for key, given in options.items() if given is not None})
    except MemoryError as error:
        raise InputError(f"{file.name} does not fit in memory. Read a part of it, or free some.") from error


def _oriented(entries: Entries, transpose: bool) -> Entries:
    """A matrix cannot show which way round it is, so a note says how it was taken."""
    if transpose:
        return entries.transposed().noting("Took the matrix's lines as items, and its columns as rows.")
    lines, columns = counted(len(entries.rows), "line"), counted(len(entries.items), "column")
    return entries.noting(f"Took its {lines} as rows and its {columns} as items. If not, pass `transpose=True`.")
