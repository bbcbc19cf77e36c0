"""The sums of low-rank links over the lines of a grid, which form each distinct link once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csefe_pyro.batching.layout import Layout
from csefe_pyro.batching.products import bag_sums, capped_exp_, product

# A dense product beats a sparse sum that has this many times fewer terms: on a CPU, and on a GPU.
_DENSE_GAIN = 8, 500


class Among(NamedTuple):
    """Some of the items."""

    mask: Tensor
    """(items,)."""
    most: int
    """There are no more than this."""


def link_sums(
    layout: Layout,
    of_targets: Callable[[Tensor], Tensor],
    of_contexts: Callable[[Tensor], Tensor],
    largest: float,
    among: Among | None,
) -> Tensor:
    """(targets,): the sum of ``exp(<target's vector, item's vector>)`` over each one's line, but for its own item."""
    if not len(layout.items):
        return layout.values.new_zeros(len(layout))
    weights = layout.real if among is None else layout.real * among.mask.take(layout.items)
    callers, which = _callers(layout, among)
    offered, blocks, count = of_contexts(callers), len(layout.grid), callers.shape[1]
    dense = len(layout.row) * count <= _DENSE_GAIN[not offered.is_cpu] * len(which)
    if dense:
        holds = weights.new_zeros(len(layout.row) * count).index_add_(0, layout.entry_line * count + which, weights)

    def summed(items: Tensor, itself: Tensor, dim: int) -> Tensor:
        """(lines, n): each line's links to its block's (blocks, n) items."""
        table = _Links.apply(offered, of_targets(items), itself, dim, largest)
        if dense:
            return product(holds.view(blocks, -1, count), table).flatten(0, 1)
        places = layout.block(layout.entry_line) * count + which
        return bag_sums(table.flatten(0, 1), places, layout.starts, layout.entry_line, weights)

    on_grid = summed(layout.grid, layout.column_of.gather(1, callers), 2).view(-1)
    if not len(layout.line):
        return on_grid
    if layout.grid_is_whole:
        return torch.cat([on_grid, on_grid.index_select(0, layout.line * layout.catalogue + layout.item)])
    places = layout.by_block(layout.line, layout.block_room[0])[0]
    own_caller = layout.of_own((which + 1) * (weights > 0)) - 1
    sums, room = summed(layout.item.take(places), own_caller.take(places), 1), places.shape[1]
    return torch.cat([on_grid, sums.view(-1).index_select(0, layout.line * room + _nth(layout, layout.line, places))])


def _nth(layout: Layout, line: Tensor, places: Tensor) -> Tensor:
    """The inverse of ``Layout.by_block``: each member's place in its block. Padding may share the last."""
    first = places[:, 0].take(layout.block(line))
    return (torch.arange(len(line), device=line.device) - first).clamp(max=places.shape[1] - 1)


def _callers(layout: Layout, among: Among | None) -> tuple[Tensor, Tensor]:
    """The fewest (blocks, n) items that are sure to hold each block's callers, and each entry's place among those."""
    count, room = layout.catalogue if among is None else min(among.most, layout.catalogue), layout.block_room[1]
    if (room or len(layout.items)) < count:
        places = layout.by_block(layout.entry_line, room)[0]
        return layout.items.take(places), _nth(layout, layout.entry_line, places)
    if among is None:
        return torch.arange(count, device=layout.device).expand(len(layout.grid), -1), layout.items
    callers = among.mask.byte().sort(descending=True, stable=True).indices[:count]
    return callers.expand(len(layout.grid), -1), (among.mask.cumsum(0) - 1).clamp(min=0).take(layout.items)


class _Links(torch.autograd.Function):
    """(blocks, n, m) links between two (blocks, ..., dim) tables of vectors, kept once where autograd would keep three.

    An item's link to itself is left out: each vector of one table has its place along the other's ``dim``, or -1.
    Subtracted from a sum afterwards, that link could swamp the rest.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, itself: Tensor, dim: int, largest: float) -> Tensor:
        links, itself = capped_exp_(product(first, second.mT), largest), itself.unsqueeze(dim)
        links.scatter_(dim, itself.clamp(min=0), links.gather(dim, itself.clamp(min=0)) * (itself < 0))
        ctx.save_for_backward(first, second, links)
        return links

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second, links = ctx.saved_tensors
        of_products = grad * links
        return product(of_products, second), product(of_products.mT, first), None, None, None
