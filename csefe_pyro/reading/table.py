"""What every file and frame is turned into, and how its columns are found by their names."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import is_collection, text_of
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown

names_rows = re.compile(
    r"|unnamed: 0|(.*[ _.])?id|(row|index|name|site|plot|sample|survey|checklist|station|transect|quadrat"
    r"|user|customer|household|basket|trip|order|invoice|transaction|doc|document)s?[ _.]?(id|no|number|names?)?",
    re.IGNORECASE,
).fullmatch
"""Whether a heading is blank, or a usual name for a column of row labels."""
names_items = re.compile(r"(?i)#?(species|taxon|taxa|otu|asv|item|product|term|word)s?[ _.]?(id|names?)?").fullmatch
"""Whether a heading is a usual name for a column of items."""


class NoSuchColumnError(InputError):
    """``key`` is the column that was asked for."""

    def __init__(self, message: str, key: Hashable = None) -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True, eq=False)
class Table:
    """A pandas frame that knows where each of its lines came from."""

    frame: pd.DataFrame
    source: Source
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    """Whether the columns have names of their own, rather than the numbers '1', '2'..."""
    semicolons: bool = False
    """Whether the cells stood between semicolons, where a comma is a decimal mark by custom."""

    @classmethod
    def of_frame(cls, frame: Any, source: Source) -> Table:
        """The table of a frame of pandas, polars or Arrow. The frame itself is only ever read."""
        limits.check_size(source.name, items=len(frame.columns))
        if not isinstance(frame, pd.DataFrame):
            frame = (frame if hasattr(frame, "to_pandas") else pa.table(frame)).to_pandas(integer_object_nulls=True)
        return cls(frame, replace(source, lines=np.arange(len(frame)), unit="position"))

    @cached_property
    def header(self) -> list[Any]:
        """The names of the columns."""
        return self.frame.columns.tolist()

    def find(self, key: Hashable) -> int:
        """The position of the column called ``key``, or failing that, numbered ``key`` from 1."""
        found, name = matches(self.header, key), self.source.name
        if len(found) > 1:
            numbers = " and ".join(str(at + 1) for at in found)
            raise InputError(f"Columns {numbers} of {name} are each called {shown(key)}. Give one by its number.")
        if found or (str(key).isdecimal() and 1 <= int(str(key)) <= len(self.header)):
            return found[0] if found else int(str(key)) - 1
        raise NoSuchColumnError(f"No column of {name} is called {shown(key)}; it has {listed(self.header, 60)}.", key)

    def column(self, at: int) -> pd.Series:
        """The column at a position. Names may repeat."""
        return self.frame.iloc[:, at]

    def texts(self, at: int) -> np.ndarray:
        """(lines,): the text of each cell of a column, and '' where it is missing."""
        codes, cells = distinct(self.column(at))
        return np.array([*map(cell_text, cells), ""], dtype=object)[codes]

    def holds_lists(self, at: int) -> bool:
        """Whether a column's first cells have a list among them."""
        return any(map(is_collection, self.column(at).iloc[:1000].tolist()))

    def take(self, lines: np.ndarray) -> Table:
        """Some of the lines, given as positions or as a mask."""
        return replace(self, frame=self.frame.iloc[lines], source=self.source.take(lines))

    def renamed(self, names: Mapping[int, Any]) -> Table:
        """The table with other names for the columns at some positions."""
        header = [str(names[at]) if at in names else head for at, head in enumerate(self.header)]
        return replace(self, frame=self.frame.set_axis(header, axis=1), headed=True)

    def flat(self) -> Table:
        """The table with the named levels of its index as columns."""
        levels = [name for name in self.frame.index.names if name is not None and name not in self.frame.columns]
        return replace(self, frame=self.frame.copy().reset_index(levels)) if levels else self


def is_frame(value: object) -> bool:
    """Whether this is a table of pandas, polars or Arrow, or of another library that speaks Arrow."""
    return hasattr(value, "columns") and (isinstance(value, pd.DataFrame) or hasattr(value, "__arrow_c_stream__"))


def matches(header: Sequence[Hashable], key: Hashable) -> list[int]:
    """The columns called exactly ``key``, or failing that, so called in another case or spacing."""
    exact, sought = [at for at, column in enumerate(header) if column == key], folded(key)
    return exact or [at for at, column in enumerate(header) if folded(column) == sought]


def folded(name: Hashable) -> str:
    """A column's name without its letter case and its spacing."""
    return "".join(normalize("NFC", str(name)).replace("_", "").casefold().split())


def cell_text(cell: object) -> str:
    """The text of a cell, as a text file would have it."""
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime | np.datetime64) else text_of(cell).strip()


def distinct(column: pd.Series, of_items: str | None = None) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct ones, or -1 for a gap, and those. Items give their source's name.

    Texts that differ only where no eye can see it, in how an accent or a space is encoded, are one.
    """
    try:
        codes, cells = pd.factorize(column)
        limits.check_size(of_items or "", items=len(cells) if of_items else 0)
        found = [cell.decode() if type(cell) is bytes else cell for cell in cells.to_numpy(object).tolist()]
    except UnicodeError as error:
        raise InputError(f"The column {shown(column.name)} holds bytes that are not text. Write it as text.") from error
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"A cell under {shown(column.name)} is itself a list. If the lists are baskets, pass `layout='baskets'`."
        ) from error
    seen = [
        normalize("NFC", cell).replace("\xa0", " ") if type(cell) is str and not cell.isascii() else cell
        for cell in found
    ]
    if seen == found or len(set(seen)) == len(found):
        return codes, found
    merged, cells = pd.factorize(np.array(seen, object))
    return np.append(merged, -1)[codes], cells.tolist()
