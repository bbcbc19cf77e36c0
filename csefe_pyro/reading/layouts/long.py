"""The long layout: one line for each row and item, with or without a value."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import text_of
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.coding import cell_texts, item_codes, row_codes, with_values
from csefe_pyro.reading.columns import Columns, matches
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.table import Table

_STATUS = "occurrenceStatus"
_EBIRD = ("All Obs Reported", "ALL SPECIES REPORTED")


def entries(table: Table, columns: Columns, numerals: Numerals) -> Entries:
    """An entry for each line. Named levels of a frame's index count as columns."""
    table = table.flat()
    header, roles, source = table.header, columns.in_long(table), table.source
    row, rows = row_codes([table.column(at) for at in roles.row], source)
    item, items = item_codes(table.column(roles.item), source)
    values = "each line counts 1" if roles.value is None else f"values from {shown(header[roles.value])}"
    used = f"Rows from {listed(header[at] for at in roles.row)}; items from {shown(header[roles.item])}; {values}."
    found = Entries(row, item, np.ones(len(item)), rows, items, source, [*table.notes, used], line_rows=row)
    if roles.name is not None:
        found = replace(found, names=_commonest_names(found, table.column(roles.name)))
    if any(matches(header, name) for name in _EBIRD):
        found = found.noting("This is eBird data. `layout='ebird'` keeps only species, on complete checklists.")
    value = pd.Series(found.value) if roles.value is None else table.column(roles.value)
    absent = _absences(table, columns)
    if absent.any():
        value = value.astype(object).mask(absent, 0)
        found = found.noting(f"Took {counted(int(absent.sum()), 'line')} whose {_STATUS} is absent as zero.")
    return with_values(found, value, replace(numerals, semicolons=table.semicolons))


def _absences(table: Table, columns: Columns) -> np.ndarray:
    """The lines of a Darwin Core table that say an item was looked for and not found."""
    at = matches(table.header, _STATUS) or matches(table.header, f"dwc:{_STATUS}")
    if not at or matches(list(columns.where), table.header[at[0]]):
        return np.zeros(len(table.frame), dtype=bool)
    return cell_texts(table.column(at[0])).str.contains(r"(?i)absent$|not[ _]?detected$").to_numpy(bool)


def _commonest_names(found: Entries, column: pd.Series) -> dict[str, str]:
    """Each item's most frequent title, the earliest among equals."""
    pairs = pd.DataFrame({"item": found.item, "title": cell_texts(column).to_numpy()})
    counts = pairs[(pairs["item"] >= 0) & (pairs["title"] != "")].groupby(["item", "title"], sort=False).size()
    labels = found.items.tolist()
    return {text_of(labels[at]): title for at, title in counts.sort_values(ascending=False, kind="stable").index[::-1]}
