"""The term by which an item is not absent before it first went on sale."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# The chance that any item of a catalogue which was always on sale is taken to have been launched.
_FALSE_ALARM = 0.01


class Launches(Term):
    """An item was launched if its first row comes far too late for how many hold it. Before that week its rate is so
    low that it would have been in half a row, so those rows say nothing of what it goes with, or of its season."""

    name = "launches"
    bears_on_presence = False

    def __init__(self, column: str) -> None:
        super().__init__()
        self.column, self.launch = column, PerItem(2).requires_grad_(False)
        """Each item's first day, and what is added to its predictor before that."""

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.launch.table.copy_(torch.from_numpy(launches(data)))

    def forward(self, batch: Contexts) -> Tensor:
        if batch.facts is None or (days := batch.facts.days()) is None:
            return self.launch.table.new_zeros(())
        first, change = self.launch.table.T
        return batch.of_cells(lambda rows, items: (days.take(rows) < first.take(items)) * change.take(items))


def launches(data: Dataset) -> np.ndarray:
    """(items, 2): see ``Launches.launch``. Both are zero for an item that was always on sale."""
    found = np.zeros((len(data.items), 2))
    if data.facts.time is not None:
        weeks = pd.Series(np.repeat(data.facts.time // 7 * 7, data.lengths)).dropna()
        items = weeks.groupby(data.entries[weeks.index]).agg(["min", "size"])
        before = np.searchsorted(np.sort(weeks), items["min"]) / max(1, len(weeks))
        late = -items["size"] * np.log1p(-before) > np.log(len(data.items) / _FALSE_ALARM)
        missed = (items["size"] * before / (1 - before))[late]
        found[missed.index] = np.column_stack([items["min"][late], -np.log(2 * missed)])
    return found
