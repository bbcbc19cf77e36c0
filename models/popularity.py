"""A prior that learns whether to favour or to shun popular context items."""

import numpy as np
import torch
from torch import nn

import csefe_pyro as cs


class PopularityPrior(cs.ConstrainedBernoulliPrior):
    """The paper's logit, plus ``slope`` times the log of the item's share of rows, centred."""

    def __init__(self, beta: float = 5.0) -> None:
        super().__init__(beta)
        self.slope = nn.Parameter(torch.zeros(()))
        self.popularity = cs.PerItem().requires_grad_(False)

    def prepare(self, data: cs.Dataset) -> None:
        log_rows = np.log1p(np.bincount(data.matrix.indices, minlength=len(data.items)))
        self.popularity.table.copy_(torch.from_numpy(log_rows - log_rows[data.matrix.indices].mean()))

    def forward(self, batch: cs.Contexts) -> cs.SubsetDistribution:
        popularity = self.popularity.at(batch, batch.context_items)
        return cs.ConstrainedBernoulli(self.logit(batch.context_size)[:, None] + self.slope * popularity, batch.mask)
