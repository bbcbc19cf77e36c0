"""The batch: pools of context items, and the targets that share them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.batching.row_facts import RowFacts


@dataclass(frozen=True, eq=False)
class Batch:
    """What the model and the guide are called with.

    A pool is the items that several targets share, usually a row. A target's context is its pool, less the one
    slot that the target leaves out. Targets are listed pool by pool, and each has at least one context item,
    unless the batch is open or ``bare``.

    In a *grid*, every pool has the same targets and none leaves a slot out. Its ``item`` is (1, n), its ``pool``
    is (pools, 1), and whatever is (targets,) in a list broadcasts to (pools, n). Only a part that says that it
    ``broadcasts`` is given a grid.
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
    """(pools,): where each pool came from in its data set."""
    touched: tuple[Tensor, Tensor] | None = None
    """For sparse updates: items (n,), and how much of each one's prior this batch counts (n,)."""
    labels: pd.Index | None = None
    """The items that the positions refer to, for a model to check against its own."""
    zeros: Batch | None = None
    """More targets, all absent, as a grid over the same pools. Its items rise, and include every listed target's.
    A cell that is not a zero has weight 0."""
    valued: tuple[Tensor, float] | None = None
    """A sample of the non-zero targets (n,) whose values stand for all, and how many each stands for."""
    open: bool = False
    """Whether the pools are parts of rows, so that an item outside them may be present or not."""
    facts: RowFacts | None = None
    """What is known of the data set's rows beside their items. A pool's facts are at its ``row``."""
    bare: bool = False
    """Whether every pool is empty, so that the facts are all there is to go on."""

    def __len__(self) -> int:
        return len(self.pool) * self.item.shape[1] if self.is_grid else len(self.item)

    @property
    def is_grid(self) -> bool:
        """Whether the targets are a grid, and not a list."""
        return self.item.dim() == 2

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
        real = (self.pool_values > 0).index_select(0, self.pool)
        return real.scatter_(1, slot.clamp(min=0), (slot < 0) & real[:, :1])

    @cached_property
    def context_items(self) -> Tensor:
        """(targets, width): the item in each slot. Read it together with ``mask``."""
        return self.pool_items.index_select(0, self.pool)

    @cached_property
    def filled(self) -> tuple[Tensor, Tensor]:
        """The slots that are not padding, as places (n,) in a flattened (pools, width) table; and where in that
        list each pool starts (pools,)."""
        return self.pool_values.reshape(-1).nonzero()[:, 0], self.pool_size.cumsum(0) - self.pool_size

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
        """For parts written for version 0.1: this batch's part of a log prior on an (items, ...) table."""
        items, share = self.touched or (torch.arange(len(table), device=table.device), 1.0)
        return (log_density(self.lookup(table, items)).movedim(0, -1) * share).sum()

    def with_targets(
        self, pool: Tensor, item: Tensor, value: Tensor | None = None, *, left_out: Tensor | None = None, depth: int
    ) -> Batch:
        """These pools with other (targets,) targets, of weight 1. By default they are absent and leave nothing out."""
        weight = self.pool_values.new_ones(len(item))
        return replace(
            self,
            item=item,
            value=torch.zeros_like(weight) if value is None else value,
            weight=weight,
            pool=pool,
            left_out=torch.full_like(item, -1) if left_out is None else left_out,
            depth=depth,
            leading=0 if left_out is None else depth,
            zeros=None,
            valued=None,
        )

    def crossed(self, items: Tensor, weight: Tensor | None = None) -> Batch:
        """The grid of these pools by (n,) items, each absent. ``weight`` is (pools, n), and 1 by default."""
        pool = torch.arange(len(self.pool_items), device=items.device)[:, None]
        absent = self.pool_values.new_zeros(1, 1)
        return replace(
            self,
            item=items[None],
            value=absent,
            weight=absent + 1 if weight is None else weight,
            pool=pool,
            left_out=torch.full_like(pool, -1),
            depth=len(items),
            leading=0,
            zeros=None,
            valued=None,
        )

    def listed(self) -> Batch:
        """A grid's targets as a list, pool by pool."""
        names = "item", "value", "weight", "pool", "left_out"
        grids = torch.broadcast_tensors(*(getattr(self, name) for name in names))
        columns: dict[str, Any] = {name: grid.flatten() for name, grid in zip(names, grids, strict=True)}
        return replace(self, **columns)

    def take(self, targets: Tensor) -> Batch:
        """The batch cut down to some of its listed targets, given as (n,) indices in rising order."""
        used, pool, counts = self.pool[targets].unique_consecutive(return_inverse=True, return_counts=True)
        left_out = self.left_out[targets]
        kept = self.of_pools(used).with_targets(
            pool, self.item[targets], self.value[targets], left_out=left_out, depth=int(counts.max())
        )
        return replace(kept, weight=self.weight[targets], leading=self.leading)

    def trimmed(self) -> Batch:
        """The batch without the slots that are padding in every pool."""
        width = max(1, int(self.pool_size.max()))
        return replace(self, pool_items=self.pool_items[:, :width], pool_values=self.pool_values[:, :width])

    def of_pools(self, pools: Tensor) -> Batch:
        """Some of the pools, given as (n,) indices, with no targets."""
        row = None if self.row is None else self.row[pools]
        kept = replace(self, pool_items=self.pool_items[pools], pool_values=self.pool_values[pools], row=row)
        return kept.with_targets(pools[:0], pools[:0], depth=0)

    @cached_property
    def _cell(self) -> Tensor:
        """(targets,): each target's place in a flattened (pools, depth) grid."""
        first_of_pool = torch.searchsorted(self.pool, self.pool)
        return self.pool * self.depth + torch.arange(len(self), device=self.pool.device) - first_of_pool
