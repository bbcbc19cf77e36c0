"""A table, from a file or a frame alike, becomes entries. Each layout has a file."""

from __future__ import annotations

from csefe_pyro.data.columns import Columns
from csefe_pyro.data.entries import Entries
from csefe_pyro.data.layouts import baskets, long, wide
from csefe_pyro.data.numerals import Numerals
from csefe_pyro.data.table import Table
from csefe_pyro.errors import InputError


def entries_of(table: Table, layout: str, columns: Columns, numerals: Numerals, transpose: bool = False) -> Entries:
    """The entries of the lines that ``columns.where`` keeps."""
    if transpose and layout != "wide":
        raise InputError("`transpose=True` is for a wide table or a matrix. Pass `layout='wide'`, or leave it out.")
    table = columns.filtered(table)
    if layout == "wide":
        return wide.entries(table, columns, numerals, transpose)
    return long.entries(table, columns, numerals) if layout == "long" else baskets.entries(table, columns)
