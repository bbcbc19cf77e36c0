"""The sums of figures that each item of a context has for a few other items."""

from __future__ import annotations

import torch
from torch import Tensor

from csefe_pyro.batching.layout import Layout, find


def partner_sums(layout: Layout, partners: Tensor, figures: Tensor) -> Tensor:
    """See ``Contexts.partner_sum``."""
    line, partner = layout.entry_line[:, None], partners.index_select(0, layout.items)
    given = figures.index_select(0, layout.items) * layout.real[:, None]
    on_grid = given.new_zeros(0)
    if layout.cells:
        cells = line * layout.catalogue + partner if layout.grid_is_whole else layout.cell(line, partner)
        on_grid = given.new_zeros(len(layout) + 1).index_add(0, cells.view(-1), given.view(-1))[: layout.cells]
    if not len(layout.line):
        return on_grid
    cells = layout.line * layout.catalogue + layout.item
    if layout.grid_is_whole:
        listed = on_grid.index_select(0, cells)
    else:
        rising = cells.sort().values
        place, found = find(rising, line * layout.catalogue + partner)
        sums = given.new_zeros(len(cells)).index_add(0, place.view(-1), (given * found).view(-1))
        listed = sums.index_select(0, find(rising, cells)[0])
    if layout.bounds is None and not layout.leaves_out_itself:
        own = layout.of_own(layout.items)
        listed = listed - (figures[own] * (partners[own] == layout.item[:, None])).sum(1) * (layout.left_out >= 0)
    return torch.cat([on_grid, listed])
