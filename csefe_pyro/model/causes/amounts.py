"""Likelihoods for the causes model: the value of a target that is present, given the items that called it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.nn.functional import softplus

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions.amounts import LogLogisticMixture, Ones
from csefe_pyro.distributions.base import masked, untrack
from csefe_pyro.model.likelihood import Likelihood, checked_trials, item_means
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.substitution import replaced

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_USUAL = 6
_SUMMARIES = 6
# One over a usual variance of log amounts, so that tilting their mixture by a shift moves its mean by about that.
_TILT = 4.0


class AmountLikelihood(Likelihood):
    """A distribution over the values above zero. Write ``forward``, and state its ``support``.

    Its predictor is the mean log amount of the selected items. The background counts as the target's usual
    amount, scaled as the context's amounts are. The first slot of the batch's contexts is the background's.
    """

    support: constraints.Constraint = constraints.positive
    summaries: Tensor
    """(targets, 6), inside ``forward``, each on a scale of about 1: the mean and the spread of the context's log
    amounts around their usual ones, the share at their commonest amount, its size, the target's usual log amount,
    and how strongly the target was expected."""
    shift: Tensor | None = None
    """(targets,), inside ``forward``: what the terms add to the log amount, as a low price may, if any does."""

    def __init__(self) -> None:
        super().__init__()
        self.level = PerItem().requires_grad_(False)
        self.usual = PerItem(_USUAL).requires_grad_(False)
        self.log_share = PerItem(_USUAL).requires_grad_(False)
        self.mean_level = nn.Buffer(torch.zeros(()))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        """Finds each item's mean log amount, its commonest amounts, and their shares of its rows."""
        items, logs = data.matrix.indices, np.log(data.matrix.data)
        level = item_means(data, logs)
        counts = pd.DataFrame({"item": items, "log": logs}).groupby(["item", "log"]).size()
        commonest = counts.sort_values(ascending=False, kind="stable").groupby("item").head(_USUAL)
        place = commonest.index.get_level_values("item"), commonest.groupby("item").cumcount().to_numpy()
        usual, seen = level[:, None].repeat(_USUAL, 1), np.zeros((len(level), _USUAL))
        # An amount that was seen once says little about the next.
        usual[place], seen[place] = commonest.index.get_level_values("log"), commonest.to_numpy() - 1
        log_share = np.log((seen + 0.01) / (np.bincount(items, minlength=len(level))[:, None] + 1))
        for part, table in [(self.level, level), (self.usual, usual), (self.log_share, log_share)]:
            part.table.copy_(torch.from_numpy(table))
        self.mean_level.fill_(level.mean())

    def given(self, batch: Contexts, log_rate: Tensor) -> tuple[Tensor, Self]:
        """The (targets, 1 + width) scores, the background's first, and the likelihood with the batch's summaries."""
        logs, items = torch.where(batch.mask, batch.context_values, 1.0).log(), batch.context_items
        above = logs - self.level.at(batch, items)
        commonest = (logs - batch.lookup(self.usual.table[:, 0], items)).abs() < 1e-4
        size, level = batch.context_size.clamp(min=1), self.level.of_targets(batch)
        mean, square, share = (
            masked(torch.stack([above, above.square(), commonest.to(logs)]), batch.mask).sum(-1) / size
        )
        spread = (square - mean.square()).clamp(min=0).sqrt()
        summaries = [2 * mean, 4 * (spread - 0.6), 4 * (share - 0.5), (size.log() - 2.5) / 2, level - self.mean_level]
        summaries.append((log_rate.clamp(-8, 3) + 2) / 2)
        scores = torch.cat([(level + mean)[:, None], logs], 1)
        return scores, replaced(self, {"summaries": torch.stack(summaries, 1)})


class Presence(AmountLikelihood):
    """Every value is 1, so the selection's posterior is its prior."""

    name = "presence"
    support = constraints.integer_interval(1, 1)
    varies = False

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return Ones(predictor)


class Amounts(AmountLikelihood):
    """Any positive amount, such as a weight: a copy of the callers' amount, one of the item's commonest, or else
    anything near a centre that follows the callers and the row. Each of those is logistic on the log scale."""

    name = "amounts"
    # An amount that is always repeated exactly would otherwise have an infinite density.
    _narrowest = 0.02

    def __init__(self) -> None:
        super().__init__()
        self.mixing = nn.Linear(_SUMMARIES, 5)
        self.offsets = PerItem(6, scale=0.32)
        self.follow, self.trust = nn.Parameter(torch.tensor(0.6)), nn.Parameter(torch.tensor(1.2))
        self.sharpness = nn.Parameter(torch.full((2,), 3.5))
        nn.init.zeros_(self.mixing.weight)
        self.mixing.bias = nn.Parameter(torch.tensor([0.0, 0.4, -0.3, 1.0, 0.0]))

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        offsets, level = self.offsets.of_targets(batch), self.level.of_targets(batch)
        shift, spread, copy, usual, near = (self.mixing(self.summaries) + offsets[:, :5]).unbind(-1)
        predictor, provenance = untrack(predictor)
        centre = level + shift + offsets[:, 5] * self.summaries[:, 5] + self.follow * (predictor - level)
        by_amount = (_USUAL, *(1,) * (predictor.dim() - 1), -1)
        amounts, log_share = (part.of_targets(batch).T.reshape(by_amount) for part in (self.usual, self.log_share))
        of_usual = usual + self.trust * log_share - softplus(near) * (amounts - centre).abs()
        logits = torch.cat([copy.expand_as(centre)[None], torch.zeros_like(centre)[None], of_usual])
        loc = torch.cat([predictor[None], centre[None], amounts.expand_as(of_usual)])
        of_copy, of_amounts = self._narrowest + 0.88 * (-self.sharpness).sigmoid()
        if self.shift is not None:
            logits = logits + _TILT * self.shift * (loc - level)
            loc = torch.cat([loc[:1], loc[1:2] + self.shift, loc[2:]])
        scales = [of_copy, 0.02 + 0.88 * (spread - 0.5).sigmoid(), *[of_amounts] * _USUAL]
        scale = torch.stack(torch.broadcast_tensors(*scales)).view(_USUAL + 2, *by_amount[1:])
        return LogLogisticMixture(logits, track_provenance(loc, provenance), scale, self.support)


class Counts(Amounts):
    """The same, rounded to a whole number from 1 up."""

    name = "counts"
    support: constraints.Constraint = constraints.positive_integer
    _narrowest = 0.001


class Ratings(Counts):
    """The same, rounded to a rating from 1 to ``trials``."""

    name = "ratings"

    def __init__(self, trials: int = 5) -> None:
        super().__init__()
        self.trials = checked_trials(trials)
        self.support = constraints.integer_interval(1, self.trials)
