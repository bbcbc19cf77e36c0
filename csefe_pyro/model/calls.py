"""The causes model's ``Conditional``: presence in closed form, and the paper's selection where a target is present."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import logsigmoid, pad, softplus

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.amounts import IfPresent
from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.model.amounts import AmountLikelihood
from csefe_pyro.model.callers import Callers, fired_logit
from csefe_pyro.model.conditional import SUMMED_WIDTH, Conditional
from csefe_pyro.model.scores import Scores

_PAIRS_AT_ONCE = 200_000


class Rates(NamedTuple):
    """Each broadcasts to (targets,), or to a grid. A caller's log rate is ``log_scale + log_share`` plus its link."""

    log_scale: Tensor
    pooled: Tensor
    """The part of ``log_scale`` that is the pooled score."""
    log_background: Tensor
    log_share: Tensor
    saturated: Callable[[Tensor, Batch], Tensor] | None = None
    """Turns the sum of the rates into a lower one. Each rate is then lowered in proportion."""
    recalled: Tensor | None = None
    """The history's rate over the scale. It says nothing of amounts, so it shares the background's slot."""

    @property
    def first(self) -> Tensor:
        """The first slot's rate over the scale."""
        return self.log_background.exp() if self.recalled is None else self.log_background.exp() + self.recalled


class Calls(Conditional):
    """``prior`` and ``value`` are given that the target is present, and a selection's first slot is the background."""

    shares_draws = False

    def __init__(
        self,
        batch: Batch,
        rates: Callable[[Batch, Tensor | None], Rates],
        callers: Callers,
        likelihood: AmountLikelihood,
        feedback: bool,
    ) -> None:
        self.batch, self.likelihood = batch, likelihood
        self._rates_of, self._callers, self._feedback = rates, callers, feedback

    @cached_property
    def rate(self) -> Tensor:
        """(targets,), or a grid's (pools, n): the sum of the rates. Absence has the probability exp(-rate)."""
        if self.batch.open and self.zeros is not None:
            # No target of an open row leaves a slot out, so the grid has its rate already.
            return self._from_grid(self.zeros.rate)
        return self._saturated(self._rates.log_scale.exp() * self._unscaled)

    @cached_property
    def zeros(self) -> Calls | None:
        grid = self.batch.zeros
        return None if grid is None else self._of(replace(grid, touched=self.batch.touched))

    @cached_property
    def selecting(self) -> Conditional | None:
        """The conditional of the non-zeros, or of the batch's sample of them, given that they are present."""
        if self.batch.open:
            return None
        chosen, stands_for = self.batch.valued or (self.batch.value.nonzero()[:, 0], 1.0)
        return self._present(chosen, stands_for) if len(chosen) else None

    @cached_property
    def imagined(self) -> Conditional:
        batch, likelihood = self.batch, self.likelihood
        assert isinstance(likelihood, AmountLikelihood)
        with torch.set_grad_enabled(self._feedback and torch.is_grad_enabled()):
            log_rates = self._log_rates
            log_rate = log_rates.masked_fill(~pad(batch.mask, (1, 0), value=True), -torch.inf).logsumexp(-1)
        scores, likelihood = likelihood.given(batch, log_rate)
        widened = replace(
            batch,
            pool_items=pad(batch.pool_items, (1, 0)),
            pool_values=pad(batch.pool_values, (1, 0), value=1.0),
            value=torch.where(batch.value > 0, batch.value, 1.0),
            left_out=torch.where(batch.left_out < 0, -1, batch.left_out + 1),
        )
        prior = self._callers(widened, log_rates)
        return _Called(widened, prior, torch.zeros_like(log_rate), Scores.of(widened, scores), likelihood)

    @property
    def prior(self) -> SubsetDistribution:  # type: ignore[override]
        return self.imagined.prior

    def value(self, selection: Any) -> Any:
        return self.imagined.value(selection)

    def log_joint(self, selection: Tensor, presence: bool = False) -> Tensor:
        given = self.prior.log_prob(selection) if presence else self.imagined.log_joint(selection)
        return logsigmoid(self.presence_logit()) + given

    def presence_logit(self, draws: int = 0) -> Tensor:
        return fired_logit(self.rate)

    def log_marginal(self, draws: int) -> Tensor:
        batch = self.batch
        if batch.is_grid:
            return -self.rate
        log_prob = torch.where(batch.value > 0, logsigmoid(self.presence_logit()), -self.rate)
        if not self.likelihood.varies or batch.open:
            return log_prob
        chosen, stands_for = batch.valued or (batch.value.nonzero()[:, 0], 1.0)
        for some in chosen.split(max(1, _PAIRS_AT_ONCE // batch.width)) if len(chosen) else ():
            log_prob = log_prob.index_add(0, some, self._present(some, 1.0).log_marginal(draws), alpha=stands_for)
        return log_prob

    def posterior(self, presence: bool) -> tuple[Tensor, Tensor]:
        if presence:
            exact = self.prior.mean.clamp(0, 1)
            return exact, torch.zeros_like(exact)
        probability, error = self.imagined.posterior(False)
        present = (self.batch.value > 0)[:, None]
        return masked(probability, present), masked(error, present)

    def exact_posterior(self, presence: bool = False) -> SubsetDistribution:
        return self.prior if presence else self.imagined.exact_posterior()

    def explanation(self, presence: bool) -> dict[str, Tensor]:
        probability, error = self.posterior(presence)
        log_rates = self._log_rates[:, 1:]
        found = {
            "probability": probability[:, 1:],
            "error": error[:, 1:],
            "prior": -(-log_rates.exp()).expm1(),
            "score": log_rates - self._log_rates[:, :1],
            "background": probability[:, :1],
        }
        rates = self._rates
        if rates.recalled is None:
            return found
        # The background is only a part of the first slot, which fired if either of its parts did.
        first, share = (
            self._log_rates[:, :1].exp().clamp(min=1e-30),
            (rates.log_background.exp() / rates.first)[:, None],
        )
        background = found["background"] * (-first * share).expm1() / (-first).expm1()
        return found | {"background": background, "score": found["score"] - share.log()}

    def simulate(self, draws: int) -> Tensor:
        present = torch.bernoulli(self.presence_logit().sigmoid().expand(draws, -1))
        return IfPresent(present, self.value(self.prior.sample((draws,)))).sample()

    @cached_property
    def _rates(self) -> Rates:
        return self._rates_of(self.batch, None if self.zeros is None else self._from_grid(self.zeros._rates.pooled))

    @property
    def _unscaled(self) -> Tensor:
        rates = self._rates
        return torch.addcmul(rates.first, self._summed_links, rates.log_share.exp())

    def _saturated(self, rate: Tensor) -> Tensor:
        return rate if self._rates.saturated is None else self._rates.saturated(rate, self.batch)

    @cached_property
    def _summed_links(self) -> Tensor:
        batch = self.batch
        if batch.is_grid:
            return self._callers.summed(batch)
        if self.zeros is None:
            return masked(self._callers.links(batch).exp(), batch.mask).sum(-1)
        return self._from_grid(self.zeros._summed_links)

    def _from_grid(self, cells: Tensor) -> Tensor:
        """(targets,): the listed targets' own cells of a (pools, n) table over the batch's grid of zeros."""
        batch = self.batch
        assert batch.zeros is not None
        place = batch.pool * batch.zeros.depth + torch.searchsorted(batch.zeros.item[0], batch.item)
        return cells.view(-1).index_select(0, place)

    @cached_property
    def _log_rates(self) -> Tensor:
        """(targets, 1 + width): the background's log rate, and then each slot's."""
        rates, links = self._rates, self._callers.links(self.batch)
        log_scale = rates.log_scale if rates.saturated is None else (self.rate / self._unscaled).log()
        log_first = rates.log_background if rates.recalled is None else rates.first.log()
        return log_scale[:, None] + torch.cat([log_first[:, None], links + rates.log_share[:, None]], 1)

    def _of(self, batch: Batch) -> Calls:
        assert isinstance(self.likelihood, AmountLikelihood)
        return Calls(batch, self._rates_of, self._callers, self.likelihood, self._feedback)

    def _present(self, targets: Tensor, stands_for: float) -> Conditional:
        some = self.batch.take(targets).trimmed()
        called = self._of(replace(some, weight=some.weight * stands_for)).imagined
        called.plate = "nonzeros"
        return called


class _Called(Conditional):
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
        return prior.logits.masked_fill(~self.batch.mask, -torch.inf).T - fired_logit(-log_none)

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
        yield self.likelihood(torch.cat(predictors), self.batch), torch.where(several, log_each, -math.inf)
