"""The likelihoods of the paper's model, each over zero and the values above it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, LogNormal, constraints
from torch.nn.functional import softplus

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions import values
from csefe_pyro.model.likelihood import Likelihood, checked_trials, item_means
from csefe_pyro.model.per_item import PerItem

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# Past this, single precision cannot tell the log-gamma terms apart.
_MAX_LOG_CONCENTRATION = 7.0


class Poisson(Likelihood):
    """Counts with rate ``softplus(predictor)``."""

    name = "poisson"
    support = constraints.nonnegative_integer

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return values.SoftplusPoisson(predictor)


class NegativeBinomial(Likelihood):
    """Counts with mean ``softplus(predictor)``, and a learned dispersion for each item."""

    name = "negative-binomial"
    support = constraints.nonnegative_integer

    def __init__(self) -> None:
        super().__init__()
        self.log_concentration = PerItem(around=0.0)

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        log_mean = values.log_softplus(predictor)
        return values.NegativeBinomialCounts(log_mean, _bounded(self.log_concentration, batch))


class Binomial(Likelihood):
    """Ratings from 0 to ``trials``. The predictor is the logit of each trial."""

    name = "binomial"

    def __init__(self, trials: int = 3) -> None:
        super().__init__()
        self.trials = checked_trials(trials)
        self.support = constraints.integer_interval(0, self.trials)

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return values.BinomialCounts(self.trials, predictor)


class Bernoulli(Binomial):
    """Presence alone. The predictor is its logit."""

    name = "bernoulli"

    def __init__(self) -> None:
        super().__init__(trials=1)


class BetaBinomial(Binomial):
    """Ratings from 0 to ``trials`` with the binomial's mean, and a learned dispersion for each item."""

    name = "beta-binomial"

    def __init__(self, trials: int = 3) -> None:
        super().__init__(trials)
        self.log_concentration = PerItem(around=1.0, scale=0.5)

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return values.BetaBinomialCounts(self.trials, predictor, _bounded(self.log_concentration, batch))


class _Hurdle(Likelihood):
    """The predictor is the logit of presence. The amount's link is ``level + slope * predictor``, by item."""

    def __init__(self) -> None:
        super().__init__()
        self.level, self.slope = PerItem(around=0.0), PerItem(around=0.0, scale=0.2)

    def _link(self, predictor: Tensor, batch: Contexts) -> Tensor:
        return self.level.of_targets(batch) + self.slope.of_targets(batch) * predictor.clamp(-15, 15)

    @torch.no_grad()
    def _start_at(self, levels: np.ndarray) -> None:
        assert self.level.shared is not None
        self.level.shared.fill_(levels.mean())
        self.level.table.copy_(torch.from_numpy(levels - levels.mean()))


class Hurdle(_Hurdle):
    """Presence, then a count: one plus a negative binomial whose log mean is the link.

    With ``trials`` the count is a rating from 1 to ``trials``: one plus a binomial whose logit is the link.
    """

    name = "hurdle"

    def __init__(self, trials: int | None = None) -> None:
        super().__init__()
        self.trials = None if trials is None else checked_trials(trials)
        self.support = constraints.nonnegative_integer if trials is None else constraints.integer_interval(0, trials)
        if trials is None:
            self.log_concentration = PerItem(around=0.0)

    def prepare(self, data: Dataset) -> None:
        means = item_means(data, data.matrix.data - 1) + 1e-3
        self._start_at(np.log(means if self.trials is None else means / (self.trials - 1 - means + 2e-3)))

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return values.HurdleValues(predictor, partial(self._amount, batch=batch), self.support, shift=1)

    def _amount(self, predictor: Tensor, batch: Contexts) -> Distribution:
        if self.trials is not None:
            return values.BinomialCounts(self.trials - 1, self._link(predictor, batch))
        return values.NegativeBinomialCounts(self._link(predictor, batch), _bounded(self.log_concentration, batch))


class HurdleLogNormal(_Hurdle):
    """Presence, then any positive amount, such as a weight: log-normal, with the link as its log median."""

    name = "hurdle-lognormal"
    support = constraints.nonnegative
    # An item that always has one amount would otherwise have an infinite density.
    _MIN_SPREAD = 0.05

    def __init__(self) -> None:
        super().__init__()
        self.spread = PerItem(around=0.0, scale=0.5)

    def prepare(self, data: Dataset) -> None:
        self._start_at(item_means(data, np.log(data.matrix.data)))

    def forward(self, predictor: Tensor, batch: Contexts) -> Distribution:
        return values.HurdleValues(predictor, partial(self._amount, batch=batch), self.support, shift=0)

    def _amount(self, predictor: Tensor, batch: Contexts) -> Distribution:
        spread = softplus(self.spread.of_targets(batch)) + self._MIN_SPREAD
        return LogNormal(self._link(predictor, batch), spread)


def _bounded(log_concentration: PerItem, batch: Contexts) -> Tensor:
    return log_concentration.of_targets(batch).clamp(max=_MAX_LOG_CONCENTRATION)
