"""The one join: a side table's lines are matched to rows or items, on the columns whose names it shares."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import several
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.formats.opening import open_table
from csefe_pyro.reading.labels import matched
from csefe_pyro.reading.numerals import is_number
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, folded, matches, names_items, names_rows

_NAMED, _SPELLED, _NUMBERED = 3, 2, 1
"""Why a column is taken for a key: its name, labels that are words, or only labels that are numbers."""
_GENERIC = re.compile(r"|row|item|id|index|unnamed:0|\d+")
_FEW_ROWS = 10


@dataclass(frozen=True, eq=False)
class Joined:
    """A table whose lines fall into groups, as do the data's rows. A line describes the rows of its group."""

    table: Table
    line: np.ndarray
    """(lines,): each line's group."""
    group: np.ndarray
    """(rows,): each row's group."""
    keys: Sequence[int] = ()
    """The columns that say what a line is about."""
    taken: Collection[int | None] = ()
    """The columns of items and values."""
    item: np.ndarray | None = None
    """(lines,): each line's item or -1, if lines have items."""
    item_name: Any = None

    @classmethod
    def of(
        cls,
        table: Table,
        line: np.ndarray,
        group: np.ndarray,
        keys: Sequence[int],
        taken: Any = (),
        item: Any = None,
        of_item: Any = None,
    ) -> Joined:
        """From all of a table's lines, of which those in group -1 are left out."""
        if (line < 0).any():
            table, line, item = table.take(line >= 0), line[line >= 0], None if item is None else item[line >= 0]
        return cls(table, line, group, keys, taken, item, None if of_item is None else table.header[of_item])

    @property
    def spare(self) -> list[int]:
        """The named columns that have no role yet."""
        heads = enumerate(self.table.header)
        return [
            at
            for at, head in heads
            if at not in self.keys and at not in self.taken and folded(head) not in ("", "unnamed:0")
        ]

    def agreed(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's value, of (lines,) texts or numbers; and pairs of lines that differ, as two (n,) arrays.

        A gap agrees with anything, and of several numbers the least is taken.
        """
        is_text = values.dtype == object
        known = np.flatnonzero(values != "" if is_text else ~np.isnan(values))
        known = known if is_text else known[np.argsort(values[known], kind="stable")]
        first = np.full(self.group.max(initial=0) + 1, -1)
        first[self.line[known[::-1]]] = known[::-1]
        differing = known[values[known] != values[first[self.line[known]]]]
        return (
            np.append(values, np.array(["" if is_text else np.nan], values.dtype))[first[self.group]],
            first[self.line[differing]],
            differing,
        )

    def disagreement(self, at: int, first: int, second: int, what: str) -> str:
        """A sentence on two lines that are about one row, item or cell, and differ in a column."""
        table, pair = self.table, self.table.take(np.array([first, second]))
        one, other = (f"{shown(pair.texts(at)[n])} at {pair.source.place(n)}" for n in (0, 1))
        label = shown(tuple(pair.texts(key)[0] for key in self.keys))
        return f"{shown(table.header[at])} differs within {what} {label}: it is {one}, and {other}."


@dataclass(frozen=True, eq=False)
class Key:
    """One of the data's columns, which a side table may have too."""

    name: Any
    texts: np.ndarray
    """(rows,), or (items,)."""
    alias: str | None = None
    """'row' or 'item', which stands for it under whatever name."""


def open_side(kind: str, source: Any, names: Any, keys: Sequence[Key], options: Options) -> Table:
    """A side table. ``names`` has a name for each of its columns if it has no header, or new names for some."""
    known = [name for key in keys for name in (key.name, key.alias) if name is not None] + options.describing
    renamed = isinstance(names, Mapping)
    header = False if names and not renamed else None
    own = Options(
        row=[] if header is False else [*known, *(names or ())],
        header=header,
        sep=options.sep,
        encoding=options.encoding,
    )
    table = open_table(source, own, set(keys[0].texts))
    if not table.source.is_file:
        table = replace(table, source=replace(table.source, name=f"`{kind}=`"))
    if table.source.unit == "position" and table.frame.index.names == [None]:
        table = replace(table, frame=table.frame.rename_axis(""))
    table = table.flat()
    if not names:
        return table
    heads, start = list(table.header), int(table.header[0] == "" and table.source.unit == "position")
    numbered = replace(table, frame=table.frame.iloc[:, start:])
    if not renamed and len(several(names)) != len(numbered.header):
        raise InputError(
            f"{table.source.name} has {counted(len(numbered.header), 'column')}. Give each of them a name."
        )
    for key, name in names.items() if renamed else zip(numbered.header, several(names), strict=True):
        heads[start + numbered.find(key)] = str(name)
    return replace(table, frame=table.frame.set_axis(heads, axis=1), headed=True)


def key_column(side: Table, key: Key, place: int = 0, by_name: bool = False) -> tuple[int, int] | None:
    """How surely a column holds the labels of ``key``, and which. With no header, it can only be that at ``place``."""
    for name in (key.name, key.alias) if side.headed else ():
        if name not in (None, "") and matches(side.header, name):
            return _NAMED, side.find(name)
    labels, name, found = pd.unique(key.texts), folded(key.name or ""), {}
    for at, head in enumerate(map(str, side.header)):
        same = bool(_stem(name)) and _stem(folded(head)) == _stem(name) and side.headed
        if (
            (not same and by_name)
            or (not side.headed and at != place)
            or side.column(at).map(type).isin([list, np.ndarray]).any()
        ):
            continue
        cells = pd.unique(side.texts(at))
        hits, is_label = cells[matched(cells, labels) >= 0], not side.headed or names_rows(head) or names_items(head)
        most, unique = 2 * len(hits) > min(len(cells), len(labels)), len(cells) == len(side.frame)
        if same or not all(map(is_number, hits)):
            why = _NAMED if same else _SPELLED if most or is_label else 0
        elif folded(head) in ("", "unnamed:0", "index") and set(cells) == set(map(str, range(len(cells)))):
            why = _NUMBERED * (key.name is None and set(labels) == set(cells))  # pandas' own numbering of the lines.
        elif is_label:
            why = _NUMBERED * bool(_GENERIC.fullmatch(name) or _GENERIC.fullmatch(folded(head)))
        else:
            # A few small numbers may be those of some rows by chance.
            by_chance = key.name is None and len(labels) == len(cells) < _FEW_ROWS and "0" not in labels
            why = _NUMBERED * bool(_GENERIC.fullmatch(name) and most and unique and not by_chance)
        if why and len(hits):
            found[at] = why, len(hits), bool(is_label), head != ""
    best = [at for at in found if found[at] == max(found.values())]
    return (found[best[0]][0], best[0]) if len(best) == 1 else None


def joined(
    side: Table, labels: Sequence[Key], others: Sequence[Key], owner: Any, notes: list[str], item: int | None = None
) -> Joined | None:
    """A side table on the rows' ``labels``, or else on ``others`` of their columns; None if the names do not say which.

    ``item`` is its column of items, if it has one.
    """

    def found(keys: Sequence[Key], least: int, by_name: bool = False) -> list[tuple[int, Key]]:
        each = [(key_column(side, key, at, by_name), key) for at, key in enumerate(keys)]
        return [(hit[1], key) for hit, key in each if hit and hit[0] >= least and hit[1] != item]

    def whole(pairs: list[tuple[int, Key]]) -> bool:
        return len(dict(pairs)) == len(labels)

    if whole(pairs := found(labels, _SPELLED)):
        return _on(side, pairs, notes, item)
    named = list(dict(found([*others, *labels], _NAMED, by_name=True)).items())
    choices = [[(at, key) for at, key in named if key in labels or matches([key.name], owner)], named]
    # Numbers alone do not say whether they are those of the orders or of the customers.
    rivals = [
        pair
        for key in others
        if names_rows(str(key.name)) or matches([key.name], owner)
        for pair in found([key], _NUMBERED)
    ]
    if whole(pairs := found(labels, _NUMBERED)) and not set(dict(pairs)) & set(dict(rivals)):
        choices.append(pairs)
    elif len(rivals) == 1 and not pairs:
        choices.append(rivals)
    choices = [pairs for pairs in choices if pairs]
    for pairs in choices:
        if not pd.DataFrame({at: side.texts(at) for at in {*dict(pairs), item} if at is not None}).duplicated().any():
            return _on(side, pairs, notes, item)
    return _on(side, max(choices, key=len), notes, item) if choices else None


def unjoined(side: Table, kind: str, keys: Sequence[Key], noun: str) -> InputError:
    """The refusal of a side table whose columns do not say which row or item a line is about."""
    name, heads = keys[0].name or keys[0].alias or "row", [head for head in side.header if head != ""]
    way = f"Call its column of {noun}s {shown(name)}"
    if kind != "unobserved" and heads:
        way += f", as in `{kind}_columns={ {str(heads[0]): str(name)} }`"
    others = f" It may also be joined on {listed(key.name for key in keys[1:])}." * (len(keys) > 1)
    first = side.take(np.arange(min(1, len(side.frame))))
    return InputError(
        f"No line of {side.source.name} is about {'an' if noun == 'item' else 'a'} {noun} for certain. Its columns are "
        f"{listed(heads)}, as in {listed(cell for head, line in first.frame.items() if head != '' for cell in line)}, "
        f"and the data has the {noun}s {listed(keys[0].texts, 3)}. {way}.{others}"
    )


def _on(side: Table, pairs: Sequence[tuple[int, Key]], notes: list[str], item: int | None) -> Joined:
    line, group = np.zeros(len(side.frame), np.int64), np.zeros(len(pairs[0][1].texts), np.int64)
    for at, key in pairs:
        codes, labels = pd.factorize(key.texts)
        place = matched(side.texts(at), labels, notes)
        if (place < 0).all():
            raise InputError(
                f"No line of {side.source.name} is about a row: under {shown(side.header[at])} it has "
                f"{listed(pd.unique(side.texts(at)), 3)}, and the rows have {listed(labels, 3)}. Write them alike."
            )
        group, groups = pd.factorize(group * len(labels) + codes)
        line = np.where((line < 0) | (place < 0), -1, pd.Index(groups).get_indexer(line * len(labels) + place))
    keys, unused = [at for at, _ in pairs], int((line < 0).sum())
    rest = f" Of its lines, {unused:,} {'is' if unused == 1 else 'are'} about no row." if unused else ""
    notes.append(
        f"Joined {side.source.name} on {listed(side.header[at] or key.name or 'row' for at, key in pairs)}.{rest}"
    )
    return Joined.of(side, line, group, keys if item is None else [item, *keys])


def _stem(name: str) -> str:
    return re.sub(r"[.-]?(id|no|number|code)$", "", name)
