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

_UNNAMED = ("", "unnamed:0")
_is_generic = re.compile(r"|row|item|id|index|unnamed:0|\d+").fullmatch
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

    def trimmed(self) -> Joined:
        """Without the lines whose group is -1."""
        kept = self.line >= 0
        item = None if self.item is None else self.item[kept]
        return self if kept.all() else replace(self, table=self.table.take(kept), line=self.line[kept], item=item)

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
    alias: str | None = None
    """'row' or 'item', which stands for it under whatever name."""


def open_side(option: str, names: Any, keys: Sequence[Key], options: Options) -> Table:
    """The side table that an option gives. ``names`` has one for each column if it has no header, or some new ones."""
    known = [*(name for key in keys for name in (key.name, key.alias)), *options.describing]
    own = Options(row=known, sep=options.sep, encoding=options.encoding)
    if isinstance(names, Mapping):
        own.row += list(names)
    elif names:
        own.row, own.header = [], False
    table = open_table(getattr(options, option), own, set(keys[0].texts))
    table = table if table.source.is_file else replace(table, source=replace(table.source, name=f"`{option}=`"))
    if table.frame.empty and option != "unobserved":
        raise InputError(f"{table.source.name} has no line below its header. Check the path, or leave `{option}=` out.")
    if names:
        heads = list(table.header)
        if not isinstance(names, Mapping) and len(several(names)) != len(heads):
            raise InputError(f"{table.source.name} has {counted(len(heads), 'column')}. Give each of them a name.")
        for key, name in names.items() if isinstance(names, Mapping) else zip(heads[:], several(names), strict=True):
            heads[table.find(key)] = str(name)
        table = replace(table, frame=table.frame.set_axis(heads, axis=1), headed=True)
    has_index = table.source.unit == "position" and table.frame.index.names == [None]
    return replace(table, frame=table.frame.rename_axis("")).flat() if has_index else table.flat()


def item_column(side: Table, key: Key, option: str, place: int = 0) -> int:
    """The column of a side table that holds its items."""
    for at in (_named(side, key), _holding(side, key, place, False), _holding(side, key, place, True)):
        if at is not None:
            return at
    raise unjoined(side, option, [key])


def joined(
    side: Table, keys: Sequence[Key], levels: int, owner: Any, notes: list[str], item: int | None
) -> Joined | None:
    """A side table on some of the rows' columns, of which the first ``levels`` label them; or None if it is not clear.

    ``item`` is the side table's column of items, if it has one.
    """
    labels, others = keys[:levels], keys[levels:]
    shared = {at: key for key in reversed(keys) if (at := _named(side, key)) not in (None, item)}
    identifying = {at: key for at, key in shared.items() if key in labels or matches([key.name], owner)}
    if set(labels) <= set(shared.values()):
        return _on(side, {at: key for at, key in shared.items() if key in labels}, notes, item)
    by_words, by_numbers = (
        {_holding(side, key, n, numbers): key for n, key in enumerate(labels)} for numbers in (False, True)
    )
    if len(by_words.keys() - {None, item}) == levels:
        return _on(side, by_words, notes, item)
    # Numbers alone do not say whether they are those of the orders or of the customers.
    ids = [key for key in others if names_rows(str(key.name)) or matches([key.name], owner)]
    rivals = {_holding(side, key, 0, True) for key in ids} - {None, item, *shared}
    choices: list[Any] = [identifying, shared] if identifying or not rivals else []
    choices += [by_numbers] if len(by_numbers.keys() - {None, item, *rivals}) == levels else []
    choices = [pairs for pairs in choices if pairs]
    for pairs in choices:
        if not pd.DataFrame({at: side.texts(at) for at in {*pairs, item} if at is not None}).duplicated().any():
            return _on(side, pairs, notes, item)
    return _on(side, max(choices, key=len), notes, item) if choices else None


def unjoined(side: Table, option: str, keys: Sequence[Key]) -> InputError:
    """The refusal of a side table whose columns do not say which row or item a line is about."""
    noun, names = "item" if keys[0].alias == "item" else "row", [key.name or key.alias or "row" for key in keys]
    first = [
        f"{shown(head)} ({shown(side.texts(at)[0])})"
        for at, head in enumerate(side.header[:8])
        if head != "" and not side.holds_lists(at)
    ]
    flag = (
        ""
        if option == "unobserved"
        else f", as in `{option.replace('table', 'columns')}={ {'COLUMN': str(names[0])} }`"
    )
    return InputError(
        f"No line of {side.source.name} is about {'an' if noun == 'item' else 'a'} {noun} for certain. It has the "
        f"columns {', '.join(first)}, and the data has the {noun}s {listed(keys[0].texts, 3)}. Give the column to join "
        f"on the name that it has in the data ({listed(names)}){flag}."
    )


def _named(side: Table, key: Key) -> int | None:
    """The column with the name of ``key``; or with some of its labels, and its name but for an ending such as id."""
    for name in (key.name, key.alias) if side.headed else ():
        if name not in (None, "") and matches(side.header, name):
            return side.find(name)
    stem, *stems = (re.sub(r"[.-]?(id|no|number|code)$", "", folded(name)) for name in [key.name or "", *side.header])
    alike = [at for at, other in enumerate(stems) if other == stem != "" and side.headed and not side.holds_lists(at)]
    return next((at for at in alike if (matched(side.texts(at), pd.unique(key.texts)) >= 0).any()), None)


def _holding(side: Table, key: Key, place: int, numbers: bool) -> int | None:
    """The one column that holds the labels of ``key`` under another name, as words or also as ``numbers``.

    Numbers count only where one of the two names says nothing. With no header, only the column at ``place`` counts.
    """
    labels, found = pd.unique(key.texts), {}
    for at, head in enumerate(side.header):
        if side.holds_lists(at) or not (side.headed or at == place):
            continue
        cells, is_label = (
            pd.unique(side.texts(at)),
            bool(not side.headed or names_rows(str(head)) or names_items(str(head))),
        )
        hits = cells[matched(cells, labels) >= 0]
        fits = is_label or 2 * len(hits) > min(len(cells), len(labels))
        if all(map(is_number, hits)):
            by_chance = key.name is None and len(labels) == len(cells) < _FEW_ROWS and "0" not in labels
            fits &= numbers and bool(_is_generic(folded(key.name or "")) or _is_generic(folded(head)))
            fits &= is_label or (len(cells) == len(side.frame) and not by_chance)
            if folded(head) in (*_UNNAMED, "index") and set(cells) == set(map(str, range(len(cells)))):
                fits &= key.name is None and set(labels) == set(cells)  # This is pandas' own count of the lines.
        if fits and len(hits):
            found[at] = len(hits), is_label, head != ""
    best = [at for at in found if found[at] == max(found.values())]
    return best[0] if len(best) == 1 else None


def _on(side: Table, keys: Mapping[Any, Key], notes: list[str], item: int | None) -> Joined:
    """The join on some columns of the side table. A column of dates meets the rows' times by their day."""
    line, group, columns = np.zeros(len(side.frame), np.int64), np.zeros(1, np.int64), sorted(keys)
    for at in columns:
        theirs, own = side.texts(at), keys[at].texts
        if all(map(_is_date, filter(None, pd.unique(theirs)))):
            own = np.array([text[:10] if _is_date(text[:10]) else text for text in own], object)
        codes, labels = pd.factorize(own)
        place = matched(theirs, labels, notes)
        if (place < 0).all():
            raise InputError(
                f"No line of {side.source.name} is about a row: under {shown(side.header[at])} it has "
                f"{listed(pd.unique(theirs), 3)}, and the rows have {listed(labels, 3)}. Write them alike."
            )
        group, groups = pd.factorize(group * len(labels) + codes)
        line = np.where((line < 0) | (place < 0), -1, pd.Index(groups).get_indexer(line * len(labels) + place))
    notes.append(f"Joined {side.source.name} on {listed(side.header[at] or keys[at].name or 'row' for at in columns)}.")
    if unused := int((line < 0).sum()):
        notes[-1] += f" Found no row for {counted(unused, 'line')}."
    if item is not None and (lacking := int((~np.isin(group, line)).sum())):
        notes[-1] += f" Found no line for {counted(lacking, 'row')}."
    return Joined(side, line, group, columns if item is None else [item, *columns]).trimmed()
