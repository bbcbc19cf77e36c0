"""Writes an answer that comes in pieces as one CSV or Parquet file."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_string_dtype

from csefe_pyro.errors import InputError
from csefe_pyro.storage.files import check_free, whole_file

# A spreadsheet takes a cell that starts with one of these for a formula, or hides the quote.
_UNSAFE_STARTS = ("=", "+", "-", "@", "'")


def check_table(path: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that the table can be written."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot tell a format from {path.name}. End it in .csv or .parquet.")
    check_free(path, overwrite)


def as_text(label: Any) -> Any:
    """A label for a CSV file."""
    return f"'{label}" if isinstance(label, str) and label.lstrip().startswith(_UNSAFE_STARTS) else label


def as_data(label: Any) -> Any:
    """A label for a CSV file that is to be read again. A tab keeps a spreadsheet from running it, and is not read."""
    return label if as_text(label) == label else f"\t{label}"


def write_table(
    path: Path, pieces: Iterable[pd.DataFrame], overwrite: bool, escape: Callable[[Any], Any] = as_text
) -> int:
    """Writes frames that have the same columns, and returns the number of lines."""
    import pyarrow as pa
    from pyarrow import parquet

    lines, writer = 0, None
    with whole_file(path, overwrite) as file, ExitStack() as stack:
        for at, piece in enumerate(pieces):
            texts = [name for name, kind in piece.dtypes.items() if is_string_dtype(kind)]
            if path.suffix.lower() == ".csv":
                safe = piece.assign(**{str(name): piece[name].map(escape) for name in texts})
                safe.to_csv(file, index=False, header=at == 0, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            else:
                table = pa.Table.from_pandas(piece.astype(dict.fromkeys(texts, "string")), preserve_index=False)
                writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
                writer.write_table(table)
            lines += len(piece)
    return lines
