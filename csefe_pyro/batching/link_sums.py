"""The sums of low-rank links over the lines of a grid, which form each distinct link once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.layout import Layout, ranks

MOST_LINKS = 8_000_000
"""A training batch has about this many links at most, between its context items and its grid's items."""


def link_sums(
    layout: Layout, of_targets: Callable[[Tensor], Tensor], of_contexts: Callable[[Tensor], Tensor], largest: float
) -> Tensor:
    """(targets,): the sum of ``exp(<target's vector, item's vector>)`` over each one's line, but for its own item."""
    callers = layout.distinct[0]
    if not len(callers):
        return layout.tensor(np.zeros(len(layout)))
    offered, pieces = of_contexts(layout.tensor(callers)), -(-len(callers) * len(layout.grid) // (2 * MOST_LINKS))
    sums = [
        _LinkSums.apply(offered, of_targets(layout.tensor(columns)), layout, columns, largest)
        for columns in np.array_split(layout.grid, pieces)
    ]
    on_grid = (sums[0] if len(sums) == 1 else torch.cat(sums, 1)).view(-1)
    if not len(layout.line):
        return on_grid
    column = np.searchsorted(layout.grid, layout.item).clip(max=len(layout.grid) - 1)
    listed = on_grid.index_select(0, layout.tensor(layout.line * len(layout.grid) + column))
    if len(off := np.flatnonzero(layout.grid[column] != layout.item)):
        listed = listed.index_copy(0, layout.tensor(off), _off_grid(layout, off, of_targets, offered, largest))
    return torch.cat([on_grid, listed])


def _off_grid(
    layout: Layout, targets: np.ndarray, of_targets: Callable[[Tensor], Tensor], offered: Tensor, largest: float
) -> Tensor:
    """(n,): the sums for some listed targets, which have no cell of the grid to read them from."""
    (items, column), line = np.unique(layout.item[targets], return_inverse=True), layout.line[targets]
    target, slot = ranks(layout.lengths[line])
    entry = layout.starts[line][target] + slot
    others = layout.items[entry] != items[column[target]]
    pairs = (layout.distinct[1][entry] * len(items) + column[target])[others]
    products = (offered @ of_targets(layout.tensor(items)).T).view(-1).index_select(0, layout.tensor(pairs))
    return products.new_zeros(len(targets)).index_add(
        0, layout.tensor(target[others]), products.clamp(max=largest).exp()
    )


class _LinkSums(torch.autograd.Function):
    """Sparse sums both ways. Autograd would keep three tables of links."""

    @staticmethod
    def forward(ctx: Any, offered: Tensor, sought: Tensor, layout: Layout, items: np.ndarray, largest: float) -> Tensor:
        callers, which = layout.distinct
        links = (offered @ sought.T).clamp_(max=largest).exp_()
        # An item's link to itself is taken out before the sum. Subtracted afterwards, it could swamp the rest.
        _, caller, column = np.intersect1d(callers, items, assume_unique=True, return_indices=True)
        links.view(-1).index_fill_(0, layout.tensor(caller * len(items) + column), 0)
        ctx.save_for_backward(offered, sought, links)
        ctx.layout = layout
        return embedding_bag(layout.tensor(which), links, layout.tensor(layout.starts), mode="sum")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (offered, sought, links), layout = ctx.saved_tensors, ctx.layout
        which = layout.distinct[1]
        counts, lines = np.bincount(which), layout.entry_line[which.argsort(kind="stable")]
        starts = layout.tensor(counts.cumsum() - counts)
        of_links = embedding_bag(layout.tensor(lines), grad.contiguous(), starts, mode="sum").mul_(links)
        return of_links @ sought, (offered.T @ of_links).T, None, None, None
