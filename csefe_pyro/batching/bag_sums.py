"""Weighted sums of the lines of a table."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.distributions.compiled import kernels, runs_compiled

FEWEST_TO_COMPILE = 100_000
"""Below this many entries times dimensions, the compiled loops save less than loading them costs."""


def bag_sums(table: Tensor, items: Tensor, starts: Tensor, weights: Tensor | None, sparse: bool = False) -> Tensor:
    """(bags, dim), from the (entries,) items and weights of bags that lie end to end, and their (bags,) starts."""
    learns = torch.is_grad_enabled() and table.requires_grad and not (weights is not None and weights.requires_grad)
    if learns and not sparse and len(items) * table.shape[1] >= FEWEST_TO_COMPILE and runs_compiled(table):
        return kernels("batching").BagSums.apply(table, items, starts, weights)
    return embedding_bag(items, table, starts, mode="sum", sparse=sparse, per_sample_weights=weights)
