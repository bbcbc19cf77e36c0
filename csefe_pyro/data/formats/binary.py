"""Files that need no splitting: Matrix Market, SciPy's .npz and Parquet."""

from __future__ import annotations

import codecs
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import io, sparse

from csefe_pyro.data import limits, objects
from csefe_pyro.data.columns import Columns
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.formats.text import DAMAGED, open_binary
from csefe_pyro.data.numerals import Numerals
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError


def read_matrix_market(path: Path) -> Entries:
    """Rows and items keep the file's own numbers, which start at 1."""
    with _reading(path, "a Matrix Market file"):
        with open_binary(path) as stream:
            content = stream.read().removeprefix(codecs.BOM_UTF8).rstrip() + b"\n"
        height, width, cells, *_ = io.mminfo(BytesIO(content))
        limits.check_size(path.name, rows=height, items=width, cells=cells)
        if cells > len(content):
            raise ValueError(f"its header promises {cells:,} entries, and it is too short to hold them")
        # SciPy stops at the first character that it does not expect, and would read 1,5 or an "integer"
        # 1.5 as 1.
        comma = re.search(rb"^[^%\n,]*,", content, re.MULTILINE)
        if comma:
            line = content.count(b"\n", 0, comma.start()) + 1
            raise ValueError(f"line {line} has a comma, and the format takes only decimal points")
        matrix = io.mmread(BytesIO(re.sub(rb"(?i)\A([^\n]*)\binteger\b", rb"\1real", content)))
    source = Source(path.name, is_file=True)
    entries = objects.matrix_entries(matrix, range(1, height + 1), range(1, width + 1), source)
    return entries.noting("Read as Matrix Market; rows and items are numbered from 1.")


def read_npz(path: Path) -> Entries:
    """What ``scipy.sparse.save_npz`` wrote. Rows and items are numbered from 0."""
    with _reading(path, "a matrix from scipy.sparse.save_npz"):
        with zipfile.ZipFile(path), np.load(path) as archive:
            height, width = map(int, archive["shape"])
        limits.check_size(path.name, rows=height, items=width)
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    entries = objects.matrix_entries(matrix, None, None, Source(path.name, is_file=True))
    return entries.noting("Read as a SciPy sparse matrix; rows and items are numbered from 0.")


def read_parquet(path: Path, layout: str, columns: Columns, numerals: Numerals) -> Entries:
    """A long or wide frame."""
    if layout == "baskets":
        raise InputError(
            "Parquet is read in the long or the wide layout. "
            "For a column of lists, load the frame and pass that column to Dataset.from_baskets."
        )
    with _reading(path, "a Parquet file"):
        frame = pd.read_parquet(path)
    convert = objects.long_frame if layout == "long" else objects.wide_frame
    entries = convert(frame, columns, numerals, Source(path.name, is_file=True))
    return replace(entries, notes=[f"Read as Parquet, in the {layout} layout.", *entries.notes])


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """Turns a library's complaint about the file into one refusal."""
    try:
        yield
    except InputError:
        raise
    except (*DAMAGED, ValueError, KeyError, TypeError, OverflowError, NotImplementedError) as error:
        cause = str(error).rstrip(".")
        raise InputError(f"Cannot read {path} as {kind}: {cause}. Export it again, or as CSV.") from error
