"""The options of reading, checked once and handed to every step."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from csefe_pyro.data.catalogue import several
from csefe_pyro.data.facts import Facts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.table import cell_text, matches

NO_COLUMN = "none"
_CHOICES: dict[str, list[str | None]] = {
    "layout": [None, "long", "wide", "baskets", "ebird", "text"],
    "decimal": [None, ".", ","],
    "duplicates": [None, "sum", "last", "max", "error"],
    "negative": ["error", "drop", "keep"],
    "missing": ["error", "drop", "unobserved"],
}


@dataclass(eq=False)
class Options:
    """See ``read``. Wherever several columns or values may be given, they become a list."""

    layout: str | None = None
    row: Any = None
    item: Any = None
    value: Any = None
    name: Any = None
    position: Any = None
    where: Any = None
    drop_columns: Any = None
    transpose: bool = False
    sheet: str | None = None
    sep: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    duplicates: str | None = None
    negative: str = "error"
    missing: str = "error"
    uncounted: float | None = None
    feature: Any = None
    category: Any = None
    time: Any = None
    time_format: str | None = None
    owner: Any = None
    exposure: Any = None
    gaps: Any = None
    row_table: Any = None
    row_columns: Any = None
    item_table: Any = None
    item_columns: Any = None
    cell_table: Any = None
    cell_columns: Any = None
    cell_feature: Any = None
    offered: Any = None
    unobserved: Any = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in choices:
                raise InputError(f"`{name}=` must be one of {listed(filter(None, choices))}, not {given!r}.")
        if self.uncounted is not None and not 0 <= self.uncounted < math.inf:
            raise InputError(f"`uncounted=` must be 0 or more, not {self.uncounted}.")
        for name in ("row", "drop_columns", "feature", "category", "time", "cell_feature"):
            setattr(self, name, list(several(getattr(self, name))))
        for name in ("where", "gaps"):
            given = getattr(self, name) or {}
            if not isinstance(given, Mapping):
                raise InputError(f"`{name}=` takes a dict from a column to one or more values, not {given!r}.")
            setattr(self, name, {str(key): list(map(cell_text, several(value))) for key, value in given.items()})
        for column in [column for column, kept in self.where.items() if not kept]:
            raise InputError(
                f"Lines are chosen by {shown(column)}, but no value is given. A saved run does not hold those that it "
                f"was trained with, since they may name people. Give them again, as in `where={ {column: 'VALUE'} }`, "
                f"or keep every line with `where={ {column: '*'} }`."
            )

    @property
    def describing(self) -> list[Any]:
        """The columns that were named to describe rows or cells, in whichever table they are."""
        named = self.feature, self.category, self.cell_feature, self.time, self.owner, self.exposure
        return [column for columns in named for column in several(columns)]

    def remembered(self, facts: Facts) -> dict[str, Any]:
        """The options that read a sibling file as one with these facts was read. A frame is not kept."""
        kept = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "item_columns"}
        for name in ("row_table", "cell_table", "unobserved"):
            is_file = isinstance(kept[name], str | os.PathLike)
            kept[name] = str(Path(kept[name]).expanduser().absolute()) if is_file else None
        # A run holds its items' features, and a sibling file may be too small to show what varies within a row.
        of_items = [] if facts.item_table is None else list(facts.item_table.columns)
        of_cells = list(facts.cell_features)
        kept |= {
            "item_table": None,
            "category": _less(self.category, [name for name in of_items if name not in [*facts.features, *of_cells]]),
            "feature": _less(self.feature, of_cells),
            "cell_feature": of_cells,
            "time": self.time[0] if len(self.time) == 1 else self.time,
            "uncounted": None if self.uncounted is None else float(self.uncounted),
        }
        if kept["cell_table"] is None and self.cell_table is not None:
            kept |= {"cell_feature": None, "offered": None, "category": _less(kept["category"], of_cells)}
        return {name: value for name, value in kept.items() if value not in (None, [], {}, getattr(Options, name))}


def without_chosen_values(reading: Mapping[str, Any]) -> dict[str, Any]:
    """Remembered options as a run saves them. The values of ``where`` may name people, so only its columns stay."""
    where = {column: ["*"] if kept == ["*"] else [] for column, kept in reading.get("where", {}).items()}
    return {**reading, "where": where} if where else dict(reading)


def _less(keys: Sequence[Any], names: Sequence[str]) -> list[Any]:
    return [key for key in keys if not matches(names, key)]
