"""The histories of a batch's rows, lined up with its pools and its targets."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from csefe_pyro.batching.histories import Histories
from csefe_pyro.batching.layout import Layout, distinct, ranks


class Recalled:
    """Each distinct row has a history, whose entries are the items that its owner has had, end to end."""

    history: Tensor
    """(pools,): which history each has."""
    item: Tensor
    """(entries,)."""
    owner: Tensor
    """(entries,): which history each belongs to."""
    starts: Tensor
    """(histories,): each one's first entry."""
    counts: Tensor
    """(entries, half-lives): the earlier rows that held the item."""
    pattern: Tensor
    """(entries, 2 * half-lives + 4): the logs of ``counts`` and ``totals``, of the usual row's length, and of three
    times in the shortest half-life: since the owner's last row, since the item's last, and between the item's rows."""
    distinct: tuple[Tensor, Tensor]
    """The distinct items of the entries, and the (entries,) place of each among those."""
    totals: Tensor
    """(histories, half-lives): all the earlier rows."""
    log_size: Tensor
    """(histories,): of the usual one of those, or zero."""
    repeats: Tensor
    """(pools,): how many items of the context the owner has had before."""
    targets: Tensor
    """(n,): the targets whose item is in their history."""

    def __init__(self, layout: Layout, histories: Histories, half_lives: tuple[float, ...]) -> None:
        rows, of_line = np.unique(layout.row, return_inverse=True)
        cells, counts, ages, totals, held, pause = histories.of(rows, half_lives)
        owner, item = np.divmod(cells, histories.items)
        lengths = np.bincount(owner, minlength=len(rows))
        starts = lengths.cumsum() - lengths

        had = _find(cells, of_line[layout.entry_line] * histories.items + layout.items)[1]
        repeats = np.bincount(layout.entry_line, had, len(layout.row)).astype(float)[layout.pool_line]
        repeats[len(layout.row) :] -= np.append(had, False)[layout.own] & (layout.left_out >= 0)

        line, nth = ranks(lengths[of_line] * (layout.cells > 0))
        entry = starts[of_line][line] + nth
        column = _places(layout.grid, histories.items)[item[entry]]
        on_grid = column >= 0
        listed_entry, listed = _find(cells, of_line[layout.line] * histories.items + layout.item)
        targets = np.concatenate([(line * len(layout.grid) + column)[on_grid], layout.cells + np.flatnonzero(listed)])
        entries = np.concatenate([entry[on_grid], listed_entry[listed]])
        pools = np.concatenate([line[on_grid], len(layout.row) + np.flatnonzero(listed)])

        self._size, (self.targets, self._entries, self._pools) = (
            len(layout),
            map(layout.tensor, (targets, entries, pools)),
        )
        arrays = of_line[layout.pool_line], item, owner, starts, repeats
        self.history, self.item, self.owner, self.starts, self.repeats = map(layout.tensor, arrays)
        latest, first = ages.T / half_lives[0]
        between, size = (first - latest) / (counts[:, -1] - 1).clip(1), (held + 1) / (totals[:, -1] + 1)
        of_owners = np.log(np.column_stack([totals + 0.01, size, pause / half_lives[0] + 0.1]), dtype=np.float32)
        of_entries = np.log(np.column_stack([counts + 0.01, latest + 0.1, between + 0.1]), dtype=np.float32)
        figures = counts, 1.0 * totals, np.log(size), np.hstack([of_entries, of_owners[owner]])
        self.counts, self.totals, self.log_size, self.pattern = map(layout.tensor, figures)
        items, place = distinct(item)
        self.distinct = layout.tensor(items), layout.tensor(place)

    def at_targets(self, of_entries: Tensor, of_pools: Tensor, of_targets: Tensor | float = 1.0) -> Tensor:
        """(targets,): the product of a figure of the target's entry, one of its pool, and one for each of ``targets``.

        It is zero where the owner never had the item.
        """
        found = of_entries.index_select(0, self._entries) * of_pools.index_select(0, self._pools) * of_targets
        return found.new_zeros(self._size).index_copy_(0, self.targets, found)


def _places(some: np.ndarray, items: int) -> np.ndarray:
    """(items,): the place of each among some distinct ones, or -1."""
    places = np.full(items, -1)
    places[some] = np.arange(len(some))
    return places


def _find(rising: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each wanted number belongs among rising ones, and whether it is there."""
    place = np.searchsorted(rising, wanted)
    return place, np.append(rising, -1)[place] == wanted
