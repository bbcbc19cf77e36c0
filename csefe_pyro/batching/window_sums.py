"""Sums over windows, in which each offset counts in its own way. Tables by offset have a line for each slot of a full
window, from the earliest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.batching.layout import Layout


def gated_sums(layout: Layout, table: Tensor, gates: Tensor) -> Tensor:
    """(lines, dim): the sum of each window's lines of an (items, dim) table, each times its offset's gates."""
    return _Gated.apply(pad(table, (0, 0, 0, 1)), gates, layout.by_offset)


def slot_products(layout: Layout, of_targets: Callable[[Tensor], Tensor], vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The products of each line's (lines, n, dim) vectors with its targets': (lines, n, columns), and (listed, n)."""
    both = of_targets(torch.cat([layout.grid.flatten(), layout.item]))
    on_grid, listed = both.split([layout.grid.numel(), len(layout.item)])
    dim = vectors.shape[-1]
    on_grid = vectors.reshape(len(layout.grid), -1, dim).bmm(on_grid.view(*layout.grid.shape, dim).mT)
    own = vectors if layout.bounds else vectors.index_select(0, layout.line)
    return on_grid.view(*vectors.shape[:2], layout.columns), (own * listed[:, None]).sum(-1)


def link_sums(
    layout: Layout,
    of_targets: Callable[[Tensor], Tensor],
    of_contexts: Callable[[Tensor], Tensor],
    largest: float,
    levels: Tensor,
) -> Tensor:
    """(targets,): the sum over each window of ``exp(<target's vector, item's vector> + the offset's level)``."""
    items = layout.by_offset.T
    weights = levels.exp() * (items < layout.catalogue)
    on_grid, listed = slot_products(layout, of_targets, of_contexts(items.clamp(max=layout.catalogue - 1)))
    listed = (listed.clamp(max=largest).exp() * weights.index_select(0, layout.line)).sum(-1)
    return torch.cat([_Summed.apply(on_grid, weights, largest).flatten(), listed])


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
    """(lines, columns): weighted sums of the exponentials of (lines, n, columns) products, which it overwrites."""

    @staticmethod
    def forward(ctx: Any, products: Tensor, weights: Tensor, largest: float) -> Tensor:
        ctx.links = links = products.detach().clamp_(max=largest).exp_().mul_(weights[..., None])
        ctx.save_for_backward(weights)
        return links.sum(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        of_products = ctx.links * grad[:, None]
        return of_products, of_products.sum(2) / ctx.saved_tensors[0].clamp(min=1e-30), None
