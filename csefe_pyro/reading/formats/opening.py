"""Opens any table file or frame as a Table."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Container
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.formats.baskets import basket_table
from csefe_pyro.reading.formats.headers import table_of
from csefe_pyro.reading.formats.records import Records, split
from csefe_pyro.reading.formats.separators import NAMES, separator
from csefe_pyro.reading.formats.text import COMPRESSIONS, Text, open_text, refusing
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, cell_text, is_frame

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOT_READ = {
    **dict.fromkeys([".zst", ".7z", ".rar", ".tar", ".tgz"], "Unpack it first."),
    ".json": "If each line holds one JSON value, give it the suffix .jsonl. Otherwise export it as CSV.",
    **dict.fromkeys(
        [".npy", ".pkl", ".pickle", ".rda", ".rds", ".rdata", ".h5", ".h5ad", ".feather"],
        "Export it as CSV, or load it in Python and use Dataset.from_frame, from_sparse or from_baskets.",
    ),
}
_DECLARED = {
    "%%matrixmarket": "Matrix Market. Give it the suffix .mtx.",
    "@relation ": "ARFF, which is not read. Export it as CSV.",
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


def open_table(table: Any, options: Options, labels: Container[str] | None = None) -> Table:
    """The table in a frame, or in a file of delimited text, Parquet, Excel or JSON lines.

    A side table comes with the ``labels`` that its lines may start with, which tell its first line from a header.
    """
    if is_frame(table):
        return Table.of_frame(table, Source("the frame"))
    if not isinstance(table, str | os.PathLike):
        raise InputError(f"A table is the path of a file, or a frame, but not a {type(table).__name__}.")
    path, _, sheet = str(table).rpartition("#")
    if Path(path).suffix.lower() in _WORKBOOKS:
        table, options = path, replace(options, sheet=sheet)
    (file, kind), layout = find_file(table), options.layout
    if options.sheet is not None and kind not in _WORKBOOKS:
        raise InputError(f"{file.name} is not a workbook. Leave out `sheet=`.")
    if kind in (".parquet", ".pq"):
        with refusing(file, "a Parquet file"):
            opened = Table.of_frame(pq.read_table(file), Source(file.name, is_file=True))
        how = f"Read as Parquet, in the {layout} layout."
    elif kind in _WORKBOOKS:
        sheet, opened = _sheet(file, kind, options, labels)
        how = f"Read the sheet {shown(sheet)} in the {layout} layout."
    else:
        with open_text(file, options.encoding) as text:
            for line in (line.casefold() for line in text.head[:200] if line.startswith(("%", "@"))):
                for start in filter(line.startswith, _DECLARED):
                    raise InputError(f"{file.name} says that it is {_DECLARED[start]}")
            if kind in (".jsonl", ".ndjson"):
                opened, how = _json_lines(text, layout), f"Read as JSON lines, in the {layout} layout."
            else:
                sep = separator(text, options, labels is not None)
                records = split(file.name, text.chunks, sep)
                opened = replace(_of_records(file.name, records, options, labels), semicolons=sep == ";")
                how = f"Read in the {layout} layout, split on {NAMES.get(sep, repr(sep))}."
    return replace(opened, notes=[how, *opened.notes])


def _of_records(name: str, records: Records, options: Options, labels: Container[str] | None) -> Table:
    if options.layout == "baskets":
        return basket_table(name, records, options)
    return table_of(name, records, options, labels)


def _sheet(file: Path, kind: str, options: Options, labels: Container[str] | None) -> tuple[str, Table]:
    """The name and the table of the chosen sheet, or of the only one that holds anything."""
    # Only in a wide table is an empty cell a zero, and only openpyxl, which is slow, tells it from an error.
    is_wide, sheet = options.layout == "wide", options.sheet
    engine = "openpyxl" if is_wide and kind in _WORKBOOKS[:2] else "calamine"
    with refusing(file, "a workbook"), pd.ExcelFile(file, engine=engine) as book:
        sheets = pd.read_excel(
            book, [sheet] if sheet in book.sheet_names else None, header=None, dtype=object, na_filter=False
        )
    filled = [name for name, frame in sheets.items() if frame.size] or list(sheets)[:1]
    if sheet not in sheets and (sheet is not None or len(filled) != 1):
        way = "`sheet=`" if labels is None else f"a path such as {file.name}#{filled[-1]}"
        raise InputError(f"The sheets of {file.name} are {listed(filled)}. Choose one with {way}.")
    sheet = filled[0] if sheet is None else sheet
    if kind in _WORKBOOKS[:2]:
        _check_worked_out(file, sheet)
    typed = sheets[sheet].loc[:, sheets[sheet].ne("").any().cummax()].to_numpy(object)
    texts, lines = pa.array(map(cell_text, typed.flat), pa.string()), np.arange(len(typed))
    records = Records.of(
        texts, np.arange(typed.size), lines * typed.shape[1], np.full(len(typed), typed.shape[1]), lines + 1
    )
    table = _of_records(file.name, records, options, labels)
    if options.layout == "baskets":
        return sheet, table
    cells, typed = table.frame.to_numpy(object), typed[np.asarray(table.source.lines) - 1, : len(table.header)]
    cells = np.frompyfunc(_number_or, 2, 1)(typed, cells)
    cells[(cells == "") & is_wide & (engine == "calamine")] = np.nan
    return sheet, replace(table, frame=pd.DataFrame(cells, table.frame.index, table.frame.columns, object))


def _number_or(cell: object, text: str) -> float | str:
    """A sheet holds every number as a float, though pandas makes integers of the whole ones."""
    return float(cell) if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) >= 2**53) else text


def _check_worked_out(file: Path, sheet: str) -> None:
    """Refuses formulas that a script wrote. It stores no result, or stores zeros and asks for them to be worked out."""
    with refusing(file, "a workbook"), zipfile.ZipFile(file) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        if not any((b"</f>" if is_stale else b"</f></c>") in part for part in parts):
            return
    from openpyxl import load_workbook

    with closing(load_workbook(file, read_only=True)) as book:
        for cell in (cell for line in book[sheet].iter_rows() for cell in line if cell.data_type == "f"):
            raise InputError(
                f"The cell {cell.coordinate} of {file.name} has a formula that was never worked out. Open the workbook "
                "in a spreadsheet and save it, or write the values themselves."
            )


def _json_lines(text: Text, layout: str | None) -> Table:
    """Objects are the lines of a table. Arrays are baskets, and so are objects from item to value."""
    values = {}
    for number, line in text.lines():
        try:
            values[number] = json.loads(line)
        except ValueError as error:
            raise InputError(f"Line {number} of {text.name} is not JSON. Write one whole value on each.") from error
    records = list(values.values())
    tabular = all(isinstance(record, dict) for record in records)
    if tabular and (layout != "baskets" or any(is_collection(cell) for one in records for cell in one.values())):
        frame = pd.DataFrame(records, dtype=object)
    else:
        frame = pd.DataFrame({"items": pd.Series(records, dtype=object)})
    return Table(frame, Source(text.name, np.array(list(values)), is_file=True))
