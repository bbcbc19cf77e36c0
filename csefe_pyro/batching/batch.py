"""The batch: contexts and targets, with what was observed and how much each target counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.layout import Layout, Places

PADDING = 1e-12
"""The weight of a target that only fills a list up. ``poutine.scale`` would refuse a zero."""


class GridWeights(NamedTuple):
    """A cell of the grid stands for its line's weight times its column's. One that its row holds does not count."""

    lines: Tensor
    columns: Tensor
    """(blocks, columns)."""
    hidden: Tensor | None = None
    """For each of the layout's ``held``: 1 if it does count, as a target that is present, and otherwise 0."""


class Rivals(NamedTuple):
    """A sample of the items that a choice was made among. The lines of a block share theirs."""

    items: Tensor
    """(blocks, n), rising."""
    log_weights: Tensor
    """(blocks, n): of what multiplies each one's rate."""
    own: Tensor
    """(lines,): the same for each line's target."""
    more: Tensor
    """(lines,): the log of how many more items the target stands for, as it would if it had been drawn. If it alone
    stood for none, the learned probabilities would be biased."""


@dataclass(frozen=True, eq=False)
class Batch(Contexts):
    """What a model and its guide are called with. The model hands its parts the ``contexts`` alone.

    Absent items may be scored as a dense grid of lines by items. Other targets are listed, and have any value.
    """

    values: Tensor | None = None
    """(listed,). By default all are absent."""
    weights: Tensor | None = None
    """(listed,): how many targets each stands for. By default one."""
    grid_weights: GridWeights | None = None
    """The same for the grid."""
    zero_weight: float = 1.0
    """What multiplies the weight of each zero in the objective."""
    scale: float = 1.0
    """The number of batches in the epoch, which makes this one stand for the whole data set."""
    share: float = 1.0
    """The share of those batches that ask the same question."""
    amounts: tuple[Batch, ...] | None = None
    """A sample of non-zeros whose amounts count in place of the batch's own, or no such sample if none count."""
    rivals: Rivals | None = None
    """Where each line's target is one item of many. By default all the items are its rivals."""

    @property
    def layout(self) -> Layout:
        """Where the contexts and the targets lie."""
        return self._layout

    @cached_property
    def contexts(self) -> Contexts:
        """The batch without its answers."""
        return Contexts(self._layout, self.labels, self.facts, self.question)

    @cached_property
    def value(self) -> Tensor:
        """(targets,): the observed value, which is zero where the item is absent."""
        if self._hidden is not None:
            return self._values.new_zeros(len(self) + 1).index_copy_(0, self._held_cells, self._hidden)[:-1]
        return pad(self._values, (self._layout.cells, 0))

    @cached_property
    def present(self) -> Tensor:
        """(targets,): 1 or 0. As ``nonzeros`` it carries some (n,) places, and which of those are its ones."""
        present: Any = self.value.sign()
        if self._hidden is not None:
            present.nonzeros = self._held_cells.clamp(max=len(self) - 1), self._hidden
        else:
            present.nonzeros = torch.arange(self._layout.cells, len(self), device=present.device), self._values.sign()
        return present

    @cached_property
    def weight(self) -> Tensor:
        """(targets,): the target's weight in the objective."""
        layout, listed = self._layout, torch.ones_like(self._values) if self.weights is None else self.weights
        if self.zero_weight != 1:
            listed = torch.where(self._values > 0, listed, self.zero_weight * listed)
        if self.grid_weights is None:
            return layout.joined(listed.new_full((), self.zero_weight), listed)
        lines, columns, hidden = self.grid_weights
        weight = listed.new_empty(len(self) + 1)
        on_grid, weight[layout.cells : -1] = layout.apart(weight[:-1])[0], listed
        torch.mul(layout.in_blocks(self.zero_weight * lines)[..., None], columns[:, None], out=on_grid)
        if self.facts is not None and self.facts.looked is not None:
            on_grid *= self.facts.looked(layout.in_blocks(layout.row)[..., None], layout.grid[:, None])
        assert layout.held is not None
        if hidden is None:
            return weight.index_fill_(0, self._held_cells, 0)[:-1]
        return weight.index_copy_(0, self._held_cells, hidden * lines.index_select(0, layout.held.line))[:-1]

    @property
    def nonzero_targets(self) -> Tensor:
        """(n,): the places of the targets that are present, and count."""
        return ((self.value > 0) & (self.weight > PADDING)).nonzero()[:, 0]

    @cached_property
    def nonzeros(self) -> Batch:
        """The list of the non-zeros whose amounts count."""
        return replace(self.amounts[0], scale=self.scale) if self.amounts else self.take(self.nonzero_targets)

    def unpadded(self) -> Batch:
        """The list of the targets that count."""
        return self.take((self.weight > PADDING * max(1, self.zero_weight)).nonzero()[:, 0])

    def on(self, device: torch.device) -> Batch:
        """The batch on a model's device. It is moved once, however often it is asked for."""
        if self._layout.device == device:
            return self
        if (moved := vars(self).get("_moved")) is None or moved.layout.device != device:
            moved = vars(self)["_moved"] = mapped(self, lambda tensor: tensor.to(device))
        return moved

    def with_targets(
        self, line: Places, item: Places, value: Places | None = None, *, left_out: Places | None = None
    ) -> Batch:
        """These lines with other listed targets. By default they are absent, and leave nothing out."""
        values = None if value is None else self._layout.tensor(value).to(self._layout.values)
        return self._laid_out(self._layout.with_targets(line, item, left_out), values)

    def crossed(self, items: Places) -> Batch:
        """The grid of these lines by rising (n,) items, each absent."""
        return self._laid_out(self._layout.with_targets(grid=items))

    def of_lines(self, lines: Places) -> Batch:
        """Some of the lines, with no targets."""
        return self._laid_out(self._layout.of_lines(lines))

    def take(self, targets: Places) -> Batch:
        """A list of some targets, given by their (n,) places in rising order: all on the grid, or all listed."""
        layout, targets = self._layout, self._layout.tensor(targets)
        line, item, left_out = (each[targets] for each in self._targets)
        used, line = line.unique(return_inverse=True)
        taken = layout.of_lines(used).with_targets(line, item, left_out)
        taken = taken if layout.counted is None else replace(taken, counted=layout.counted[used])
        values, weights = self.value[targets], self.weight[targets]
        return self._laid_out(taken, values, torch.where(values > 0, weights, weights / self.zero_weight))

    @cached_property
    def with_first_slot(self) -> Batch:
        """The batch with one more slot at the start of each context, which stands for no item."""
        return replace(self, _layout=self._layout.with_first_slot())

    @cached_property
    def as_if_present(self) -> Batch:
        """The batch in which the ``value`` of each absent target reads 1."""
        batch = replace(self)
        vars(batch)["value"] = torch.where(self.value > 0, self.value, 1.0)
        return batch

    def line_sums(self, of_targets: Tensor) -> Tensor:
        """(lines,): the sums of (targets,) figures, in double precision."""
        on_grid, listed = self._layout.apart(of_targets)
        return on_grid.sum(2).flatten().double().index_add(0, self._layout.line, listed.double())

    @cached_property
    def _values(self) -> Tensor:
        return self._layout.values.new_zeros(len(self._layout.line)) if self.values is None else self.values

    @property
    def _hidden(self) -> Tensor | None:
        return None if self.grid_weights is None else self.grid_weights.hidden

    @cached_property
    def _held_cells(self) -> Tensor:
        assert self._layout.held is not None
        return self._layout.cell(*self._layout.held)

    @cached_property
    def _targets(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._layout.targets()

    def _laid_out(self, layout: Layout, values: Tensor | None = None, weights: Tensor | None = None) -> Batch:
        return replace(
            self, _layout=layout, values=values, weights=weights, grid_weights=None, amounts=None, rivals=None
        )


def mapped(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A batch with a function applied to each of its own tensors, and with nothing worked out from them yet."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(mapped(each, function) for each in value)
    if not isinstance(value, Batch | Layout):
        return value
    own = {name: mapped(getattr(value, name), function) for name in own_fields(value)}
    if own.get("facts") is not None:
        own["facts"] = own["facts"].on(own["_layout"].device)
    return type(value)(**own)


def own_fields(value: Batch | Layout) -> list[str]:
    """The arguments that a batch or a layout is made from."""
    return [field.name for field in fields(value) if field.init]
