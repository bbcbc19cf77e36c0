"""What each row's owner had in strictly earlier rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.layout import find, ranks, spans
from csefe_pyro.data.facts import Facts, Past

MOST_EARLIER = 100
"""Only so many of an owner's latest rows count, which bounds the work for a row."""


class Summary(NamedTuple):
    """Some rows' histories. An entry is an item that a row's owner has had, or padding."""

    line: Tensor
    """(entries,), rising: which of the rows each belongs to."""
    item: Tensor
    """(entries,)."""
    had: Tensor
    """(entries,): false for padding, and for an item that only rows too early to count held."""
    counts: Tensor
    """(entries, half-lives): the earlier rows that held the item."""
    ages: Tensor
    """(entries, 2): the days since the latest of those, and since the first."""
    starts: Tensor
    """(rows,): each one's first entry."""
    totals: Tensor
    """(rows, half-lives): all the earlier rows."""
    held: Tensor
    """(rows,): their non-zeros."""
    pause: Tensor
    """(rows,): the days since the latest of them."""


class Histories:
    """Finds the earlier rows, among some ``past``, of rows that have these (rows,) owners and times.

    The past is sorted by owner and time, and each owner's items are listed as they first came. So a row's earlier
    non-zeros are one run of the first list, and their distinct items are one run of the second.
    """

    def __init__(
        self, owner: np.ndarray, time: np.ndarray, past: Sequence[Past], items: pd.Index, device: Any = "cpu"
    ) -> None:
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
        held = sparse.vstack([part.cells.on(items) for part in past], format="csr")[known.index[order]]
        who = np.where(np.isnan(time), -1, owners.get_indexer(owner))
        begin = np.searchsorted(keys[order], who * (len(moments) + 1))
        end = np.searchsorted(keys[order], who * (len(moments) + 1) + np.searchsorted(moments, time, side="left"))
        self.items, self.counts = len(items), np.minimum(end - begin, MOST_EARLIER)
        """(rows,): how many earlier rows each has."""
        self._most = max(1, int(self.counts.max(initial=0)))

        source, bounds = ranks(np.diff(held.indptr))[0], held.indptr.astype(np.int64)
        place, pairs = pd.factorize(known["owner"].to_numpy()[order][source] * self.items + held.indices)
        listed = np.maximum.accumulate(np.append(0, place + 1))[bounds]
        self.sizes = np.stack([bounds[end] - bounds[end - self.counts], listed[end] - listed[begin]], 1)
        """(rows, 2): the non-zeros of those earlier rows, and the distinct items that the owner has had."""

        def placed(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.array(array)).to(device)

        # Each list of the past ends with a zero, for padding to read.
        self._rows = placed(np.column_stack([who, end, self.counts, bounds[end], listed[begin], self.sizes]))
        self._now, self._then = placed(np.nan_to_num(time)), placed(np.append(known["time"].to_numpy()[order], 0))
        self._source, self._place, self._item = (
            placed(np.append(each, 0)) for each in (source, place, pairs % self.items)
        )
        self._pairs, self._listed_at = placed(np.append(-1, pairs)).sort()

    def of(self, rows: Tensor, half_lives: Sequence[float], room: Sequence[int | None] = (None, None)) -> Summary:
        """The histories of some rows, with counts in which an earlier row's weight halves in so many days.

        ``room`` is for each of the ``sizes``.
        """
        _, end, count, last, first, held, distinct = self._rows.index_select(0, rows).T
        nth = torch.arange(self._most, device=rows.device)
        ages = (self._now.take(rows)[:, None] - self._then.take((end[:, None] - 1 - nth).clamp(min=0))).float()
        weights = torch.stack([(-(ages / each).clamp(0, 40)).exp2() for each in half_lives], -1)
        weights = weights * (nth < count[:, None])[..., None]

        line, listed, _ = spans(distinct, room[1])
        starts, entries = distinct.cumsum(0) - distinct, len(line)
        of, slot, real = spans(held, room[0])
        at = (last - held).take(of) + slot
        back = of * self._most + (end.take(of) - 1 - self._source.take(at)) * real
        entry = torch.where(real, (starts - first).take(of) + self._place.take(at), entries)
        counts = weights.new_zeros(entries + 1, len(half_lives))
        counts = counts.index_add_(0, entry, weights.flatten(0, 1).index_select(0, back))[:-1]
        ends = [
            ages.new_zeros(entries + 1).scatter_reduce_(0, entry, ages.take(back), how, include_self=False)[:-1]
            for how in ("amin", "amax")
        ]
        item, had, pause = self._item.take(first.take(line) + listed), counts[:, -1] > 0, ages[:, 0] * (count > 0)
        return Summary(line, item, had, counts, torch.stack(ends, 1), starts, weights.sum(1), held, pause)

    def entries(self, summary: Summary, rows: Tensor, line: Tensor, item: Tensor) -> Tensor:
        """(n,): the entry of each of n items in one of the ``rows`` of a summary, or else the place past the last."""
        who, _, _, _, first, _, distinct = self._rows.index_select(0, rows.take(line)).T
        place, found = find(self._pairs, who.clamp(min=0) * self.items + item)
        nth = self._listed_at.take(place) - 1 - first
        return torch.where(found & (who >= 0) & (nth < distinct), summary.starts.take(line) + nth, len(summary.line))


def usual_gap(facts: Facts) -> float:
    """The median number of days between two rows of one owner, or 1 if no owner has two."""
    rows = pd.DataFrame({"owner": facts.owner, "time": facts.time}).query("owner != ''").sort_values("time")
    gaps = rows.groupby("owner")["time"].diff()
    return float(gaps[gaps > 0].median()) if (gaps > 0).any() else 1.0
