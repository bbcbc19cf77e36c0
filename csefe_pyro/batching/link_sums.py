"""The sums of low-rank links over the lines of a grid, which form each distinct link once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.layout import Layout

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
    callers, which, weights = _callers(layout, among)
    offered, lines = of_contexts(callers), len(layout.row)

    def links(items: Tensor, column: Tensor | None = None) -> Tensor:
        return _Links.apply(
            offered, of_targets(items), callers[:, None] == items if column is None else column, largest
        )

    def holds() -> Tensor:
        cells = layout.entry_line * len(callers) + which
        return weights.new_zeros(lines * len(callers)).index_add_(0, cells, weights).view(lines, -1)

    table = links(layout.grid, layout.column_of.take(callers))
    if lines * len(callers) <= _DENSE_GAIN[not table.is_cpu] * len(which):
        on_grid = (holds() @ table).view(-1)
    else:
        on_grid = embedding_bag(which, table, layout.starts, mode="sum", per_sample_weights=weights).view(-1)
    if not len(layout.line):
        return on_grid
    if layout.grid_is_whole:
        listed = on_grid.index_select(0, layout.line * layout.catalogue + layout.item)
    elif len(layout.line) * len(callers) <= lines * layout.width * (layout.by_line.depth - len(layout.grid)):
        listed = (links(layout.item) * holds().T.index_select(1, layout.line)).sum(0)
    else:
        listed = _pair_by_pair(layout, of_targets, of_contexts, largest, among)
    return torch.cat([on_grid, listed])


def _callers(layout: Layout, among: Among | None) -> tuple[Tensor, Tensor, Tensor]:
    """The fewest (n,) items that are sure to hold the entries' callers, each entry's place there, and its weight."""
    weights = layout.real if among is None else layout.real * among.mask.take(layout.items)
    count = layout.catalogue if among is None else min(among.most, layout.catalogue)
    if len(layout.items) < count:
        return layout.items, torch.arange(len(layout.items), device=layout.device), weights
    if among is None:
        return torch.arange(count, device=layout.device), layout.items, weights
    callers = among.mask.byte().sort(descending=True, stable=True).indices[:count]
    return callers, (among.mask.cumsum(0) - 1).clamp(min=0).take(layout.items), weights


def _pair_by_pair(layout: Layout, of_targets: Any, of_contexts: Any, largest: float, among: Among | None) -> Tensor:
    """(listed,): from a table for each line, of its listed targets by its slots."""
    lists = layout.without_grid()
    (items, values), by_line = lists.padded, lists.by_line
    products = by_line.flat(by_line.table(of_targets(lists.item)).bmm(of_contexts(items).mT))
    calls = (values > 0) if among is None else (values > 0) & among.mask.take(items)
    others = calls.index_select(0, lists.line) & (items.index_select(0, lists.line) != lists.item[:, None])
    return (products.clamp(max=largest).exp() * others).sum(-1)


class _Links(torch.autograd.Function):
    """(callers, targets) links, in one table where autograd would keep three.

    An item's link to itself is left out, by a mask or by each caller's column. Subtracted from a sum afterwards, it
    could swamp the rest.
    """

    @staticmethod
    def forward(ctx: Any, offered: Tensor, sought: Tensor, itself: Tensor, largest: float) -> Tensor:
        links = (offered @ sought.T).clamp_(max=largest).exp_()
        if itself.dim() > 1:
            links.masked_fill_(itself, 0)
        else:
            column = itself.clamp(min=0)[:, None]
            links.scatter_(1, column, links.gather(1, column) * (itself < 0)[:, None])
        ctx.save_for_backward(offered, sought, links)
        return links

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        offered, sought, links = ctx.saved_tensors
        of_products = grad * links
        return of_products @ sought, (offered.T @ of_products).T, None, None
