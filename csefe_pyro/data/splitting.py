"""Deals rows, or whole groups of rows, into training, validation and test parts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.facts import Described, Facts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

Groups = str | Iterable[Any] | Mapping[Any, Any]


def split_rows(rows: pd.Index, valid: float, test: float, seed: int, by: Groups | None) -> list[np.ndarray]:
    """The positions of the training, validation and test rows. No part with a share is left empty."""
    group = np.arange(len(rows)) if by is None else _groups(rows, by)
    order = np.random.default_rng(seed).permutation(group.max(initial=-1) + 1)
    return _dealt(group, order, valid, test, "row" if by is None else "group")


def first_copies(matrix: sparse.csr_array) -> np.ndarray:
    """(rows,): the first row of which each is a copy, or else the row itself.

    Rows with the same items are copies if chance would hardly give them twice, and if they are too few to be a habit.
    """
    rows, counts = matrix.shape[0], np.bincount(matrix.indices, minlength=matrix.shape[1])
    codes = np.random.default_rng(0).integers(2**64, size=len(counts), dtype=np.uint64)

    def summed(of_items: np.ndarray) -> np.ndarray:
        return np.diff(np.append(of_items.dtype.type(0), of_items[matrix.indices].cumsum())[matrix.indptr])

    _, first, group, size = np.unique(summed(codes), True, True, True)
    by_chance = rows * np.exp(summed(np.log(counts.clip(1) / max(1, rows))))
    return np.where((by_chance < 0.1) & (size[group] <= max(3, rows / 100)), first[group], np.arange(rows))


def with_their_copies(parts: list[np.ndarray], matrix: sparse.csr_array) -> list[np.ndarray]:
    """Some parts of the rows, with each copy of a row moved to that row's part, unless that would empty one."""
    part = np.empty(matrix.shape[0], int)
    for number, rows in enumerate(parts):
        part[rows] = number
    part = part[first_copies(matrix)]
    moved = [np.flatnonzero(part == number) for number in range(len(parts))]
    return moved if all(len(now) or not len(was) for now, was in zip(moved, parts, strict=True)) else parts


def split_by_time(time: np.ndarray, valid: float, test: float) -> list[np.ndarray]:
    """The same, with the latest of (rows,) times last. Rows of one time stay together, and those of none train."""
    moments, group = np.unique(np.nan_to_num(time, nan=-np.inf), return_inverse=True)
    return _dealt(group, np.arange(len(moments))[::-1], valid, test, "distinct time")


def folds_of(data: Described, folds: int, by: Groups | None, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The positions of each fold's training rows and held-out rows. See ``cs.cross_validate``."""
    rows, facts = data.rows, data.facts
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise InputError(f"`folds=` must be a whole number from 2 up, not {folds!r}.")
    word = by if isinstance(by, str) and by not in facts.features and (by == "row" or by not in rows.names) else None
    if (time := times_named(rows, facts, by)) is not None:
        group = np.unique(np.nan_to_num(time, nan=-np.inf), return_inverse=True)[1]
    elif by is None or word == "row":
        group = pd.factorize(first_copies(data.matrix))[0]
    elif word == "block":
        group = np.arange(len(rows))
    else:
        group = _groups(rows, groups_named(facts, by))
    if time is None and word != "block":
        group = np.random.default_rng(seed).permutation(group.max() + 1)[group]
    sizes, parts = np.bincount(group), folds + (time is not None)
    if len(sizes) < parts:
        have = counted(len(sizes), "group" if time is None else "distinct time")
        raise InputError(f"{have} cannot be cut into {parts} parts. Lower `folds=`.")
    # A part ends at the group that is nearest to its share of the rows, and leaves one for each later part.
    ends, total = [-1], sizes.cumsum()
    for part in range(1, parts):
        nearest = np.abs(total - part * len(rows) / parts).argmin()
        ends.append(np.clip(nearest, ends[-1] + 1, len(sizes) - 1 - parts + part))
    fold, trains = np.searchsorted(ends[1:], group), np.not_equal if time is None else np.less
    return [(np.flatnonzero(trains(fold, at)), np.flatnonzero(fold == at)) for at in range(parts - folds, parts)]


def times_named(rows: pd.Index, facts: Facts, by: Groups | None) -> np.ndarray | None:
    """The (rows,) times, if ``by`` names them."""
    column = by if isinstance(by, str) else None
    if facts.time is not None and column in ("time", facts.columns["time"]):
        return facts.time
    if column == "time" and column not in rows.names:
        raise InputError("`by='time'` needs the rows' times. Read the data with `time=`.")
    return None


def groups_named(facts: Facts, by: Any) -> Any:
    """``by``, or if it names the owner or a feature, group numbers in which a row with a gap is one by itself."""
    column = by if isinstance(by, str) else ""
    is_owner = facts.owner is not None and column in ("owner", facts.columns["owner"])
    if (groups := facts.owner if is_owner else facts.features.get(column)) is None:
        return by
    return np.where(groups == "", len(groups) + np.arange(len(groups)), pd.factorize(groups)[0])


def _dealt(group: np.ndarray, order: np.ndarray, valid: float, test: float, unit: str) -> list[np.ndarray]:
    """Gives the first groups in ``order`` to the test part, and the next to the validation part."""
    if not (valid >= 0 and test >= 0 and valid + test < 1):
        raise InputError(f"The shares valid={valid} and test={test} must each be 0 or more, and add up to less than 1.")
    sizes = np.bincount(group)
    parts = 1 + (valid > 0) + (test > 0)
    if len(sizes) < parts:
        have = counted(len(sizes), unit)
        raise InputError(f"{have} cannot be split into {parts} parts. Bring more, or set a share to 0.")
    before = np.concatenate([[0], sizes[order].cumsum()])
    part = np.zeros(len(sizes), dtype=np.int8)
    start = 0
    for number, share in [(2, test), (1, valid)]:
        if share > 0:
            parts -= 1
            nearest = np.abs(before - before[start] - share * len(group)).argmin()
            end = int(np.clip(nearest, start + 1, len(sizes) - parts))
            part[order[start:end]] = number
            start = end
    return [np.flatnonzero(part[group] == number) for number in range(3)]


def _groups(rows: pd.Index, by: Groups) -> np.ndarray:
    """The number of each row's group."""
    if isinstance(by, str):
        if by not in rows.names:
            names = listed(name for name in rows.names if name is not None) or "no named column"
            raise InputError(
                f"Cannot split by {shown(by)}: rows are identified by {names}. "
                "Read the data with that column as one more `row=`, or pass one group label for each row."
            )
        labels = rows.get_level_values(by)
    elif isinstance(by, Mapping | pd.Series):
        lookup = dict(by.items())
        if len(lookup) < len(by) and len(set(by.items())) > len(lookup):
            raise InputError("Some row has two different groups in `by`. Give each row one.")
        by_text = {str(row): group for row, group in lookup.items()}
        labels = [lookup.get(row, by_text.get(str(row))) for row in rows]
    else:
        labels = list(by)
        if len(labels) != len(rows):
            raise InputError(
                f"`by` has {counted(len(labels), 'group label')} for {counted(len(rows), 'row')}. Give one each."
            )
    group = pd.factorize(pd.Series(labels))[0]
    if (group < 0).any():
        raise InputError(
            f"`by` gives no group for these rows: {listed(rows[group < 0])}. "
            "Give each row one; a mapping or Series is looked up by row label."
        )
    return group
