"""What the commands that ask a question share: their flags, the rows asked about, and the answer as records."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from csefe_pyro.cli.command import given, say
from csefe_pyro.cli.opening import EARLIER, FILE_GROUPS, NAMES, NAMES_ENCODING, announced, read_earlier, read_file
from csefe_pyro.cli.reading import conditions
from csefe_pyro.cli.runs import LOADING

if TYPE_CHECKING:
    import pandas as pd

    from csefe_pyro import Dataset, Fit

_LISTS = [
    click.Option(["--among"], metavar="FILE", help="Rank only these items, one label a line."),
    click.Option(["--exclude"], metavar="FILE", help="Never rank these items."),
]
LEVEL = click.Option(
    ["--level"], type=float, metavar="X", help="Of the intervals, in a run that has them.  [default: 0.9]"
)
OPEN = click.Option(["--open/--finished"], default=None, help="The row will get more than is shown, or it will not.")
WRITING = [
    click.Option(["--out"], metavar="FILE", help="Write the answer to a .csv or .parquet file."),
    click.Option(["--overwrite"], is_flag=True, default=None, help="Replace that file if it exists."),
]
_ROWS = click.Option(["--rows"], metavar="FILE", help="Ask about every row of FILE, read as the run's own file was.")
HISTORY = [
    EARLIER,
    click.Option(["--no-earlier"], is_flag=True, default=None, help="The rows have no history but each other."),
]
GIVEN = click.Option(["--given"], metavar="COL=VALUE", multiple=True, callback=conditions, help="A feature of the row.")
CELL = click.Option(["--cell"], metavar="ITEM:COL=VALUE", multiple=True, help="Such as tea:price=2.5. Repeatable.")
_FACTS = [
    GIVEN,
    CELL,
    click.Option(["--history"], metavar="ITEM", multiple=True, help="An item of the owner's last row. Repeatable."),
    *HISTORY,
]
# A run may have trained on rows of some lengths only, but a question's rows are all answered.
_LENGTH_FILTERS = ("min_row_items", "max_row_items")


def order(*choices: str) -> click.Option:
    """The flag that picks the column to rank by. The first choice is the default."""
    return click.Option(["--order"], type=click.Choice(choices), help=f"What to rank by.  [default: {choices[0]}]")


def min_support(what: str, default: int | None = None) -> click.Option:
    """The flag that asks for some number of training rows behind each line."""
    shown = "" if default is None else f"  [default: {default}]"
    return click.Option(["--min-support"], type=int, metavar="N", help=f"The fewest training rows with {what}.{shown}")


def about_items(*ranking: click.Option) -> dict[str, Sequence[click.Option]]:
    """The flags of a question about items. Those under "Ranking" and "Writing" are keywords of its method."""
    return {"Ranking": [*_LISTS, *ranking], "Writing": WRITING, "Titles": [NAMES, NAMES_ENCODING], "Loading": LOADING}


def about_rows(*ranking: click.Option, taken: Sequence[str] = ()) -> dict[str, Sequence[click.Option]]:
    """The same for a question about rows. It lacks the reading flags whose names the command has ``taken``."""
    reading = {title: [flag for flag in flags if flag.name not in taken] for title, flags in FILE_GROUPS.items()}
    return {
        "The row": [_ROWS, *_FACTS],
        "Ranking": [*_LISTS, *ranking],
        "Writing": WRITING,
        **reading,
        "Loading": LOADING,
    }


def about_new_rows(*ranking: click.Option) -> dict[str, Sequence[click.Option]]:
    """The same for rows that show no item. The reading flags are for the files of ``--earlier``."""
    return about_rows(*ranking) | {"The row": [flag for flag in _FACTS if flag.name != "history"]}


def keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The running command's ranking and writing flags, as keywords of a method of ``Fit``."""
    from csefe_pyro.reading.formats.text import open_text

    groups: Any = getattr(click.get_current_context().command, "groups", {})
    found = given(flags, groups["Ranking"], groups["Writing"])
    for name in given(flags, _LISTS):
        with open_text(Path(found[name]).expanduser(), flags.get("encoding") or "utf-8") as text:
            found[name] = [line.strip() for _, line in text.lines()]
    return found


def question(fit: Fit, words: Sequence[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The rows of ``--rows`` or the basket that the words spell, and their facts, as keywords for ``Fit``."""
    has_rows = flags["rows"] is not None
    if (words and has_rows) or not (words or has_rows or flags["history"] or flags["given"] or flags["cell"]):
        raise click.UsageError("Give either the items of one basket, or a file of many with --rows.")
    facts = about_them(fit, flags) | {"history": list(flags["history"] or ()) or None}
    asked = announced(read_file(flags["rows"], flags, _remembered(fit))) if has_rows else _parsed(fit, words)
    return facts | {"baskets": asked}


def about_them(fit: Fit, flags: Mapping[str, Any]) -> dict[str, Any]:
    """What the flags say of the rows asked about, as ``given=``, ``cells=`` and ``earlier=``."""
    fit.reading = fit.reading | ({"time_format": flags["time_format"]} if flags["time_format"] else {})
    return {"given": features(flags), "cells": cells(flags), "earlier": earlier_rows(flags, _remembered(fit))}


def features(flags: Mapping[str, Any]) -> dict[str, str] | None:
    """What ``--given`` says, as ``given=`` takes it."""
    return {column: values[-1] for column, values in (flags["given"] or {}).items()} or None


def cells(flags: Mapping[str, Any]) -> dict[str, dict[str, str]] | None:
    """What ``--cell`` says, as ``cells=`` takes it. An item's label may hold a colon or an equals sign."""
    found: dict[str, dict[str, str]] = {}
    for text in flags["cell"] or ():
        if not (parts := re.fullmatch(r"(.+):([^:=]+)=(.*)", text)):
            raise click.BadParameter(f"{text!r} is not of the form ITEM:COL=VALUE.", param_hint="--cell")
        item, column, value = map(str.strip, parts.groups())
        found.setdefault(item, {})[column] = value
    return found or None


def earlier_rows(flags: Mapping[str, Any], remembered: Mapping[str, Any]) -> list[Dataset] | None:
    """What the flags of ``HISTORY`` say, as ``earlier=`` takes it."""
    if flags["no_earlier"] and flags["earlier"]:
        raise click.UsageError("Give either --earlier or --no-earlier.")
    return [] if flags["no_earlier"] else read_earlier(flags, remembered)


def result(answer: pd.DataFrame, flags: Mapping[str, Any]) -> dict[str, Any] | list[dict[str, Any]]:
    """What a command prints: the answer's lines, or with ``--out`` the counts of what was written."""
    if flags.get("out") is not None:
        return {str(name): value for name, value in answer.to_dict("records")[0].items()}
    return records(answer.rename_axis(index={"basket": "row"}))


def records(answer: pd.DataFrame) -> list[dict[str, Any]]:
    """An answer's lines. Titles take the place of the labels, which move to ``id``."""
    titled = {"item": "id", "name": "item", "other": "other_id", "other_name": "other"}
    frame = answer.reset_index()
    if "name" in frame:
        outer = [level for level in answer.index.names if level not in titled]
        labels = [level for level in answer.index.names if level in titled]
        frame = frame[[*outer, *answer.columns, *labels]].rename(columns=titled)
    return frame.to_dict("records")


def _remembered(fit: Fit) -> dict[str, Any]:
    return {name: value for name, value in fit.reading.items() if name not in _LENGTH_FILTERS}


def _parsed(fit: Fit, words: Iterable[str]) -> dict[str, float] | list[str]:
    """A basket from words. One that is a known label or title is taken whole, even if it holds an equals sign."""
    from csefe_pyro.data.catalogue import texts

    if fit.model.window is not None:
        known = {*texts(fit.model.items), *fit.names.values()}
        return [part for word in words for part in ([word] if word in known else word.split())]
    basket: dict[str, float] = {}
    for word in words:
        label, value = word, 1.0
        if "=" in word and word not in texts(fit.model.items) and word not in fit.names.values():
            label, _, number = word.rpartition("=")
            value = click.FLOAT(number)
        basket[label] = basket.get(label, 0.0) + value
    if fit.model.context_values == "presence" and set(basket.values()) - {0, 1}:
        say(
            "The values of context items play no part in this run's probabilities of presence. Train with "
            "`context_values='log'` or `context_values='raw'` to use them."
        )
    return basket
