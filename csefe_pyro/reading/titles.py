"""Reads items' titles from a table."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from csefe_pyro.data.catalogue import text_of, texts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.formats.opening import open_table
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import is_frame

_TITLE_HEADS = ("title", "name", "label", "description")


def read_names(path: Any, encoding: str = "utf-8") -> dict[str, str]:
    """Titles by the text of their item, from any table file or frame whose lines start with an item and its title.

    A header may put the titles in a later column.
    """
    table = open_table(path, Options(header=False, encoding=encoding), labels=()).flat()
    if len(table.header) < 2 or table.frame.empty:
        raise InputError(f"No line of {table.source.name} has two fields. Give an item, then its title, on each.")
    first = table.header if table.headed else table.frame.iloc[0].tolist()
    at = next((at for at in range(1, len(first)) if str(first[at]).casefold() in _TITLE_HEADS), None)
    pairs = list(enumerate(zip(table.texts(0), table.texts(at or 1), strict=True)))
    names: dict[str, str] = {}
    for line, (label, title) in pairs[bool(at and not table.headed) :]:
        if label and title and names.setdefault(label, title) != title:
            raise InputError(
                f"Item {shown(label)} is called {shown(title)} at {table.source.place(line)}, but "
                f"{shown(names[label])} before. Keep one title for each item, or take the commonest with `name=`."
            )
    return names


def checked_names(names: Any, items: pd.Index) -> dict[str, str]:
    """Titles by the text of their item, from a mapping, a frame or a file. Some of them must be for ``items``."""
    pairs: Mapping[Any, str] = read_names(names) if isinstance(names, str | os.PathLike) or is_frame(names) else names
    titles = {text_of(label): str(title) for label, title in pairs.items()}
    if titles and not texts(items).isin(titles).any():
        raise InputError(
            f"The names are for {listed(titles)}, but the model's items are {listed(items)}. "
            "Give each item's label first, and then its title."
        )
    return titles
