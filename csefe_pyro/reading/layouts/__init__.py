"""A table, from a file or a frame alike, becomes entries. Each layout has a file."""

from __future__ import annotations

from csefe_pyro.errors import InputError
from csefe_pyro.reading.columns import Columns
from csefe_pyro.reading.describing import Description
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.layouts import baskets, long, wide
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.table import Table


def entries_of(
    table: Table,
    layout: str,
    columns: Columns,
    numerals: Numerals,
    transpose: bool = False,
    description: Description | None = None,
) -> Entries:
    """The entries of the lines that ``columns.where`` keeps, with the facts that an opened ``description`` names."""
    if transpose and layout != "wide":
        raise InputError("`transpose=True` is for a wide table or a matrix. Pass `layout='wide'`, or leave it out.")
    description = description or Description()
    table, columns = columns.filtered(table), description.setting_aside(columns)
    if layout == "wide":
        found = wide.entries(table, columns, numerals, transpose)
    else:
        found = long.entries(table, columns, numerals) if layout == "long" else baskets.entries(table, columns)
    return description.applied(found, table, numerals)
