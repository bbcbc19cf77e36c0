"""Finds the columns that the user named, in a header or a frame."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from csefe_pyro.data.phrases import listed, shown
from csefe_pyro.errors import InputError

NO_COLUMN = "none"
_ROW_NAME = re.compile(
    r"|unnamed: 0|(.*[ _.])?id|(row|index|name|site|plot|sample|survey|checklist|station|transect|quadrat"
    r"|user|customer|household|basket|trip|order|invoice|transaction|doc|document)"
    r"s?[ _.]?(id|no|number|names?)?",
    re.IGNORECASE,
)
_ROW_FACTS = frozenset(["year", "month", "day", "visit", "lat", "latitude", "lon", "longitude", "elevation"])


@dataclass(frozen=True)
class Columns:
    """The columns that were named for the row, the item and the value, if any were."""

    row: tuple[Hashable, ...] = ()
    item: Hashable = None
    value: Hashable = None

    @classmethod
    def of(cls, row: Hashable | Sequence[Hashable], item: Hashable, value: Hashable) -> Columns:
        """Takes ``row`` as one name or as several."""
        several = row if isinstance(row, list | tuple) else [] if row is None else [row]
        return cls(tuple(several), item, value)

    @property
    def keys(self) -> list[Hashable]:
        """The names of a long table's row columns, then of its item column."""
        return [*(self.row or ["row"]), "item" if self.item is None else self.item]

    def in_long(self, header: Sequence[Hashable], name: str) -> tuple[list[int], int, int | None]:
        """The positions of the row columns, the item column and, if there is one, the value column."""
        *rows, item = (find(header, key, name) for key in self.keys)
        others = [column for at, column in enumerate(header) if at not in (*rows, item) and column != ""]
        value = None
        if self.value is not None:
            value = None if self.value == NO_COLUMN else find(header, self.value, name)
        elif matches(others, "value"):
            value = find(header, "value", name)
        elif others and not self.row and self.item is None:
            raise InputError(
                f"No column of {name} is called 'value', but it has {listed(others)}. Name the column "
                f"of values with --value, or count each line as 1 with --value {NO_COLUMN}."
            )
        if len({*rows, item, value}) < len(rows) + 2:
            raise InputError("--row, --item and --value must each name a different column.")
        return rows, item, value

    def in_wide(self, header: Sequence[Hashable], name: str) -> list[int]:
        """The positions of the columns that were named to label the rows."""
        if self.item is not None or self.value is not None:
            raise InputError("In the wide layout each column is an item. Leave out --item and --value.")
        return [] if self.row == (NO_COLUMN,) else [find(header, key, name) for key in self.row]

    def check_items(self, header: Iterable[Hashable], where: str) -> None:
        """Refuses a wide table's items that sound like facts of its rows, unless the row's columns were named."""
        facts = [name for name in map(str, header) if name and (names_rows(name) or name.casefold() in _ROW_FACTS)]
        if facts and not self.row:
            raise InputError(
                f"{where} has {listed(facts)}, which may describe the rows or be items. "
                f"Name each column that is not an item with --row, or pass --row {NO_COLUMN}."
            )


def names_rows(field: str) -> bool:
    """Whether a header's field is blank, or a usual name for a column of row labels."""
    return _ROW_NAME.fullmatch(field) is not None


def matches(header: Sequence[Hashable], key: Hashable) -> list[int]:
    """The columns called exactly ``key``, or failing that, so called in another case or spacing."""
    exact = [at for at, column in enumerate(header) if column == key]
    return exact or [at for at, column in enumerate(header) if _folded(column) == _folded(key)]


def find(header: Sequence[Hashable], key: Hashable, name: str) -> int:
    """The position of the column called ``key``, or failing that, numbered ``key`` from 1."""
    found = matches(header, key)
    if len(found) > 1:
        numbers = " and ".join(str(at + 1) for at in found)
        raise InputError(f"Columns {numbers} of {name} are each called {shown(key)}. Give one by its number.")
    if found:
        return found[0]
    if str(key).isdecimal() and 1 <= int(str(key)) <= len(header):
        return int(str(key)) - 1
    raise InputError(
        f"No column of {name} is called {shown(key)}; it has {listed(header, most=60)}. Name the columns "
        "with --row, --item and --value, or pass --layout wide if each column is an item "
        "(in Python: row=, item=, value=, layout=)."
    )


def describe(header: Sequence[Hashable], rows: Sequence[int], item: int, value: int | None) -> str:
    """The note on which columns of a long table were used."""
    values = "each line counts 1" if value is None else f"values from {shown(header[value])}"
    return f"Rows from {listed(header[at] for at in rows)}; items from {shown(header[item])}; {values}."


def _folded(column: Hashable) -> str:
    return " ".join(str(column).replace("_", " ").casefold().split())
