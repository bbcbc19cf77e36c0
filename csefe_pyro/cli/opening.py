"""Opens the files that commands name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.command import given, say
from csefe_pyro.cli.reading import DESCRIPTION, PREPARATION, READING

if TYPE_CHECKING:
    from csefe_pyro import Dataset

NAMES = click.Option(["--names"], metavar="FILE", help="Show titles, from a table of items and their titles.")
NAMES_ENCODING = click.Option(["--encoding"], metavar="NAME", help="Of that file.  [default: utf-8]")
EARLIER = click.Option(
    ["--earlier"], metavar="FILE", multiple=True, help="Rows that count as history, beside the file's own. Repeatable."
)
FILE_GROUPS = {"Reading": [*READING, NAMES], "Features": DESCRIPTION, "Preparation": PREPARATION}
_OPTIONAL = {"name": (), "time": ("owner",), "owner": (), "exposure": ()}
_OF_ONE_LAYOUT = ("row", "item", "value", "name", "where", "drop_columns", "transpose", "sheet", "sep", "header")


def read_file(path: str, flags: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Dataset:
    """Reads a file as a run ``remembered`` its own being read, but for the flags given now.

    The file need not have the titles and the features that the run's own had.
    """
    from csefe_pyro.reading.table import NoSuchColumnError, matches

    options = given(flags, READING, DESCRIPTION, PREPARATION)
    remembered = dict(remembered or {})
    if options.get("layout", remembered.get("layout")) != remembered.get("layout"):
        remembered = {name: value for name, value in remembered.items() if name not in _OF_ONE_LAYOUT}
    if "where" in options:
        # Each column that a run chose its lines by must be answered for, since the run does not hold the values.
        earlier, named = remembered.get("where", {}).items(), list(options["where"])
        options["where"] |= {column: [] for column, kept in earlier if not kept and not matches(named, column)}
    while True:
        try:
            return cs.read(path, **remembered | options)
        except NoSuchColumnError as error:
            if (fewer := _without(remembered, error.key)) == remembered:
                raise
            remembered = fewer


def _without(remembered: dict[str, Any], column: Any) -> dict[str, Any]:
    """The options less a column that rows can do without, and less what depends on it."""
    kept = dict(remembered)
    for name in ("feature", "category", "cell_feature"):
        if column in kept.get(name, ()):
            kept[name] = [each for each in kept[name] if each != column]
    for name, dependent in _OPTIONAL.items():
        if column == kept.get(name) or (isinstance(kept.get(name), list) and column in kept[name]):
            kept = {key: value for key, value in kept.items() if key not in (name, *dependent)}
    return kept


def read_earlier(flags: Mapping[str, Any], remembered: Mapping[str, Any]) -> list[Dataset] | None:
    """The files of ``--earlier``, read as the later rows were."""
    return [read_file(path, flags, remembered) for path in flags.get("earlier") or ()] or None


def announced(data: Dataset) -> Dataset:
    """The data, once the user has been told how it was read and what was done to it."""
    for note in data.notes:
        say(note)
    return data


def read_names(flags: Mapping[str, Any]) -> dict[str, str]:
    """The titles that ``--names`` gives, if any."""
    from csefe_pyro.reading import titles

    return titles.read_names(flags["names"], flags.get("encoding") or "utf-8") if flags.get("names") else {}
