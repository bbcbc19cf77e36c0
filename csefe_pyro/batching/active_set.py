"""The items that one step of sparse updates touches."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.layout import Layout


class ActiveSet:
    """Gathers those items' lines of each table once, so that its gradient is one small table, with nothing to sort.

    It serves one step. Without gradients it keeps nothing, so a batch can be scored again when the weights have moved.
    """

    def __init__(self, layout: Layout, more: np.ndarray, catalogue: int) -> None:
        places = np.full(catalogue, -1)
        for items in (layout.items, layout.grid, layout.item, more):
            places[items] = 0
        items = np.flatnonzero(places == 0)
        places[items] = np.arange(len(items))
        self.items, self.places = layout.tensor(items), layout.tensor(places)
        """The (n,) rising items, and the (items,) place of each among those, or -1."""
        self._lines: dict[Tensor, Tensor] = {}

    def lines(self, table: Tensor) -> Tensor:
        """(n, ...), from an (items, ...) table."""
        if not (torch.is_grad_enabled() and table.requires_grad):
            return table.index_select(0, self.items)
        if table not in self._lines:
            self._lines[table] = _Lines.apply(table, self.items)
        return self._lines[table]


class _Lines(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, items: Tensor) -> Tensor:
        ctx.items, ctx.shape = items, table.shape
        return table.index_select(0, items)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.sparse_coo_tensor(
            ctx.items[None], grad, ctx.shape, is_coalesced=True, check_invariants=False
        ), None
