"""Deals rows, or whole groups of rows, into training, validation and test parts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

Groups = str | Iterable[Any] | Mapping[Any, Any]


def split_rows(rows: pd.Index, valid: float, test: float, seed: int, by: Groups | None) -> list[np.ndarray]:
    """The positions of the training, validation and test rows. No part with a share is left empty."""
    group = np.arange(len(rows)) if by is None else _groups(rows, by)
    order = np.random.default_rng(seed).permutation(group.max(initial=-1) + 1)
    return _dealt(group, order, valid, test, "row" if by is None else "group")


def split_by_time(time: np.ndarray, valid: float, test: float) -> list[np.ndarray]:
    """The same, with the latest of (rows,) times last. Rows of one time stay together, and those of none train."""
    moments, group = np.unique(np.nan_to_num(time, nan=-np.inf), return_inverse=True)
    return _dealt(group, np.arange(len(moments))[::-1], valid, test, "distinct time")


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
