"""Sums of a figure of cells over each target's partners: the other items whose facts bear on it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.layout import Layout

OfCells = Callable[[np.ndarray, np.ndarray], Tensor]
"""Takes rows of the data set and items, as (n,) and (n,) or as (n, 1) and (m,), and gives a figure for each cell."""


def partner_sums(layout: Layout, figures: OfCells, partners: np.ndarray, weights: Tensor) -> Tensor:
    """See ``Contexts.partner_sum``."""
    items = np.concatenate([layout.grid, layout.item])
    needed, place = np.unique(partners[items], return_inverse=True)
    place, weights = place.reshape(len(items), -1), weights.index_select(0, layout.tensor(items))
    column = np.searchsorted(needed, layout.items).clip(max=len(needed) - 1)
    is_needed, lines = needed[column] == layout.items, len(layout.row)
    table = figures(layout.row[:, None], needed).T.contiguous()
    unseen = table.flatten().index_fill(0, layout.tensor((column * lines + layout.entry_line)[is_needed]), 0)
    (of_grid, of_listed), split = weights.split([len(layout.grid), len(layout.item)]), len(layout.grid)
    on_grid = embedding_bag(layout.tensor(place[:split]), unseen.view_as(table), mode="sum", per_sample_weights=of_grid)
    # A partner that a target leaves out is on its line, and yet not in its context.
    left_out = np.where(layout.left_out >= 0, np.append(layout.items, -1)[layout.own], -1)
    cells = layout.tensor(place[split:] * lines + layout.line[:, None])
    listed = table.take(cells).where(layout.tensor(partners[layout.item] == left_out[:, None]), unseen.take(cells))
    return layout.joined(on_grid.T, (listed * of_listed).sum(1))
