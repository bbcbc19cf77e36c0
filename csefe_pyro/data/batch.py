"""The batch: pools of context items, and the targets that share them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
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
    leading: int
    """Only the first this many targets of a pool may leave a slot out."""
    scale: float = 1.0
    """The number of batches in the epoch, which makes this one stand for the whole data set."""
    row: Tensor | None = None
    """(pools,): where each pool came from in its data set. For reports: no model reads it."""
    touched: tuple[Tensor, Tensor] | None = None
    """For sparse updates: items (n,), and how much of each one's prior this batch counts (n,)."""
    labels: pd.Index | None = None
    """The items that the positions refer to, for a model to check against its own."""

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
        slot = self.left_out[:, None]
        # A target that leaves nothing out sets the first slot, which is never padding.
        return (self.pool_values > 0).index_select(0, self.pool).scatter_(1, slot.clamp(min=0), slot < 0)

    @cached_property
    def context_items(self) -> Tensor:
        """(targets, width): the item in each slot. Read it together with ``mask``."""
        return self.pool_items.index_select(0, self.pool)

    def dot(self, of_targets: Tensor, of_pools: Tensor) -> Tensor:
        """Inner products of each target's vector with the vectors of its own pool.

        Takes (targets, dim) and (pools, n, dim), and returns (targets, n). It is one batched matrix
        product: no pool is copied for each of its targets.
        """
        return self.from_grid(torch.bmm(self.to_grid(of_targets), of_pools.mT))

    def to_grid(self, of_targets: Tensor) -> Tensor:
        """Lays (targets, ...) out as (pools, depth, ...), with zeros where a pool has fewer targets."""
        pools, rest = len(self.pool_items), of_targets.shape[1:]
        if pools * self.depth != len(self):
            of_targets = of_targets.new_zeros(pools * self.depth, *rest).index_copy_(0, self._cell, of_targets)
        return of_targets.reshape(pools, self.depth, *rest)

    def from_grid(self, grid: Tensor) -> Tensor:
        """The inverse of ``to_grid``."""
        flat = grid.flatten(0, 1)
        return flat if len(flat) == len(self) else flat.index_select(0, self._cell)

    def lookup(self, table: Tensor, items: Tensor) -> Tensor:
        """``table[items]`` for a parameter of shape (items,) or (items, dim).

        Its gradient is sparse when the batch asks for sparse updates.
        """
        if self.touched is None:
            return table.index_select(0, items.reshape(-1)).view(items.shape + table.shape[1:])
        if table.dim() == 1:
            return table.gather(0, items.reshape(-1), sparse_grad=True).view(items.shape)
        return torch.nn.functional.embedding(items, table, sparse=True)

    def prior_term(self, table: Tensor, log_density: Callable[[Tensor], Tensor]) -> Tensor:
        """This batch's part of a log prior on an (items, ...) table: over an epoch it averages to the whole."""
        if self.touched is None:
            return log_density(table).sum()
        items, share = self.touched
        return (log_density(self.lookup(table, items)).movedim(0, -1) * share).sum()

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
            leading=self.leading,
            scale=self.scale,
            row=None if self.row is None else self.row[used],
        )

    @cached_property
    def _cell(self) -> Tensor:
        """(targets,): each target's place in a flattened (pools, depth) grid."""
        first_of_pool = torch.searchsorted(self.pool, self.pool)
        return self.pool * self.depth + torch.arange(len(self), device=self.pool.device) - first_of_pool


def single_context(items: Tensor, values: Tensor, target_items: Tensor, target_values: Tensor) -> Batch:
    """A batch in which (targets,) targets all have the one context of (width,) items and values."""
    return Batch(
        items[None],
        values[None],
        target_items,
        target_values,
        weight=torch.ones_like(target_values),
        pool=torch.zeros_like(target_items),
        left_out=torch.full_like(target_items, -1),
        depth=len(target_items),
        leading=0,
    )
