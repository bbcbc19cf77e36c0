"""Where a batch's contexts and targets lie. All the work on indices is done here, on the host."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

NOTHING = np.empty(0, np.int64)


def ranks(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, laid end to end: each member's group, and its place in that group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts)[group]


def distinct(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones among some (n,) positions, rising, and the (n,) place of each among those. It sorts none."""
    occurs = np.bincount(items) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[items]


@dataclass(frozen=True, eq=False)
class Layout:
    """Some lines, each the whole or a part of a row, and the targets that take their contexts from them.

    The targets are a grid, which crosses every line with the same items, and then a list. Either may be empty. A
    listed target may leave one slot of its line out of its context. That gives its presence away, so no part of a
    model is shown a layout.
    """

    row: np.ndarray
    """(lines,): where each came from in its data set."""
    lengths: np.ndarray
    """(lines,)."""
    items: np.ndarray
    """(entries,): the lines' items, end to end."""
    values: np.ndarray
    """(entries,)."""
    device: torch.device
    dtype: torch.dtype
    grid: np.ndarray = field(default_factory=lambda: NOTHING)
    """(columns,): the grid's items, which rise."""
    line: np.ndarray = field(default_factory=lambda: NOTHING)
    """(listed,): each listed target's line, in rising order."""
    item: np.ndarray = field(default_factory=lambda: NOTHING)
    """(listed,)."""
    left_out: np.ndarray = field(default_factory=lambda: NOTHING)
    """(listed,): the slot of its line that is not in the target's context, or -1."""
    counted_in: np.ndarray | None = None
    """(listed,): the length of the target's whole row, if the model has counted the target in that row, or else 0."""

    def __len__(self) -> int:
        return self.cells + len(self.line)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the device, with any fractions at the model's precision."""
        dtype = self.dtype if array.dtype.kind == "f" else None
        return torch.from_numpy(array).to(self.device, dtype, non_blocking=True)

    def joined(self, on_grid: Tensor, listed: Tensor) -> Tensor:
        """(targets, ...), from figures that broadcast to (lines, columns, ...), and (listed, ...) ones."""
        if not self.cells:
            return listed
        flat = on_grid.expand(len(self.row), len(self.grid), *listed.shape[1:]).flatten(0, 1)
        return torch.cat([flat, listed]) if len(listed) else flat

    @property
    def cells(self) -> int:
        """The number of targets on the grid."""
        return len(self.row) * len(self.grid)

    @cached_property
    def width(self) -> int:
        """The slots of the longest line."""
        return max(1, int(self.lengths.max(initial=0)))

    @cached_property
    def starts(self) -> np.ndarray:
        """(lines,): each one's first entry."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def entry_line(self) -> np.ndarray:
        """(entries,)."""
        return np.repeat(np.arange(len(self.row)), self.lengths)

    @cached_property
    def padded(self) -> tuple[Tensor, Tensor]:
        """(lines, width): the items and the values. Both are zero on the padding."""
        real = np.arange(self.width) < self.lengths[:, None]
        items, values = np.zeros(real.shape, np.int64), np.zeros(real.shape)
        items[real], values[real] = self.items, self.values
        return self.tensor(items), self.tensor(values)

    @cached_property
    def own(self) -> np.ndarray:
        """(listed,): the entry that each leaves out, or else the first, which then counts for nothing."""
        return (self.starts[self.line] + self.left_out) * (self.left_out >= 0)

    @cached_property
    def pool_line(self) -> np.ndarray:
        """(pools,): the line of each distinct context. Each line is one, and then each listed target has its own."""
        return np.concatenate([np.arange(len(self.row)), self.line])

    @cached_property
    def pool_size(self) -> np.ndarray:
        """(pools,)."""
        return np.concatenate([self.lengths, self.lengths[self.line] - (self.left_out >= 0)])

    @cached_property
    def slots(self) -> Tensor:
        """(listed, width): the slot of the line that each slot of a context shows. The context closes up."""
        slot = torch.arange(self.width, device=self.device)
        first_moved = self.tensor(np.where(self.left_out < 0, self.width, self.left_out))
        return (slot + (slot >= first_moved[:, None])).clamp_(max=self.width - 1)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct items of the entries, and the (entries,) place of each among those."""
        return distinct(self.items)

    @cached_property
    def leaves_out_itself(self) -> bool:
        """Whether no listed target leaves out any item but its own."""
        leaves = self.left_out >= 0
        return bool((self.items[self.own[leaves]] == self.item[leaves]).all())

    @cached_property
    def by_line(self) -> ByLine:
        """The targets as a table with one line for each of these."""
        return ByLine(self)

    def targets(self, chosen: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line, the item and the slot left out of all the targets, or of those that are ``chosen`` in order."""
        chosen = np.arange(len(self)) if chosen is None else chosen
        split = np.searchsorted(chosen, self.cells)
        (line, column), listed = np.divmod(chosen[:split], max(1, len(self.grid))), chosen[split:] - self.cells
        return (
            np.concatenate([line, self.line[listed]]),
            np.concatenate([self.grid[column], self.item[listed]]),
            np.concatenate([np.full(split, -1), self.left_out[listed]]),
        )

    def with_targets(
        self,
        line: np.ndarray = NOTHING,
        item: np.ndarray = NOTHING,
        left_out: np.ndarray | None = None,
        grid: np.ndarray = NOTHING,
    ) -> Layout:
        """These lines with other targets. By default none leaves a slot out."""
        left_out = np.full(len(line), -1) if left_out is None else left_out
        arrays = (np.ascontiguousarray(each, np.int64) for each in (grid, line, item, left_out))
        return Layout(self.row, self.lengths, self.items, self.values, self.device, self.dtype, *arrays)

    def of_lines(self, lines: np.ndarray) -> Layout:
        """Some of the lines, with no targets."""
        line, slot = ranks(self.lengths[lines])
        entry = self.starts[lines][line] + slot
        return Layout(
            self.row[lines], self.lengths[lines], self.items[entry], self.values[entry], self.device, self.dtype
        )

    def among(self, kept: np.ndarray) -> Layout:
        """The same targets, which leave nothing out, and lines with only the items of an (items,) mask."""
        entries = kept[self.items]
        lengths = np.bincount(self.entry_line[entries], minlength=len(self.row))
        lines = Layout(self.row, lengths, self.items[entries], self.values[entries], self.device, self.dtype)
        return lines.with_targets(self.line, self.item, grid=self.grid)

    def with_first_slot(self) -> Layout:
        """Each line with one more entry at its start, of value 1, which stands for no item."""
        widened = replace(
            self,
            lengths=self.lengths + 1,
            items=np.insert(self.items, self.starts, 0),
            values=np.insert(self.values, self.starts, 1.0),
            left_out=self.left_out + (self.left_out >= 0),
        )
        vars(widened)["width"] = self.width + bool(len(self.items))
        return widened


class ByLine:
    """Lays the targets out as (lines, depth), so that a product with their lines' entries is one batched product."""

    def __init__(self, layout: Layout) -> None:
        lines, columns = len(layout.row), len(layout.grid)
        counts = np.bincount(layout.line, minlength=lines)
        place = columns + ranks(counts)[1]
        self.lines, self.depth = lines, columns + int(counts.max(initial=0))
        self.leaving_out = int(place[layout.left_out >= 0].max(initial=-1)) + 1
        """Only the first this many targets of a line may leave a slot out."""
        self._cell = None
        if len(layout.line) and (columns or len(layout) < lines * self.depth):
            on_grid = np.arange(lines)[:, None] * self.depth + np.arange(columns)
            self._cell = layout.tensor(np.concatenate([on_grid.ravel(), layout.line * self.depth + place]))

    def table(self, of_targets: Tensor) -> Tensor:
        """(lines, depth, ...), from (targets, ...), with zeros where a line has fewer targets."""
        rest = of_targets.shape[1:]
        if self._cell is not None:
            of_targets = of_targets.new_zeros(self.lines * self.depth, *rest).index_copy_(0, self._cell, of_targets)
        return of_targets.reshape(self.lines, self.depth, *rest)

    def flat(self, table: Tensor) -> Tensor:
        """The inverse of ``table``."""
        return table.flatten(0, 1) if self._cell is None else table.flatten(0, 1).index_select(0, self._cell)
