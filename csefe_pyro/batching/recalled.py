"""The histories of a batch's rows, lined up with its pools and its targets."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.batching.histories import Histories
from csefe_pyro.batching.layout import Layout, spans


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
    had: Tensor
    """(entries,): 1, or 0 for one that must not count."""
    totals: Tensor
    """(histories, half-lives): all the earlier rows."""
    log_size: Tensor
    """(histories,): of the usual one of those, or zero."""
    repeats: Tensor
    """(pools,): how many items of the context the owner has had before."""
    targets: Tensor
    """(n,): some targets, among which are all whose item is in their history."""

    def __init__(self, layout: Layout, histories: Histories, half_lives: tuple[float, ...]) -> None:
        lines, like = torch.arange(len(layout.row), device=layout.device), layout.values
        rows, of_line = layout.row.unique(return_inverse=True) if layout.bounds is None else (layout.row, lines)
        summary = histories.of(rows, half_lives, (None, None) if layout.bounds is None else layout.bounds.history)
        self.owner, self.item, self.starts = summary.line, summary.item, summary.starts
        self.had, self.totals = summary.had.to(like), summary.totals.to(like)
        self.counts, self.history = summary.counts.to(like) + (1 - self.had[:, None]), of_line.take(layout.pool_line)
        had, entries = pad(self.had, (0, 1)), len(self.item)

        repeated = had.take(histories.entries(summary, rows, of_line.take(layout.entry_line), layout.items))
        repeats = like.new_zeros(len(lines)).index_add_(0, layout.entry_line, repeated * layout.real)
        self.repeats = torch.cat([repeats, repeats.take(layout.line) - layout.of_own(repeated)])

        line, entry = self.owner, torch.arange(entries * (layout.cells > 0), device=layout.device)
        if layout.bounds is None or not layout.cells:
            sizes = self.starts.diff(append=self.starts.new_full((1,), entries)).take(of_line)
            line, nth, _ = spans(sizes, None if layout.cells else 0)
            entry = self.starts.take(of_line.take(line)) + nth
        cell, listed = layout.cell(line, self.item.take(entry)), torch.arange(len(layout.line), device=layout.device)
        of_listed = histories.entries(summary, rows, of_line.take(layout.line), layout.item)
        self._entries = torch.cat([torch.where(cell < len(layout), entry, entries), of_listed])
        self.targets = torch.cat([cell.clamp(max=len(layout) - 1), layout.cells + listed])
        self._size, self._pools = len(layout), torch.cat([line, len(lines) + listed])

        latest, first = summary.ages.to(like).T / half_lives[0]
        between = (first - latest) / (self.counts[:, -1] - 1).clamp(min=1)
        size, pause = (summary.held + 1) / (self.totals[:, -1] + 1), summary.pause.to(like) / half_lives[0]
        of_owners = torch.column_stack([self.totals + 0.01, size, pause + 0.1]).log()
        of_entries = torch.column_stack([self.counts + 0.01, latest + 0.1, between + 0.1]).log()
        self.log_size, self.pattern = size.log(), torch.cat([of_entries, of_owners.index_select(0, self.owner)], 1)

    def at_targets(self, of_entries: Tensor, of_pools: Tensor, of_targets: Tensor | float = 1.0) -> Tensor:
        """(targets,): the product of a figure of the target's entry, one of its pool, and one for each of ``targets``.

        It is zero where the owner never had the item.
        """
        own = pad(of_entries * self.had, (0, 1)).index_select(0, self._entries)
        found = own * of_pools.index_select(0, self._pools) * of_targets
        return found.new_zeros(self._size).index_add_(0, self.targets, found)
