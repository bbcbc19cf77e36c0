"""The term for how long a context is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.model.parts import Change
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# Lengths that thin out by themselves have fewer rows than this at the shortest.
_AT_A_CUT = 10
# Of the prior on the levels and the shared slope, which few rows would otherwise overfit.
_PRECISION = 30.0


class Size(Term):
    """Each item has a slope in the log of its context's size. Contexts of up to ``levels`` items each have a level
    too, which all targets share.

    If short rows were cut from the data, so does a context that is shorter than every row, and must lack something.
    """

    name = "size"

    def __init__(self, levels: int = 0, scale: float = 0.5, slope: float = 0.0) -> None:
        super().__init__()
        self.slope, self.centre = PerItem(around=slope, scale=scale), nn.Buffer(torch.zeros(()))
        self.levels = nn.Parameter(torch.zeros(levels)) if levels else None
        self.shortfall, self.min_row_items = nn.Parameter(torch.zeros(())), nn.Buffer(torch.tensor(1))

    def forward(self, batch: Contexts) -> Tensor:
        assert self.slope.shared is not None
        if batch.question == Question.NOTHING:
            return self.centre.new_zeros(())
        size = batch.pool_size
        log_size = size.clamp(min=1).log() - self.centre
        level = self.slope.shared * log_size + self.shortfall * (size < self.min_row_items)
        if self.levels is not None:
            level = level + pad(self.levels, (1, 1)).index_select(0, size.long().clamp(max=len(self.levels) + 1))
        return batch.inner(self.slope.table, log_size, level)

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        lengths, counts = np.unique(data.lengths[data.lengths > 0], return_counts=True)
        shortest = int(lengths[0]) if counts[0] >= _AT_A_CUT else 1
        self.min_row_items.fill_(shortest)
        self.shortfall.fill_(-math.log(shortest))

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield self.shortfall.square() * -0.5
        if self.levels is not None:
            assert self.slope.shared is not None
            yield (self.levels.square().sum() + self.slope.shared.square()) * (-0.5 * _PRECISION)

    def changes(self) -> dict[Tensor, Change]:
        # The size of a part is not that of its row.
        return dict.fromkeys(self.parameters(), Change(inherits=False)) | {self.slope.table: Change(30.0, False)}
