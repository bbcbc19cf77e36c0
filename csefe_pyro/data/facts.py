"""What is known of rows and items beside the cells: features, times, owners, exposures, and what was not looked for."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import row_texts, texts
from csefe_pyro.data.cells import CellFeature, Cells
from csefe_pyro.data.spelling import matched, respelled

ROLES = ("time", "owner", "exposure")
ONE_VISIT = 1 / 24
"""In days. A till may stamp the lines of one sale with different minutes."""


@dataclass(frozen=True, eq=False)
class Past:
    """Rows that count as history for the later rows of their owners. Each array is (rows,)."""

    cells: Cells
    owner: np.ndarray
    time: np.ndarray
    rows: pd.Index

    @classmethod
    def of(cls, data: Described) -> Past | None:
        """A data set's own rows, if they have owners and times."""
        owner, time = data.facts.owner, data.facts.time
        if owner is None or time is None or data.facts.unrecorded:
            return None
        return cls(Cells(data.matrix, data.items), owner, time, data.rows)

    def of_owners(self, owners: np.ndarray) -> Past:
        """Only the rows of some distinct owners, who are spelled as they are there."""
        code, own = pd.factorize(self.owner)
        place, spelled = matched(owners, own), np.full(len(own), "", object)
        spelled[place[place >= 0]] = owners[place >= 0]
        if (kept := spelled[code] != "").all():
            return replace(self, owner=spelled[code])
        return Past(self.cells.take(kept), spelled[code[kept]], self.time[kept], self.rows[kept])

    @staticmethod
    def agreeing(own: Past | None, parts: Sequence[Past]) -> tuple[Past, ...]:
        """The parts, in which each copy of a row has the time of its first copy, so that none precedes another.

        Copies have one label and one owner. Their times are within an hour, or one is the date of the other.
        """
        every = [*([] if own is None else [own]), *parts]
        if len(every) < 2:
            return tuple(parts)
        every = [replace(part, owner=respelled(part.owner, every[0].owner)) for part in every]
        time, parts = np.concatenate([part.time for part in every]), every[own is not None :]
        keys = np.concatenate(
            [respelled(row_texts(part.rows), row_texts(every[0].rows)) + "\n" + part.owner for part in every]
        )
        first = pd.Series(time).groupby(keys, sort=False).transform("first").to_numpy()
        copies = (abs(time - first) <= ONE_VISIT) | (np.floor(time) == first) | (np.floor(first) == time)
        times = np.split(np.where(copies, first, time), np.cumsum([len(part.time) for part in every])[:-1])
        return tuple(replace(part, time=time) for part, time in zip(parts, times[-len(parts) :], strict=True))


class Described(Protocol):
    """What is needed of a ``Dataset``."""

    matrix: sparse.csr_array
    rows: pd.Index
    items: pd.Index
    facts: Facts


@dataclass(frozen=True, eq=False)
class Facts:
    """Each array is (rows,). What the data does not have is None, or empty."""

    features: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The texts of each feature, with '' where it is missing."""
    time: np.ndarray | None = None
    """Days since 1970, or NaN."""
    owner: np.ndarray | None = None
    """Texts, or ''."""
    person: np.ndarray | None = None
    """Where there is no ``owner``, the texts of a column such as the customer's. Nothing is learned from them."""
    exposure: np.ndarray | None = None
    """Above zero, or NaN."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The names of the columns that gave the time, the owner and the exposure."""
    categories: frozenset[str] = frozenset()
    """The features that are categories even if they are written as numbers."""
    unobserved: Cells | None = None
    """The cells that were not looked for."""
    unobserved_items: tuple[str, ...] = ()
    """The items that were looked for in no row."""
    item_table: pd.DataFrame | None = None
    """The texts of items' features, by the text of the item. It may have items that no row holds."""
    cell_features: Mapping[str, CellFeature] = field(default_factory=dict)
    """The facts of an item in a row, such as its price, by the name of their column."""
    past: tuple[Past, ...] = ()
    """More rows for history, beside the data set's own. If no column gave the owners, they were made up for a
    question: then these rows alone are the history, and their times are days from the row that is asked about."""
    unrecorded: bool = False
    """Whether the rows' items are unknown, so that they are no history for each other."""
    heading: str = ""
    """What the values were called, which may say whether they are quantities or ratings."""

    @property
    def of_rows(self) -> bool:
        """Whether the rows have features, times, owners or exposures, or their cells have features."""
        return bool(self.features or self.cell_features or self.columns or self.owner is not None)

    def __bool__(self) -> bool:
        of_items = self.unobserved is not None or self.item_table is not None
        return self.of_rows or bool(self.unobserved_items) or of_items

    def take(self, rows: np.ndarray) -> Facts:
        """The facts of the rows at some positions."""
        if not self and self.person is None:
            return self
        held = {role: getattr(self, role) for role in (*ROLES, "person")}
        roles: dict[str, Any] = {role: column[rows] for role, column in held.items() if column is not None}
        unobserved = self.unobserved and self.unobserved.take(rows)
        features = {name: column[rows] for name, column in self.features.items()}
        of_cells = {name: feature.take(rows) for name, feature in self.cell_features.items()}
        return replace(self, features=features, unobserved=unobserved, cell_features=of_cells, **roles)

    def updated(self, other: Facts) -> Facts:
        """These facts with those of the same rows that ``other`` has, which take precedence."""
        whole = {name: getattr(other, name) for name in (*ROLES, "unobserved", "item_table")}
        return replace(
            self,
            features={**self.features, **other.features},
            cell_features={**self.cell_features, **other.cell_features},
            columns={**self.columns, **other.columns},
            categories=self.categories | other.categories,
            past=self.past + other.past,
            **{name: value for name, value in whole.items() if value is not None},
        )

    def as_observed(self) -> Facts:
        """The facts less the prices and the like of unobserved cells, where a table may hold any filler."""
        if self.unobserved is None or not self.cell_features:
            return self
        return replace(
            self, cell_features={name: each.without(self.unobserved) for name, each in self.cell_features.items()}
        )

    def respelled(self, items: Mapping[str, str]) -> Facts:
        """The facts with other texts for some items."""
        table = self.item_table
        return self if table is None or not items else replace(self, item_table=table.rename(index=items))

    def without_items(self, items: Iterable[str]) -> Facts:
        """The facts less the features of some items."""
        table = self.item_table
        return self if table is None else replace(self, item_table=table[~table.index.isin(list(items))])

    def digest(self) -> bytes:
        """Changes with any fact but the past."""
        parts = [*self.features.values(), *(getattr(self, role) for role in ROLES)]
        for cells in filter(None, [self.unobserved, *self.cell_features.values()]):
            parts += [cells.table.indptr.astype(np.int64), texts(cells.items)[cells.table.indices], cells.group]
        parts += [feature.values[feature.table.data] for feature in self.cell_features.values()]
        if self.item_table is not None:
            parts.append(self.item_table.reset_index().to_numpy().ravel())
        hashes = [pd.util.hash_array(np.asarray(part)).tobytes() for part in parts if part is not None]
        return hashlib.sha256(b"".join(hashes)).digest()
