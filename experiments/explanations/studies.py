"""Each study gives plain data for the stored results."""

from __future__ import annotations

from itertools import product
from typing import Any

import pandas as pd

import csefe_pyro as cs
from experiments.explanations import planted, products
from experiments.explanations.alternatives import VARIANTS
from experiments.explanations.discoveries import FAMILIES

SEEDS = range(100, 103)
# The rows, the bystanders, and whether the rows are uneven in size.
SIZES = [(2000, 10, False), (6000, 20, False), (6000, 60, True)]


def causes() -> dict[str, Any]:
    """The means of ``planted.explained`` over data sets, and in how many the rivals come first."""
    tables, first = [], 0
    for (rows, bystanders, uneven), seed in product(SIZES, SEEDS):
        fit = cs.fit(planted.planted(rows, bystanders, seed, uneven), progress=False)
        tables.append(planted.explained(fit, seed))
        first += planted.rivals_come_first(fit)
    return {
        "sets": len(tables),
        "rivals first": first,
        "kinds": _plain(pd.concat(tables).groupby(level=0, sort=False).mean()),
    }


def bystanders() -> dict[str, Any]:
    """``planted.explained`` for each of the ``VARIANTS``."""
    data = planted.planted(6000, 20, SEEDS[0])
    return {
        name: _plain(planted.explained(cs.fit(data, progress=False, **options()), SEEDS[0]))
        for name, options in VARIANTS.items()
    }


def real_pairs() -> list[dict[str, Any]]:
    """For each family and size, the pairs that are ``called`` real, the ``true`` ones, and those that are ``both``."""
    lines = []
    for (family, make), rows in product(FAMILIES.items(), (1000, 5000)):
        counts = dict.fromkeys(("called", "true", "both"), 0)
        for data, true in (make(rows, seed) for seed in SEEDS):
            called = {frozenset(pair) for pair in cs.real_pairs(cs.fit(data, progress=False)).query("real").index}
            for name, pairs in {"called": called, "true": true, "both": called & true}.items():
                counts[name] += len(pairs)
        lines.append({"family": family, "rows": rows} | counts)
    return lines


def substitutes() -> dict[str, Any]:
    """``products.study`` of the third quarter."""
    return {name: products.study(7, 3, history) for name, history in [("Trips alone", False), ("With owners", True)]}


def _plain(table: pd.DataFrame) -> dict[Any, Any]:
    return {kind: line.dropna().round(4).to_dict() for kind, line in table.iterrows()}


STUDIES = {study.__name__: study for study in (causes, bystanders, real_pairs, substitutes)}
