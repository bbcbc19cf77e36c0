"""How a target's value depends on its predictor."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.constraints import Constraint

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions.supports import in_words
from csefe_pyro.errors import InputError
from csefe_pyro.model.parts import Part

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class Likelihood(Part):
    """A distribution over values, in which zero means absent. Write ``forward``.

    The ``support`` of the distribution that it returns decides which data it takes.
    """

    support: Constraint | None = None
    """That support, if it is known beforehand."""
    bears_on_presence = False
    varies = True
    """Whether there is more than one possible value."""
    chooses = False
    """Whether one item of many is chosen, where other likelihoods give every item a value."""

    @property
    def is_real(self) -> bool:
        """Whether it has declared every real number as its ``support``. A zero is then a value, and no absence."""
        return self.support is constraints.real

    def as_rows(self, data: Dataset) -> Dataset:
        """The rows, with any zeros that must count in a context stored as cells."""
        return data

    def as_context(self, batch: Batch) -> Batch:
        """The batch with its contexts' values on the scale at which they should multiply the scores."""
        return batch

    @cached_property
    def takes(self) -> str:
        """The possible values in words, for the message when the data has others."""
        return in_words(self.support)

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        """The distribution of the values, with the batch shape of ``predictor``: (..., targets)."""
        raise NotImplementedError


def checked_trials(trials: int) -> int:
    """The highest rating, if it is a possible one."""
    if trials < 1 or trials != int(trials):
        raise InputError(f"The number of trials must be a whole number from 1 up, not {trials}.")
    return int(trials)


def item_means(data: Dataset, of_cells: np.ndarray) -> np.ndarray:
    """Each item's mean of a number given for every non-zero, drawn a little toward the overall mean."""
    items, overall = data.matrix.indices, float(of_cells.mean())
    totals = np.bincount(items, of_cells, minlength=len(data.items))
    return (totals + 2 * overall) / (np.bincount(items, minlength=len(data.items)) + 2)
