"""A normal prior on the difference between two tables, which lets each borrow from the other."""

from __future__ import annotations

from torch import Tensor

from csefe_pyro.data.batch import Batch


def log_tie(batch: Batch, first: Tensor, second: Tensor, precision: float, gain: float = 1.0) -> Tensor:
    """A batch's part of the log prior on ``first - gain * second``, as ``penalties.log_prior`` counts it."""
    if batch.touched is None:
        return first.sub(second, alpha=gain).square().sum() * (-0.5 * precision)
    items, share = batch.touched
    difference = batch.lookup(first, items).sub(batch.lookup(second, items), alpha=gain)
    return (difference.square().movedim(0, -1) * share).sum() * (-0.5 * precision)
