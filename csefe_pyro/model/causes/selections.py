"""The paper's selection, under causes: which callers fired for a target that is present, and its amount."""

from __future__ import annotations

import math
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

# One draw among the selections of two or more slots stands in for this many from the prior.
_WORTH = 60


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
    def _rates(self) -> Tensor:
        """(targets, width): the rate at which each slot fires, and zero on the padding."""
        prior: Any = self.prior
        return masked(softplus(prior.logits), self.batch.mask)

    @cached_property
    def _log_alone(self) -> Tensor:
        """(width, targets): the log probability that each slot is the only one selected."""
        prior: Any = self.prior
        return prior.logits.masked_fill(~self.batch.mask, -torch.inf).T - Present(self._rates.sum(-1)).logits

    def _by_amount(self) -> tuple[Distribution, Tensor]:
        """``_alone`` and ``_log_alone``, with the items of one amount as one slot, where that makes fewer slots."""
        layout, scores = self.batch.layout, self.scores.dense
        if layout.bounds or len(amounts := layout.values.unique().log()) >= layout.width // 2:
            return self._alone, self._log_alone
        which = torch.bucketize(scores[:, 1:].contiguous(), (amounts[1:] + amounts[:-1]) / 2)
        shares = masked(self._log_alone.T.clamp(min=-80).exp(), self.batch.mask)
        merged = shares.new_zeros(len(shares), len(amounts)).scatter_add(1, which, shares[:, 1:])
        predictors = torch.cat([scores.T[:1], amounts[:, None].expand(-1, len(scores))])
        log_shares = torch.cat([self._log_alone[:1], merged.T.clamp(min=1e-37).log()])
        return self.likelihood(predictors, self.batch), log_shares

    def _runs(self, draws: int) -> Iterator[tuple[Distribution, Tensor | float]]:
        if self.batch.width <= SUMMED_WIDTH:
            yield from super()._runs(draws)
            return
        yield self._by_amount()
        # The selections of two or more share what mass is left.
        count, log_single = max(8, draws // _WORTH), self._log_alone.logsumexp(0).clamp(max=-1e-30)
        predictors = mean_of_several(self._rates.detach(), self.scores.dense, count)
        yield self.likelihood(predictors, self.batch), (-log_single.expm1()).log() - math.log(count)


def mean_of_several(rates: Tensor, scores: Tensor, draws: int) -> Tensor:
    """(draws, targets): the mean of the (targets, width) scores of the slots that fire, given that two or more do.

    The first slot that fires is drawn from its own law, and so is the second. The later ones fire freely.
    """
    ends, slots = rates.cumsum(-1), torch.arange(rates.shape[1], device=rates.device)
    fires, followed = -(-rates).expm1(), -(ends - ends[:, -1:]).expm1()
    firsts = ((rates - ends).clamp(min=-60).exp() * fires * followed).cumsum(-1)
    strata = (torch.arange(draws, device=rates.device) + torch.rand_like(ends[:, :1])) / draws
    first = torch.searchsorted(firsts, strata * firsts[:, -1:]).clamp(max=len(slots) - 1)
    # With the rates laid end to end, an exponential step that stops short of the last leads to the second.
    point = ends.gather(1, first) - (-followed.gather(1, first) * torch.rand_like(strata)).log1p()
    second = torch.searchsorted(ends, point, right=True).clamp(max=len(slots) - 1)
    later = strata.new_empty(*strata.shape, len(slots)).uniform_().lt_(fires[:, None]).mul_(slots > second[..., None])
    sums, sizes = later.bmm(torch.stack([scores, torch.ones_like(scores)], -1)).unbind(-1)
    return ((scores.gather(1, first) + scores.gather(1, second) + sums) / (2 + sizes)).T
