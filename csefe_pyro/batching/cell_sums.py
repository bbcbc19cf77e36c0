"""A figure of each target's cell, plus a share of those of its partners: the other items whose facts bear on it."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.layout import Layout

OfCells = Callable[[Tensor, Tensor], Tensor]
"""Takes rows of the data set and items, which broadcast, and gives a figure for each cell."""
Partners = tuple[Tensor, Tensor] | None
"""For each item, (items, n) other items and their weights."""


def cell_sums(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    """See ``Contexts.of_cells``."""
    if not layout.cells:
        return _listed(layout, figures, partners)
    sums = _on_grid(layout, figures, partners).flatten()
    if not len(layout.line):
        return sums
    if layout.grid_is_whole and layout.leaves_out_itself:
        return torch.cat([sums, sums.index_select(0, layout.line * layout.catalogue + layout.item)])
    return torch.cat([sums, _listed(layout, figures, partners)])


def _on_grid(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    rows, blocks = layout.in_blocks(layout.row)[..., None], len(layout.grid)
    own = figures(rows, layout.grid[:, None])
    if partners is None:
        return own
    others, weights = (each.index_select(0, layout.grid.flatten()) for each in partners)
    with torch.no_grad():
        every = own if layout.grid_is_whole else figures(rows, torch.arange(layout.catalogue, device=layout.device))
        unshown = torch.cat([every.flatten(0, 1).T, every.new_zeros(1, len(layout.row))])
        shown = torch.where(layout.real > 0, layout.items, layout.catalogue) * len(layout.row) + layout.entry_line
        unshown.view(-1).index_fill_(0, shown, 0)
    block = torch.arange(len(others), device=layout.device)[:, None] // layout.columns
    sums = embedding_bag(
        others * blocks + block, unshown.view(-1, rows.shape[1]), mode="sum", per_sample_weights=weights
    )
    return own + sums.view(blocks, layout.columns, -1).mT


def _listed(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    rows = layout.row.take(layout.line)
    own = figures(rows, layout.item)
    if partners is None:
        return own
    others, weights = (each.index_select(0, layout.item) for each in partners)
    # A partner that a target leaves out is on its line, and yet not in its context.
    shown = layout.shows(layout.line[:, None], others) & (others != layout.of_own(layout.items + 1)[:, None] - 1)
    return own + (figures(rows[:, None], others).detach().masked_fill(shown, 0) * weights).sum(1)
