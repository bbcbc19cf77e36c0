"""What is known of an item in a row: that it was not looked for, or its price. Rows that are alike share a line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import moved, places, texts, union
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import shown


@dataclass(frozen=True, eq=False)
class _Grouped:
    table: sparse.csr_array
    """(groups, items)."""
    items: pd.Index
    """Labels of its own, so that it outlasts a change of a data set's items."""
    group: np.ndarray | None = None
    """(rows,): each row's line of the table. Without it, the lines are the rows."""

    @property
    def lines(self) -> np.ndarray:
        """(rows,): each row's line of the table."""
        return np.arange(self.table.shape[0]) if self.group is None else self.group

    def take(self, rows: np.ndarray) -> Self:
        """That of the rows at some positions."""
        return replace(self, table=self.table[rows]) if self.group is None else replace(self, group=self.group[rows])


class Cells(_Grouped):
    """Some cells of each row."""

    def on(self, items: pd.Index) -> sparse.csr_array:
        """(rows, items): ones at the cells of these items."""
        return moved(self.table, self.items, items).astype(bool).astype(float)[self.lines]

    def hold(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(n,): whether these hold each of (n,) cells, whose items are positions among their own."""
        return self.table[self.lines[rows], items] != 0

    def beside(self, other: Cells | None) -> Cells:
        """These cells and some others of the same rows."""
        items = self.items if other is None else union([self.items, other.items])
        return self if other is None else Cells(self.on(items) + other.on(items), items)

    @staticmethod
    def stacked(parts: Sequence[Cells | None], sizes: Sequence[int]) -> Cells:
        """The cells of several data sets of so many rows, in turn."""
        return Cells(*_stacked(parts, sizes))


@dataclass(frozen=True, eq=False)
class CellFeature(_Grouped):
    """A number or a category of an item in a row, such as its price. Its table holds positions in ``values``."""

    values: np.ndarray = field(kw_only=True)
    """NaN and then numbers, or '' and then texts. Position 0 stands for unknown."""
    _columns: np.ndarray | None = field(default=None, kw_only=True)
    """After ``on``: each of those items' column of the table, or -1."""

    @classmethod
    def of(cls, line: np.ndarray, item: np.ndarray, value: np.ndarray, items: pd.Index, group: np.ndarray) -> Self:
        """From the values of some distinct cells of a (groups, items) table. NaN and '' are unknown."""
        known = value != "" if value.dtype == object else ~np.isnan(value)
        (codes, values), line, item = pd.factorize(value[known], sort=True), line[known], item[known]
        shape = max(group.max(initial=0), line.max(initial=0)) + 1, len(items)
        table = sparse.csr_array((codes.astype(np.int32) + 1, (line.astype(np.int32), item.astype(np.int32))), shape)
        values = np.insert(values, 0, "" if value.dtype == object else np.nan)
        return cls(table.sorted_indices(), items, group, values=values)

    @classmethod
    def joined(cls, name: str, parts: Sequence[CellFeature | None], sizes: Sequence[int]) -> Self:
        """The feature in several data sets of so many rows, in turn."""
        some = list(filter(None, parts))
        if len({part.is_category for part in some}) > 1:
            raise InputError(f"{shown(name)} is a number in one data set and a category in another. Use `category=`.")
        values = np.append(some[0].values[:1], np.unique(np.concatenate([part.values[1:] for part in some])))

        def recoded(part: CellFeature) -> CellFeature:
            table = part.table.copy()
            table.data = np.searchsorted(values[1:], part.values[1:]).astype(np.int32)[table.data - 1] + 1
            return replace(part, table=table)

        return cls(*_stacked([part and recoded(part) for part in parts], sizes), values=values)

    @property
    def is_category(self) -> bool:
        """Whether its values are texts."""
        return self.values.dtype == object

    @property
    def any_known(self) -> np.ndarray:
        """(rows,): whether each has a value for some item."""
        return np.diff(self.table.indptr)[self.lines] > 0

    def on(self, items: pd.Index) -> Self:
        """The feature, in which ``at``, ``codes`` and ``entries`` speak of positions among these items."""
        return replace(self, _columns=places(items, self.items))

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The value in the cells of some rows and items, which broadcast. It is NaN or '' where it is unknown."""
        return self.values[self.codes(rows, items)]

    def codes(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The same as positions in ``values``."""
        lines, columns = self.lines[rows], np.asarray(items if self._columns is None else self._columns[items])
        used, line = np.unique(lines, return_inverse=True)
        cells = np.broadcast(lines, columns)
        if len(used) * len(self.items) <= 16 * cells.size or not cells.size:
            # The last column, which -1 finds, is for the items that the table lacks.
            return np.pad(self.table[used].toarray(), [(0, 0), (0, 1)])[line.reshape(np.shape(lines)), columns]
        lines, columns = (part.flatten() for part in np.broadcast_arrays(lines, columns))
        return (self.table[lines, columns] * (columns >= 0)).reshape(cells.shape)

    def entries(self, among: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n,) items and codes of the values that any row ``among`` some has, and how many rows have each."""
        rows = np.bincount(self.lines[among], minlength=self.table.shape[0])
        columns = np.arange(len(self.items)) if self._columns is None else self._columns
        cells = self.table[rows > 0][:, columns[columns >= 0]].tocoo()
        return np.flatnonzero(columns >= 0)[cells.col], cells.data, rows[rows > 0][cells.row]

    def without(self, cells: Cells) -> Self:
        """The feature, unknown in some cells of the same rows."""
        hidden = moved(cells.table, cells.items, self.items).astype(bool)
        pattern = pd.factorize(hidden @ np.random.default_rng(0).random(len(self.items)))[0][cells.lines]
        _, first, group = np.unique(
            self.lines * (pattern.max(initial=0) + 1) + pattern, return_index=True, return_inverse=True
        )
        table = self.table[self.lines[first]]
        return replace(self, table=table - table.multiply(hidden[cells.lines[first]]), group=group)

    def overridden(self, values: Mapping[str, Any]) -> Self:
        """The feature with one value for each of some items, which are given by their texts, in every row."""
        used, group = np.unique(self.lines, return_inverse=True)
        kept = np.flatnonzero(~texts(self.items).isin(list(values)))
        codes = np.arange(len(values), dtype=np.int32) + len(self.values)
        table = sparse.hstack(
            [self.table[used][:, kept], sparse.csr_array(np.tile(codes, (len(used), 1)))], format="csr"
        )
        items = texts(self.items)[kept].append(pd.Index(list(values), dtype=object))
        return type(self)(
            table, items, group, values=np.append(self.values, np.array([*values.values()], self.values.dtype))
        )


def _stacked(parts: Sequence[_Grouped | None], sizes: Sequence[int]) -> tuple[sparse.csr_array, pd.Index, np.ndarray]:
    """The table, items and groups of several parts in turn. The rows of a part that is None share an empty line."""
    items = union(part.items for part in parts if part)
    tables, groups, start = [sparse.csr_array((1, len(items)), dtype=np.int32)], [], 1
    for part, size in zip(parts, sizes, strict=True):
        if part is None:
            groups.append(np.zeros(size, np.int64))
            continue
        used, group = np.unique(part.lines, return_inverse=True)
        tables.append(moved(part.table[used], part.items, items))
        groups.append(start + group)
        start += len(used)
    return sparse.vstack(tables, format="csr"), items, np.concatenate(groups)
