"""The targets of some batches, counted by their rate and by the size of their context."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from csefe_pyro.batching.batch import Batch

# The log rates are counted in bins of an eighth, from -40 to 24.
_PER_UNIT, _LOWEST, _BINS = 8, -40, 512


class Tally:
    """All that a calibration needs of batches and their (targets,) rates, in some thousands of groups.

    :param most_shown: no context is longer.
    """

    shown: Tensor
    """(sizes,): each size of context from 0 up."""
    which: Tensor
    """(groups,): the size of each."""
    rate: Tensor
    """(groups,), as is ``present``."""
    present: Tensor
    weight: Tensor
    """(groups,): in the whole data set, on average over the batches."""

    def __init__(self, rated: Iterable[tuple[Batch, Tensor]], most_shown: int) -> None:
        shape, tables = (most_shown + 1, _BINS, 2), []
        for batch, rate in rated:
            bins = ((rate.log() - _LOWEST) * _PER_UNIT).clamp(0, _BINS - 1).floor()
            group = ((batch.context_size * _BINS + bins) * 2 + batch.present).long().cpu().numpy()
            tables.append(batch.scale * np.bincount(group, batch.weight.cpu().numpy(), np.prod(shape)))
        weights = np.mean(tables, 0).reshape(shape)
        which, bins, present = weights.nonzero()
        rates = np.exp((bins + 0.5) / _PER_UNIT + _LOWEST)
        arrays = np.arange(most_shown + 1.0), which, rates, 1.0 * present, weights[which, bins, present]
        self.shown, self.which, self.rate, self.present, self.weight = (
            batch.layout.tensor(np.ascontiguousarray(each)) for each in arrays
        )
