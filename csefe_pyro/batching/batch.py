"""The batch: contexts and targets, with what was observed and how much each target counts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.layout import NOTHING, Layout


@dataclass(frozen=True, eq=False)
class Batch(Contexts):
    """What a model and its guide are called with. The model hands its parts the ``contexts`` alone.

    Targets on a grid are absent, or else do not count, but for its ``ones``. Listed ones have any value.
    """

    values: np.ndarray | None = None
    """(listed,). By default all are absent."""
    weights: np.ndarray | None = None
    """(listed,): how many targets each stands for. By default one."""
    grid_weights: np.ndarray | None = None
    """The same for the grid, as (lines, columns), with zero at a cell that does not count."""
    zero_weight: float = 1.0
    """What multiplies the weight of each zero in the objective."""
    scale: float = 1.0
    """The number of batches in the epoch, which makes this one stand for the whole data set."""
    subsample: tuple[np.ndarray, float] | None = None
    """The listed non-zeros (n,) whose amounts count, and how many each stands for. By default, all of them."""
    prior_shares: tuple[Tensor, Tensor] | None = None
    """For sparse updates: items (n,), and how much of each one's prior this batch counts (n,)."""
    ones: np.ndarray = field(default_factory=lambda: NOTHING)
    """(n,), rising: the cells of the grid that are present. In a part of a row they share the zeros' context."""

    @property
    def layout(self) -> Layout:
        """Where the contexts and the targets lie."""
        return self._layout

    @cached_property
    def contexts(self) -> Contexts:
        """The batch without its answers."""
        return Contexts(self._layout, self.labels, self.facts, self.open, self.sparse, self.active)

    @cached_property
    def value(self) -> Tensor:
        """(targets,): the observed value, which is zero where the item is absent."""
        return self._after_grid(self._values)

    @cached_property
    def present(self) -> Tensor:
        """(targets,): 1 or 0. It carries the places of its ones, as ``nonzeros``."""
        present: Any = self._after_grid((self._values > 0).astype(float))
        present.nonzeros = self._layout.tensor(self.nonzero_targets)
        return present

    @cached_property
    def weight(self) -> Tensor:
        """(targets,): the target's weight in the objective."""
        layout = self._layout
        listed = layout.tensor(self._weights * np.where(self._values > 0, 1.0, self.zero_weight))
        on_grid = listed.new_ones(()) if self.grid_weights is None else layout.tensor(self.grid_weights)
        return layout.joined(on_grid if self.zero_weight == 1 else on_grid * self.zero_weight, listed)

    @property
    def all_count(self) -> bool:
        """Whether every listed target's weight is above zero."""
        return bool(self._weights.all())

    @property
    def nonzero_targets(self) -> np.ndarray:
        """(n,): the places of the targets that are present."""
        return np.append(self.ones, self._layout.cells + np.flatnonzero(self._values))

    @property
    def sampled_targets(self) -> tuple[np.ndarray, float]:
        """The places of those whose amounts count, and how many each stands for."""
        if self.subsample is None:
            return self.nonzero_targets, 1.0
        return self._layout.cells + self.subsample[0], self.subsample[1]

    @cached_property
    def nonzeros(self) -> Batch:
        """The list of those, weighted to stand for all the non-zeros."""
        return self.take(*self.sampled_targets)

    def with_targets(
        self, line: np.ndarray, item: np.ndarray, value: np.ndarray | None = None, *, left_out: np.ndarray | None = None
    ) -> Batch:
        """These lines with other listed targets. By default they are absent, and leave nothing out."""
        return self._laid_out(self._layout.with_targets(line, item, left_out), value)

    def crossed(self, items: np.ndarray) -> Batch:
        """The grid of these lines by rising (n,) items, each absent."""
        return self._laid_out(self._layout.with_targets(grid=items))

    def of_lines(self, lines: np.ndarray) -> Batch:
        """Some of the lines, with no targets."""
        return self._laid_out(self._layout.of_lines(lines))

    def take(self, targets: np.ndarray, stands_for: float = 1.0) -> Batch:
        """A list of some targets, given by their (n,) places in rising order: all on the grid, or all listed."""
        layout, (line, item, left_out) = self._layout, self._layout.targets(targets)
        used, line = np.unique(line, return_inverse=True)
        taken = layout.of_lines(used).with_targets(line, item, left_out)
        if len(targets) and targets[0] < layout.cells:
            values = 1.0 * np.isin(targets, self.ones)
            weights = np.ones(len(targets)) if self.grid_weights is None else self.grid_weights.ravel()[targets]
        else:
            values, weights = self._values[targets - layout.cells], self._weights[targets - layout.cells]
            if layout.counted_in is not None:
                taken = replace(taken, counted_in=layout.counted_in[targets - layout.cells])
        return self._laid_out(taken, values, weights * stands_for)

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
        layout = self._layout
        on_grid, listed = of_targets.split([layout.cells, len(layout.line)])
        sums = on_grid.view(len(layout.row), len(layout.grid)).sum(1).double()
        return sums.index_add(0, layout.tensor(layout.line), listed.double())

    @property
    def _values(self) -> np.ndarray:
        return np.zeros(len(self._layout.line)) if self.values is None else self.values

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self._layout.line)) if self.weights is None else self.weights

    def _after_grid(self, listed: np.ndarray) -> Tensor:
        figures = torch.nn.functional.pad(self._layout.tensor(listed), (self._layout.cells, 0))
        return figures.index_fill_(0, self._layout.tensor(self.ones), 1) if len(self.ones) else figures

    def _laid_out(self, layout: Layout, values: np.ndarray | None = None, weights: np.ndarray | None = None) -> Batch:
        return replace(
            self, _layout=layout, values=values, weights=weights, grid_weights=None, subsample=None, ones=NOTHING
        )
