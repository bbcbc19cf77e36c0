"""Reads a file into a Dataset."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from importlib import resources
from pathlib import Path
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted
from csefe_pyro.reading.describing import described
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.formats.ebird import read_ebird
from csefe_pyro.reading.formats.matrices import read_matrix_market, read_npz
from csefe_pyro.reading.formats.opening import find_file, open_table
from csefe_pyro.reading.formats.words import read_words
from csefe_pyro.reading.layouts import SPLIT_IT, entries_of
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import is_frame

_MATRICES = {".mtx": read_matrix_market, ".mm": read_matrix_market, ".npz": read_npz}


def read(
    path: str | os.PathLike[str],
    *,
    layout: str | None = None,
    row: str | int | Sequence[str | int] | None = None,
    item: str | int | None = None,
    value: str | int | None = None,
    name: str | int | None = None,
    position: str | int | None = None,
    where: Mapping[Any, Any] | None = None,
    drop_columns: str | int | Sequence[str | int] | None = None,
    transpose: bool = False,
    sheet: str | None = None,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    duplicates: str | None = None,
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
    time: str | int | Sequence[str | int] | None = None,
    time_format: str | None = None,
    owner: str | int | None = None,
    exposure: str | int | None = None,
    gaps: Mapping[Any, Any] | None = None,
    row_table: Any = None,
    row_columns: Sequence[Any] | Mapping[Any, Any] | None = None,
    item_table: Any = None,
    item_columns: Sequence[Any] | Mapping[Any, Any] | None = None,
    cell_table: Any = None,
    cell_columns: Sequence[Any] | Mapping[Any, Any] | None = None,
    cell_feature: str | int | Sequence[str | int] | None = None,
    offered: str | int | None = None,
    unobserved: Any = None,
) -> Dataset:
    """Reads delimited text (plain, .gz, .bz2, .xz or .zip), Parquet, Excel, JSON lines, Matrix Market or .npz.

    :param layout: ``long`` (a line for each row and item; the default), ``wide`` (a column for each item), ``baskets``
        (a line for each row), ``ebird`` (the Basic Dataset, or a personal export) or ``text`` (a line of words for each
        row, in order).
    :param row: the column that identifies a row, by name or by number from 1, or several such columns. It defaults to
        the one called row, or without a header to the first.
    :param item: the column of items: by default the one called item, or the second.
    :param value: the column of values: by default the one called value, or the third. With none, or with
        ``value="none"``, each line counts 1.
    :param name: the column of the items' titles, which become ``Dataset.names``.
    :param position: the column of numbers or dates that puts each row's items in order. An item may then come again.
    :param where: keeps the lines that have a value, or one of a list of values, in each of some columns.
    :param drop_columns: columns to pass over, such as those of a wide table that are not items.
    :param transpose: whether a wide table or a matrix has a line for each item, and a column for each row.
    :param sheet: the name of a workbook's sheet, where it has several.
    :param sep: the separator, or ``space`` or ``tab``. Commas, semicolons, tabs, ``|`` and ``::`` are detected.
    :param header: whether the table starts with one, where the file does not show it.
    :param decimal: the decimal mark, ``.`` or ``,``, where the values do not show it.
    :param encoding: the text encoding. It is never guessed.
    :param duplicates: ``sum``, ``last``, ``max`` or ``error``, for a repeated row and item. By default counts are
        summed, and of two ratings the last is kept.
    :param negative: ``error`` or ``drop``, for negative values such as returns; or ``keep``, if values are signed.
    :param missing: ``error`` or ``drop``, for an entry that lacks its row, item or value; or ``unobserved``, if an item
        that has no value was not looked for.
    :param uncounted: the value of an ``X``, which eBird writes for a species present but not counted.
    :param feature: columns that describe the row, each a category or a number.
    :param category: more such columns, which are categories even if they are written as numbers.
    :param time: the column of the row's date, which gives the season and a trend; or those of its date and its clock.
    :param time_format: such as ``%d/%m/%Y``, or a unit since 1970, from ``nanoseconds`` to ``weeks``, or
        ``spreadsheet`` for a spreadsheet's numbers, if dates are not ISO 8601.
    :param owner: the column of the customer or site, whose earlier rows are the row's history.
    :param exposure: the column of how long or how widely the row was looked at.
    :param gaps: for some of those columns, more values that mean missing, such as ``{"customer": 0}``. If ``""`` is
        among them, then ``NA`` and the like do not.
    :param row_table: a file or frame that has such columns. It is joined on the columns whose names it shares with the
        data, such as the row's or the owner's. If none of its other columns is named, they are features, but for those
        that identify someone, such as a name or an email address.
    :param item_table: a file or frame of items, with their categories, numbers, names or tags.
    :param cell_table: a file or frame of the facts of an item in a row, such as its price. Its keys are the item and
        any of the row's columns, such as the week.
    :param row_columns: a list of names for the columns of the row table, if it has no header, or a dict from a column
        to the name that it has in the data.
    :param item_columns: the same for the item table.
    :param cell_columns: the same for the cell table.
    :param cell_feature: the columns of the cell table to take, by default all; or columns of the data's own lines.
    :param offered: a column of the cell table that is 0, ``no`` or empty where the item was not on offer.
    :param unobserved: a file or frame of the row and item pairs that were not looked for.

    The remaining options are those of ``Dataset.prepare``.
    """
    given = dict(locals())
    if not isinstance(given.pop("path"), str | os.PathLike):
        raise InputError(
            f"read takes the path of a file, not a {type(path).__name__}. "
            "For data in memory, use Dataset.from_frame, from_sparse or from_baskets."
        )
    steps = Preparation(**{each.name: given.pop(each.name) for each in fields(Preparation)})
    options, (file, kind) = Options(**given), find_file(path)
    try:
        data = _words(file, options) if layout == "text" else _entries(file, kind, options).dataset(options)
        data.reading = options.remembered(data.facts)
        return data.prepare(**vars(steps))
    except MemoryError as error:
        raise InputError(f"{file.name} does not fit in memory. Read a part of it, or free some.") from error


def trips() -> Dataset:
    """20,000 real shopping trips by product category, short ones included. Values are units bought.

    They are a sample of 84.51's Complete Journey (CC0); ``data/trips.md`` in the package has the credit.
    """
    with resources.as_file(resources.files("csefe_pyro.data") / "trips.csv.xz") as path:
        return read(path)


def _words(file: Path, options: Options) -> Dataset:
    plain = vars(Options(layout="text", encoding=options.encoding))
    for name in (name for name, value in vars(options).items() if is_frame(value) or value != plain[name]):
        raise InputError(f"Plain text has no columns, so leave out `{name}=`. {SPLIT_IT}")
    return read_words(file, options.encoding)


def _entries(file: Path, kind: str, options: Options) -> Entries:
    if kind in _MATRICES:
        if options.where or options.drop_columns or options.name is not None or options.position is not None:
            raise InputError(
                "A matrix has no named columns. Leave out `where=`, `drop_columns=`, `name=` and `position=`."
            )
        entries = _MATRICES[kind](file)
        if options.transpose:
            return described(entries.transposed().noting("Took its lines as items, and its columns as rows."), options)
        lines, columns = counted(len(entries.rows), "line"), counted(len(entries.items), "column")
        note = f"Took its {lines} as rows and its {columns} as items. If not, pass `transpose=True`."
        return described(entries.noting(note), options)
    if options.layout == "ebird":
        if options.row or options.item is not None or options.value is not None:
            raise InputError("eBird's columns are known. Leave out `row=`, `item=` and `value=`.")
        also = [*options.where, options.name, *options.describing]
        table = read_ebird(file, also, uncounted=options.uncounted, encoding=options.encoding)
        return entries_of(table, replace(options, layout="long", drop_columns=None))
    options = replace(options, layout=options.layout or ("wide" if options.transpose else "long"))
    return entries_of(open_table(file, options), options)
