"""A model in which no one context item can move the predictor without limit."""

from collections.abc import Iterable
from typing import Any

import torch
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
        **options: Any,
    ) -> None:
        super().__init__(items, dim, likelihood, prior, **options)
        self.log_limit = nn.Parameter(torch.tensor(limit).log())

    def scores(self, batch: cs.Contexts, rho: Tensor, alpha: Tensor) -> cs.Scores:
        """Training, guides and every answer read the scores from here."""
        scores, limit = super().scores(batch, rho, alpha), self.log_limit.exp()
        scores.dense = limit * torch.tanh(scores.dense / limit)
        return scores
