"""Matrices without labels: Matrix Market and SciPy's .npz."""

from __future__ import annotations

import codecs
import re
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
from scipy import io, sparse

from csefe_pyro.data import limits
from csefe_pyro.data.source import Source
from csefe_pyro.reading import coding
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.formats.text import open_binary, refusing


def read_matrix_market(path: Path) -> Entries:
    """Rows and items keep the file's own numbers, which start at 1."""
    with refusing(path, "a Matrix Market file"):
        with open_binary(path) as stream:
            content = stream.read().removeprefix(codecs.BOM_UTF8).rstrip() + b"\n"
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
    entries = coding.matrix_entries(matrix, range(1, height + 1), range(1, width + 1), source)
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
    entries = coding.matrix_entries(matrix, None, None, Source(path.name, is_file=True))
    return entries.noting("Read as a SciPy sparse matrix; rows and items are numbered from 0.")
