"""Signed values: the Gaussian embedding."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from pyro import distributions
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import softplus

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.rows import Rows
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.recipe import Recipe

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

RECIPE = Recipe(settings={"zero_weight": 1.0, "learning_rate": 0.02}, untuned=("zero_weight",), fewest_steps=100)
# In units of an item's scale. One that always has the same value would otherwise have an infinite density.
_LEAST_NOISE = 0.02


class Normal(Likelihood):
    """Any real value, with a learned noise for each item. A zero is a value like any other.

    The predictor is the mean, in units of the item's own spread and from its own centre. Context values are taken in
    the same units, so no item need be scaled beforehand.
    """

    name = "normal"
    support = constraints.real

    def __init__(self) -> None:
        super().__init__()
        self.noise = PerItem(around=0.0)
        self.centre, self.log_scale = (PerItem().requires_grad_(False) for _ in range(2))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        """Both figures are rounded, since an item that one row holds would give its value away."""
        items, values, count = data.matrix.indices, data.matrix.data, len(data.items)
        looked = Rows.of(data).looked.clip(1)
        mean = np.bincount(items, values, count) / looked
        squares = np.bincount(items, (values - mean[items]) ** 2, count)
        variance = (squares + (looked - np.bincount(items, minlength=count)) * mean**2) / looked
        variance = np.where(variance > 1e-12 * mean**2, variance, np.where(mean != 0, mean**2, 1))
        log_scale = (2 * np.log(variance)).round() / 4
        self.log_scale.table.copy_(torch.from_numpy(log_scale))
        self.centre.table.copy_(torch.from_numpy((4 * mean / np.exp(log_scale)).round() / 4 * np.exp(log_scale)))

    def as_context(self, batch: Batch) -> Batch:
        layout = batch.layout
        centre, log_scale = (each.table.take(layout.items) for each in (self.centre, self.log_scale))
        values = (layout.values - centre) / log_scale.exp()
        # Only padding may be zero.
        return replace(batch, _layout=replace(layout, values=torch.where(values == 0, 1e-30, values) * layout.real))

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        scale = self.log_scale.of_targets(batch).exp()
        noise = scale * (softplus(self.noise.of_targets(batch)) + _LEAST_NOISE)
        return distributions.Normal(self.centre.of_targets(batch) + scale * predictor, noise, validate_args=False)
