"""The facts that a question gives, read by the rules that tables follow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import Catalogue, positions, texts
from csefe_pyro.data.cells import CellFeature
from csefe_pyro.data.facts import ROLES, Facts
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.describing.columns import AND, facts_of, parsed
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches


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
        column = parsed(roles[name], _table(name, values, "`given=`"), [0], Options(time_format=time_format), [])
        facts = facts.updated(facts_of(roles[name], name, np.resize(column, rows)))
    return facts


def given_cells(facts: Facts, cells: Any, rows: int, known: Catalogue, categories: Mapping[str, bool]) -> Facts:
    """The facts of so many rows, with the values of ``cells``, such as ``{"tea": {"price": 2.5}}``, in each.

    ``categories`` says of each feature that may be given whether it is a category.
    """
    if not (isinstance(cells, Mapping) and all(isinstance(each, Mapping) for each in cells.values())):
        raise InputError(f"`cells=` takes a dict such as {{'tea': {{'price': 2.5}}}}, not {cells!r}.")
    names, wanted = list(categories), dict[str, dict[str, Any]]()
    for item, values in zip(
        texts(known.items)[positions(known.items, list(cells), known.names)], cells.values(), strict=True
    ):
        for key, value in values.items():
            if not (found := matches(names, key)):
                has = f"it has {listed(names)}" if names else "it was trained with none"
                raise InputError(f"`cells=` names {shown(key)}, which is no feature of this run's cells: {has}.")
            name = names[found[0]]
            role = "category" if categories[name] else "number"
            wanted.setdefault(name, {})[item] = parsed(role, _table(name, [value], "`cells=`"), [0], Options(), [])[0]
    features, none = dict(facts.cell_features), np.zeros(0, np.int64)
    for name, values in wanted.items():
        unknown = CellFeature.of(
            none, none, none.astype(object if categories[name] else float), pd.Index([]), np.zeros(rows, np.int64)
        )
        features[name] = features.get(name, unknown).overridden(values)
    return replace(facts, cell_features=features)


def options_for(table: Table, roles: Mapping[str, str], time_format: str | None) -> Options:
    """The options that read a question's frame with those of a model's columns that it has."""
    header = table.flat().header
    held = {name: role for name, role in roles.items() if matches(header, name.split(AND)[0])}
    single: dict[str, Any] = {role: name for name, role in held.items() if role in ROLES}
    if "time" in single:
        single["time"] = [part for part in single["time"].split(AND) if matches(header, part)]
    # Whether an owner called 0 is one was settled in training.
    gaps = {single["owner"]: "NaN"} if "owner" in single else None
    return Options(
        feature=[name for name in held if held[name] == "feature"], time_format=time_format, gaps=gaps, **single
    )


def _table(name: str, values: list[Any], source: str) -> Table:
    return Table(pd.DataFrame({name: values}, dtype=object), Source(source))
