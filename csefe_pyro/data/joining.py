"""Puts the rows of several data sets one after another."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import moved, respellings, row_texts, union
from csefe_pyro.data.cells import CellFeature, Cells
from csefe_pyro.data.facts import ROLES, Described, Facts
from csefe_pyro.data.spelling import respelled
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown


def joined(
    parts: Sequence[Described], keys: Sequence[Hashable] | None
) -> tuple[sparse.csr_array, pd.Index, pd.Index, Facts, list[str], np.ndarray]:
    """The matrix, rows, items, facts and notes of ``Dataset.concat``, and the places of the rows that it keeps.

    ``keys`` has a name for each part, if any.
    """
    if len({part.rows.nlevels for part in parts}) > 1:
        raise InputError(
            "The rows of these data sets have labels of different lengths. Read them with the same `row=`."
        )
    notes = [f"Joined {counted(len(parts), 'data set')}."]
    items = union((part.items for part in parts), notes)
    facts, rows = _facts(parts, items, notes), parts[0].rows.append([part.rows for part in parts[1:]])
    matrix = sparse.vstack([moved(part.matrix, part.items, items) for part in parts], format="csr")
    if keys is not None:
        key = np.repeat(np.array(keys, object), [len(part.rows) for part in parts])
        rows = pd.MultiIndex.from_arrays([key, *map(rows.get_level_values, range(rows.nlevels))])
    # Labels in two spellings are one row's only if the rows are the same too.
    written = _in_one_spelling(np.split(row_texts(rows), np.cumsum([len(part.rows) for part in parts])[:-1]), [])
    _, first, label = np.unique(pd.factorize(written)[0], return_index=True, return_inverse=True)
    label = pd.factorize(np.where(_differs(matrix, facts, first[label]), row_texts(rows), written))[0]
    first = np.unique(label, return_index=True)[1]
    if len(first) == len(rows):
        return matrix, rows, items, facts, notes, np.arange(len(rows))
    if all(part.rows.name is None and part.rows.dtype.kind in "iu" for part in parts):
        return (
            matrix,
            pd.RangeIndex(len(rows)),
            items,
            facts,
            [*notes, "Numbered the rows again, from 0."],
            np.arange(len(rows)),
        )
    for at in np.flatnonzero(_differs(matrix, facts, first[label]))[:1]:
        raise InputError(
            f"Two of the data sets have a row {shown(rows[at])}, and it is not the same in both. If those are "
            "different rows, pass a dict such as {'old': a, 'new': b}, whose keys set them apart. "
            "If they are one, leave a copy out with Dataset.take."
        )
    notes.append(f"Left out {counted(len(rows) - len(first), 'row')} that an earlier one has too.")
    return matrix[first], rows[first], items, facts.take(first), notes, first


def _differs(matrix: sparse.csr_array, facts: Facts, other: np.ndarray) -> np.ndarray:
    """(rows,): whether each row differs from the one at ``other``, in its cells or its facts."""
    differs = (matrix != matrix[other]).sum(1) > 0
    for column in [*facts.features.values(), *(getattr(facts, role) for role in facts.columns)]:
        codes = pd.factorize(column)[0]
        differs |= codes != codes[other]
    return differs


def _in_one_spelling(columns: list[np.ndarray], notes: list[str]) -> np.ndarray:
    """Some columns of texts in turn, with each text as the first of them to have it spells it."""
    return reduce(lambda above, column: np.append(above, respelled(column, above, notes)), columns)


def _facts(parts: Sequence[Described], items: pd.Index, notes: list[str]) -> Facts:
    """The facts of all the rows. What a part lacks is missing in its rows, and a later table of items prevails."""
    each = [part.facts.respelled(respellings(part.items, items)) for part in parts]
    sizes = [len(part.rows) for part in parts]

    def stacked(columns: list[Any], gap: Any) -> np.ndarray:
        gaps = np.array([gap], object if gap == "" else float)
        filled = [gaps.repeat(n) if one is None else one for one, n in zip(columns, sizes, strict=True)]
        return _in_one_spelling(filled, notes) if gap == "" else np.concatenate(filled)

    names = dict.fromkeys(name for facts in each for name in facts.features)
    columns = {role: name for facts in each for role, name in facts.columns.items()}
    held: dict[str, Any] = {
        role: stacked([getattr(facts, role) for facts in each], "" if role == "owner" else np.nan)
        for role in ROLES
        if role in columns
    }
    if any(facts.person is not None for facts in each):
        held["person"] = stacked([facts.person for facts in each], "")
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
        heading=next((facts.heading for facts in each if facts.heading), ""),
        **held,
    )
