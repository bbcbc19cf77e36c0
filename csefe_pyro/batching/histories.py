"""What each row's owner had in strictly earlier rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.batching.layout import ranks
from csefe_pyro.data.facts import Facts, Past

MOST_EARLIER = 100
"""Only so many of an owner's latest rows count, which bounds the work for a row."""


class Summary(NamedTuple):
    """Some rows' histories. An entry is an item that a row's owner has had."""

    cells: np.ndarray
    """(entries,), rising: their places in a table of rows by items."""
    counts: np.ndarray
    """(entries, half-lives): the earlier rows that held the item."""
    ages: np.ndarray
    """(entries, 2): the days since the latest of those, and since the first."""
    totals: np.ndarray
    """(rows, half-lives): all the earlier rows."""
    held: np.ndarray
    """(rows,): their non-zeros."""
    pause: np.ndarray
    """(rows,): the days since the latest of them."""


class Histories:
    """Finds the earlier rows, among some ``past``, of rows that have these (rows,) owners and times."""

    def __init__(self, owner: np.ndarray, time: np.ndarray, past: Sequence[Past], items: pd.Index) -> None:
        of_past, owners = pd.factorize(np.concatenate([part.owner for part in past]))
        owners = pd.Index(owners, dtype=object)
        known = pd.DataFrame({"owner": of_past, "time": np.concatenate([part.time for part in past])})
        known = known[(owners != "")[of_past] & known["time"].notna()]
        # A row that was given twice counts once.
        alike = known[known.duplicated(keep=False)]
        labels = np.concatenate([part.rows.to_numpy(object) for part in past])[alike.index]
        known = known.drop(alike.index[alike.assign(row=list(map(str, labels))).duplicated()])
        moments, rank = np.unique(known["time"], return_inverse=True)
        keys = known["owner"].to_numpy() * (len(moments) + 1) + rank
        order = np.argsort(keys, kind="stable")
        self._held = sparse.vstack([part.cells.on(items) for part in past], format="csr")[known.index[order]]
        self.items = len(items)
        self._then, self._now = known["time"].to_numpy()[order], time
        start = np.where(np.isnan(time), -1, owners.get_indexer(owner)) * (len(moments) + 1)
        self._end = np.searchsorted(keys[order], start + np.searchsorted(moments, time, side="left"))
        self.counts = np.minimum(self._end - np.searchsorted(keys[order], start), MOST_EARLIER)
        """(rows,): how many earlier rows each has."""

    def of(self, rows: np.ndarray, half_lives: Sequence[float]) -> Summary:
        """The histories of some rows, with counts in which an earlier row's weight halves in so many days."""
        line, nth = ranks(self.counts[rows])
        earlier = self._end[rows][line] - 1 - nth
        ages = self._now[rows][line] - self._then[earlier]
        weights = np.exp2(-np.minimum(ages[:, None] / np.array(half_lives), 40))
        sizes = self._held.indptr[earlier + 1] - self._held.indptr[earlier]
        totals = np.stack([np.bincount(line, each, len(rows)) for each in (*weights.T, sizes, ages * (nth == 0))], 1)

        source, slot = ranks(sizes)
        cells = line[source] * self.items + self._held.indices[self._held.indptr[earlier][source] + slot]
        # This leaves each cell's earlier rows with the latest first, and is many times faster than a stable argsort.
        cells, back = np.divmod(np.sort(cells.astype(np.int64) * MOST_EARLIER + nth[source]), MOST_EARLIER)
        source = (self.counts[rows].cumsum() - self.counts[rows])[cells // self.items] + back
        bounds = np.append(np.flatnonzero(np.diff(cells, prepend=-1)), len(cells))
        counts = sparse.csr_array((np.ones(len(source)), source, bounds), (len(bounds) - 1, len(line))) @ weights
        spans = ages[source[np.stack([bounds[:-1], bounds[1:] - 1], 1)]]
        return Summary(cells[bounds[:-1]], counts, spans, totals[:, :-2], totals[:, -2], totals[:, -1])


def usual_gap(facts: Facts) -> float:
    """The median number of days between two rows of one owner, or 1 if no owner has two."""
    rows = pd.DataFrame({"owner": facts.owner, "time": facts.time}).query("owner != ''").sort_values("time")
    gaps = rows.groupby("owner")["time"].diff()
    return float(gaps[gaps > 0].median()) if (gaps > 0).any() else 1.0
