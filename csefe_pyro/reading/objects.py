"""Frames, matrices and baskets in memory become data sets. ``Dataset`` offers these as its methods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.reading.baskets import basket_entries
from csefe_pyro.reading.coding import matrix_entries
from csefe_pyro.reading.columns import Columns
from csefe_pyro.reading.describing import Description
from csefe_pyro.reading.entries import Entries, Rules, check_choice, from_entries
from csefe_pyro.reading.layouts import entries_of
from csefe_pyro.reading.numerals import Numerals
from csefe_pyro.reading.table import Table, is_frame


def from_frame(frame: Any, layout: str, **options: Any) -> Dataset:
    """See ``Dataset.from_frame``."""
    check_choice("layout", layout, ["long", "wide", "baskets"])
    if not is_frame(frame):
        raise InputError(f"from_frame takes a frame of pandas, polars or Arrow, not a {type(frame).__name__}.")
    columns = Columns.of(*(options.pop(key, None) for key in ("row", "item", "value", "name", "drop_columns", "where")))
    rules = Rules(*map(options.pop, ("duplicates", "negative", "missing")))
    numerals, transpose = Numerals(None, options.pop("uncounted")), options.pop("transpose", False)
    table, about = Table.of_frame(frame, Source("the frame")), Description(**options).opened()
    return from_entries(entries_of(table, layout, columns, numerals, transpose, about), rules)


def of_matrix(matrix: Any, rows: Any, items: Any) -> Dataset:
    """What ``Dataset(matrix, rows, items)`` holds. Unlike the others, it may be empty."""
    return Rules("sum").settle(matrix_entries(matrix, rows, items, Source("the matrix"))).dataset()


def from_sparse(matrix: Any, rows: Any, items: Any, *rules: Any) -> Dataset:
    """See ``Dataset.from_sparse``."""
    return from_entries(matrix_entries(matrix, rows, items, Source("the matrix")), Rules(*rules))


def from_baskets(baskets: Any, rows: Any, *rules: Any) -> Dataset:
    """See ``Dataset.from_baskets``."""
    return from_entries(basket_entries(baskets, rows), Rules(*rules))


def described(data: Dataset, source: Source, options: Mapping[str, Any]) -> Dataset:
    """See ``Dataset.describe``."""
    cells = data.matrix.tocoo()
    entries = Entries(
        cells.row, cells.col, cells.data, data.rows, data.items, source, data.notes, True, data.names, data.facts
    )
    found = Rules().settle(Description(**options).opened().applied(entries)).dataset()
    found.reading = dict(data.reading)
    return found
