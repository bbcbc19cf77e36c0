"""Turns frames, matrices and lists of baskets into entries. The caller's objects are only read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.columns import Columns, describe
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.labels import as_index, is_collection, item_index
from csefe_pyro.data.numerals import Numerals
from csefe_pyro.data.phrases import counted
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError


def long_frame(frame: pd.DataFrame, columns: Columns, numerals: Numerals, source: Source) -> Entries:
    """A frame with one record for each row and item. Named levels of its index count as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    header = list(frame.columns)
    rows, item, value = columns.in_long(header, source.name)
    entries = long_entries(
        [frame.iloc[:, at] for at in rows],
        frame.iloc[:, item],
        None if value is None else frame.iloc[:, value],
        numerals,
        replace(source, lines=np.arange(len(frame)), unit="position"),
    )
    return replace(entries, notes=[describe(header, rows, item, value), *entries.notes])


def long_entries(
    keys: Sequence[pd.Series], item: pd.Series, value: pd.Series | None, numerals: Numerals, source: Source
) -> Entries:
    """The entries of parallel columns: those that identify the row, the item, and perhaps the value."""
    row, rows = row_codes(keys)
    codes, items = item_codes(item, source)
    entries = Entries(row, codes, np.ones(len(item)), rows, items.rename(None), source)
    return entries if value is None else with_values(entries, value, numerals)


def wide_frame(frame: pd.DataFrame, columns: Columns, numerals: Numerals, source: Source) -> Entries:
    """A frame with a column for each item. Its index labels the rows, unless columns are named to."""
    keys = columns.in_wide(list(frame.columns), source.name)
    if keys:
        row, rows = row_codes([frame.iloc[:, at] for at in keys])
    else:
        row, rows = np.arange(len(frame)), as_index(frame.index, "row")
    others = [at for at in range(frame.shape[1]) if at not in keys]
    if not others:
        raise InputError(f"No column of {source.name} is left to be an item. Check its layout.")
    columns.check_items(frame.columns[others], f"The header of {source.name}")
    records, values = [], []
    for at in others:
        column = frame.iloc[:, at]
        cells = column.to_numpy(float, na_value=np.nan) if _is_real(column) else column.to_numpy(object)
        records.append(np.flatnonzero(pd.Series(cells).ne(0)))
        values.append(cells[records[-1]])
    record = np.concatenate(records)
    item = np.repeat(np.arange(len(others)), [len(part) for part in records])
    source = replace(source, lines=record, unit="position")
    items = item_index(frame.columns[others])
    entries = Entries(row[record], item, np.ones(len(item)), rows, items, source, labels_declared=True)
    return with_values(entries, pd.Series(np.concatenate(values)), numerals)


def matrix_entries(matrix: Any, rows: Iterable[Any] | None, items: Iterable[Any] | None, source: Source) -> Entries:
    """A SciPy sparse matrix or an array. Rows and items without labels are numbered from 0."""
    if isinstance(matrix, pd.DataFrame):
        raise InputError("A frame has labels of its own: use Dataset.from_frame(frame, layout='wide').")
    if not sparse.issparse(matrix):
        try:
            matrix = np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else matrix
            matrix = np.asarray(matrix)
            matrix = matrix.astype(float) if matrix.dtype in (object, np.float16) else matrix
        except (TypeError, ValueError) as error:
            raise InputError(
                "The array is not a table of numbers. For lists of items, use Dataset.from_baskets."
            ) from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "buif":
        raise InputError(
            f"A matrix of rows by items must have 2 dimensions and real numbers, but {source.name} has "
            f"shape {matrix.shape} and type {matrix.dtype}. For lists of items, use Dataset.from_baskets."
        )
    height, width = matrix.shape
    limits.check_size(source.name, rows=height, items=width)
    rows = as_index(range(height) if rows is None else rows, "row")
    items = item_index(range(width) if items is None else items)
    check_shape(matrix.shape, rows, items)
    cells = sparse.coo_array(matrix)
    return Entries(cells.row, cells.col, cells.data.astype(float), rows, items, source, labels_declared=True)


def check_shape(shape: tuple[int, ...], rows: pd.Index, items: pd.Index) -> None:
    """Refuses labels that do not fit a matrix."""
    if shape != (len(rows), len(items)):
        raise InputError(
            f"The matrix has shape {shape}, but there are {counted(len(rows), 'row label')} and "
            f"{counted(len(items), 'item label')}. Give one label for each, or transpose the matrix."
        )


def row_codes(keys: Sequence[pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Each record's row, -1 where a key is missing, and the rows' labels in order of first use."""
    coded = [_codes(key) for key in keys]
    if len(coded) == 1:
        return coded[0]
    complete = np.flatnonzero(np.logical_and.reduce([codes >= 0 for codes, _ in coded]))
    joint = np.zeros(len(complete), dtype=np.int64)
    for codes, labels in coded:
        joint = pd.factorize(joint * len(labels) + codes[complete])[0]
    row = np.full(len(keys[0]), -1)
    row[complete] = joint
    first = complete[np.unique(joint, return_index=True)[1]]
    return row, pd.MultiIndex.from_arrays([labels[codes[first]] for codes, labels in coded])


def item_codes(column: pd.Series, source: Source) -> tuple[np.ndarray, pd.Index]:
    """Each record's item, -1 where it is missing, and the items in order of first use."""
    codes, items = _codes(column)
    if items.inferred_type not in ("string", "integer") and any(map(is_collection, items)):
        raise InputError(f"An item of {source.name} is itself a list. Give each item on its own.")
    return codes, items


def with_values(entries: Entries, column: pd.Series, numerals: Numerals) -> Entries:
    """The entries with their values taken from ``column``, which holds numbers or their texts."""
    if _is_real(column):
        return replace(entries, value=column.to_numpy(float, na_value=np.nan))
    codes, distinct = _factorize(column)
    texts = [str(text) for text in distinct.tolist()]
    values, notes = numerals.parse([*texts, ""], codes, entries.locate)
    return replace(entries, value=values, notes=entries.notes + notes)


def _is_real(column: pd.Series) -> bool:
    return column.dtype.kind in "buif"


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            "A label or value is itself a list. Give each item a record of its own (DataFrame.explode), "
            "or pass the column of lists to Dataset.from_baskets."
        ) from error
    return codes, pd.Index(distinct.tolist(), name=column.name, tupleize_cols=False)


def _codes(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each record's position among the distinct labels, or -1 where the label is missing or empty."""
    codes, labels = _factorize(column)
    if labels.inferred_type in ("string", "mixed", "mixed-integer") and "" in labels:
        empty = labels.get_loc("")
        return np.where(codes == empty, -1, codes - (codes > empty)), labels.delete(empty)
    return codes, labels
