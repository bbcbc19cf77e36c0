"""Opens any table file or frame as a Table."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.columns import Columns
from csefe_pyro.reading.formats import headers, separators
from csefe_pyro.reading.formats.text import COMPRESSIONS, Text, open_text, refusing
from csefe_pyro.reading.table import Table, is_frame

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOT_READ = {
    **dict.fromkeys([".zst", ".7z", ".rar", ".tar", ".tgz"], "Unpack it first."),
    ".json": "If each line holds one JSON value, give it the suffix .jsonl. Otherwise export it as CSV.",
    **dict.fromkeys(
        [".npy", ".pkl", ".pickle", ".rda", ".rds", ".rdata", ".h5", ".h5ad", ".feather"],
        "Export it as CSV, or load it in Python and use Dataset.from_frame, from_sparse or from_baskets.",
    ),
}


def find_file(path: str | os.PathLike[str]) -> tuple[Path, str]:
    """The file, and the suffix that says what it holds."""
    file = Path(path).expanduser()
    kind = (file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file).suffix.lower()
    if not file.exists():
        raise InputError(f"There is no file {file}. Check the path.")
    if kind in _NOT_READ:
        raise InputError(f"{file.name} is a {kind} file, which is not read. {_NOT_READ[kind]}")
    return file, kind


def open_table(
    table: Any,
    layout: str = "keyed",
    columns: Columns | None = None,
    *,
    sep: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Table:
    """The table in a frame, or in a file of delimited text, Parquet, Excel or JSON lines.

    ``layout`` and ``columns`` serve only to find the header of a text file or a sheet. Beside the layouts
    of data there is ``keyed``, for a table whose first column says what each line describes.
    """
    if is_frame(table):
        return Table.of_frame(table, Source("the frame"))
    (file, kind), columns = find_file(table), columns or Columns()
    if sheet is not None and kind not in _WORKBOOKS:
        raise InputError(f"{file.name} is not a workbook. Leave out `sheet=`.")
    if kind in (".parquet", ".pq"):
        with refusing(file, "a Parquet file"):
            opened = Table.of_frame(pd.read_parquet(file), Source(file.name, is_file=True))
        how = f"Read as Parquet, in the {layout} layout."
    elif kind in _WORKBOOKS:
        sheet, records = _sheet(file, sheet)
        opened = headers.table_of(file.name, iter(records), layout, columns, header)
        how = f"Read the sheet {shown(sheet)} in the {layout} layout."
    else:
        with open_text(file, encoding) as text:
            if kind in (".jsonl", ".ndjson"):
                opened, how = _json_lines(text, layout), f"Read as JSON lines, in the {layout} layout."
            else:
                sep = _separator(text, text.declared_sep if sep is None else sep, layout, columns)
                opened = headers.table_of(text.name, text.records(sep), layout, columns, header)
                opened = replace(opened, semicolons=sep == ";")
                how = f"Read in the {layout} layout, split on {separators.name(sep)}."
    return replace(opened, notes=[how, *opened.notes])


def _separator(text: Text, sep: str | None, layout: str, columns: Columns) -> str:
    if text.starts_with("%%MatrixMarket"):
        raise InputError(f"Line 1 of {text.name} says it is Matrix Market. Give it the suffix .mtx.")
    if sep is not None:
        return separators.given(sep)
    for sep in separators.DETECTED if layout == "long" else ():
        if headers.naming(text.sample(sep), columns) is not None:
            return sep
    return {"baskets": separators.of_baskets, "keyed": separators.of_names}.get(layout, separators.of_table)(text)


def _sheet(file: Path, sheet: str | None) -> tuple[str, list[tuple[int, list[str]]]]:
    """The name and the lines of the chosen sheet, or of the only one that holds anything."""
    with refusing(file, "a workbook", CalamineError):
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    filled = [name for name, frame in sheets.items() if frame.size] or list(sheets)[:1]
    if sheet not in sheets and (sheet is not None or len(filled) != 1):
        raise InputError(f"The sheets of {file.name} are {listed(filled)}. Choose one with `sheet=`.")
    sheet = filled[0] if sheet is None else sheet
    frame = sheets[sheet].loc[:, sheets[sheet].ne("").any().cummax()]
    lines = ([cell.strip() for cell in cells] for cells in frame.to_numpy(object).tolist())
    return sheet, [(number, cells) for number, cells in enumerate(lines, 1) if any(cells)]


def _json_lines(text: Text, layout: str) -> Table:
    """Objects are the lines of a table. Arrays are baskets, and so are objects from item to value."""
    values = {}
    for number, line in text.lines():
        try:
            values[number] = json.loads(line)
        except ValueError as error:
            raise InputError(
                f"Line {number} of {text.name} is not JSON. Write one whole value on each line."
            ) from error
    records = list(values.values())
    tabular = all(isinstance(record, dict) for record in records)
    if tabular and (layout != "baskets" or any(is_collection(cell) for one in records for cell in one.values())):
        frame = pd.DataFrame(records, dtype=object)
    else:
        frame = pd.DataFrame({"items": pd.Series(records, dtype=object)})
    return Table(frame, Source(text.name, np.array(list(values)), is_file=True))
