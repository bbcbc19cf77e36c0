"""One vector for each item under causes, where no single table says which items are alike."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

# Directions are kept until they hold this share of the variance, and weigh their singular values to this power.
_KEPT_SHARE, _POWER = 0.9, 0.25


def profile_map(log_rates: Tensor, log_sizes: Tensor, tables: Tensor, dim: int) -> Tensor:
    """(features, dim): takes an item's entries in the model's tables to its profile.

    Items have like profiles if the same rows raise and lower their rates. The profile is the main directions of the
    (rows, items) ``log_rates``, once the effects of a row's (rows,) log size are taken out. It is then regressed on the
    items' centred (items, features) ``tables``, so that a run needs no rows to give it for any item or any draw.
    """
    rates, tables = (each.double().cpu() for each in (log_rates - log_rates.mean(1, keepdim=True), tables))
    sizes = pad(log_sizes.double().cpu()[:, None], (0, 1), value=1.0)
    rates = rates - sizes @ (torch.linalg.pinv(sizes) @ rates)
    _, strengths, directions = torch.svd_lowrank(rates, min(dim, *rates.shape), niter=3)
    before = strengths.square().cumsum(0) - strengths.square()
    profiles = directions * strengths**_POWER * (before < _KEPT_SHARE * rates.square().sum())
    found = torch.linalg.pinv(tables, rtol=1e-4) @ profiles
    return pad(found, (0, dim - found.shape[1]))
