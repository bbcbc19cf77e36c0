"""Signed values: the Gaussian embedding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from pyro import distributions
from scipy import sparse
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.nn.functional import softplus

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset, assembled
from csefe_pyro.data.limits import MIN_VALUE
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.recipe import Recipe

RECIPE = Recipe(
    settings={"zero_weight": 1.0, "learning_rate": 0.02},
    untuned=("zero_weight", "pooling", "context_values"),
    fewest_steps=100,
)
# In units of an item's scale. One that always has the same value would otherwise have an infinite density.
_LEAST_NOISE = 0.02


class Normal(Likelihood):
    """Any real value, with a learned noise for each item. A zero is a value like any other.

    The predictor is the mean, in units of the item's own spread and from its own centre. Context values are taken in
    the same units, so no item need be scaled beforehand. An item that a context lacks counts as zero, or as its centre
    if it is ``dense``: other than zero in most rows.
    """

    name = "normal"
    support = constraints.real

    def __init__(self) -> None:
        super().__init__()
        self.noise = PerItem(around=0.0)
        self.centre, self.log_scale, self.dense = (PerItem().requires_grad_(False) for _ in range(3))
        self.share = nn.Buffer(torch.tensor(1.0))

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
        dense = 2 * np.bincount(items, minlength=count) > looked
        self.dense.table.copy_(torch.from_numpy(dense))
        self.share.fill_(max(1, round(data.lengths.mean())) ** -1.0)
        self.log_scale.table.copy_(torch.from_numpy(log_scale))
        self.centre.table.copy_(torch.from_numpy((4 * mean / np.exp(log_scale)).round() / 4 * np.exp(log_scale)))

    def as_rows(self, data: Dataset) -> Dataset:
        return self._filled(data, np.zeros(len(data.items)), Rows.of(data).unobserved)

    def at_centres(self, data: Dataset) -> Dataset:
        """The rows, with each dense item that they lack at its centre."""
        return self._filled(data, self.centre.table.cpu().numpy(), lambda *_: None)

    def _filled(self, data: Dataset, values: np.ndarray, left_alone: Callable[..., np.ndarray | None]) -> Dataset:
        items = np.flatnonzero(self.dense.table.cpu().numpy())
        gaps, others = data.matrix[:, items].toarray() == 0, left_alone(np.arange(len(data))[:, None], items)
        row, column = np.nonzero(gaps if others is None else gaps & ~others)
        values = np.where(values == 0, MIN_VALUE, values)[items[column]]
        stored = sparse.csr_array((values, (row, items[column])), data.matrix.shape)
        return assembled((data.matrix + stored).sorted_indices(), data.rows, data.items, data.facts, names=data.names)

    def as_context(self, batch: Batch) -> Batch:
        layout = batch.layout
        centre, log_scale, dense = (each.table.take(layout.items) for each in (self.centre, self.log_scale, self.dense))
        values = (layout.values - centre * dense) / log_scale.exp() * self.share
        # Only padding may be zero.
        return replace(batch, _layout=replace(layout, values=torch.where(values == 0, MIN_VALUE, values) * layout.real))

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        scale = self.log_scale.of_targets(batch).exp()
        noise = scale * (softplus(self.noise.of_targets(batch)) + _LEAST_NOISE)
        return distributions.Normal(self.centre.of_targets(batch) + scale * predictor, noise, validate_args=False)
