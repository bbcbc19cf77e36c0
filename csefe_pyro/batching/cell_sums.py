"""A figure of each target's cell, plus a share of those of its partners: the other items whose facts bear on it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.layout import Layout

OfCells = Callable[[np.ndarray, np.ndarray], Tensor]
"""Takes rows of the data set and items, as (n,) and (n,) or as (n, 1) and (m,), and gives a figure for each cell."""
Partners = tuple[np.ndarray, Tensor] | None
"""For each item, (items, n) other items and their weights."""


def cell_sums(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    """See ``Contexts.of_cells``."""
    if not layout.cells:
        return _listed(layout, figures, partners)
    sums = _on_grid(layout, figures, partners).flatten()
    if not len(layout.line):
        return sums
    column = np.searchsorted(layout.grid, layout.item).clip(max=len(layout.grid) - 1)
    if layout.leaves_out_itself and (layout.grid[column] == layout.item).all():
        return torch.cat([sums, sums.index_select(0, layout.tensor(layout.line * len(layout.grid) + column))])
    return torch.cat([sums, _listed(layout, figures, partners)])


def _on_grid(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    own = figures(layout.row[:, None], layout.grid)
    if partners is None:
        return own
    others, weights = partners[0][layout.grid], partners[1].index_select(0, layout.tensor(layout.grid))
    is_whole = len(others) == len(partners[0])
    needed = layout.grid if is_whole else np.unique(others)
    table = _unshown(layout, (own if is_whole else figures(layout.row[:, None], needed)).detach(), needed)
    place = layout.tensor(np.searchsorted(needed, others))
    return own + embedding_bag(place, table, mode="sum", per_sample_weights=weights).T


def _listed(layout: Layout, figures: OfCells, partners: Partners) -> Tensor:
    rows = layout.row[layout.line]
    own = figures(rows, layout.item)
    if partners is None:
        return own
    others, weights = partners[0][layout.item], partners[1].index_select(0, layout.tensor(layout.item))
    items = len(partners[0])
    shown = np.isin(layout.line[:, None] * items + others, layout.entry_line * items + layout.items)
    # A partner that a target leaves out is on its line, and yet not in its context.
    shown &= others != np.where(layout.left_out >= 0, np.append(layout.items, -1)[layout.own], -1)[:, None]
    table = figures(np.repeat(rows, others.shape[1]), others.ravel()).detach().view(others.shape)
    return own + (table.masked_fill(layout.tensor(shown), 0) * weights).sum(1)


def _unshown(layout: Layout, table: Tensor, items: np.ndarray) -> Tensor:
    """(n, lines), from the (lines, n) figures of rising items: with zeros where a line holds the item."""
    column = np.searchsorted(items, layout.items).clip(max=len(items) - 1)
    shown = (column * len(table) + layout.entry_line)[items[column] == layout.items]
    turned = table.T.clone(memory_format=torch.contiguous_format)
    return turned.view(-1).index_fill_(0, layout.tensor(shown), 0).view_as(turned)
