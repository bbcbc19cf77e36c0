"""A normal prior on the difference between two tables, which lets each borrow from the other."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import mse_loss

from csefe_pyro.batching.batch import Batch


def log_tie(batch: Batch, first: Tensor, second: Tensor, precision: float) -> Tensor:
    """A batch's part of the log prior on ``first - second``, as ``penalties.log_prior`` counts it."""
    if batch.touched is None:
        return mse_loss(first, second, reduction="sum") * (-0.5 * precision)
    items, share = batch.touched
    difference = batch.lookup(first, items) - batch.lookup(second, items)
    return (difference.square().movedim(0, -1) * share).sum() * (-0.5 * precision)
