"""The priors over selections for the paper's model."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli, size_log_prob
from csefe_pyro.distributions.subsets import SubsetDistribution, WholeContext
from csefe_pyro.distributions.supports import WHOLE_CONTEXT
from csefe_pyro.errors import InputError
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.per_offset import PerOffset
from csefe_pyro.model.prior import Prior


class NoSelection(Prior):
    """Every context item is selected, which makes the model plain EFE."""

    name = "none"
    support = WHOLE_CONTEXT

    def forward(self, batch: Contexts) -> SubsetDistribution:
        return WholeContext(batch.mask)

    def size_log_prob(self, context_size: Tensor, width: int) -> Tensor:
        sizes = torch.arange(1, width + 1, device=context_size.device)
        return (sizes == context_size[:, None]).to(context_size.dtype).log()


class ConstrainedBernoulliPrior(Prior):
    """The paper's prior: each item with probability ``pi * min(1, beta / C)``, given at least one.

    ``pi`` is learned from the value given. ``beta`` is fixed, and may be infinite. In ordered rows, each offset adds a
    learned number to the logit.
    """

    name = "constrained"

    def __init__(self, beta: float = 5.0, pi: float = 0.5) -> None:
        super().__init__()
        if not beta > 0:
            raise InputError(f"beta must be above 0, or inf, not {beta}.")
        if not 0 < pi < 1:
            raise InputError(f"pi must lie between 0 and 1, not {pi}.")
        self.beta = float(beta)
        self.pi_logit = nn.Parameter(torch.tensor(math.log(pi / (1 - pi))))
        self.by_offset = PerOffset()

    @property
    def pi(self) -> float:
        """The learned value."""
        return float(self.pi_logit.detach().double().sigmoid())

    def logit(self, context_size: Tensor) -> Tensor:
        """The logit of the selection probability, exact as ``pi`` nears 0 or 1."""
        share = (self.beta / context_size).clamp(max=1)
        log_rest = torch.logaddexp(logsigmoid(-self.pi_logit), logsigmoid(self.pi_logit) + (-share).log1p())
        return logsigmoid(self.pi_logit) + share.log() - log_rest

    def forward(self, batch: Contexts) -> SubsetDistribution:
        return ConstrainedBernoulli(
            self.logit(batch.context_size)[:, None] + self.by_offset.of_slots(batch), batch.mask
        )

    def size_log_prob(self, context_size: Tensor, width: int) -> Tensor | None:
        return size_log_prob(self.logit(context_size), context_size, width)


class AffinityPrior(ConstrainedBernoulliPrior):
    """Learns which items matter to which: the paper's logit, plus ``<u_target, v_item> + c_item``.

    ``u`` and ``v`` have ``rank`` entries. All three have normal priors of spread ``scale``.
    """

    name = "affinity"

    def __init__(self, beta: float = 5.0, pi: float = 0.5, rank: int = 8, scale: float = 0.5) -> None:
        super().__init__(beta, pi)
        self.seeks, self.offers = PerItem(rank, scale=scale), PerItem(rank, scale=scale)
        self.salience = PerItem(scale=scale)

    def forward(self, batch: Contexts) -> SubsetDistribution:
        affinity = batch.pair_products(partial(self.seeks.at, batch), partial(self.offers.at, batch))
        salience = self.salience.at(batch, batch.context_items)
        logits = self.logit(batch.context_size)[:, None] + self.by_offset.of_slots(batch)
        return ConstrainedBernoulli(logits + affinity + salience, batch.mask)
