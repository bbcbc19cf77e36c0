"""Puts the rows of several data sets one after another."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import moved, row_texts, union
from csefe_pyro.data.cells import CellFeature, Cells
from csefe_pyro.data.facts import ROLES, Described, Facts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown


def joined(
    parts: Sequence[Described], keys: Sequence[Hashable] | None
) -> tuple[sparse.csr_array, pd.Index, pd.Index, Facts, list[str]]:
    """The matrix, rows, items, facts and notes of ``Dataset.concat``. ``keys`` has a name for each part, if any."""
    if len({part.rows.nlevels for part in parts}) > 1:
        raise InputError(
            "The rows of these data sets have labels of different lengths. Read them with the same `row=`."
        )
    items, facts = union(part.items for part in parts), _facts(parts)
    matrix = sparse.vstack([moved(part.matrix, part.items, items) for part in parts], format="csr")
    rows, notes = (
        parts[0].rows.append([part.rows for part in parts[1:]]),
        [f"Joined {counted(len(parts), 'data set')}."],
    )
    if keys is not None:
        key = np.repeat(np.array(keys, object), [len(part.rows) for part in parts])
        rows = pd.MultiIndex.from_arrays([key, *map(rows.get_level_values, range(rows.nlevels))])
    label = pd.factorize(row_texts(rows))[0]
    first = np.unique(label, return_index=True)[1]
    if len(first) == len(rows):
        return matrix, rows, items, facts, notes
    if all(part.rows.name is None and part.rows.dtype.kind in "iu" for part in parts):
        return matrix, pd.RangeIndex(len(rows)), items, facts, [*notes, "Numbered the rows again, from 0."]
    for at in np.flatnonzero(_differs(matrix, facts, first[label]))[:1]:
        raise InputError(
            f"Two of the data sets have a row {shown(rows[at])}, and it is not the same in both. If those are "
            "different rows, pass a dict such as {'old': a, 'new': b}, whose keys set them apart. "
            "If they are one, leave a copy out with Dataset.take."
        )
    notes.append(f"Left out {counted(len(rows) - len(first), 'row')} that an earlier one has too.")
    return matrix[first], rows[first], items, facts.take(first), notes


def _differs(matrix: sparse.csr_array, facts: Facts, other: np.ndarray) -> np.ndarray:
    """(rows,): whether each row differs from the one at ``other``, in its cells or its facts."""
    differs = (matrix != matrix[other]).sum(1) > 0
    for column in [*facts.features.values(), *(getattr(facts, role) for role in facts.columns)]:
        codes = pd.factorize(column)[0]
        differs |= codes != codes[other]
    return differs


def _facts(parts: Sequence[Described]) -> Facts:
    """The facts of all the rows. What a part lacks is missing in its rows, and a later table of items prevails."""
    each, sizes = [part.facts for part in parts], [len(part.rows) for part in parts]

    def stacked(columns: list[Any], gap: Any) -> np.ndarray:
        gaps = np.array([gap], object if gap == "" else float)
        return np.concatenate([gaps.repeat(n) if one is None else one for one, n in zip(columns, sizes, strict=True)])

    names = dict.fromkeys(name for facts in each for name in facts.features)
    columns = {role: name for facts in each for role, name in facts.columns.items()}
    held: dict[str, Any] = {
        role: stacked([getattr(facts, role) for facts in each], "" if role == "owner" else np.nan)
        for role in ROLES
        if role in columns
    }
    if any(facts.unobserved for facts in each):
        held["unobserved"] = Cells.stacked([facts.unobserved for facts in each], sizes)
    held["cell_features"] = {
        name: CellFeature.joined(name, [facts.cell_features.get(name) for facts in each], sizes)
        for name in dict.fromkeys(name for facts in each for name in facts.cell_features)
    }
    if tables := [facts.item_table for facts in each if facts.item_table is not None]:
        held["item_table"] = pd.concat(tables).replace("", None).groupby(level=0, sort=False).last().fillna("")
    return Facts(
        {name: stacked([facts.features.get(name) for facts in each], "") for name in names},
        columns=columns,
        categories=frozenset().union(*(facts.categories for facts in each)),
        past=tuple(dict.fromkeys(past for facts in each for past in facts.past)),
        **held,
    )
