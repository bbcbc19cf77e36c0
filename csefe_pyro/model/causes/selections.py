"""The paper's selection, under causes: which callers fired for a target that is present, and its amount."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import softplus

from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.present import Present
from csefe_pyro.model.conditional import SUMMED_WIDTH, Conditional


class Selections(Conditional):
    """Targets that are present. Most were called by one slot alone, so those selections are summed exactly."""

    @cached_property
    def signals(self) -> Tensor:
        """How much better each slot alone would explain the value than a caller does on average."""
        alone, log_share = self._alone.log_prob(self.batch.value).T, self._log_alone.log_softmax(0).T
        return masked((alone - (alone + log_share).logsumexp(-1, keepdim=True)).clamp(-30, 30).asinh(), self.batch.mask)

    @property
    def _alone(self) -> Distribution:
        """Batch shape (width, targets): the value if each slot were the only one selected."""
        return self.likelihood(self.scores.dense.T, self.batch)

    @cached_property
    def _log_alone(self) -> Tensor:
        """(width, targets): the log probability that each slot is the only one selected."""
        prior: Any = self.prior
        log_none = -masked(softplus(prior.logits), self.batch.mask).sum(-1)
        return prior.logits.masked_fill(~self.batch.mask, -torch.inf).T - Present(-log_none).logits

    def _runs(self, draws: int) -> Iterator[tuple[Distribution, Tensor | float]]:
        if self.batch.width <= SUMMED_WIDTH:
            yield from super()._runs(draws)
            return
        # The selections of two or more share what mass is left. If none was drawn, the single ones stand in.
        sizes, predictors = [], []
        for count in torch.arange(max(8, draws // 8)).split(32):
            selections = self.prior.sample((len(count),))
            sizes.append(selections.sum(-1))
            predictors.append(self.predictor(selections))
        several, log_single = torch.cat(sizes) > 1, self._log_alone.logsumexp(0).clamp(max=0)
        found = several.sum(0)
        yield self._alone, self._log_alone - torch.where(found > 0, 0.0, log_single)
        log_each = (-log_single.expm1()).log() - found.log()
        yield self.likelihood(torch.cat(predictors), self.batch), torch.where(several, log_each, -1e30)
