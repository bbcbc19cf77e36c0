"""Sums over windows, in which each offset counts in its own way. Tables by offset have a line for each slot of a full
window, from the earliest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.batching.layout import Layout

# The level of a gap in a window. Far lower ones would give denormal numbers, which are slow.
_GAP = -40.0
_IN_CACHE = 400_000


def gated_sums(layout: Layout, table: Tensor, gates: Tensor) -> Tensor:
    """(lines, dim): the sum of each window's lines of an (items, dim) table, each times its offset's gates."""
    return _Gated.apply(pad(table, (0, 0, 0, 1)), gates, layout.by_offset)


def slot_products(layout: Layout, of_targets: Callable[[Tensor], Tensor], vectors: Tensor) -> Tensor:
    """(targets, width): the products of each target's vector with its line's (lines, width, dim) ones."""
    columns, listed = _targets(layout, of_targets, vectors)
    on_grid = vectors.reshape(len(layout.grid), -1, vectors.shape[-1]).bmm(columns.mT)
    return torch.cat([on_grid.view(*vectors.shape[:2], layout.columns).mT.flatten(0, 1), listed])


def _targets(layout: Layout, of_targets: Callable[[Tensor], Tensor], vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The (blocks, columns, dim) vectors of the grid, and the (listed, width) products of the listed targets."""
    both = of_targets(torch.cat([layout.grid.flatten(), layout.item]))
    columns, listed = both.split([layout.grid.numel(), len(layout.item)])
    own = vectors if layout.bounds else vectors.index_select(0, layout.line)
    return columns.view(*layout.grid.shape, vectors.shape[-1]), (own * listed[:, None]).sum(-1)


def link_sums(
    layout: Layout,
    of_targets: Callable[[Tensor], Tensor],
    of_contexts: Callable[[Tensor], Tensor],
    largest: float,
    levels: Tensor,
) -> Tensor:
    """(targets,): the sum over each window of ``exp(<target's vector, item's vector> + the offset's level)``."""
    items = layout.by_offset.T
    vectors, levels = (
        of_contexts(items.clamp(max=layout.catalogue - 1)),
        torch.where(items < layout.catalogue, levels, _GAP),
    )
    columns, listed = _targets(layout, of_targets, vectors)
    listed = (listed + levels.index_select(0, layout.line)).clamp(max=largest).exp().sum(-1)
    on_grid = _Summed.apply(layout.in_blocks(vectors), columns, layout.in_blocks(levels), largest)
    return torch.cat([on_grid.flatten(), listed])


def own_sums(layout: Layout, figures: Tensor) -> Tensor:
    """(targets,): the sum of the figures of the offsets at which a window holds its target's own item."""
    items = layout.by_offset.T
    listed = (items.index_select(0, layout.line) == layout.item[:, None]).to(figures) @ figures
    if not layout.cells:
        return listed
    wanted = layout.in_blocks(items).flatten(1)
    column = torch.searchsorted(layout.grid.contiguous(), wanted).clamp_(max=layout.columns - 1)
    found = (layout.grid.gather(1, column) == wanted).view_as(items) * figures
    cells = column.view_as(items) + torch.arange(len(items), device=layout.device)[:, None] * layout.columns
    return pad(listed, (layout.cells, 0)).index_add_(0, cells.flatten(), found.flatten())


class _Gated(torch.autograd.Function):
    """It goes offset by offset, since a vector for every slot of a batch would not fit in a processor's cache."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, gates: Tensor, items: Tensor) -> Tensor:
        ctx.save_for_backward(table, gates, items)
        sums = table.new_zeros(items.shape[1], table.shape[1])
        for gate, some in zip(gates, items, strict=True):
            sums.addcmul_(table.index_select(0, some), gate)
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        table, gates, items = ctx.saved_tensors
        of_table, of_gates = torch.zeros_like(table), []
        for gate, some in zip(gates, items, strict=True):
            of_gates.append(table.index_select(0, some).mul_(grad).sum(0))
            of_table.index_add_(0, some, grad * gate)
        return of_table, torch.stack(of_gates), None


class _Summed(torch.autograd.Function):
    """(blocks, lines, columns): the sums of the links from (blocks, lines, width, dim) vectors to (blocks, columns,
    dim) ones. A CPU forms a few blocks' links at a time, and again for the gradient, which is faster than keeping
    them."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, columns: Tensor, levels: Tensor, largest: float) -> Tensor:
        ctx.save_for_backward(vectors, columns, levels)
        ctx.largest = largest
        return torch.cat([links.sum(2) for _, links in _links(vectors, columns, levels, largest)])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        vectors, columns, levels = ctx.saved_tensors
        found = []
        for some, links in _links(vectors, columns, levels, ctx.largest):
            links = links.mul_(grad[some, :, None]).flatten(1, 2)
            found.append((links.bmm(columns[some]), links.mT.bmm(vectors[some].flatten(1, 2)), links.sum(2)))
        of_vectors, of_columns, of_levels = map(torch.cat, zip(*found, strict=True))
        return of_vectors.view_as(vectors), of_columns, of_levels.view_as(levels), None


def _links(vectors: Tensor, columns: Tensor, levels: Tensor, largest: float) -> Iterator[tuple[slice, Tensor]]:
    step = max(1, _IN_CACHE // max(1, levels[0].numel() * columns.shape[1])) if vectors.is_cpu else len(vectors)
    for some in (slice(first, first + step) for first in range(0, len(vectors), step)):
        products = levels[some].flatten(1)[..., None].baddbmm(vectors[some].flatten(1, 2), columns[some].mT)
        yield some, products.clamp_(max=largest).exp_().unflatten(1, levels.shape[1:])
