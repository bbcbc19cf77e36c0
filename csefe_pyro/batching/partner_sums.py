"""The sums of figures that each item of a context has for a few other items."""

from __future__ import annotations

import torch
from torch import Tensor

from csefe_pyro.batching.layout import Layout, find

# A table of every line by every item beats a search, if it has up to this many cells for each figure.
_DENSE = 4


def partner_sums(layout: Layout, partners: Tensor, figures: Tensor) -> Tensor:
    """See ``Contexts.partner_sum``."""
    line, partner = layout.entry_line[:, None], partners.index_select(0, layout.items)
    given = figures.index_select(0, layout.items) * layout.real[:, None]
    cells, wanted = line * layout.catalogue + partner, layout.line * layout.catalogue + layout.item

    def summed(count: int, places: Tensor, terms: Tensor = given) -> Tensor:
        return terms.new_zeros(count).index_add(0, places.view(-1), terms.view(-1))

    every = len(layout.row) * layout.catalogue
    whole = summed(every, cells) if layout.grid_is_whole or every <= _DENSE * given.numel() else None
    if layout.grid_is_whole and whole is not None:
        on_grid = whole
    else:
        on_grid = summed(len(layout) + 1, layout.cell(line, partner))[: layout.cells] if layout.cells else given[:0, 0]
    if not len(wanted):
        return on_grid
    if whole is not None:
        listed = whole.index_select(0, wanted)
    else:
        place, found = find(rising := wanted.sort().values, cells)
        listed = summed(len(wanted), place, given * found).index_select(0, find(rising, wanted)[0])
    if layout.bounds is None and not layout.leaves_out_itself:
        own = layout.of_own(layout.items)
        listed = listed - (figures[own] * (partners[own] == layout.item[:, None])).sum(1) * (layout.left_out >= 0)
    return torch.cat([on_grid, listed])
