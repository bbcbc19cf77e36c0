"""The log priors on point estimates, each counted once for the whole data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.model.parts import per_item_modules


def log_prior(batch: Batch, table: Tensor, log_density: Callable[[Tensor], Tensor]) -> Tensor:
    """A batch's part of a log prior on an (items, ...) table. Under sparse updates that is of the touched items alone,
    weighted so that an epoch averages to the whole."""
    if batch.touched is None:
        return log_density(table).sum()
    items, share = batch.touched
    return (log_density(batch.lookup(table, items)).movedim(0, -1) * share).sum()


def normal(batch: Batch, table: Tensor, precision: float) -> Tensor:
    """``log_prior`` for a normal around zero, less its constant."""
    if batch.touched is None:
        return table.reshape(-1).dot(table.reshape(-1)) * (-0.5 * precision)
    return log_prior(batch, table, torch.square) * (-0.5 * precision)


def of_per_item_tables(batch: Batch, module: nn.Module) -> Iterator[Tensor]:
    """``normal`` for each ``PerItem`` inside a module that is learned."""
    return (normal(batch, part.table, part.scale**-2) for part in per_item_modules(module) if part.table.requires_grad)
