"""Rows whose order counts, and in which an item may come again."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import as_index, item_index, places
from csefe_pyro.data.dataset import Dataset, assembled
from csefe_pyro.data.preparation import Preparation
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted


class Sequences(Dataset):
    """A ``Dataset`` that keeps its ``entries`` in order. Its ``matrix`` counts them, and ``lengths`` are in positions.

    An item that is dropped leaves no gap: its neighbours close up.
    """

    ordered = True
    is_text: bool
    """Whether its rows are lines of text, in which a word depends on those after it too."""
    _entries: np.ndarray
    _lengths: np.ndarray

    @classmethod
    def of(
        cls, entries: np.ndarray, lengths: np.ndarray, rows: pd.Index, items: pd.Index, is_text: bool, **about: Any
    ) -> Sequences:
        """From the (positions,) items of all rows, end to end. The other arguments are those of ``assembled``."""
        data = object.__new__(cls)
        vars(data).update(vars(assembled(sparse.csr_array((0, 0)), as_index(rows, "row"), item_index(items), **about)))
        del data.matrix
        data._entries, data._lengths, data.is_text = entries.astype(np.int32, copy=False), lengths, is_text
        return data

    @cached_property
    def matrix(self) -> sparse.csr_array:
        starts = np.append(0, self.lengths.cumsum()).astype(np.int32)
        ones = np.ones(len(self.entries), np.float32), self.entries.copy(), starts
        counts = sparse.csr_array(ones, (len(self), len(self.items)))
        counts.sum_duplicates()
        return counts.astype(float)

    @property
    def entries(self) -> np.ndarray:
        return self._entries

    @property
    def lengths(self) -> np.ndarray:
        return self._lengths

    def __repr__(self) -> str:
        sizes = [(len(self), "ordered row"), (len(self.items), "item"), (len(self.entries), "position")]
        origin = f", from {self._source.name}" if self._source.is_file else ""
        return f"<Dataset: {', '.join(counted(*size) for size in sizes)}{origin}>"

    def to_frame(self) -> pd.DataFrame:
        """A long frame: ``row`` (or each of the row's columns), ``item``, and ``position`` from 0."""
        position = np.arange(len(self.entries)) - (self.lengths.cumsum() - self.lengths).repeat(self.lengths)
        return self._keys().assign(item=self.items[self.entries], position=position)

    def describe(self, **options: Any) -> Dataset:
        described, data = super().describe(**options), copy.copy(self)
        data.facts, data.notes, data.reading = described.facts, described.notes, described.reading
        return data

    def _arrays(self) -> list[tuple[np.ndarray, str]]:
        return [(self.lengths, "<i8"), (self.entries, "<i4")]

    def _select(
        self,
        rows: np.ndarray,
        place: np.ndarray | None = None,
        items: pd.Index | None = None,
        values: np.ndarray | None = None,
    ) -> Dataset:
        items = self.items if items is None else items
        if np.array_equal(rows, np.arange(len(self))) and items.equals(self.items):
            return copy.copy(self)
        # As a matrix that was never sorted, the rows are gathered with no index for each position.
        ones = np.ones(len(self.entries), bool), self.entries, np.append(0, self.lengths.cumsum()).astype(np.int32)
        taken = sparse.csr_array(ones, (len(self), len(self.items)))[rows]
        entries, starts = taken.indices, taken.indptr
        if place is not None:
            entries = place.astype(np.int32)[entries]
            starts = starts - np.searchsorted(np.flatnonzero(entries < 0), starts)
            entries = entries[entries >= 0]
        about = {"facts": self.facts.take(rows), "source": self._source, "notes": self.notes, "names": self.names}
        data = Sequences.of(entries, np.diff(starts).astype(np.int64), self.rows[rows], items, self.is_text, **about)
        data.reading = dict(self.reading)
        return data

    def _prepared(self, steps: Preparation) -> Dataset:
        for name in steps.given.keys() & {"min_value", "shift", "cap", "presence"}:
            raise InputError(f"Ordered rows have no values. Leave out `{name}=`.")
        return super()._prepared(steps)

    def _in_order(self, parts: Iterable[Dataset], kept: np.ndarray, joined: Dataset) -> Dataset:
        parts = list(parts)
        entries = np.concatenate([places(part.items, joined.items).astype(np.int32)[part.entries] for part in parts])
        lengths = np.concatenate([part.lengths for part in parts])
        data = Sequences.of(entries, lengths, pd.RangeIndex(len(lengths)), joined.items, self.is_text).take(kept)
        vars(data).update({name: value for name, value in vars(joined).items() if name != "matrix"})
        return data
