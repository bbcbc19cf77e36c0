"""The causes model's ``Conditional`` where one item of many is chosen: of all the callers of all items, one wins."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from csefe_pyro.distributions.base import masked
from csefe_pyro.model.categorical import Choice
from csefe_pyro.model.terms.direct import credited


class Winner(Choice):
    """Each caller wins with its share of all the rates. It is summed out exactly, so no guide is needed."""

    selecting = None

    @cached_property
    def _log_rates(self) -> tuple[Tensor, Tensor]:
        return self._apart(self._model.log_rate(self._all))

    @property
    def chosen(self) -> Any:
        """The distribution of whether each listed target is the one."""
        return self.likelihood(self._log_odds(*self._log_rates), self.batch)

    def log_marginal(self, draws: int) -> Tensor:
        return self.chosen.log_prob(self.batch.value)

    def log_chances(self, draws: int) -> Tensor:
        return self._normalised(self._log_rates[0])

    def explanation(self, presence: bool) -> dict[str, Tensor]:
        """The callers' shares of the target's rate. An item whose own score stands out takes the share that it adds."""
        model, batch = self._model, self.batch.contexts
        log_scale = model.log_scale(batch)
        rates = torch.stack([caller.rates_by_slot(batch, log_scale) for caller in model.all_callers]).sum(0)
        rivals, own = self._apart(model.scores(self._all, model.rho, model.alpha).dense)
        share = batch.context_size.clamp(min=1)[:, None] ** -model.pooling
        # The log of how many times likelier each slot alone makes the target, among items that are as common as ever.
        usual = (model.intercept.log_softmax(0)[:, None] + rivals * share[..., None]).logsumexp(1)
        scores = masked(own * share - usual, batch.mask)
        rates = credited(rates, scores)
        shares = rates / rates.sum(-1, keepdim=True)
        return {"probability": shares[:, 1:], "score": scores, "background": shares[:, :1]}
