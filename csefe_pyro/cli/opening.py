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
_OF_ONE_LAYOUT = ("row", "item", "value", "name", "where", "drop_columns", "transpose", "sheet", "sep", "header")


def read_file(path: str, flags: Mapping[str, Any], remembered: Mapping[str, Any] | None = None) -> Dataset:
    """Reads a file as a run ``remembered`` its own being read, but for the flags given now."""
    options = given(flags, READING, DESCRIPTION, PREPARATION)
    remembered = dict(remembered or {})
    if options.get("layout", remembered.get("layout")) != remembered.get("layout"):
        remembered = {name: value for name, value in remembered.items() if name not in _OF_ONE_LAYOUT}
    return cs.read(path, **remembered | options)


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
    from csefe_pyro.data import labels

    return labels.read_names(flags["names"], flags.get("encoding") or "utf-8") if flags.get("names") else {}
