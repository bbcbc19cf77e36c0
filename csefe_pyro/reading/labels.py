"""Turns columns of labels into positions, and finds one table's labels among another's."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from csefe_pyro.data import limits
from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.table import Table, distinct

TOTALS = ("total", "totals", "sum", "grand total", "all")
_WRITTEN_LIST = re.compile(r"""\[['"].*|\[\d+(,? \d+|,\d+)+\]|\(('.*'|\d+), .*\)""")
_TRIMMINGS = re.compile(r"^x?0*(?=\d)|(?<=\d)\.0+$|[ t]00:00(:00(\.0+)?)?z?$")
_MARKS = re.compile(r"([^\w+#]|_)+")
_MOST_TWINNED = 200_000


def row_codes(table: Table, keys: Sequence[int]) -> tuple[np.ndarray, pd.Index]:
    """Each line's row, -1 where one of the columns ``keys`` has a gap, and the rows' labels in order of first use."""
    coded = [_codes(table.column(at).rename(table.header[at] or None), table.source) for at in keys]
    if len(coded) == 1:
        return coded[0]
    complete = np.flatnonzero(np.logical_and.reduce([codes >= 0 for codes, _ in coded]))
    joint = np.zeros(len(complete), dtype=np.int64)
    for codes, labels in coded:
        joint = pd.factorize(joint * len(labels) + codes[complete])[0]
    limits.check_size(table.source.name, rows=joint.max(initial=-1) + 1)
    row = np.full(len(table.frame), -1)
    row[complete] = joint
    first = complete[np.unique(joint, return_index=True)[1]]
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


def matched(texts: np.ndarray, own: np.ndarray, notes: list[str] | None = None) -> np.ndarray:
    """Where each of ``texts`` is among the distinct texts ``own``, or -1. A gap is found nowhere.

    A label may be there in another spelling, such as 0071 for 71, 1001.0 for 1001 or Parus.major for Parus major. With
    ``notes`` that is noted, and refused if it fits several. Where ``texts`` has the exact one too, it gets -2.
    """
    codes, theirs = pd.factorize(texts)
    place = np.where(theirs == "", -1, pd.Index(own, dtype=object).get_indexer(pd.Index(theirs, dtype=object)))
    lost, exact, spellings = np.flatnonzero((place < 0) & (theirs != "")), set(place.tolist()), defaultdict(list)
    for at in np.flatnonzero(own != "").tolist() if len(lost) else ():
        spellings[_plain(own[at])].append(at)
    near = {at: found for at in lost.tolist() if (found := spellings.get(_plain(theirs[at])))}
    for at, found in near.items():
        left = [each for each in found if each not in exact]
        if len(left) > 1 and notes is not None:
            raise InputError(
                f"{shown(theirs[at])} could stand for any of {listed(own[left])}. Write it as one of them."
            )
        place[at] = left[0] if left else -2
    for verb, is_kept in [("Matched", True), ("Left out", False)]:
        if notes is not None and (some := [at for at in near if (place[at] >= 0) == is_kept]):
            pair = f"{shown(theirs[some[0]])} for {shown(own[near[some[0]][0]])}"
            notes.append(f"{verb} {counted(len(some), 'label')} in another spelling, such as {pair}.")
    return place[codes]


def near_twins(labels: pd.Index, what: str) -> list[str]:
    """The note on 'Items' or 'Rows' that are kept apart though they may well be one."""
    seen: dict[str, str] = {}
    for label in labels[:_MOST_TWINNED].tolist() if labels.inferred_type == "string" else ():
        if (twin := seen.setdefault(" ".join(label.casefold().split()).removesuffix(".0"), label)) != label:
            return [f"{what} that differ only in how they are written stay apart, such as {listed([twin, label])}."]
    return []


def _plain(text: str) -> str:
    return _MARKS.sub(" ", _TRIMMINGS.sub("", unicodedata.normalize("NFKC", text).casefold())).rstrip()


def _codes(column: pd.Series, source: Source, of_items: str | None = None) -> tuple[np.ndarray, pd.Index]:
    """Each line's position among the distinct labels, or -1 where the label is missing or empty."""
    codes, labels = distinct(column, of_items)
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
