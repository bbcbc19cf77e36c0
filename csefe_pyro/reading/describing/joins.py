"""The one join: a side table's lines are matched to rows or items, on the columns whose names it shares."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import several
from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.formats.opening import open_table
from csefe_pyro.reading.labels import check_digits
from csefe_pyro.reading.numerals import is_number
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, folded, matches, names_items, names_rows

_UNNAMED = ("", "unnamed:0")
_says_nothing = re.compile(r"|row|item|id|index|unnamed:0|\d+").fullmatch
_is_date = re.compile(r"\d{4}-\d\d-\d\d").fullmatch
_FEW_ROWS = 10
"""The numbers of fewer rows may fill a column of measurements by chance."""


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

    def take(self, lines: np.ndarray) -> Joined:
        """Some of the lines, given as positions or as a mask."""
        item = None if self.item is None else self.item[lines]
        return replace(self, table=self.table.take(lines), line=self.line[lines], item=item)

    def trimmed(self) -> Joined:
        """Without the lines whose group is -1."""
        return self if (self.line >= 0).all() else self.take(self.line >= 0)

    @property
    def spare(self) -> list[int]:
        """The named columns that have no role yet."""
        used = {*self.keys, *self.taken}
        return [at for at, head in enumerate(self.table.header) if at not in used and folded(head) not in _UNNAMED]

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
        with_gap = np.append(values, np.array(["" if is_text else np.nan], values.dtype))
        return with_gap[first[self.group]], first[self.line[differing]], differing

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
    role: str
    """A whole label is a ``row`` or an ``item``, which a side table may call it too. Otherwise it is a ``part`` of a
    row's label, the ``owner``, the ``id`` of something else such as a site, or a ``fact`` such as a date."""

    @property
    def names(self) -> list[Any]:
        """What a side table may call it."""
        return [name for name in (self.name, self.role if self.role in ("row", "item") else None) if name]


def open_side(option: str, names: Any, keys: Sequence[Key], options: Options) -> Table:
    """The side table that an option gives. ``names`` has one for each column if it has no header, or some new ones."""
    own = Options(sep=options.sep, encoding=options.encoding)
    if names and not isinstance(names, Mapping):
        own.header = False
    else:
        own.row = [*(name for key in keys for name in key.names), *options.describing, *(names or ())]
    table = open_table(getattr(options, option), own, set(keys[0].texts))
    table = table if table.source.is_file else replace(table, source=replace(table.source, name=f"`{option}=`"))
    if table.frame.empty and option != "unobserved":
        raise InputError(f"{table.source.name} has no line below its header. Check the path, or leave `{option}=` out.")
    if isinstance(names, Mapping):
        table = table.renamed({table.find(key): name for key, name in names.items()})
    elif names:
        if len(several(names)) != len(table.header):
            raise InputError(f"{table.source.name} has {counted(len(table.header), 'column')}. Give each a name.")
        table = table.renamed(dict(enumerate(several(names))))
    has_index = table.source.unit == "position" and table.frame.index.names == [None]
    return replace(table, frame=table.frame.rename_axis("")).flat() if has_index else table.flat()


def column_of(side: Table, key: Key, place: int = 0) -> int | None:
    """The column that has the name of ``key``, or else its labels. With no header, it can only be at ``place``."""
    if (named := _named(side, key)) is not None:
        return named
    columns = range(len(side.header)) if side.headed else range(len(side.header))[place : place + 1]
    ranks = {at: rank for at in columns if (rank := _likeness(side, at, key))}
    best = [at for at in ranks if ranks[at] == max(ranks.values())]
    return best[0] if len(best) == 1 else None


def joined(side: Table, keys: Sequence[Key], notes: list[str], item: int | None = None) -> Joined | None:
    """A side table on some of the rows' columns, or None if it is not clear on which. ``item`` is its column of items.

    The rows' labels come first, then shared ids, then any shared columns. Labels that are numbers under another name
    come last, since they could be those of the customers as well as of the orders.
    """
    labels = [key for key in keys if key.role in ("row", "part")]
    held = {at: key for place, key in enumerate(labels) if (at := column_of(side, key, place)) not in (None, item)}
    shared = {at: key for key in reversed(keys) if (at := _named(side, key)) not in (None, item)}
    doubtful = [at for at, key in held.items() if shared.get(at) != key and all(map(is_number, _hits(side, at, key)))]
    if len(held) == len(labels) and not doubtful:
        return _on(side, held, notes, item)
    has_owner = any(key.role == "owner" for key in shared.values())
    if ids := {at: key for at, key in shared.items() if key.role in ("part", "owner" if has_owner else "id")}:
        if pd.DataFrame({at: side.texts(at) for at in {*ids, item} if at is not None}).duplicated().any():
            return _on(side, shared, notes, item)
        if not has_owner:
            _check_namesakes(side, ids, shared, item)
        return _on(side, ids, notes, item)
    if shared:
        has_own_id = any(_heads_labels(side, at) and folded(side.header[at]) not in _UNNAMED for at in doubtful)
        return None if has_own_id else _on(side, shared, notes, item)
    has_rival = any(len(_hits(side, at, key)) for key in keys if key.role in ("owner", "id") for at in doubtful)
    return None if has_rival or len(held) < len(labels) else _on(side, held, notes, item)


def unjoined(side: Table, option: str, keys: Sequence[Key]) -> InputError:
    """The refusal of a side table whose columns do not say which row or item a line is about."""
    columns = [at for at, head in enumerate(side.header) if head != "" and not side.holds_lists(at)][:8]
    theirs = ", ".join(f"{shown(side.header[at])} ({shown(side.texts(at)[0])})" for at in columns)
    ours = ", ".join(f"{shown([*key.names, 'row'][0])} ({shown(key.texts[0])})" for key in keys[:8])
    flag = f", with `{option.replace('table', 'columns')}={ {'OLD': 'NEW'} }`" if option != "unobserved" else ""
    return InputError(
        f"No line of {side.source.name} is about {'an item' if keys[0].role == 'item' else 'a row'} for certain. It "
        f"has {theirs}, and the data has {ours}. Give the column to join on the name that it has in the data{flag}."
    )


def _check_namesakes(side: Table, ids: Mapping[int, Key], shared: Mapping[int, Key], item: int | None) -> None:
    """Refuses a table with a line for each id, if it matters whether its other shared columns are keys too."""
    by_ids, by_all = (_on(side, keys, [], item) for keys in (ids, shared))
    if np.isin(by_ids.group, by_ids.line).sum() > np.isin(by_all.group, by_all.line).sum():
        others = listed(side.header[at] for at in shared if at not in ids)
        raise InputError(
            f"{side.source.name} has a line for each {listed(side.header[at] for at in ids)}, but differs from the "
            f"data in {others}. Add that to `row=` if it is a key too. If it is something else, rename it, as with "
            "`row_columns={'OLD': 'NEW'}`."
        )


def _named(side: Table, key: Key) -> int | None:
    """The column with the name of ``key``; or with some of its labels, and its name but for an ending such as id."""
    if not side.headed:
        return None
    for name in key.names:
        if matches(side.header, name):
            return side.find(name)
    stem, *stems = (re.sub(r"[.-]?(id|no|number|code)$", "", folded(name)) for name in [key.name or "", *side.header])
    return next((at for at, other in enumerate(stems) if other == stem != "" and len(_hits(side, at, key))), None)


def _hits(side: Table, at: int, key: Key) -> np.ndarray:
    """The distinct cells of a column that are among the texts of ``key``."""
    cells = np.zeros(0, object) if side.holds_lists(at) else pd.unique(side.texts(at))
    return cells[matched(cells, pd.unique(key.texts)) != -1]


def _heads_labels(side: Table, at: int) -> bool:
    return bool(not side.headed or names_rows(str(side.header[at])) or names_items(str(side.header[at])))


def _likeness(side: Table, at: int, key: Key) -> tuple[int, bool, bool] | None:
    """How a column ranks as one that holds the labels of ``key`` under another name, or None if it cannot be one."""
    head, lines = folded(side.header[at]), len(side.frame)
    # The texts of a long table's own count of its lines are slow to make, and could not be the labels.
    if head in (*_UNNAMED, "index") and lines > len(key.texts) and np.array_equal(side.column(at), np.arange(lines)):
        return None
    if not len(hits := _hits(side, at, key)):
        return None
    cells, labels = set(side.texts(at)), set(key.texts)
    fits = _heads_labels(side, at) or 2 * len(hits) > min(len(cells), len(labels))
    if all(map(is_number, hits)):
        # Numbers count where no name speaks against it, and where they are not likely to be measurements.
        by_chance = key.name is None and len(labels) == len(cells) < _FEW_ROWS and "0" not in labels
        is_fitting = _says_nothing(head) or (key.role == "item" and names_items(head))
        fits &= bool(is_fitting or _says_nothing(folded(key.name or "")))
        fits &= _heads_labels(side, at) or (len(cells) == len(side.frame) and not by_chance)
        if head in (*_UNNAMED, "index") and cells == set(map(str, range(len(cells)))):
            fits &= key.name is None and labels == cells  # This is pandas' own count of the lines.
    return (len(hits), _heads_labels(side, at), head != "") if fits else None


def _on(side: Table, keys: Mapping[Any, Key], notes: list[str], item: int | None) -> Joined:
    """The join on some columns, in which a line about no row has the group -1. Dates meet times by their day."""
    line, group, columns = np.zeros(len(side.frame), np.int64), np.zeros(1, np.int64), sorted(keys)
    for at in columns:
        theirs, own = side.texts(at), keys[at].texts
        check_digits(side.column(at), side.column(at).unique().tolist(), side.source)
        if all(map(_is_date, filter(None, pd.unique(theirs)))):
            own = np.array([text[:10] if _is_date(text[:10]) else text for text in own], object)
        codes, labels = pd.factorize(own)
        place = matched(theirs, labels, notes, refuse=True)
        if (place < 0).all():
            raise InputError(
                f"No line of {side.source.name} is about a row: under {shown(side.header[at])} it has "
                f"{listed(pd.unique(theirs), 3)}, and the rows have {listed(labels, 3)}. Write them alike, "
                "or rename that column if it holds something else."
            )
        group, groups = pd.factorize(group * len(labels) + codes)
        line = np.where((line < 0) | (place < 0), -1, pd.Index(groups).get_indexer(line * len(labels) + place))
    notes.append(f"Joined {side.source.name} on {listed(side.header[at] or keys[at].name or 'row' for at in columns)}.")
    if unused := int((line < 0).sum()):
        notes[-1] += f" Found no row for {counted(unused, 'line')}."
    if item is not None and (lacking := int((~np.isin(group, line)).sum())):
        notes[-1] += f" Found no line for {counted(lacking, 'row')}."
    return Joined(side, line, group, columns if item is None else [item, *columns])
