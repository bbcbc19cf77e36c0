"""What each row's owner had in strictly earlier rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.facts import Facts, Past

MOST_EARLIER = 100
"""Only so many of an owner's latest rows count, which bounds the work for a row."""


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

    def of(self, rows: np.ndarray, half_lives: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Counts in which an earlier row's weight halves in so many days, for each of some half-lives.

        Returns the rising (n,) cells of a (rows, items) table that the owners have had, the (n, half-lives) counts of
        the earlier rows that held those, and the (rows, half-lives) counts of all earlier rows.
        """
        counts = self.counts[rows]
        starts, line = np.append(0, counts.cumsum()), np.repeat(np.arange(len(rows)), counts)
        earlier = np.arange(len(line)) + (self._end[rows] - starts[1:])[line]
        ages = self._now[rows][line] - self._then[earlier]
        # No weight is zero, so that each product has the same cells.
        weights = [np.exp2(-np.minimum(ages / half_life, 40)) for half_life in half_lives]
        shape = len(rows), self._held.shape[0]
        sums = [sparse.csr_array((weight, earlier, starts), shape) @ self._held for weight in weights]
        cells = np.repeat(np.arange(len(rows)) * self._held.shape[1], np.diff(sums[0].indptr)) + sums[0].indices
        order = cells.argsort()
        totals = [np.bincount(line, weight, len(rows)) for weight in weights]
        return cells[order], np.stack([each.data[order] for each in sums], 1), np.stack(totals, 1)


def usual_gap(facts: Facts) -> float:
    """The median number of days between two rows of one owner, or 1 if no owner has two."""
    rows = pd.DataFrame({"owner": facts.owner, "time": facts.time}).query("owner != ''").sort_values("time")
    gaps = rows.groupby("owner")["time"].diff()
    return float(gaps[gaps > 0].median()) if (gaps > 0).any() else 1.0
