"""The largest data that the library takes. Input past a limit is refused before memory is spent on it."""

from csefe_pyro.errors import InputError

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
