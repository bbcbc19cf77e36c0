"""A term of the predictor."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from torch import Tensor

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.model.parts import Part


class Term(Part):
    """One more term of the predictor, which no selection changes. Write ``forward``.

    >>> class Crowding(cs.Term):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.slope = cs.PerItem()
    ...
    ...     def forward(self, batch):
    ...         return self.slope.of_targets(batch) / batch.context_size.clamp(min=1)
    >>> model = cs.Causes(["tea", "milk"], terms=[Crowding()])
    """

    def forward(self, batch: Contexts) -> Tensor:
        """(targets,). A term that reads the facts of rows is zero where they are missing."""
        raise NotImplementedError

    def amount_shift(self, batch: Contexts) -> Tensor | None:
        """(targets,): under causes, about what it adds to the log amount of a target that is present, if anything."""
        return None

    @property
    def roles(self) -> dict[str, str]:
        """The columns that it reads, each as a ``feature``, ``time``, ``owner``, ``exposure`` or ``cell``."""
        return {}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        """For each fact that ``facts.without`` can withhold: its (rows,) names in an explanation, or ''."""
        return {}
