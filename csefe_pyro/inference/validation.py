"""Scores the validation rows after each epoch."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.inference.capture import Capture, Results
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.isolation import seeded
from csefe_pyro.inference.record import Record

_DRAWS = 64


class Validation:
    """The same batches and the same draws each time, so that two epochs can be compared line by line."""

    def __init__(self, record: Record, batcher: Batcher, team: Team, capture: bool | None) -> None:
        self._record, self._team, self.batches = record, team, list(batcher.epoch(0))
        self._capture = Capture(False if record.sites.latents or record.model.has_own_parts else capture)

    def run(self) -> tuple[float, Tensor]:
        """The weighted mean log-likelihood of all the targets, and its (n,) terms for the finished rows' lines here."""
        team, ensemble = self._team, self._record.ensemble()
        own, none = self.batches[team.rank :: team.size], ensemble.model.rho.new_zeros(2, 0, dtype=torch.float64)
        with seeded(0, team.device):
            lines = [self._scored(ensemble, batch) for batch in own]
        total, weight = team.total(*torch.cat([none, *lines], 1).sum(1).tolist())
        finished = [each for each, batch in zip(lines, own, strict=True) if not batch.open]
        return total / weight, torch.cat([none, *finished], 1)[0] / weight

    def summed(self, terms: Tensor) -> tuple[float, float]:
        """The sum of some terms over all processes, and its standard error."""
        count, total, squares = self._team.total(len(terms), *torch.stack([terms, terms**2]).sum(1).tolist())
        return total, max(0.0, squares - total**2 / count) ** 0.5

    def lines(self, batch: Batch) -> Tensor:
        """(lines,): the log-likelihoods of any batch."""
        return self._scored(self._record.ensemble(), batch)[0]

    def _scored(self, ensemble: Ensemble, batch: Batch) -> Tensor:
        # The copy keeps nothing that is worked out from it, and has one shape whatever the batch stands for.
        step, batch = partial(_scored, ensemble), replace(batch, scale=1.0)
        with unvalidated(), torch.no_grad():
            found = (
                self._capture(step, batch, [], lambda: [ensemble.model])
                if self._capture.applies(batch)
                else step(batch)
            )
        return found["lines"].clone()


def _scored(ensemble: Ensemble, batch: Batch) -> Results:
    """``log_likelihoods``, and those of any sample of amounts, which add nothing to the weight."""
    lines = ensemble.log_likelihoods(batch, _DRAWS)
    if batch.amounts:
        amounts = batch.nonzeros.line_sums(batch.nonzeros.weight * ensemble.log_amounts(batch, _DRAWS))
        lines = torch.cat([lines, torch.stack([amounts, 0 * amounts])], 1)
    return {"lines": lines}
