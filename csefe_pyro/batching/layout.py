"""Where a batch's contexts and targets lie, as tensors on the device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

NOTHING = np.empty(0, np.int64)
Places = np.ndarray | Tensor


def ranks(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, laid end to end: each member's group, and its place in that group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts)[group]


def spans(counts: Tensor, room: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """``ranks`` on the device, padded to ``room`` members, and which of those are real.

    Padding is at the first place of the last group. With no ``room`` there is none, which takes a read from the device.
    """
    ends = counts.cumsum(0)
    member = torch.arange(int(counts.sum()) if room is None else room, device=counts.device)
    group, real = _reached(ends[:-1], len(member)), member < ends[-1:]
    return group, (member - (ends - counts).index_select(0, group)) * real, real


def _reached(marks: Tensor, count: int) -> Tensor:
    """(count,): how many of some marks are at or before each place."""
    return marks.new_zeros(count + 1).index_add_(0, marks.clamp(max=count), torch.ones_like(marks)).cumsum_(0)[:-1]


class Bounds(NamedTuple):
    """What a batcher knows of all its batches of one shape, so that no step need read it from the device."""

    depth: int
    """The most listed targets of a line."""
    leaving_out: int
    """Only the first so many of those leave a slot out."""
    history: tuple[int, int] = 0, 0
    """Room for the non-zeros of the lines' earlier rows, and for their distinct items."""
    block: tuple[int, int] | None = None
    """Where the grid has several blocks: room for one block's ``held`` non-zeros, and for its entries."""


class Window(NamedTuple):
    """How many positions on each side of its target a context reaches."""

    before: int
    after: int

    @property
    def behind(self) -> Window:
        """The same with nothing after the target."""
        return Window(self.before, 0)


NO_WINDOW = Window(0, 0)


class Held(NamedTuple):
    """The non-zeros of the lines' whole rows, whether or not the lines show them. Any listed targets are these."""

    line: Tensor
    """(n,)."""
    item: Tensor
    """(n,). Padding has the position past the last item."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Some lines, each the whole or a part of a row, and the targets that take their contexts from them.

    The targets are a grid and then a list, and either may be empty. The grid cuts the lines into equal blocks, often
    just one, and crosses all the lines of a block with the same items. A listed target may leave one slot of its line
    out of its context. That gives its presence away, so no part of a model is shown a layout.
    """

    row: Tensor
    """(lines,): where each came from in its data set."""
    lengths: Tensor
    """(lines,)."""
    items: Tensor
    """(entries,): the lines' items, end to end, and then any padding."""
    values: Tensor
    """(entries,), and zero on the padding."""
    width: int
    """No line is longer, and it is at least 1."""
    catalogue: int
    """The number of items that there are."""
    grid: Tensor
    """(blocks, columns): each block's items, which rise."""
    line: Tensor
    """(listed,): each listed target's line, in rising order."""
    item: Tensor
    """(listed,)."""
    left_out: Tensor
    """(listed,): the slot of its line that is not in the target's context, or -1."""
    bounds: Bounds | None = None
    held: Held | None = None
    counted: Tensor | None = None
    """(lines,): the length of each whole row that the model has counted, or else 0."""
    offsets: Tensor | None = None
    """(entries,): where lines are windows, how far each entry lies from its target. It is zero on the padding."""
    window: Window = NO_WINDOW

    @classmethod
    def of(cls, row: Tensor, lengths: Tensor, items: Tensor, values: Tensor, width: int, catalogue: int) -> Layout:
        """Lines with no targets."""
        none = row[:0]
        return cls(row, lengths, items, values, max(1, width), catalogue, none[None], none, none, none)

    def __len__(self) -> int:
        return self.cells + len(self.line)

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self.values.device

    def tensor(self, array: Places) -> Tensor:
        """An array on the device, with any fractions at the model's precision."""
        found = array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))
        dtype = self.values.dtype if found.is_floating_point() else found.dtype
        return found.to(self.device, torch.int64 if dtype == torch.int32 else dtype)

    def joined(self, on_grid: Tensor, listed: Tensor) -> Tensor:
        """(targets, ...), from figures that broadcast to (blocks, lines, columns, ...), and (listed, ...) ones."""
        if not self.cells:
            return listed
        flat = on_grid.expand(*self._grid_shape, *listed.shape[1:]).flatten(0, 2)
        return torch.cat([flat, listed]) if len(listed) else flat

    def apart(self, of_targets: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of ``joined``."""
        on_grid, listed = of_targets.split([self.cells, len(self.line)]) if len(self.line) else (of_targets, None)
        shaped = on_grid.view(*self._grid_shape, *of_targets.shape[1:])
        return shaped, of_targets.detach()[:0] if listed is None else listed

    def in_blocks(self, of_lines: Tensor) -> Tensor:
        """(blocks, lines, ...), from a figure of each line."""
        return of_lines.unflatten(0, self._grid_shape[:2])

    def block(self, line: Tensor) -> Tensor:
        """The block of each of some lines."""
        return line // max(1, self._grid_shape[1])

    def by_block(self, line: Tensor, room: int | None) -> tuple[Tensor, Tensor]:
        """(blocks, room): the places of each block's members among some rising lines, and which of those are real."""
        ends = torch.searchsorted(self.block(line), torch.arange(len(self.grid) + 1, device=self.device))[:, None]
        places = ends[:-1] + torch.arange(len(line) if room is None else min(room, len(line)), device=self.device)
        return places.clamp(max=len(line) - 1), places < ends[1:]

    @property
    def block_room(self) -> tuple[int | None, int | None]:
        """``Bounds.block``, or nothing where it is not known."""
        return (self.bounds and self.bounds.block) or (None, None)

    @property
    def _grid_shape(self) -> tuple[int, int, int]:
        return len(self.grid), len(self.row) // len(self.grid), self.columns

    @property
    def columns(self) -> int:
        """The number of targets that each line has on the grid."""
        return self.grid.shape[1]

    @property
    def cells(self) -> int:
        """The number of targets on the grid."""
        return len(self.row) * self.columns

    @property
    def grid_is_whole(self) -> bool:
        """Whether every item has a column."""
        return self.grid.shape == (1, self.catalogue)

    @cached_property
    def starts(self) -> Tensor:
        """(lines,): each one's first entry."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def entry_line(self) -> Tensor:
        """(entries,)."""
        return _reached(self.starts[1:], len(self.items))

    @cached_property
    def real(self) -> Tensor:
        """(entries,): 1, or 0 on the padding."""
        return self.values.sign().abs()

    @cached_property
    def padded(self) -> tuple[Tensor, Tensor]:
        """(lines, width): the items and the values. Both are zero on the padding."""
        return self.by_slot(self.items), self.by_slot(self.values)

    def by_slot(self, of_entries: Tensor) -> Tensor:
        """(lines, width), with zeros on the padding."""
        return pad(of_entries, (0, 1)).take(self._slot_entries)

    @cached_property
    def _slot_entries(self) -> Tensor:
        slot = torch.arange(self.width, device=self.device)
        return torch.where(slot < self.lengths[:, None], self.starts[:, None] + slot, len(self.items))

    @cached_property
    def by_offset(self) -> Tensor:
        """(width, lines): the windows' items, from the earliest offset. A gap has the position past the last item."""
        assert self.offsets is not None
        lines, slot = len(self.row), self.offsets + self.window.before - (self.offsets > 0).long()
        cells = torch.where(self.offsets != 0, slot * lines + self.entry_line, self.width * lines)
        table = self.items.new_full((self.width * lines + 1,), self.catalogue).index_copy_(0, cells, self.items)
        return table[:-1].view(self.width, lines)

    @cached_property
    def own(self) -> Tensor:
        """(listed,): the entry that each leaves out, or else the place past the last."""
        return torch.where(self.left_out < 0, len(self.items), self.starts.index_select(0, self.line) + self.left_out)

    def of_own(self, of_entries: Tensor) -> Tensor:
        """(listed,): the figure of the entry that each leaves out, or zero."""
        return pad(of_entries, (0, 1)).index_select(0, self.own)

    @cached_property
    def pool_line(self) -> Tensor:
        """(pools,): the line of each distinct context. Each line is one, and then each listed target has its own."""
        return torch.cat([torch.arange(len(self.row), device=self.device), self.line])

    @cached_property
    def pool_size(self) -> Tensor:
        """(pools,)."""
        return torch.cat([self.lengths, self.lengths.index_select(0, self.line) - (self.left_out >= 0).long()])

    @cached_property
    def slots(self) -> Tensor:
        """(listed, width): the slot of the line that each slot of a context shows. The context closes up."""
        slot = torch.arange(self.width, device=self.device)
        first_moved = torch.where(self.left_out < 0, self.width, self.left_out)
        return (slot + (slot >= first_moved[:, None])).clamp_(max=self.width - 1)

    @cached_property
    def column_of(self) -> Tensor:
        """(blocks, items + 1): each one's column of the grid, or -1."""
        columns = torch.arange(self.columns, device=self.device).expand_as(self.grid)
        return columns.new_full((len(self.grid), self.catalogue + 1), -1).scatter_(1, self.grid, columns)

    def cell(self, line: Tensor, item: Tensor) -> Tensor:
        """The place of some lines' items on the grid. Those that it lacks get the place past the last target."""
        column = at(self.column_of, item if len(self.grid) == 1 else self.block(line) * (self.catalogue + 1) + item)
        return torch.where(column < 0, len(self), line * self.columns + column)

    def shows(self, line: Tensor, item: Tensor) -> Tensor:
        """Whether some lines hold some items, which broadcast."""
        cells = torch.where(self.real > 0, self.entry_line * self.catalogue + self.items, -1)
        return find(cells.sort().values, line * self.catalogue + item)[1]

    def holds(self, line: Tensor, item: Tensor) -> Tensor:
        """The same of the lines' whole rows, where those are known."""
        if self.held is None:
            return self.shows(line, item)
        cells = self.held.line * (self.catalogue + 1) + self.held.item
        return find(cells.sort().values, line * (self.catalogue + 1) + item)[1]

    @cached_property
    def leaves_out_itself(self) -> bool:
        """Whether no listed target leaves out any item but its own."""
        return self.held is not None or bool(((self.left_out < 0) | (self.of_own(self.items) == self.item)).all())

    @cached_property
    def by_line(self) -> ByLine:
        """The targets as a table with one line for each of these."""
        return ByLine(self)

    def targets(self) -> tuple[Tensor, Tensor, Tensor]:
        """(targets,) each: the line, the item and the slot left out."""
        lines = self.in_blocks(torch.arange(len(self.row), device=self.device))[..., None]
        on_grid = lines, self.grid[:, None], lines.new_full((), -1)
        line, item, left_out = map(self.joined, on_grid, (self.line, self.item, self.left_out))
        return line, item, left_out

    def with_targets(
        self, line: Places = NOTHING, item: Places = NOTHING, left_out: Places | None = None, grid: Places = NOTHING
    ) -> Layout:
        """These lines with other targets. By default none leaves a slot out."""
        line = self.tensor(line)
        left_out = torch.full_like(line, -1) if left_out is None else self.tensor(left_out)
        lines = self.row, self.lengths, self.items, self.values, self.width, self.catalogue
        targets = self.tensor(grid)[None], line, self.tensor(item), left_out
        return Layout(*lines, *targets, offsets=self.offsets, window=self.window)

    def without_grid(self) -> Layout:
        """The listed targets alone."""
        return replace(self, grid=self.grid[:1, :0])

    def of_lines(self, lines: Places) -> Layout:
        """Some of the lines, with no targets."""
        lengths = self.lengths[lines := self.tensor(lines)]
        line, slot, _ = spans(lengths)
        entry, width = self.starts[lines][line] + slot, int(lengths.max()) if len(lines) else 0
        some = Layout.of(self.row[lines], lengths, self.items[entry], self.values[entry], width, self.catalogue)
        return (
            some
            if self.offsets is None
            else replace(some, width=self.width, offsets=self.offsets[entry], window=self.window)
        )

    def never_empty(self) -> Layout:
        """Each empty line with one entry, of value 1 and at the offset zero, which stands for no item."""
        assert self.offsets is not None
        empty, room = (self.lengths == 0).long(), len(self.items) + len(self.row)
        moved = torch.arange(len(self.items), device=self.device) + empty.cumsum(0).take(self.entry_line)
        items, values, offsets = (
            each.new_zeros(room).index_copy_(0, moved, each) for each in (self.items, self.values, self.offsets)
        )
        lengths = self.lengths + empty
        values = values.index_fill_(0, lengths.cumsum(0) - lengths, 1)
        return replace(self, lengths=lengths, items=items, values=values, offsets=offsets)

    def with_first_slot(self) -> Layout:
        """Each line with one more entry at its start, of value 1, which stands for no item."""
        moved, room = torch.arange(len(self.items), device=self.device) + self.entry_line + 1, len(self.row)
        return replace(
            self,
            lengths=self.lengths + 1,
            items=self.items.new_zeros(len(moved) + room).index_copy_(0, moved, self.items),
            values=self.values.new_ones(len(moved) + room).index_copy_(0, moved, self.values),
            width=self.width + bool(len(moved)),
            left_out=self.left_out + (self.left_out >= 0),
        )


def at(table: Tensor, places: Tensor) -> Tensor:
    """``table.take(places)``, in half the time on a CPU."""
    return table.view(-1).index_select(0, places.flatten()).view_as(places)


def find(rising: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted number, from 0 up, belongs among (n,) rising ones, and whether it is there."""
    place = torch.searchsorted(rising, wanted.contiguous())
    if not len(rising):
        return place, place > 0
    return place.clamp_(max=len(rising) - 1), rising.take(place) == wanted


class ByLine:
    """Lays the targets out as (lines, depth), so that a product with their lines' entries is one batched product."""

    def __init__(self, layout: Layout) -> None:
        lines, columns, listed = len(layout.row), layout.columns, len(layout.line)
        place = torch.arange(listed, device=layout.device) - torch.searchsorted(line := layout.line.contiguous(), line)
        bounds = layout.bounds
        if bounds is None:
            ends = torch.stack([place + 1, (place + 1) * (layout.left_out >= 0)])
            bounds = Bounds(*pad(ends, (0, 1)).amax(1).tolist())
        # Padding that runs past its line shares one more place.
        self.lines, self.depth = lines, columns + bounds.depth + bool(listed and layout.held)
        self.leaving_out = bounds.leaving_out and columns + bounds.leaving_out
        """Only the first this many targets of a line may leave a slot out."""
        self._cell = None
        if listed and (columns or layout.held or listed < lines * self.depth):
            first = layout.in_blocks(torch.arange(lines, device=layout.device))[..., None] * self.depth
            of_listed = layout.line * self.depth + (columns + place).clamp(max=self.depth - 1)
            self._cell = layout.joined(first + torch.arange(columns, device=layout.device), of_listed)

    def table(self, of_targets: Tensor) -> Tensor:
        """(lines, depth, ...), from (targets, ...), with zeros where a line has fewer targets."""
        rest = of_targets.shape[1:]
        if self._cell is not None:
            of_targets = of_targets.new_zeros(self.lines * self.depth, *rest).index_copy_(0, self._cell, of_targets)
        return of_targets.reshape(self.lines, self.depth, *rest)

    def flat(self, table: Tensor) -> Tensor:
        """The inverse of ``table``."""
        return table.flatten(0, 1) if self._cell is None else table.flatten(0, 1).index_select(0, self._cell)
