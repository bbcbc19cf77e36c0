"""What a model believes about a batch's targets. Training, guides and every answer ask this, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import softplus

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.subsets import (
    EnumeratedSubsets,
    SubsetDistribution,
    WholeContext,
    all_subsets,
    many_draws,
    over_subsets,
    selection_probabilities,
)
from csefe_pyro.distributions.values import Reweighted, log_absent, log_present
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.scores import Scores
from csefe_pyro.model.shared_selections import SharedSelections

MAX_EXACT_CONTEXT = 12
"""The widest batch whose posterior is found by listing its subsets."""
# Up to this width, listing the subsets costs less than drawing them.
SUMMED_WIDTH = 6
_SHARED_ELEMENTS_AT_ONCE = 600_000
_ELEMENTS_AT_ONCE = 4_000_000
_DRAWS_FOR_ODDS = 256
SizeLaw = Callable[[Tensor, int], Tensor | None]


class Conditional:
    """The prior over each target's selection, and its value given a selection. All the rest follows from those two.

    ``model.conditional(batch)`` gives one. It calls nothing in Pyro, so it is safe in any thread.

    :param intercepts: (targets,), the sum of the terms that no selection changes.
    :param size_law: the prior's ``size_log_prob``, if it has one.

    >>> data = cs.Dataset.from_baskets([["tea", "milk", "sugar"]])
    >>> conditional = cs.CSEFE(data.items, dim=2).conditional(next(data.batches(0)))
    >>> conditional.log_marginal(draws=100).shape
    torch.Size([3])
    """

    plate = "targets"
    """The name of the Pyro plate that holds these targets' selections."""
    open = False
    """Whether it is of rows that are still being filled, whose zeros always count in full."""

    def __init__(
        self,
        batch: Batch,
        prior: SubsetDistribution,
        intercepts: Tensor,
        scores: Scores,
        likelihood: Likelihood,
        size_law: SizeLaw | None = None,
    ) -> None:
        self.batch, self.prior, self.intercepts, self.scores = batch, prior, intercepts, scores
        self.likelihood, self._size_law = likelihood, size_law

    @cached_property
    def rate(self) -> Tensor:
        """(targets,): minus the log probability of absence. Under causes that is the sum of the callers' rates."""
        return softplus(self.presence_logit(_DRAWS_FOR_ODDS))

    @property
    def selecting(self) -> Conditional | None:
        """The conditional of the targets that make a selection, which here is all of them."""
        return self

    @property
    def selects(self) -> Tensor:
        """(targets,): which those are."""
        return torch.ones_like(self.batch.value, dtype=torch.bool)

    @property
    def of_every_target(self) -> Conditional:
        """The conditional of every target's selection, for when the values are drawn and not observed."""
        return self

    def log_selecting(self) -> Tensor:
        """(targets,): the log probability of what was observed before any selection was made."""
        return torch.zeros_like(self.batch.value)

    @property
    def signals(self) -> Tensor | None:
        """(targets, width): what tells a guide more about the selection than the scores do, if anything does."""
        return None

    def predictor(self, selection: Tensor | SharedSelections) -> Tensor:
        """(..., targets), for a selection (..., targets, width)."""
        return self.intercepts + self.scores.pool(selection)

    def value(self, selection: Tensor | SharedSelections) -> Any:
        """The distribution of the values, of batch shape (..., targets), given a selection (..., targets, width)."""
        return self.likelihood(self.predictor(selection), self.batch)

    def log_joint(self, selection: Tensor, presence: bool = False) -> Tensor:
        """(..., targets): log p(selection, value), or with ``presence`` log p(selection, the target is present)."""
        return self.prior.log_prob(selection) + self._log_likelihood(self.value(selection), presence)

    def log_marginal(self, draws: int) -> Tensor:
        """(targets,): log p(value), with the selection summed out: exactly in a short context, else by ``draws``."""
        return self._summed_out(lambda values: values.log_prob(self.batch.value), draws)

    def presence_logit(self, draws: int) -> Tensor:
        """(targets,): the log odds that each target is present, with the selection summed out."""
        present = absent = self.batch.value.new_zeros(())
        for values, log_weight in self._runs(draws):
            log_zero = log_absent(values, self.batch.value)
            weight = math.exp(log_weight) if isinstance(log_weight, float) else log_weight.exp()
            present, absent = present - (log_zero.expm1() * weight).sum(0), absent + (log_zero.exp() * weight).sum(0)
        return present.clamp(min=1e-37).log() - absent.clamp(min=1e-37).log()

    def moments(self, draws: int) -> tuple[Tensor, Tensor]:
        """(targets,): the mean and the variance of each value, with the selection summed out."""
        mean = square = self.batch.value.new_zeros((), dtype=torch.float64)
        first: Any = None
        for values, log_weight in self._runs(draws):
            # Sums are taken around the first mean, since the values may lie far from zero.
            first = values.mean[0].double() if first is None else first
            weight, own = torch.as_tensor(log_weight).to(mean).exp(), values.mean - first
            mean, square = mean + (weight * own).sum(0), square + (weight * (own**2 + values.variance)).sum(0)
        return mean + first, square - mean**2

    def posterior(self, presence: bool) -> tuple[Tensor, Tensor]:
        """(targets, width): each slot's probability of being selected, given the value or else mere ``presence``;
        and its Monte Carlo standard error."""
        if self.batch.width <= MAX_EXACT_CONTEXT:
            exact = self.exact_posterior(presence).mean
            return exact.clamp(0, 1), torch.zeros_like(exact)
        # Importance sampling from the prior. Only the change from the prior's mean is estimated, which
        # has far less noise than the posterior mean itself.
        selections, prior = many_draws(self.prior), selection_probabilities(self.prior)
        weights = self._log_likelihood(self.value(selections), presence).softmax(0)[..., None]
        even = 1 / len(selections)
        change = ((weights - even) * (selections - prior)).sum(0)
        influence = weights * (selections - prior - change) - even * (selections - prior)
        return (prior + change).clamp(0, 1), influence.square().sum(0).sqrt()

    @property
    def slot_scores(self) -> Tensor:
        """(targets, width): the ``score`` that answers show."""
        return self.scores.dense

    def explanation(self, presence: bool) -> dict[str, Tensor]:
        """(targets, width) columns of ``Fit.explain``, and the (targets, 1) ``background``."""
        probability, error = self.posterior(presence)
        return {
            "probability": probability,
            "error": error,
            "prior": selection_probabilities(self.prior),
            "score": self.slot_scores,
            "background": torch.zeros_like(probability[:, :1]),
        }

    def exact_posterior(self, presence: bool = False) -> SubsetDistribution:
        """The posterior over selections, by listing them."""
        log_joint = over_subsets(lambda subsets: self.log_joint(subsets, presence), self.batch.mask)
        return EnumeratedSubsets(log_joint.T, self.batch.mask)

    def simulate(self, draws: int) -> Tensor:
        """(draws, targets): values, each from a selection of its own."""
        shared = self.shared_selections(draws)
        return self.value(self.prior.sample((draws,)) if shared is None else shared).sample()

    def replicate(self, draws: int, zero_weight: float, selections: Tensor | None = None) -> Tensor:
        """(draws, targets): values as the data would show them, from new selections or from given ones."""
        if selections is None:
            return self.at_true_odds(self.value(self.prior.sample((draws,))), zero_weight).sample()
        values, like = self.value(selections), self.batch.value
        return Reweighted(values, log_present(values, like) - log_absent(values, like), zero_weight).sample()

    def at_true_odds(self, values: Any, zero_weight: float) -> Any:
        """A model that was trained with lighter zeros has seen that much too little absence. This undoes that."""
        if zero_weight == 1:
            return values
        return Reweighted(values, self.presence_logit(_DRAWS_FOR_ODDS), zero_weight)

    @cached_property
    def _size_log_prob(self) -> Tensor | None:
        if self._size_law is None:
            return None
        layout = self.batch.layout
        sizes = torch.stack([layout.lengths, layout.lengths - 1], 1).clamp(min=1)
        return self._size_law(sizes.flatten().to(layout.values), layout.width)

    @property
    def shares_draws(self) -> bool:
        """Whether a row's targets can share their draws, which makes a target's cost free of its context's size.

        That takes a prior that treats context items alike, and scores that are linear in the vectors.
        """
        return self.scores.linear and self._size_log_prob is not None

    def shared_selections(self, draws: int) -> SharedSelections | None:
        """Draws from the prior that a row's targets share, if they can."""
        if self._size_log_prob is None or not self.shares_draws:
            return None
        return SharedSelections(self.batch.layout, self._size_log_prob.view(-1, 2, self.batch.width), draws)

    def _log_likelihood(self, values: Distribution, presence: bool) -> Tensor:
        return log_present(values, self.batch.value) if presence else values.log_prob(self.batch.value)

    def _summed_out(self, log_term: Callable[[Distribution], Tensor], draws: int) -> Tensor:
        parts = [(log_term(values) + log_weight).logsumexp(0) for values, log_weight in self._runs(draws)]
        return parts[0] if len(parts) == 1 else torch.stack(parts).logsumexp(0)

    def _runs(self, draws: int) -> Iterator[tuple[Distribution, Tensor | float]]:
        """In bounded memory: the values given (n, targets) selections, and log weights that add up to one over all."""
        batch, shared = self.batch, self.shares_draws
        if isinstance(self.prior, WholeContext):
            draws = 1
        elif batch.width <= SUMMED_WIDTH:
            subsets = all_subsets(batch.width, batch.layout.device).to(batch.value.dtype)[:, None]
            for part in subsets.split(max(8, _ELEMENTS_AT_ONCE // (len(batch) * batch.width))):
                yield self.value(part), self.prior.log_prob(part)
            return
        if shared:
            cells = max(len(batch), len(batch.layout.row) * max(batch.width, self.scores.dim))
            at_once = _SHARED_ELEMENTS_AT_ONCE // cells
        else:
            at_once = _ELEMENTS_AT_ONCE // (len(batch) * batch.width)
        runs = -(-draws // max(8, at_once if batch.value.is_cpu else 64 * at_once))
        for run in range(runs):
            count = (draws + run) // runs
            selections = self.shared_selections(count)
            yield self.value(self.prior.sample((count,)) if selections is None else selections), -math.log(draws)
