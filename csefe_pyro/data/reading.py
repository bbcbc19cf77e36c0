"""Reads a file into a Dataset."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from csefe_pyro.data.columns import Columns
from csefe_pyro.data.dataset import Dataset, from_entries
from csefe_pyro.data.entries import Entries, Rules, check_choice
from csefe_pyro.data.formats import baskets, binary, long, separators, wide
from csefe_pyro.data.formats.text import COMPRESSIONS, Text, open_text
from csefe_pyro.data.numerals import Numerals
from csefe_pyro.data.phrases import listed
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.errors import InputError

_MOST_COMPARED = 200_000
_NOT_READ = {
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "Save the sheet as CSV."),
    **dict.fromkeys([".zst", ".7z", ".rar", ".tar", ".tgz"], "Unpack it first."),
    **dict.fromkeys(
        [".json", ".jsonl", ".npy", ".pkl", ".pickle", ".rda", ".rds", ".rdata", ".h5", ".h5ad", ".feather"],
        "Export it as CSV, or load it in Python and use Dataset.from_frame, from_sparse or from_baskets.",
    ),
}


def read(
    path: str | os.PathLike[str],
    *,
    layout: str | None = None,
    row: str | int | Sequence[str | int] | None = None,
    item: str | int | None = None,
    value: str | int | None = None,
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
) -> Dataset:
    """Reads delimited text (plain, .gz, .bz2, .xz or .zip), Matrix Market, SciPy's .npz or Parquet.

    Args:
        layout: ``long`` (a line for each row and item; the default), ``wide`` (a column for each item)
            or ``baskets`` (a line for each row).
        row, item, value: columns, by name or by number from 1. Several columns may identify a row.
            They default to those called row, item and value, or without a header to the first three.
            With no value column, or ``value="none"``, each line counts 1.
        sep: the separator, or ``space`` or ``tab``. Commas, semicolons, tabs and ``::`` are detected.
        header: whether the table starts with one, where the file does not show it.
        decimal: the decimal mark, ``.`` or ``,``, where the values do not show it.
        encoding: the text encoding. It is never guessed.
        duplicates: ``sum``, ``last``, ``max`` or ``error``, for a repeated row and item.
        negative: ``error`` or ``drop``, for negative values such as returns.
        missing: ``error`` or ``drop``, for an entry that lacks its row, item or value.
        uncounted: the value of an ``X``, which eBird writes for a species present but not counted.

    The remaining options are those of ``Dataset.prepare``.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"read takes the path of a file, not a {type(path).__name__}. "
            "For data in memory, use Dataset.from_frame, from_sparse or from_baskets."
        )
    check_choice("layout", layout, [None, "long", "wide", "baskets"])
    rules, numerals = Rules(duplicates, negative, missing), Numerals(decimal, uncounted)
    steps = Preparation(min_value, shift, cap, presence, min_item_rows, min_row_items)
    columns = Columns.of(row, item, value)
    options = {
        "layout": layout,
        "row": list(columns.row) or None,
        "item": item,
        "value": value,
        "sep": sep,
        "header": header,
        "decimal": decimal,
        "encoding": None if encoding == "utf-8" else encoding,
        "duplicates": None if duplicates == "sum" else duplicates,
        "negative": None if negative == "error" else negative,
        "missing": None if missing == "error" else missing,
        "uncounted": None if uncounted is None else float(uncounted),
    }
    file = Path(path).expanduser()
    kind = (file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file).suffix.lower()
    if not file.exists():
        raise InputError(f"There is no file {file}. Check the path.")
    if kind in _NOT_READ:
        raise InputError(f"{file.name} is a {kind} file, which is not read. {_NOT_READ[kind]}")
    try:
        if kind in (".mtx", ".mm"):
            entries = binary.read_matrix_market(file)
        elif kind == ".npz":
            entries = binary.read_npz(file)
        elif kind in (".parquet", ".pq"):
            entries = binary.read_parquet(file, layout or "long", columns, numerals)
        else:
            with open_text(file, encoding) as text:
                entries = _read_text(text, layout or "long", sep, columns, header, numerals)
        return from_entries(entries, rules, steps, {name: v for name, v in options.items() if v is not None})
    except MemoryError as error:
        raise InputError(f"{file.name} does not fit in memory. Read a part of it, or free some.") from error


def _read_text(
    text: Text, layout: str, sep: str | None, columns: Columns, header: bool | None, numerals: Numerals
) -> Entries:
    if text.starts_with("%%MatrixMarket"):
        raise InputError(f"Line 1 of {text.name} says it is Matrix Market. Give it the suffix .mtx.")
    sep = text.declared_sep if sep is None else sep
    if sep is not None:
        sep = separators.given(sep)
    elif layout == "long":
        sep = long.separator(text, columns)
    else:
        sep = separators.of_table(text) if layout == "wide" else separators.of_baskets(text)
    if layout == "baskets":
        entries = baskets.read_baskets(text, sep, columns, header)
    else:
        read_table = long.read_long if layout == "long" else wide.read_wide
        entries = read_table(text, sep, columns, header, replace(numerals, semicolons=sep == ";"))
    how = f"Read in the {layout} layout, split on {separators.name(sep)}."
    return replace(entries, notes=[how, *entries.notes, *_near_twins(entries.items)])


def _near_twins(items: pd.Index) -> list[str]:
    """The note on items that are kept apart though they may well be one."""
    seen: dict[str, str] = {}
    for label in items[:_MOST_COMPARED].tolist():
        twin = seen.setdefault(" ".join(label.casefold().split()), label)
        if twin != label:
            return [f"Items that differ only in letter case or spacing stay apart, such as {listed([twin, label])}."]
    return []
