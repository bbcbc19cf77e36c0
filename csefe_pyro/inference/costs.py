"""What a training run will cost, judged before its first step."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.model.memory import check_room

# Each weight has a gradient, two moments, a mean and a best value.
_COPIES = 6
# A particle holds so many numbers for each target, beside its selection.
_OF_A_TARGET = 4
# One row with this many target-context pairs takes several seconds in every epoch.
_SLOW_PAIRS = 25_000_000


def check_training(modules: nn.Module, loss: Any, batch: Batch, selects_slots: bool) -> None:
    """Refuses weights, or particles on a typical batch, that cannot fit. Particles that share draws, or select for a
    mere sample of the targets, do not hold a selection for each target."""
    device, weights = batch.item.device, sum(each.numel() for each in modules.parameters() if each.requires_grad)
    check_room(f"Training {weights:,} weights", _COPIES * weights, "Lower `dim=`, or keep fewer items.", device)
    particles = int(getattr(loss, "num_particles", 1))
    each = len(batch) * (_OF_A_TARGET + batch.width * selects_slots)
    check_room(f"A step with {particles:,} particles", particles * each, "Lower `particles=`.", device)


def long_row_notes(data: Dataset) -> list[str]:
    """For a model that scores every pair of a row's items."""
    longest = int(data.lengths.max())
    if longest**2 < _SLOW_PAIRS:
        return []
    share = longest**2 / np.square(data.lengths, dtype=float).sum()
    return [
        f"Training will be slow: this model scores every pair of a row's items, and the longest row has {longest:,} "
        f"items, or {share:.0%} of all pairs. Leave such rows out with `max_row_items=`, or use the recommended preset."
    ]
