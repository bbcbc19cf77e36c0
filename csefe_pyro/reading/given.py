"""The facts that a question gives, read by the rules that tables follow."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import Catalogue, positions, several, texts
from csefe_pyro.data.cells import CellFeature
from csefe_pyro.data.facts import ROLES, Facts
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.describing.columns import AND, facts_of, parsed
from csefe_pyro.reading.formats.opening import open_table
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches

_REMEMBERED = ("encoding", "decimal", "time_format", "gaps", "category")
_AS_TRAINED = "Write it as in the training rows, or with dates like 2011-12-09, decimal points and empty gaps."


@contextmanager
def without_options(way: str) -> Iterator[None]:
    """Adds a ``way`` out to a refusal that advises options of reading, which no question takes."""
    try:
        yield
    except InputError as error:
        if any(name in vars(Options()) for name in re.findall(r"`(\w+)=", str(error))):
            error.args = (f"{error} A question does not take those options. {way}",)
        raise


def given_facts(given: Mapping[Any, Any], roles: Mapping[str, str], rows: int, time_format: str | None) -> Facts:
    """The facts of so many rows, from a value for all or a list of one for each. ``roles`` has each column's role."""
    facts = Facts()
    for key, value in given.items():
        found = [name for name in roles if matches([name, name.split(AND)[0]], key)]
        found = found or [name for name in roles if roles[name] == key != "feature"]
        if not found:
            known = f"it has {listed(roles)}" if roles else "it was trained with none"
            raise InputError(f"`given=` names {shown(key)}, which is no feature of this run: {known}.")
        name, values = found[0], value if isinstance(value, list) else [value]
        column = _parsed(roles[name], name, values, "`given=`", time_format)
        facts = facts.updated(facts_of(roles[name], name, np.resize(column, rows)))
    return facts


def given_cells(facts: Facts, cells: Any, rows: int, known: Catalogue, categories: Mapping[str, bool]) -> Facts:
    """The facts of so many rows, with the values of ``cells``, such as ``{"tea": {"price": 2.5}}``, in each.

    ``categories`` says of each feature that may be given whether it is a category.
    """
    if not (isinstance(cells, Mapping) and all(isinstance(each, Mapping) for each in cells.values())):
        raise InputError(f"`cells=` takes a dict such as {{'tea': {{'price': 2.5}}}}, not {cells!r}.")
    names, wanted = list(categories), dict[str, dict[str, Any]]()
    items = texts(known.items)[positions(known.items, list(cells), known.names)]
    for item, values in zip(items, cells.values(), strict=True):
        for key, value in values.items():
            if not (found := matches(names, key)):
                has = f"it has {listed(names)}" if names else "it was trained with none"
                raise InputError(f"`cells=` names {shown(key)}, which is no feature of this run's cells: {has}.")
            name = names[found[0]]
            role = "category" if categories[name] else "number"
            wanted.setdefault(name, {})[item] = _parsed(role, name, [value], "`cells=`")[0]
    features, none = dict(facts.cell_features), np.zeros(0, np.int64)
    for name, values in wanted.items():
        no_values = none.astype(object if categories[name] else float)
        unknown = CellFeature.of(none, none, no_values, pd.Index([]), np.zeros(rows, np.int64))
        features[name] = features.get(name, unknown).overridden(values)
    return replace(facts, cell_features=features)


def options_for(table: Table, roles: Mapping[str, str], time_format: str | None) -> Options:
    """The options that read a question's frame with those of a model's columns that it has."""
    held = _columns(table.flat(), roles)
    single: dict[str, Any] = {roles[name]: name for name in held if roles[name] in ROLES}
    single["time"] = held.get(single.get("time", ""))
    # Whether an owner called 0 is one was settled in training.
    gaps = {single["owner"]: "NaN"} if "owner" in single else None
    features = [name for name in held if roles[name] == "feature"]
    return Options(feature=features, time_format=time_format, gaps=gaps, **single)


@without_options(_AS_TRAINED)
def new_rows(source: Any, roles: Mapping[str, str], reading: Mapping[str, Any]) -> tuple[pd.Index, Facts]:
    """The labels and the facts of the lines of a frame or a file, which are rows that show no item.

    A pandas frame's index labels its rows. In a file, the columns that identified the training rows do, or else a
    first column that is no fact, or the owner's, or the numbers from 1.
    """
    options = Options(**{name: reading[name] for name in _REMEMBERED if name in reading})
    names = [part for name in roles for part in name.split(AND)]
    opened = open_table(source, replace(options, row=names, header=True), set())
    table, facts = opened.flat(), Facts(unrecorded=True)
    places = {name: list(map(table.find, parts)) for name, parts in _columns(table, roles).items()}
    if not places:
        raise InputError(
            f"The run predicts from {listed(roles)}, but the columns of {table.source.name} are {listed(table.header)}."
        )
    for name, at in places.items():
        facts = facts.updated(facts_of(roles[name], name, parsed(roles[name], table, at, options, [])))
    if not table.source.is_file:
        return opened.frame.index, facts
    owner = [at[0] for name, at in places.items() if roles[name] == "owner"]
    own = [at for name in several(reading.get("row")) if isinstance(name, str) for at in matches(table.header, name)]
    return _labels(table, own or ([0] if all(0 not in at for at in places.values()) else owner)), facts


def _columns(table: Table, roles: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns of each of a model's facts that a table has. A time may have a clock beside its date."""
    held = [name for name in roles if matches(table.header, name.split(AND)[0])]
    return {name: [part for part in name.split(AND) if matches(table.header, part)] for name in held}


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


@without_options(_AS_TRAINED)
def _parsed(role: str, name: str, values: list[Any], argument: str, time_format: str | None = None) -> np.ndarray:
    table = Table(pd.DataFrame({name: values}, dtype=object), Source(argument))
    return parsed(role, table, [0], Options(time_format=time_format), [])
