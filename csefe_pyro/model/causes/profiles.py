"""One vector for each item under causes, where no single table says which items are alike."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.model.causes.summaries import Sample

# Directions are kept until they hold this share of the variance, and weigh their singular values to this power.
_KEPT_SHARE, _POWER = 0.9, 0.25
# An exact map would magnify what a refit changes in directions that the items hardly use.
_RIDGE = 0.005


class Profiles(nn.Module):
    """Items have like profiles if the same rows raise and lower their rates.

    The profile is the main directions of the log rates in some rows, once the effects of a row's size are taken out.
    It is kept as a linear ``map`` of the items' (items, features) tables, so that a run needs no rows to give it for
    any item or any draw. A researcher's parts may know more of an item than those tables do, so with ``of_any_item``
    the ``rest`` is kept too.
    """

    def __init__(self, tables: torch.Size, dim: int, of_any_item: bool) -> None:
        super().__init__()
        self.map = nn.Buffer(torch.zeros(tables[1], dim))
        self.rest = nn.Buffer(torch.zeros(tables[0], dim)) if of_any_item else None

    @property
    def found(self) -> bool:
        """Whether training has ended."""
        return bool(self.map.any())

    def forward(self, tables: Tensor) -> Tensor:
        """(items, dim)."""
        return tables @ self.map if self.rest is None else self.rest.addmm(tables, self.map)

    def find(self, sample: Sample, tables: Tensor) -> None:
        """From the commonest items, or from all where the ``rest`` is kept."""
        items, dim = sample.commonest if self.rest is None else np.arange(len(tables)), self.map.shape[1]
        log_rates = sample.rates(items).clamp(1e-30, 1e30).log()
        rates, known = (log_rates - log_rates.mean(1, keepdim=True)).double().cpu(), tables.double().cpu()[items]
        sizes = pad(sample.log_sizes.double().cpu()[:, None], (0, 1), value=1.0)
        rates = rates - sizes @ (torch.linalg.pinv(sizes) @ rates)
        _, strengths, directions = torch.svd_lowrank(rates, min(dim, *rates.shape), niter=3)
        before = strengths.square().cumsum(0) - strengths.square()
        profiles = directions * strengths**_POWER * (before < _KEPT_SHARE * rates.square().sum())
        profiles = pad(profiles, (0, dim - profiles.shape[1]))
        centred = known - known.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-30)
        self.map.copy_(torch.linalg.solve(gram, centred.T @ profiles))
        if self.rest is not None:
            self.rest.copy_(profiles.to(tables) - tables @ self.map)
