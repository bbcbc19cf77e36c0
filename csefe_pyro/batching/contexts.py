"""What the parts of a model see of a batch: the targets' items and their contexts, and never the answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import embedding

from csefe_pyro.batching.active_set import ActiveSet
from csefe_pyro.batching.bag_sums import FEWEST_TO_COMPILE, bag_sums
from csefe_pyro.batching.cell_sums import OfCells, Partners, cell_sums
from csefe_pyro.batching.layout import Layout, distinct
from csefe_pyro.batching.link_sums import link_sums
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.batching.recalled import Recalled
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.distributions.compiled import kernels, runs_compiled
from csefe_pyro.errors import InputError

OfItems = Callable[[Tensor], Tensor]
"""Takes the positions of any items, and gives a number or a vector for each."""
Weight = Callable[[Tensor], Tensor] | None
"""Takes the values of context items, and gives what multiplies each. With None, all count once."""


class _Withheld(InputError, AttributeError):
    pass


@dataclass(frozen=True, eq=False)
class Contexts:
    """Targets, each with an item and a context. A pool is a context that one or more targets have.

    Whatever is (targets,) here is flat, however the targets are laid out. A present target's context lacks the target
    itself, and has closed up over the gap, so it looks like any other.

    Attributes with a line for each target and a column for each slot are simple, and cost that many numbers.
    The methods give the usual sums and products without them.
    """

    _layout: Layout
    labels: pd.Index | None = None
    """The items that positions refer to, for a model to check against its own."""
    facts: RowFacts | None = None
    """What is known of the data set's rows beside their items. A pool's facts are at its ``row``."""
    open: bool = False
    """Whether the contexts are parts of rows, so that an item outside them may be present or not."""
    sparse: bool = False
    """Whether the gradients of tables with a line for each item are to be sparse."""
    active: ActiveSet | None = None
    """Makes those gradients quicker to form."""
    _recalled: dict[Any, Recalled | None] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self._layout)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("value", "weight", "present", "left_out", "layout"):
                raise _Withheld(
                    f"A part of the model read batch.{name}, which would give away what the model is to predict. "
                    "It may read the target's item and its context. Only a guide sees the value."
                )
            return object.__getattribute__(self, name)

    @property
    def width(self) -> int:
        """The number of slots, and so the length of a selection."""
        return self._layout.width

    @cached_property
    def item(self) -> Tensor:
        """(targets,): the position of each target among the model's items."""
        return self.of_items(lambda items: items)

    @cached_property
    def context_size(self) -> Tensor:
        """(targets,): the number of items in the context, as a float. It may be zero."""
        return self.spread(self.pool_size)

    @cached_property
    def mask(self) -> Tensor:
        """(targets, width): which slots hold an item of the context."""
        return torch.arange(self.width, device=self._layout.device) < self.context_size[:, None]

    @cached_property
    def context_items(self) -> Tensor:
        """(targets, width): the item in each slot. Read it together with ``mask``."""
        return self.spread(self.pool_items)

    @cached_property
    def context_values(self) -> Tensor:
        """(targets, width): the value in each slot, and zero outside ``mask``."""
        return self.spread(self.pool_values)

    @cached_property
    def pool(self) -> Tensor:
        """(targets,): each target's pool."""
        return self.spread(torch.arange(len(self.pool_size), device=self._layout.device))

    @cached_property
    def pool_size(self) -> Tensor:
        """(pools,), as a float."""
        return self._layout.tensor(self._layout.pool_size.astype(float))

    @cached_property
    def pool_items(self) -> Tensor:
        """(pools, width). The padding that ends a pool holds some valid position."""
        return self._of_slots(self._layout.padded[0])

    @cached_property
    def pool_values(self) -> Tensor:
        """(pools, width), and zero on the padding."""
        return self._of_slots(self._layout.padded[1])

    @cached_property
    def row(self) -> Tensor:
        """(pools,): the row of the data set that each came from."""
        return self._layout.tensor(self._layout.row[self._layout.pool_line])

    @property
    def slots_were_read(self) -> bool:
        """Whether anything has asked for a table with a column for each slot."""
        return "padded" in vars(self._layout) or "mask" in vars(self)

    def lookup(self, table: Tensor, items: Tensor) -> Tensor:
        """``table[items]`` for a parameter of shape (items,) or (items, dim)."""
        if self.active is not None and items is self.active.items:
            return self.active.lines(table)
        table, items, sparse = self._narrowed(table, items)
        if not sparse:
            return table.index_select(0, items.reshape(-1)).view(items.shape + table.shape[1:])
        if table.dim() == 1:
            return table.gather(0, items.reshape(-1), sparse_grad=True).view(items.shape)
        return embedding(items, table, sparse=True)

    def of_items(self, figures: OfItems) -> Tensor:
        """(targets, ...): a function of each target's item, which is computed once for a column of a grid."""
        layout = self._layout
        both = figures(layout.tensor(np.concatenate([layout.grid, layout.item])))
        return layout.joined(*both.split([len(layout.grid), len(layout.item)])) if len(layout.grid) else both

    def of_rows(self, figures: Callable[[Tensor], Tensor]) -> Tensor:
        """(pools, ...): ``figures(self.row)``, which is computed once for the pools of a line."""
        layout = self._layout
        return figures(layout.tensor(layout.row)).index_select(0, layout.tensor(layout.pool_line))

    def of_cells(self, figures: OfCells, partners: Partners = None) -> Tensor:
        """(targets,): a function of each target's row and item, such as one that ``facts.cells`` gives.

        ``partners`` are (items, n) other items and their weights. Those that are not in the target's context add their
        own figures, which get no gradient from that.
        """
        return cell_sums(self._layout, figures, partners)

    def spread(self, of_pools: Tensor) -> Tensor:
        """(targets, ...): ``of_pools[self.pool]``."""
        of_lines, listed = self._lines_and_listed(of_pools)
        return self._layout.joined(of_lines[:, None], listed)

    def context_sum(self, table: Tensor, weight: Weight = None) -> Tensor:
        """(pools, dim): the sum of an (items, dim) table over each pool."""
        layout = self._layout
        sums, weights = self._line_sums(table, weight)
        if not len(layout.line):
            return sums
        own = self.lookup(table, self._own_items) * self._own_weights(weights)[:, None]
        return torch.cat([sums, sums.index_select(0, layout.tensor(layout.line)) - own])

    def inner(self, table: Tensor, of_pools: Tensor, offset: Tensor | None = None) -> Tensor:
        """(targets,): the product of each target's line of an (items, dim) table with its pool's (pools, dim) vector,
        plus its pool's ``offset``. Both may lack ``dim``."""
        layout = self._layout
        on_grid, listed = (self._lines_of(table, items) for items in (layout.grid, layout.item))
        if table.dim() == 1:
            on_grid, listed, of_pools = on_grid[:, None], listed[:, None], of_pools[:, None]
        of_lines, of_listed = self._lines_and_listed(of_pools)
        if offset is None:
            return layout.joined(of_lines @ on_grid.T, (of_listed * listed).sum(-1))
        by_line, by_listed = self._lines_and_listed(offset)
        return layout.joined(by_line[:, None].addmm(of_lines, on_grid.T), (of_listed * listed).sum(-1) + by_listed)

    def pooled(
        self, vectors: Tensor, table: Tensor, share: Tensor, weight: Weight = None, threshold: Tensor | None = None
    ) -> Tensor:
        """(targets,): ``inner(vectors, share * context_sum(table, weight))``, for a (pools,) share. With a (dim,)
        ``threshold``, the second factor becomes ``relu(that + threshold)``."""
        layout = self._layout

        def activated(sums: Tensor, share: Tensor) -> Tensor:
            return sums * share[:, None] if threshold is None else threshold.addcmul(sums, share[:, None]).relu()

        large = len(layout.items) and len(layout.line) * table.shape[1] >= FEWEST_TO_COMPILE
        if not (large and runs_compiled(vectors, table) and not share.requires_grad):
            return self.inner(vectors, activated(self.context_sum(table, weight), share))
        (sums, weights), (of_lines, of_listed) = self._line_sums(table, weight), self._lines_and_listed(share)
        items, place = distinct(np.concatenate([layout.item, layout.items[layout.own]]))
        targets = layout.line, *place.reshape(2, -1), self._own_weights(weights).numpy(), of_listed.numpy()
        tables = sums, self._lines_of(table, items), self._lines_of(vectors, items)
        on_grid = activated(sums, of_lines) @ self._lines_of(vectors, layout.grid).T
        return layout.joined(on_grid, kernels("batching").pooled(targets, *tables, threshold))

    def pair_products(self, of_targets: OfItems, of_contexts: OfItems, weight: Weight = None) -> Tensor:
        """(targets, width): the inner product of each target's vector with that of each item of its context."""
        layout, (items, values) = self._layout, self._layout.padded
        vectors = of_contexts(items) if weight is None else of_contexts(items) * weight(values)[..., None]
        products = layout.by_line.flat(layout.by_line.table(self.of_items(of_targets)).bmm(vectors.mT))
        if (layout.left_out < 0).all():
            return products
        closed_up = products[layout.cells :].gather(1, layout.slots)
        return torch.cat([products[: layout.cells], closed_up]) if layout.cells else closed_up

    def link_sum(
        self, of_targets: OfItems, of_contexts: OfItems, largest: float, among: Tensor | None = None
    ) -> Tensor:
        """(targets,): the sum over each context of ``exp(pair_products)``, with no product above ``largest``.
        ``among`` is as in ``mask_of``."""
        layout = self._layout
        if not (layout.cells and layout.leaves_out_itself):
            return (self.pair_products(of_targets, of_contexts).clamp(max=largest).exp() * self.mask_of(among)).sum(-1)
        return link_sums(layout if among is None else layout.among(among.numpy()), of_targets, of_contexts, largest)

    def mask_of(self, among: Tensor | None) -> Tensor:
        """``mask``, for just the items that an (items,) mask on the host has, if one is given."""
        return self.mask if among is None else self.mask & self._layout.tensor(among.numpy())[self.context_items]

    def counted_sums(self, pairs: PairCounts) -> tuple[Tensor, ...]:
        """For the (n,) targets that have counted links: their places, items, contexts' sizes and sums of links."""
        layout = self._layout
        linked, sums = pairs.sums(layout)
        line, item, left_out = layout.targets(linked)
        return tuple(map(layout.tensor, (linked, item, layout.lengths[line] - 1.0 * (left_out >= 0), sums)))

    def counted_links(self, pairs: PairCounts) -> Tensor:
        """(targets, width): the counted link from each slot, or zero."""
        layout, links = self._layout, np.zeros((len(self), self.width))
        target, slot, link = pairs.by_slot(layout)
        links[layout.cells + target, slot] = link
        target, slot, link = pairs.by_slot(layout.with_targets(*layout.targets(np.arange(layout.cells))))
        links[target, slot] = link
        return layout.tensor(links)

    def dot(self, of_targets: Tensor, of_pools: Tensor) -> Tensor:
        """(targets, n): the products of each target's (targets, dim) vector with its pool's (pools, n, dim) ones."""
        layout, (of_lines, of_listed) = self._layout, self._lines_and_listed(of_pools)
        on_grid = of_targets[: layout.cells].reshape(len(of_lines), len(layout.grid), of_pools.shape[-1])
        return layout.joined(on_grid.bmm(of_lines.mT), of_listed.bmm(of_targets[layout.cells :, :, None])[..., 0])

    def recalled(self, half_lives: tuple[float, ...]) -> Recalled | None:
        """What the rows' owners had before, or None if that is not known."""
        if half_lives not in self._recalled:
            histories = None if self.facts is None else self.facts.histories
            self._recalled[half_lives] = None if histories is None else Recalled(self._layout, histories, half_lives)
        return self._recalled[half_lives]

    def _lines_and_listed(self, of_pools: Tensor) -> tuple[Tensor, ...]:
        return of_pools.split([len(self._layout.row), len(self._layout.line)])

    def _narrowed(self, table: Tensor, items: Tensor) -> tuple[Tensor, Tensor, bool]:
        """The active lines of a table and the items' places there, if it has them all; and whether to be sparse."""
        if self.active is not None and ((places := self.active.places.take(items)) >= 0).all():
            return self.active.lines(table), places, False
        return table, items, self.sparse

    def _lines_of(self, table: Tensor, items: np.ndarray) -> Tensor:
        whole = len(items) == len(table) and not self.sparse and (items == np.arange(len(table))).all()
        return table if whole else self.lookup(table, self._layout.tensor(items))

    def _of_slots(self, of_lines: Tensor) -> Tensor:
        layout = self._layout
        listed = of_lines.index_select(0, layout.tensor(layout.line)).gather(1, layout.slots)
        return torch.cat([of_lines, listed]) * (
            torch.arange(self.width, device=layout.device) < self.pool_size[:, None]
        )

    def _line_sums(self, table: Tensor, weight: Weight) -> tuple[Tensor, Tensor | None]:
        layout = self._layout
        (table, items, sparse), starts = (
            self._narrowed(table, layout.tensor(layout.items)),
            layout.tensor(layout.starts),
        )
        weights = None if weight is None else weight(layout.tensor(layout.values))
        return bag_sums(table, items, starts, weights, sparse), weights

    @property
    def _own_items(self) -> Tensor:
        return self._layout.tensor(np.append(self._layout.items, 0)[self._layout.own])

    def _own_weights(self, weights: Tensor | None) -> Tensor:
        """(listed,): the weight of the entry that each leaves out, or zero."""
        layout = self._layout
        leaves = layout.tensor((layout.left_out >= 0).astype(float))
        return leaves if weights is None or not len(weights) else leaves * weights[layout.tensor(layout.own)]
