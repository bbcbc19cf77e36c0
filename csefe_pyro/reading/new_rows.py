"""Reads a table of rows that show no item, and have only their facts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from csefe_pyro.data.catalogue import several
from csefe_pyro.data.facts import Facts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed
from csefe_pyro.reading.describing.columns import AND, facts_of, parsed
from csefe_pyro.reading.formats.opening import open_table
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches

_REMEMBERED = ("encoding", "decimal", "time_format", "gaps", "category")


def new_rows(source: Any, roles: Mapping[str, str], reading: Mapping[str, Any]) -> tuple[pd.Index, Facts]:
    """The labels and the facts of the lines of a frame or a file. ``roles`` has the role of each column to look for.

    A pandas frame's index labels its rows. In a file, the columns that identified the training rows do, or else a
    first column that is no fact, or the owner's, or the numbers from 1.
    """
    options = Options(**{name: reading[name] for name in _REMEMBERED if name in reading})
    names = [part for name in roles for part in name.split(AND)]
    opened = open_table(source, replace(options, row=names, header=True), set())
    table, facts = opened.flat(), Facts(unrecorded=True)
    places = {
        name: [at for part in name.split(AND) for at in matches(table.header, part)[:1]]
        for name in roles
        if matches(table.header, name.split(AND)[0])
    }
    if not places:
        raise InputError(
            f"The run predicts from {listed(roles)}, but the columns of {table.source.name} are {listed(table.header)}."
        )
    for name, at in places.items():
        column = parsed(roles[name], table, at, options, [])
        facts = facts.updated(facts_of(roles[name], name, column))
    if not table.source.is_file:
        return opened.frame.index, facts
    owner = [at[0] for name, at in places.items() if roles[name] == "owner"]
    own = [at for name in several(reading.get("row")) if isinstance(name, str) for at in matches(table.header, name)]
    return _labels(table, own or ([0] if all(0 not in at for at in places.values()) else owner)), facts


def _labels(table: Table, places: list[int]) -> pd.Index:
    if not places:
        return pd.RangeIndex(1, len(table.frame) + 1, name="row")
    columns = [table.column(at).rename(table.header[at] or "row") for at in places]
    labels = pd.MultiIndex.from_arrays(columns) if len(columns) > 1 else pd.Index(columns[0])
    if labels.has_duplicates and len(table.frame.drop_duplicates()) > labels.nunique():
        raise InputError(
            f"{table.source.name} has several lines for {listed(labels[labels.duplicated()].unique())}. Give one line "
            "for each row to predict, and start it with a label of its own."
        )
    return labels
