"""How noisy a loss's gradient is."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyro
import torch

from csefe_pyro.batching.batch import Batch
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.guide.foreign import part_of
from csefe_pyro.inference.isolation import seeded
from csefe_pyro.inference.losses import OwnLoss
from csefe_pyro.model.base import Model


def gradient_variance(
    model: Model, guide: Guide | BoundGuide | None, loss: Any, batch: Batch, repeats: int = 30, seed: int = 0
) -> pd.Series:
    """The variance of a loss's gradient on one batch, for a unit of weight, summed over the weights of the ``model``
    and of the ``guide``. Any loss that ``SVI`` takes will do. No weight changes, and no gradient is left behind."""
    bound = guide.bind(model) if isinstance(guide, Guide) else guide
    loss, parts = loss if hasattr(loss, "loss_and_grads") else OwnLoss(loss), {"model": model, "guide": part_of(bound)}
    weights = {name: [*part.parameters()] if part else [] for name, part in parts.items()}
    kept = {each: each.grad for some in weights.values() for each in some}
    means, squares = ({each: torch.zeros_like(each) for each in kept} for _ in range(2))
    with pyro.get_param_store().scope(), seeded(seed, model.rho.device):
        for count in range(1, repeats + 1):
            for each in kept:
                each.grad = None
            loss.loss_and_grads(model, bound, batch)
            for each in kept:
                gradient = torch.zeros_like(each) if each.grad is None else each.grad
                change = gradient / (batch.scale * batch.weight.sum()) - means[each]
                means[each] += change / count
                squares[each] += change.square() * (1 - 1 / count)
    for each, earlier in kept.items():
        each.grad = earlier
    return pd.Series(
        {name: sum(float(squares[each].sum()) for each in some) / (repeats - 1) for name, some in weights.items()}
    )
