"""The causes model's ``Conditional``: presence in closed form, and the paper's selection where a target is present."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import pyro
import torch
from pyro.distributions import Bernoulli
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.amounts import IfPresent
from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.present import Present
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.model import sites
from csefe_pyro.model.causes.selections import Selections
from csefe_pyro.model.conditional import SUMMED_WIDTH, Conditional
from csefe_pyro.model.parts import overrides
from csefe_pyro.model.scores import Scores

_PAIRS_AT_ONCE = 200_000


class Calls(Conditional):
    """``prior`` and ``value`` are given that the target is present, and a selection's first slot is the background.

    :param model: a ``Causes``, with its parameters for the batch's question.
    """

    shares_draws = False

    def __init__(self, model: Any, batch: Batch) -> None:
        self.batch, self.likelihood, self._model, self.open = batch, model.likelihood, model, batch.open

    @cached_property
    def rate(self) -> Tensor:
        return self._model.rate(self.batch.contexts)

    def presence_logit(self, draws: int = 0) -> Tensor:
        return Present(self.rate).logits

    def log_selecting(self) -> Tensor:
        return Present(self.rate).log_prob(self.batch.present)

    def log_marginal(self, draws: int) -> Tensor:
        """Where a sample of amounts counts in place of the batch's own, this is of presence alone."""
        batch, log_prob = self.batch, self.log_selecting()
        if self.open or not self.likelihood.varies or batch.amounts is not None:
            return log_prob
        if not len(chosen := batch.nonzero_targets):
            return log_prob
        # Rows of like length go together, and those that are short enough to be summed exactly go apart.
        lengths = batch.spread(batch.layout.lengths[batch.layout.pool_line])[chosen]
        kinds = (lengths / SUMMED_WIDTH).log2().ceil().clamp(min=0)
        for kind in kinds.unique().tolist():
            at_once = _PAIRS_AT_ONCE * (1 if chosen.is_cpu else 32) / (SUMMED_WIDTH * 2**kind)
            for some in chosen[kinds == kind].split(math.ceil(at_once)):
                log_prob = log_prob.index_add(0, some, self._of(batch.take(some)).log_marginal(draws))
        return log_prob

    @cached_property
    def selecting(self) -> Conditional | None:
        """The conditional of the non-zeros, or of the batch's sample of them, given that they are present."""
        if self.open or self.batch.amounts == () or not len(self.batch.nonzeros):
            return None
        selections = self._of(self.batch.nonzeros)
        selections.plate = "nonzeros"
        return selections

    @property
    def selects(self) -> Tensor:
        return self.batch.value > 0

    @cached_property
    def of_every_target(self) -> Conditional:
        """Each slot fires with probability ``1 - exp(-rate)``, given that one does."""
        with torch.set_grad_enabled(self._model.feedback and torch.is_grad_enabled()):
            rates = self._rates_by_slot
        scores, likelihood = self._model.likelihood.given(self.batch.contexts, rates.sum(-1).clamp(min=1e-30).log())
        if shifts := [
            each for term in self._model.terms if (each := term.amount_shift(self.batch.contexts)) is not None
        ]:
            likelihood.shift = sum(shifts)
        batch = self.batch.with_first_slot.as_if_present
        prior = ConstrainedBernoulli(Present(rates.clamp(math.exp(-50), math.exp(10))).logits, batch.contexts.mask)
        return Selections(batch, prior, scores.new_zeros(len(batch)), Scores.of(batch.contexts, scores), likelihood)

    @property
    def prior(self) -> SubsetDistribution:  # type: ignore[override]
        return self.of_every_target.prior

    def value(self, selection: Any) -> Any:
        return self.of_every_target.value(selection)

    def log_joint(self, selection: Tensor, presence: bool = False) -> Tensor:
        given = self.prior.log_prob(selection) if presence else self.of_every_target.log_joint(selection)
        return logsigmoid(self.presence_logit()) + given

    def posterior(self, presence: bool) -> tuple[Tensor, Tensor]:
        if presence:
            exact = self.prior.mean.clamp(0, 1)
            return exact, torch.zeros_like(exact)
        probability, error = self.of_every_target.posterior(False)
        return masked(probability, self.selects[:, None]), masked(error, self.selects[:, None])

    def exact_posterior(self, presence: bool = False) -> SubsetDistribution:
        return self.prior if presence else self.of_every_target.exact_posterior()

    @property
    def slot_scores(self) -> Tensor:
        return self._rates_by_slot[:, 1:].clamp(min=1e-37).log() - self._background.log()

    def explanation(self, presence: bool) -> dict[str, Tensor]:
        (probability, error), fires = self.posterior(presence), Present(self._rates_by_slot.clamp(min=1e-37)).mean
        return {
            "probability": probability[:, 1:],
            "error": error[:, 1:],
            "prior": fires[:, 1:],
            "score": self.slot_scores,
            # The background is only a part of the first slot, which fired if any of its parts did.
            "background": probability[:, :1] * Present(self._background).mean / fires[:, :1],
        }

    def simulate(self, draws: int) -> Tensor:
        return self.replicate(draws, 1.0)

    def replicate(self, draws: int, zero_weight: float, selections: Tensor | None = None) -> Tensor:
        # Given selections would give presence away, so they are drawn anew.
        present = self._true_presence(zero_weight).sample((draws,))
        return IfPresent(present, self.value(self.prior.sample((draws,)))).sample()

    def predict(self, zero_weight: float) -> Tensor:
        """The model's Pyro program with nothing observed. Every target then needs a selection."""
        with sites.plate("targets", self.batch):
            present = pyro.sample("present", self._true_presence(zero_weight))
            return pyro.sample("value", IfPresent(present, self.value(pyro.sample("selection", self.prior))))

    def _true_presence(self, zero_weight: float) -> Bernoulli:
        return Bernoulli(logits=self.presence_logit() + math.log(zero_weight))

    @cached_property
    def _multiples(self) -> tuple[Tensor, list[Tensor]]:
        """The (targets,) log scale, and each caller's (targets, 1 + width) rates as multiples of the scale."""
        log_scale = self._model.log_scale(self.batch.contexts)
        return log_scale, [caller.rates_by_slot(self.batch.contexts, log_scale) for caller in self._model.all_callers]

    @cached_property
    def _rates_by_slot(self) -> Tensor:
        """(targets, 1 + width). Where the rate is not simply their sum, each keeps its share of it, but for what the
        direct links take."""
        log_scale, (first, *others) = self._multiples
        multiples = sum(others, first)
        total = multiples.sum(-1)
        rate = (
            self.rate
            if overrides(self._model, "rate")
            else self._model.saturated(log_scale.clamp(max=30).exp() * total, self.batch)
        )
        rates, direct = (rate / total)[:, None] * multiples, self._model.direct
        return rates if direct is None else direct.credited(rates, self.batch.contexts)

    @cached_property
    def _background(self) -> Tensor:
        """(targets, 1): its rate, with what the links leave to it."""
        first = torch.stack([each[:, :1] for each in self._multiples[1]])
        return (self._rates_by_slot[:, :1] * first[:2].sum(0) / first.sum(0)).clamp(min=1e-37)

    def _of(self, batch: Batch) -> Conditional:
        return Calls(self._model, batch).of_every_target
