"""The largest data that the library takes. Input past a limit is refused before memory is spent on it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import shown

MAX_ITEMS = 10_000_000
MAX_ROWS = 100_000_000
MAX_CELLS = 2**31 - 1
MAX_ROW_ITEMS = 100_000
MAX_LINE_CHARACTERS = 2**25
# Training is in float32, which holds every whole number up to 2**24 and rounds tiny ones to zero.
MAX_VALUE = 2**24
MIN_VALUE = 1e-30


def check_size(name: str, *, rows: int = 0, items: int = 0, cells: int = 0) -> None:
    """Refuses data called ``name`` that has too many rows, items or stored cells."""
    sizes = [(rows, MAX_ROWS, "rows"), (items, MAX_ITEMS, "items"), (cells, MAX_CELLS, "cells")]
    for count, limit, what in sizes:
        if count > limit:
            raise InputError(
                f"There are {count:,} {what} in {name}, and the limit is {limit:,}. "
                f"Check that rows and items are the right way round, or keep fewer {what}."
            )


def check_cells(matrix: sparse.csr_array, locate: Callable[[int], str], rows: pd.Index, name: str) -> None:
    """Refuses a value or a row that is past its limit. ``locate`` describes a position in ``matrix.data``."""
    values, lengths = abs(matrix.data), np.diff(matrix.indptr)
    for cell in np.flatnonzero(values > MAX_VALUE)[:1]:
        raise InputError(
            f"The value {values[cell]:.15g} at {locate(cell)} is above the limit of {MAX_VALUE:,}. "
            "Check that `value=` names the right column, or use `cap=` or `presence=True`."
        )
    for cell in np.flatnonzero(values < MIN_VALUE)[:1]:
        raise InputError(
            f"The value {values[cell]:g} at {locate(cell)} is below the limit of {MIN_VALUE:g}. "
            "Scale the values up, or drop it with `min_value=`."
        )
    for row in np.flatnonzero(lengths > MAX_ROW_ITEMS)[:1]:
        raise InputError(
            f"Row {shown(rows[row])} of {name} has {lengths[row]:,} items, and the limit is {MAX_ROW_ITEMS:,}. Check "
            "that `row=` names the right column, divide the row with a second `row=`, or drop it with `max_row_items=`."
        )
