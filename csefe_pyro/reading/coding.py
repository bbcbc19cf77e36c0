"""Turns columns of labels into positions and columns of values into numbers, and a matrix into entries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import as_index, is_collection, item_index, text_of
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.table import is_frame

_WRITTEN_LIST = re.compile(r"""\[['"].*|\[\d+(,? \d+|,\d+)+\]|\(('.*'|\d+), .*\)""")


def matrix_entries(matrix: Any, rows: Iterable[Any] | None, items: Iterable[Any] | None, source: Source) -> Entries:
    """A SciPy sparse matrix or an array. Rows and items without labels are numbered from 0."""
    if is_frame(matrix):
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


def row_codes(keys: Sequence[pd.Series], source: Source) -> tuple[np.ndarray, pd.Index]:
    """Each record's row, -1 where a key is missing, and the rows' labels in order of first use."""
    coded = [_codes(key, source) for key in keys]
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
    codes, items = _codes(column, source)
    for at, label in enumerate(items.tolist()):
        if is_collection(label) or (isinstance(label, str) and _WRITTEN_LIST.fullmatch(label)):
            raise InputError(
                f"The item {shown(label)} at {source.place(int((codes == at).argmax()))} is itself a list. Give each "
                "item a line of its own, or read a frame, Parquet or JSON lines of lists with `layout='baskets'`."
            )
    return codes, items.rename(None)


def cell_texts(column: pd.Series) -> pd.Series:
    """The text of each cell without the spaces around it, and '' where it is missing."""
    codes, distinct = _factorize(column)
    return pd.Series(np.array([*(text_of(cell).strip() for cell in distinct), ""], dtype=object)[codes], dtype=object)


def with_values(entries: Entries, column: pd.Series, numerals: Numerals) -> Entries:
    """The entries with their values taken from ``column``, which holds numbers or their texts."""
    if _is_real(column):
        return replace(entries, value=column.to_numpy(float, na_value=np.nan))
    codes, distinct = _factorize(column)
    if all(isinstance(value, int | float) for value in distinct.tolist()):
        return replace(entries, value=np.append(distinct.to_numpy(float), np.nan)[codes])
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
            "or read the column of lists with `layout='baskets'`."
        ) from error
    return codes, pd.Index(distinct.tolist(), name=column.name, tupleize_cols=False)


def _codes(column: pd.Series, source: Source) -> tuple[np.ndarray, pd.Index]:
    """Each record's position among the distinct labels, or -1 where the label is missing or empty."""
    codes, labels = _factorize(column)
    for at, label in enumerate(labels.tolist() if source.unit == "line" and source.lines is not None else ()):
        if isinstance(label, str) and "\n" in label:
            raise InputError(
                f"The field {shown(label)} at {source.place(int((codes == at).argmax()))} runs over several "
                "lines. Close its quote, or take the line break out."
            )
    if labels.inferred_type in ("string", "mixed", "mixed-integer") and "" in labels:
        empty = labels.get_loc("")
        return np.where(codes == empty, -1, codes - (codes > empty)), labels.delete(empty)
    return codes, labels
