"""Turns columns of labels into positions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.table import Table, distinct

TOTALS = ("total", "totals", "sum", "grand total", "all")
_WRITTEN_LIST = re.compile(r"""\[['"].*|\[\d+(,? \d+|,\d+)+\]|\(('.*'|\d+), .*\)""")
_ROUNDED = re.compile(r"-?\d\.\d+[eE]\+[1-9]\d")
_MOST_TWINNED = 200_000


def row_codes(table: Table, keys: Sequence[int]) -> tuple[np.ndarray, pd.Index]:
    """Each line's row, -1 where one of the columns ``keys`` has a gap, and the rows' labels in order of first use."""
    coded = [_codes(table.column(at).rename(table.header[at] or None), table.source) for at in keys]
    if len(coded) == 1:
        return coded[0]
    parts = pd.DataFrame(dict(enumerate(codes for codes, _ in coded)))
    row = parts.where(parts >= 0).groupby(list(parts), sort=False).ngroup().fillna(-1).to_numpy(np.int64)
    limits.check_size(table.source.name, rows=row.max(initial=-1) + 1)
    first = np.flatnonzero((row >= 0) & ~pd.Index(row).duplicated())
    return row, pd.MultiIndex.from_arrays([labels[codes[first]] for codes, labels in coded])


def item_codes(column: pd.Series, source: Source) -> tuple[np.ndarray, pd.Index]:
    """Each line's item, -1 where it is missing, and the items in order of first use."""
    codes, items = _codes(column, source, source.name)
    for at, label in enumerate(items.tolist()):
        if _WRITTEN_LIST.fullmatch(label) if isinstance(label, str) else is_collection(label):
            raise InputError(
                f"The item {shown(label)} at {source.place(int((codes == at).argmax()))} is itself a list. Give each "
                "item a line of its own, or read a frame, Parquet or JSON lines of lists with `layout='baskets'`."
            )
    return codes, items.rename(None)


def check_digits(column: pd.Series, labels: Iterable[object], source: Source) -> None:
    """Refuses a column's distinct labels if one is a number that was too long for the float that held it."""
    most = 2**24 if str(column.dtype).lower().startswith("float32") else 2**53
    for label in labels:
        if (
            abs(label) >= most
            if isinstance(label, float)
            else type(label) is str and "+" in label and _ROUNDED.fullmatch(label)
        ):
            raise InputError(
                f"The label {shown(label)} under {shown(column.name)} in {source.name} has lost digits as a float, so "
                "different labels may have become one. Go back to its source, and keep that column as text, as with "
                "dtype=str in pandas."
            )


def near_twins(labels: pd.Index, what: str) -> list[str]:
    """The note on 'Items' or 'Rows' that are kept apart though they may well be one."""
    seen: dict[str, str] = {}
    texts = labels[:_MOST_TWINNED].tolist() if labels.inferred_type == "string" else []
    for label in () if "".join(texts).isdecimal() else texts:
        if (twin := seen.setdefault(" ".join(label.casefold().split()).removesuffix(".0"), label)) != label:
            return [f"{what} that differ only in how they are written stay apart, such as {listed([twin, label])}."]
    return []


def _codes(column: pd.Series, source: Source, of_items: str | None = None) -> tuple[np.ndarray, pd.Index]:
    """Each line's position among the distinct labels, or -1 where the label is missing or empty."""
    codes, labels = distinct(column, of_items)
    check_digits(column, labels, source)
    for at, label in enumerate(labels if source.unit == "line" and source.lines is not None else ()):
        if isinstance(label, str) and "\n" in label:
            raise InputError(
                f"The field {shown(label)} at {source.place(int((codes == at).argmax()))} runs over several "
                "lines. Close its quote, or take the line break out."
            )
    if "" in labels:
        empty = labels.index("")
        codes = np.where(codes == empty, -1, codes - (codes > empty))
        del labels[empty]
    return codes, pd.Index(labels, name=column.name, tupleize_cols=False)
