"""What the parts of a model see of a batch: the targets' items and their contexts, and never the answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.batching import window_sums
from csefe_pyro.batching.cell_sums import OfCells, Partners, cell_sums
from csefe_pyro.batching.layout import Layout, Window
from csefe_pyro.batching.link_sums import Among, link_sums
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.batching.partner_sums import partner_sums
from csefe_pyro.batching.products import bag_sums, product
from csefe_pyro.batching.recalled import Recalled
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.errors import InputError

OfItems = Callable[[Tensor], Tensor]
"""Takes the positions of any items, and gives a number or a vector for each."""
Weight = Callable[[Tensor], Tensor] | None
"""Takes the values of context items, and gives what multiplies each. With None, all count once."""


class Question(IntEnum):
    """What a batch asks of its rows."""

    FINISHED = 0
    """Is the target in a row whose other items are all shown?"""
    PART = 1
    """Will it be in a row that has these items, and at least one more?"""
    NOTHING = 2
    """Will it be in a row of which only the facts are known?"""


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
    question: Question = Question.FINISHED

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
    def open(self) -> bool:
        """Whether the contexts are parts of rows, so that an item outside them may be present or not."""
        return self.question != Question.FINISHED

    @property
    def empty(self) -> bool:
        """Whether no context has any item."""
        return not len(self._layout.items)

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

    @property
    def window(self) -> Window:
        """How far the contexts of ordered rows reach, ``before`` and ``after`` their targets."""
        return self._layout.window

    @cached_property
    def offsets(self) -> Tensor:
        """(targets, width): in ordered rows, how far each slot lies from its target: -1 is just before it. It is zero
        outside ``mask``."""
        return self.spread(self.pool_offsets)

    @cached_property
    def pool_offsets(self) -> Tensor:
        """(pools, width)."""
        if self._layout.offsets is None:
            raise InputError("A part read batch.offsets, which only ordered rows have. Read with `position=`.")
        return self._of_slots(self._layout.by_slot(self._layout.offsets))

    @cached_property
    def pool_sides(self) -> Tensor:
        """(pools, 2): how many items a window has before its target and after it, as floats."""
        layout = self._layout
        held = (layout.by_offset < layout.catalogue).to(layout.values).split([*self.window])
        return torch.stack([side.sum(0) for side in held], 1).index_select(0, layout.pool_line)

    @cached_property
    def pool(self) -> Tensor:
        """(targets,): each target's pool."""
        return self.spread(torch.arange(len(self.pool_size), device=self._layout.device))

    @cached_property
    def pool_size(self) -> Tensor:
        """(pools,), as a float."""
        return self._layout.pool_size.to(self._layout.values)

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
        return self._layout.row.index_select(0, self._layout.pool_line)

    @property
    def slots_were_read(self) -> bool:
        """Whether anything has asked for a table with a column for each slot."""
        return "padded" in vars(self._layout) or "mask" in vars(self)

    def lookup(self, table: Tensor, items: Tensor) -> Tensor:
        """``table[items]`` for a parameter of shape (items,) or (items, dim)."""
        return table.index_select(0, items.reshape(-1)).view(items.shape + table.shape[1:])

    def of_items(self, figures: OfItems) -> Tensor:
        """(targets, ...): a function of each target's item, which is computed once for a column of a grid."""
        layout = self._layout
        both = figures(torch.cat([layout.grid.flatten(), layout.item]))
        if not layout.columns:
            return both
        on_grid, listed = both.split([layout.grid.numel(), len(layout.item)])
        return layout.joined(on_grid.unflatten(0, (-1, 1, layout.columns)), listed)

    def of_rows(self, figures: Callable[[Tensor], Tensor]) -> Tensor:
        """(pools, ...): ``figures(self.row)``, which is computed once for the pools of a line."""
        return figures(self._layout.row).index_select(0, self._layout.pool_line)

    def of_cells(self, figures: OfCells, partners: Partners = None) -> Tensor:
        """(targets,): a function of each target's row and item, such as one that ``facts.cells`` gives.

        ``partners`` are (items, n) other items and their weights. Those that are not in the target's context add their
        own figures, which get no gradient from that.
        """
        return cell_sums(self._layout, figures, partners)

    def spread(self, of_pools: Tensor) -> Tensor:
        """(targets, ...): ``of_pools[self.pool]``."""
        of_lines, listed = self._lines_and_listed(of_pools)
        return self._layout.joined(of_lines[:, :, None], listed)

    def combined(self, function: Callable[..., Tensor], of_targets: Tensor, *of_pools: Tensor) -> Tensor:
        """(targets,): an elementwise function of a (targets,) figure and of (pools,) ones, which are not spread."""
        (on_grid, listed), pools = self._layout.apart(of_targets), [*map(self._lines_and_listed, of_pools)]
        on_grid = function(on_grid, *(of_lines[:, :, None] for of_lines, _ in pools))
        return self._layout.joined(on_grid, function(listed, *(own for _, own in pools)) if len(listed) else listed)

    def context_sum(self, table: Tensor, weight: Weight = None) -> Tensor:
        """(pools, dim): the sum of an (items, dim) table over each pool."""
        layout = self._layout
        weights = layout.real if weight is None else layout.real * weight(layout.values + (1 - layout.real))
        sums = bag_sums(table, layout.items, layout.starts, layout.entry_line, weights)
        if not len(layout.line):
            return sums
        own = self.lookup(table, layout.of_own(layout.items))
        return torch.cat([sums, sums.index_select(0, layout.line).addcmul(own, -layout.of_own(weights)[:, None])])

    def gated_sum(self, table: Tensor, gates: Tensor, then: Callable[[Tensor], Tensor]) -> Tensor:
        """(pools, dim): ``context_sum`` over windows, with each offset's (width, dim) gates, and ``then`` applied."""
        return then(window_sums.gated_sums(self._layout, table, gates)).index_select(0, self._layout.pool_line)

    def own_sum(self, figures: Tensor) -> Tensor:
        """(targets,): the sum of the (width,) figures of the offsets at which a window has its target's own item."""
        return window_sums.own_sums(self._layout, figures)

    def window_products(self, of_targets: OfItems, of_pools: Tensor) -> Tensor:
        """(targets, width): ``dot`` for windows, whose targets all have the (pools, width, dim) vectors of their
        line."""
        return window_sums.slot_products(self._layout, of_targets, of_pools[: len(self._layout.row)])

    def window_link_sum(self, of_targets: OfItems, of_contexts: OfItems, largest: float, levels: Tensor) -> Tensor:
        """(targets,): ``link_sum`` over windows, with each offset's (width,) level added to its products."""
        return window_sums.link_sums(self._layout, of_targets, of_contexts, largest, levels)

    def inner(self, table: Tensor, of_pools: Tensor, offset: Tensor | None = None) -> Tensor:
        """(targets,): the product of each target's line of an (items, dim) table with its pool's (pools, dim) vector,
        plus its pool's ``offset``. Both may lack ``dim``."""
        layout = self._layout
        on_grid = table[None] if layout.grid_is_whole else self.lookup(table, layout.grid)
        listed = self.lookup(table if len(layout.item) else table.detach(), layout.item)
        if table.dim() == 1:
            on_grid, listed, of_pools = on_grid[..., None], listed[:, None], of_pools[:, None]
        of_lines, of_listed = self._lines_and_listed(of_pools)
        products, of_listed = product(of_lines, on_grid.mT), (of_listed * listed).sum(-1)
        if offset is None:
            return layout.joined(products, of_listed)
        by_line, by_listed = self._lines_and_listed(offset)
        return layout.joined(products.add_(by_line[..., None]), of_listed + by_listed)

    def pair_products(self, of_targets: OfItems, of_contexts: OfItems, weight: Weight = None) -> Tensor:
        """(targets, width): the inner product of each target's vector with that of each item of its context."""
        layout, (items, values) = self._layout, self._layout.padded
        vectors = of_contexts(items) if weight is None else of_contexts(items) * weight(values)[..., None]
        products = layout.by_line.flat(layout.by_line.table(self.of_items(of_targets)).bmm(vectors.mT))
        if not layout.by_line.leaving_out:
            return products
        closed_up = products[layout.cells :].gather(1, layout.slots)
        return torch.cat([products[: layout.cells], closed_up]) if layout.cells else closed_up

    def link_sum(self, of_targets: OfItems, of_contexts: OfItems, largest: float, among: Among | None = None) -> Tensor:
        """(targets,): the sum over each context of ``exp(pair_products)``, with no product above ``largest``."""
        layout = self._layout
        if not (layout.cells and layout.leaves_out_itself):
            return (self.pair_products(of_targets, of_contexts).clamp(max=largest).exp() * self.mask_of(among)).sum(-1)
        return link_sums(layout, of_targets, of_contexts, largest, among)

    def mask_of(self, among: Among | None) -> Tensor:
        """``mask``, for just some items if those are given."""
        return self.mask if among is None else self.mask & among.mask.take(self.context_items)

    def partner_sum(self, partners: Tensor, figures: Tensor) -> Tensor:
        """(targets,): the sum of the figures that the context's items have for the target. Each item has (items, n)
        ``partners`` other than itself, and a figure for each."""
        return partner_sums(self._layout, partners, figures)

    def counted_sums(self, pairs: PairCounts) -> Tensor:
        """(targets,): the sums of ``counted_links``."""
        return pairs.sums(self._layout)

    def counted_links(self, pairs: PairCounts) -> Tensor:
        """(targets, width): the counted link from each slot, or zero."""
        return pairs.by_slot(self._layout)

    def dot(self, of_targets: Tensor, of_pools: Tensor) -> Tensor:
        """(targets, n): the products of each target's (targets, dim) vector with its pool's (pools, n, dim) ones."""
        layout, (of_lines, of_listed) = self._layout, self._lines_and_listed(of_pools)
        on_grid, listed = layout.apart(of_targets.contiguous())
        return layout.joined(on_grid @ of_lines.mT, of_listed.bmm(listed[..., None])[..., 0])

    def recalled(self, half_lives: tuple[float, ...]) -> Recalled | None:
        """What the rows' owners had before, or None if that is not known."""
        if self.facts is None or (histories := self.facts.histories) is None:
            return None
        # They are kept with the layout, which is scored again and again if it is of validation rows.
        kept = vars(self._layout).setdefault("recalled", {})
        if (histories, half_lives) not in kept:
            kept[histories, half_lives] = Recalled(self._layout, histories, half_lives)
        return kept[histories, half_lives]

    def _lines_and_listed(self, of_pools: Tensor) -> tuple[Tensor, Tensor]:
        of_lines, listed = of_pools.split([len(self._layout.row), len(self._layout.line)])
        return self._layout.in_blocks(of_lines), listed

    def _of_slots(self, of_lines: Tensor) -> Tensor:
        layout = self._layout
        listed = of_lines.index_select(0, layout.line).gather(1, layout.slots)
        inside = torch.arange(self.width, device=layout.device) < self.pool_size[:, None]
        return torch.cat([of_lines, listed]) * inside
