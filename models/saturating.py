"""A whole model written by hand, in which no one context item can move the predictor without limit."""

from collections.abc import Iterable

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

import csefe_pyro as cs


class SaturatingModel(cs.CSEFE):
    """Each score ``s`` becomes ``limit * tanh(s / limit)``, and the limit is learned from the value given.

    In the paper's model twenty tins of cat food count twenty times as much as one. Here they level off.
    """

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int = 50,
        likelihood: cs.Likelihood | None = None,
        prior: cs.Prior | None = None,
        limit: float = 3.0,
    ) -> None:
        super().__init__(items, dim, likelihood, prior)
        self.log_limit = nn.Parameter(torch.tensor(limit).log())

    def scores(self, batch: cs.Batch, rho: Tensor, alpha: Tensor) -> cs.Scores:
        """Guides and explanations read the scores from here too, so they follow the change."""
        scores, limit = super().scores(batch, rho, alpha), self.log_limit.exp()
        scores.dense = limit * torch.tanh(scores.dense / limit)
        return scores

    def forward(self, batch: cs.Batch, observe: bool = True) -> Tensor:
        rho, alpha = self.vectors(batch)
        scores = self.scores(batch, rho, alpha).dense  # (targets, width)
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.scale * batch.weight):
            selection = pyro.sample("selection", self.prior(batch))  # (..., targets, width)
            predictor = self.intercepts(batch) + (selection * scores).sum(-1) / selection.sum(-1)
            return pyro.sample("value", self.likelihood(predictor, batch), obs=batch.value if observe else None)
