"""Matrices, in memory or as Matrix Market or SciPy's .npz, become entries."""

from __future__ import annotations

import re
import zipfile
from codecs import BOM_UTF8
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import as_index, item_index
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.formats.text import open_text, refusing
from csefe_pyro.reading.table import is_frame


def matrix_entries(matrix: Any, rows: Any, items: Any, source: Source) -> Entries:
    """A SciPy sparse matrix or an array. Rows and items without labels are numbered from 0."""
    if is_frame(matrix):
        raise InputError("A frame has labels of its own: use Dataset.from_frame(frame, layout='wide').")
    if not sparse.issparse(matrix):
        try:
            matrix = np.asarray(np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else matrix)
            matrix = matrix.astype(float) if matrix.dtype in (object, np.float16) else matrix
        except (TypeError, ValueError) as error:
            raise InputError("The array is not a table of numbers. For lists, use Dataset.from_baskets.") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "buif":
        raise InputError(
            f"A matrix of rows by items must have 2 dimensions and real numbers, but {source.name} has "
            f"shape {matrix.shape} and type {matrix.dtype}. For lists of items, use Dataset.from_baskets."
        )
    height, width = matrix.shape
    limits.check_size(source.name, rows=height, items=width)
    rows = as_index(range(height) if rows is None else rows, "row")
    items = item_index(range(width) if items is None else items)
    if matrix.shape != (len(rows), len(items)):
        raise InputError(
            f"The matrix has shape {matrix.shape}, but there are {counted(len(rows), 'row label')} and "
            f"{counted(len(items), 'item label')}. Give one label for each, or transpose the matrix."
        )
    cells = sparse.coo_array(matrix)
    return Entries(cells.row, cells.col, cells.data.astype(float), rows, items, source, labels_declared=True)


def read_matrix_market(path: Path) -> Entries:
    """Rows and items keep the file's own numbers, which start at 1."""
    with refusing(path, "a Matrix Market file"):
        with open_text(path, "latin-1") as text:  # Only comments could tell one encoding from another.
            content = "".join(text.chunks).encode("latin-1").removeprefix(BOM_UTF8).rstrip() + b"\n"
        height, width, cells, *_ = io.mminfo(BytesIO(content))
        limits.check_size(path.name, rows=height, items=width, cells=cells)
        if cells > len(content):
            raise ValueError(f"its header promises {cells:,} entries, and it is too short to hold them")
        # SciPy stops at the first character that it does not expect, and would read 1,5 or an "integer" 1.5
        # as 1, and Fortran's 1.5D+02 as 1.5.
        content = re.sub(rb"(?<=[\d.])[dD](?=[+-]?\d)", b"e", content)
        odd = re.search(rb"(?m)^(?:[ \t\r]*+[+-]?+[\d.]++(?:[eE][+-]?\d++)?+(?=\s))*+[ \t\r]*+[^%\n]", content)
        if odd:
            line = content.count(b"\n", 0, odd.start()) + 1
            raise ValueError(f"line {line} holds something other than numbers with decimal points")
        matrix = io.mmread(BytesIO(re.sub(rb"(?i)\A([^\n]*?)\b(unsigned-)?integer\b", rb"\1real", content)))
    source = Source(path.name, is_file=True)
    entries = matrix_entries(matrix, range(1, height + 1), range(1, width + 1), source)
    return entries.noting("Read as Matrix Market; rows and items are numbered from 1.")


def read_npz(path: Path) -> Entries:
    """What ``scipy.sparse.save_npz`` wrote. Rows and items are numbered from 0."""
    with refusing(path, "a matrix from scipy.sparse.save_npz"):
        with zipfile.ZipFile(path), np.load(path) as archive:
            height, width = map(int, archive["shape"])
        limits.check_size(path.name, rows=height, items=width)
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    entries = matrix_entries(matrix, None, None, Source(path.name, is_file=True))
    return entries.noting("Read as a SciPy sparse matrix; rows and items are numbered from 0.")
