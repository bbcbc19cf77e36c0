"""One item of many: the likelihood, and what either model believes about such a choice."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import logsigmoid

from csefe_pyro.batching.batch import Batch, Rivals
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions.base import masked, untrack
from csefe_pyro.distributions.subsets import WholeContext, all_subsets
from csefe_pyro.distributions.values import BinomialCounts
from csefe_pyro.model.conditional import SUMMED_WIDTH, Conditional
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.recipe import Recipe
from csefe_pyro.model.scores import Scores

_NEVER = -1e4
_CELLS_AT_ONCE = 8_000_000
_MOST_DRAWS = 256
RECIPE = Recipe(
    settings={"zero_weight": 1.0, "learning_rate": 0.015, "max_zeros": None, "patience": 1},
    untuned=("zero_weight", "context_values", "beta"),
    running_mean=True,
    min_gain=0.0,
    errors=2.0,
    fewest_steps=300,
    extra_halvings=0,
)


class Categorical(Likelihood):
    """One item of many is chosen, with a probability that is its rate over the sum of all the items' rates.

    It serves the positions of ordered rows, and rows that hold a single choice. Training samples the rival items.
    A target's value is whether its item is the chosen one, and its predictor the log odds of that.
    """

    name = "categorical"
    support = constraints.boolean
    chooses = True

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return BinomialCounts(1, predictor)


class Choice(Conditional):
    """Sets a batch's targets against their rivals, which are all the items unless the batch has a sample.

    Methods that take a selection need one listed target on each line. A subclass writes ``log_chances``.
    """

    shares_draws, _size_law = False, None

    def __init__(self, model: Any, batch: Batch) -> None:
        self.batch, self.likelihood, self._model, layout = batch, model.likelihood, model, batch.layout
        none, items = layout.values.new_zeros(()), torch.arange(layout.catalogue, device=layout.device)[None]
        self._rivals = batch.rivals or Rivals(items, none, none, none + _NEVER)
        self._all = Contexts(replace(layout, grid=self._rivals.items), batch.labels, batch.facts)

    def log_chances(self, draws: int) -> Tensor:
        """(lines, items): the log probability of every item, with the selection summed out."""
        raise NotImplementedError

    def presence_logit(self, draws: int) -> Tensor:
        layout, table = self.batch.layout, self.log_chances(draws).double().clamp(max=-1e-12)
        found = layout.joined(table[None, :, layout.grid[0]], table[layout.line, layout.item])
        return (found - (-found.expm1()).log()).to(layout.values)

    def _apart(self, of_targets: Tensor) -> tuple[Tensor, Tensor]:
        """A figure of the rivals and the listed targets, as (lines, rivals, ...) and (listed, ...)."""
        rivals, own = self._all._layout.apart(of_targets)
        return rivals.flatten(0, 1), own

    @cached_property
    def _log_weights(self) -> Tensor:
        """(lines, rivals): of each rival, and next to nothing for one that was not on offer."""
        layout, facts = self._all._layout, self.batch.facts
        weights = self._rivals.log_weights.expand(layout.grid.shape)[:, None]
        if facts is not None and facts.looked is not None:
            weights = weights + _NEVER * (
                1 - facts.looked(layout.in_blocks(layout.row)[..., None], layout.grid[:, None])
            )
        return weights.expand(-1, len(layout.row) // len(layout.grid), -1)

    @cached_property
    def _of_others(self) -> Tensor:
        """The same with each line's own target taken out, since it is always counted."""
        layout = self._all._layout
        own = layout.grid[:, None] == layout.in_blocks(layout.item)[..., None]
        return torch.where(own, _NEVER, self._log_weights).flatten(0, 1)

    def _log_odds(self, rivals: Tensor, own: Tensor) -> Tensor:
        """(..., lines), from (..., lines, rivals) and (..., lines) log rates."""
        own = own + self._rivals.own
        return own - (rivals + self._of_others).logsumexp(-1).logaddexp(own + self._rivals.more)

    def _normalised(self, rivals: Tensor) -> Tensor:
        return (rivals + self._log_weights.flatten(0, 1)).log_softmax(-1)


class SelectedChoice(Choice):
    """The paper's model: each position selects some of its window, and every item's rate follows from that
    selection."""

    def __init__(self, model: Any, batch: Batch) -> None:
        super().__init__(model, batch)
        levels = model.intercepts(self._all).expand(len(self._all))
        scores = levels.new_zeros(len(levels), batch.width)
        if not batch.empty:
            scores = masked(model.scores(self._all, model.rho, model.alpha).dense, self._all.mask)
        (self._levels, self._own_level), (self._scores, own) = self._apart(levels), self._apart(scores)
        self.batch = replace(batch, _layout=batch.layout.never_empty())
        self.scores = Scores.of(self.batch.contexts, own, model.pooling)

    @cached_property
    def prior(self) -> Any:  # type: ignore[override]
        return self._model.prior(self.batch)

    @cached_property
    def intercepts(self) -> Tensor:  # type: ignore[override]
        """For a guide: what the pooled score is added to, if the rivals are as with the whole window selected."""
        whole = self.batch.mask.to(self._levels.dtype)
        return self.predictor(whole) - self.scores.pool(whole)

    @cached_property
    def signals(self) -> Tensor:
        """How much likelier each slot alone would make the target than the average slot does."""
        own = self._own_level + self.scores.dense.T
        alone = masked(logsigmoid(self._log_odds(self._levels + self._scores.movedim(2, 0), own)).T, self.batch.mask)
        return masked(alone - (alone.sum(-1) / self.batch.context_size)[:, None], self.batch.mask).asinh()

    def predictor(self, selection: Any) -> Tensor:
        selection, provenance = untrack(selection)
        each = selection.expand(*selection.shape[:-2], *self.scores.dense.shape).reshape(-1, *self.scores.dense.shape)
        odds = [
            self._log_odds(self._log_rates(some), self._own_level + self.scores.pool(some)) for some in self._cut(each)
        ]
        return track_provenance(torch.cat(odds).view(*selection.shape[:-2], -1), provenance)

    def log_chances(self, draws: int) -> Tensor:
        """The prior is that of a window, whatever its target."""
        lines, width = torch.arange(len(self._levels), device=self._levels.device), self.batch.width
        prior = self._model.prior(self.batch.with_targets(lines, 0 * lines))
        if width <= SUMMED_WIDTH and not isinstance(prior, WholeContext):
            selections = all_subsets(width, self._levels.device)[:, None].expand(-1, len(self._levels), -1)
            log_weights = prior.log_prob(selections)
        else:
            selections = prior.sample((1 if isinstance(prior, WholeContext) else min(draws, _MOST_DRAWS),))
            log_weights = torch.full_like(selections[..., 0], -math.log(len(selections)))
        total = torch.zeros_like(self._levels)
        for some, weights in zip(self._cut(selections), self._cut(log_weights), strict=True):
            total += (self._normalised(self._log_rates(some)) + weights[..., None]).exp().sum(0)
        return total.clamp(min=1e-37).log()

    def _log_rates(self, selections: Tensor) -> Tensor:
        """(n, lines, rivals), for (n, lines, width) selections."""
        shares = selections.to(self._levels) / selections.sum(-1, keepdim=True) ** self._model.pooling
        return self._levels + shares.transpose(0, 1).bmm(self._scores.mT).transpose(0, 1)

    def _cut(self, selections: Tensor) -> Iterator[Tensor]:
        return iter(selections.split(max(4, _CELLS_AT_ONCE // self._levels.numel())))
