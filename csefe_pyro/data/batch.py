"""The batch: pools of context items, and the targets that share them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Batch:
    """What the model and the guide are called with.

    A target's context is its pool, less the one slot that the target leaves out. Targets are stored
    pool by pool, and each has at least one context item.
    """

    pool_items: Tensor
    """(pools, width): positions in the model's items. Padding holds some valid position."""
    pool_values: Tensor
    """(pools, width): positive, and zero on the padding that ends a pool."""
    item: Tensor
    """(targets,): the position of each target's item."""
    value: Tensor
    """(targets,): the observed value, zero when the item is absent."""
    weight: Tensor
    """(targets,): the target's weight in the objective."""
    pool: Tensor
    """(targets,): the index of the target's pool, in rising order."""
    left_out: Tensor
    """(targets,): the slot of the pool that is not in the target's context, or -1."""
    depth: int
    """No pool has more targets than this."""
    scale: float = 1.0
    """The number of batches in the epoch, which makes this one stand for the whole data set."""
    row: Tensor | None = None
    """(pools,): where each pool came from in its data set. For reports: no model reads it."""
    touched: tuple[Tensor, Tensor] | None = None
    """For sparse updates: items (n,), and how much of each one's prior this batch counts (n,)."""

    def __len__(self) -> int:
        return len(self.item)

    @property
    def width(self) -> int:
        """The number of slots in a pool, and so the length of a selection."""
        return self.pool_items.shape[1]

    @cached_property
    def pool_size(self) -> Tensor:
        """(pools,): the number of items in each pool."""
        return (self.pool_values > 0).sum(-1)

    @cached_property
    def context_size(self) -> Tensor:
        """(targets,): the paper's C, as a float."""
        return (self.pool_size[self.pool] - (self.left_out >= 0).long()).to(self.value.dtype)

    @cached_property
    def mask(self) -> Tensor:
        """(targets, width): which slots are in each target's context."""
        slots = torch.arange(self.width, device=self.item.device)
        return (self.pool_values > 0).index_select(0, self.pool) & (slots != self.left_out[:, None])

    @cached_property
    def context_items(self) -> Tensor:
        """(targets, width): the item in each slot. Read it together with ``mask``."""
        return self.pool_items.index_select(0, self.pool)

    def dot(self, of_targets: Tensor, of_pools: Tensor) -> Tensor:
        """Inner products of each target's vector with the vectors of its own pool.

        Takes (targets, dim) and (pools, n, dim), and returns (targets, n). It is one batched matrix
        product: no pool is copied for each of its targets.
        """
        pools, n, dim = of_pools.shape
        if pools * self.depth == len(self):
            return torch.bmm(of_targets.reshape(pools, self.depth, dim), of_pools.mT).view(-1, n)
        padded = of_targets.new_zeros(pools * self.depth, dim).index_copy(0, self._cell, of_targets)
        products = torch.bmm(padded.view(pools, self.depth, dim), of_pools.mT)
        return products.view(-1, n).index_select(0, self._cell)

    def take(self, targets: Tensor) -> Batch:
        """The batch cut down to some of its targets, given as (n,) indices in rising order."""
        used, pool, counts = self.pool[targets].unique_consecutive(return_inverse=True, return_counts=True)
        return Batch(
            self.pool_items[used],
            self.pool_values[used],
            self.item[targets],
            self.value[targets],
            self.weight[targets],
            pool,
            self.left_out[targets],
            depth=int(counts.max()),
            scale=self.scale,
            row=None if self.row is None else self.row[used],
        )

    @cached_property
    def _cell(self) -> Tensor:
        """(targets,): each target's place in a flattened (pools, depth) grid."""
        first_of_pool = torch.searchsorted(self.pool, self.pool)
        return self.pool * self.depth + torch.arange(len(self), device=self.pool.device) - first_of_pool
