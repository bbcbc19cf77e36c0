"""The causes model with one thing taken away."""

from __future__ import annotations

from typing import Self

import torch
from torch import Tensor

import csefe_pyro as cs


class NoCallers(cs.Callers):
    """No context item ever fires, so the background is all there is."""

    def call_rate(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        return torch.zeros_like(log_scale)

    def rates_by_slot(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        return log_scale.new_zeros(len(batch), 1 + batch.width)


class WholeContextCounts(cs.Counts):
    """Every slot has the context's mean log amount, so it makes no difference which are selected."""

    def given(self, batch: cs.Contexts, log_rate: Tensor) -> tuple[Tensor, Self]:
        scores, likelihood = super().given(batch, log_rate)
        mean = (scores[:, 1:] * batch.mask).sum(-1, keepdim=True) / batch.context_size[:, None]
        return mean.expand_as(scores), likelihood
