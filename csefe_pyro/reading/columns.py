"""The one place where a table's columns get their roles."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from csefe_pyro.data.catalogue import several, text_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.coding import cell_texts
from csefe_pyro.reading.table import Table

NO_COLUMN = "none"
_ROW_NAME = re.compile(
    r"|unnamed: 0|(.*[ _.])?id|(row|index|name|site|plot|sample|survey|checklist|station|transect|quadrat"
    r"|user|customer|household|basket|trip|order|invoice|transaction|doc|document)"
    r"s?[ _.]?(id|no|number|names?)?",
    re.IGNORECASE,
)
_ITEM_NAME = re.compile(r"#?(species|taxon|taxa|otu|asv|item|product|term|word)s?[ _.]?(id|names?)?", re.IGNORECASE)
_ROW_FACTS = frozenset(
    ["year", "month", "day", "visit", "lat", "latitude", "lon", "longitude", "elevation", "label", "group", "numotus"]
)
_LEAST_UNIX_TIME = 10**8

Names = Hashable | Sequence[Hashable]


@dataclass(frozen=True)
class Roles:
    """The positions of a long table's columns."""

    row: list[int]
    item: int
    value: int | None
    name: int | None


@dataclass(frozen=True)
class Columns:
    """The columns that were named for each role, if any were."""

    row: tuple[Hashable, ...] = ()
    item: Hashable = None
    value: Hashable = None
    name: Hashable = None
    drop: tuple[Hashable, ...] = ()
    where: Mapping[Hashable, list[str]] = field(default_factory=dict)
    """For each of these columns, the texts of the lines to keep."""

    @classmethod
    def of(
        cls, row: Names, item: Hashable, value: Hashable, name: Hashable, drop: Names, where: Mapping[Any, Any] | None
    ) -> Columns:
        """Takes ``row``, ``drop`` and each value of ``where`` as one or as several."""
        if not isinstance(where, Mapping | None):
            raise InputError(f"`where=` takes a dict from a column to the value to keep, not {where!r}.")
        wanted = {column: list(map(text_of, several(kept))) for column, kept in (where or {}).items()}
        return cls(several(row), item, value, name, several(drop), wanted)

    @property
    def keys(self) -> list[Hashable]:
        """The names of a long table's row columns, then of its item column."""
        return [*(self.row or ["row"]), "item" if self.item is None else self.item]

    def filtered(self, table: Table) -> Table:
        """The lines that ``where`` keeps."""
        for key, wanted in self.where.items():
            flat = table.flat()
            cells = cell_texts(flat.column(find(flat.header, key, table.source.name)))
            kept = cells.isin(wanted).to_numpy()
            for absent in [text for text in wanted if not (cells == text).any()][:1]:
                raise InputError(
                    f"No line of {table.source.name} has {shown(absent)} under {shown(key)}; "
                    f"they have {listed(cells.unique())}. Check `where=`."
                )
            lines = f"{kept.sum():,} of {counted(len(kept), 'line')}"
            table = table.take(kept, f"Kept {lines}, where {shown(key)} is {' or '.join(map(shown, wanted))}.")
        return table

    def in_long(self, table: Table) -> Roles:
        """The roles by name, or without a header, as columns 1, 2 and 3 unless others are chosen."""
        header, name = table.header, table.source.name
        chosen = self if table.headed else self._by_position(table)
        *rows, item = (find(header, key, name) for key in chosen.keys)
        title = None if self.name is None else find(header, self.name, name)
        others = [header[at] for at in self._others(table) if at not in (*rows, item, title) and header[at] != ""]
        value = None
        if chosen.value is not None:
            value = None if chosen.value == NO_COLUMN else find(header, chosen.value, name)
        elif matches(others, "value"):
            value = find(header, "value", name)
        elif others and not self.row and self.item is None:
            raise InputError(
                f"No column of {name} is called 'value', but it has {listed(others)}. Name the column "
                f"of values with `value=`, or count each line as 1 with `value={NO_COLUMN!r}`."
            )
        if len({*rows, item, value}) < len(rows) + 2:
            raise InputError("`row=`, `item=` and `value=` must each name a different column.")
        return Roles(rows, item, value, title)

    def in_wide(self, table: Table, transpose: bool) -> tuple[list[int], list[int]]:
        """The positions of the columns that were named to label the lines, and of those with no role."""
        if (self.item is not None and not transpose) or self.value is not None or self.name is not None:
            raise InputError("In the wide layout each column is an item. Leave out `item=`, `value=` and `name=`.")
        keys = self._rows(table) if self.item is None else [find(table.header, self.item, table.source.name)]
        if transpose and len(keys) > 1:
            raise InputError("One column labels the items. Name it with `item=`, and others with `drop_columns=`.")
        return keys, [at for at in self._others(table) if at not in keys]

    def in_baskets(self, table: Table) -> tuple[list[int], list[int]]:
        """The positions of the columns that were named to label the rows, and of those that may hold items."""
        if self.value is not None or self.name is not None:
            raise InputError("The baskets layout has only items. Leave out `value=` and `name=`.")
        keys = self._rows(table)
        others = self._others(table) if self.item is None else [find(table.header, self.item, table.source.name)]
        return keys, [at for at in others if at not in keys]

    def check_items(self, header: Iterable[Hashable], name: str) -> None:
        """Refuses a wide table's items that sound like facts of its rows, unless the row's columns were named."""
        facts = [head for head in map(str, header) if names_rows(head) or head.casefold() in _ROW_FACTS]
        # No count table has an item called numOtus, which mothur writes before the counts.
        if (facts and not self.row) or ("numOtus" in facts and self.row != (NO_COLUMN,)):
            raise InputError(
                f"The header of {name} has {listed(facts)}, which may describe the rows or be items. Name each "
                f"column that is not an item with `row=` or `drop_columns=`, or pass `row={NO_COLUMN!r}`."
            )

    def _rows(self, table: Table) -> list[int]:
        return [] if self.row == (NO_COLUMN,) else [find(table.header, key, table.source.name) for key in self.row]

    def _others(self, table: Table) -> list[int]:
        """The columns that are neither dropped nor used to choose lines."""
        header, levels = table.header, table.frame.index.names
        aside = {find(header, key, table.source.name) for key in [*self.drop, *self.where] if key not in levels}
        return [at for at in range(len(header)) if at not in aside]

    def _by_position(self, table: Table) -> Columns:
        """A fourth column is passed over only if it is a time, as in MovieLens. Otherwise it could be the value."""
        row, item = self.row or ("1",), "2" if self.item is None else self.item
        if self.value is not None:
            return replace(self, row=row, item=item)
        top = table.frame.iloc[:1000]
        filled = [at for at in self._others(table) if top.iloc[:, at].ne("").any()]
        spare = [str(at + 1) for at in filled if str(at + 1) not in map(str, [*row, item, self.name])]
        if spare == ["3", "4"] and (pd.to_numeric(top.iloc[:, 3], errors="coerce") >= _LEAST_UNIX_TIME).all():
            spare = ["3"]
        if spare and filled[-1] > 2 and spare != ["3"]:
            raise InputError(
                f"There is no header to say what the columns hold at {table.source.place(0)}: {listed(top.iloc[0])}. "
                f"Name them by number, such as `row=1`, `item=2` and `value={spare[-1]}` (or `value={NO_COLUMN!r}`), "
                "or pass `layout='wide'` or `layout='baskets'`."
            )
        return replace(self, row=row, item=item, value="3" if spare == ["3"] else NO_COLUMN)


def names_items(head: str) -> bool:
    """Whether a header's field is a usual name for a column of items."""
    return _ITEM_NAME.fullmatch(head) is not None


def names_rows(head: str) -> bool:
    """Whether a header's field is blank, or a usual name for a column of row labels."""
    return _ROW_NAME.fullmatch(head) is not None


def matches(header: Sequence[Hashable], key: Hashable) -> list[int]:
    """The columns called exactly ``key``, or failing that, so called in another case or spacing."""
    exact = [at for at, column in enumerate(header) if column == key]
    return exact or [at for at, column in enumerate(header) if _folded(column) == _folded(key)]


class NoSuchColumnError(InputError):
    """``key`` is the column that was asked for."""

    def __init__(self, message: str, key: Hashable = None) -> None:
        super().__init__(message)
        self.key = key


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
    raise NoSuchColumnError(
        f"No column of {name} is called {shown(key)}; it has {listed(header, most=60)}. Name the columns "
        "with `row=`, `item=` and `value=`, or pass `layout='wide'` if each column is an item, "
        "or `layout='baskets'` if each line lists items.",
        key,
    )


def _folded(column: Hashable) -> str:
    return " ".join(str(column).replace("_", " ").casefold().split())
