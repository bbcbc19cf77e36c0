"""The prior on the items' shares of the rows, which gives an item that no row holds its chance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.model.parts import Part
from csefe_pyro.model.per_item import PerItem

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class Shares(Part):
    """Each item counts as seen in half a row more than it was (Jeffreys). Those that no row holds share as many rows as
    there are items that one row holds (Good and Turing), and get at most one each."""

    def __init__(self) -> None:
        super().__init__()
        self.beyond_half = PerItem().requires_grad_(False)

    def count(self, data: Dataset) -> Tensor:
        """Takes the training rows, and gives the (items,) rows that hold each, with the prior's."""
        table = self.beyond_half.table
        counts = torch.from_numpy(np.bincount(data.matrix.indices, minlength=len(table))).to(table)
        unseen = ((counts == 1).sum() + 0.5) / ((counts == 0).sum() + 1)
        table.copy_((counts == 0) * (unseen.clamp(max=1) - 0.5))
        return counts + table + 0.5

    def forward(self, intercepts: Tensor) -> Tensor:
        """The log prior of (items,) intercepts."""
        return intercepts.log_softmax(0) @ (self.beyond_half.table + 0.5)
