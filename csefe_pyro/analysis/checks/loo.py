"""The log-likelihood for which ArviZ's ``loo`` and ``compare`` are right: by row, with the selection summed out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from csefe_pyro.analysis.checks.arviz_adapter import held_out_draws
from csefe_pyro.analysis.scoring.evaluation import row_log_likelihoods
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import share_seen
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record

# Up to this share of rows may match training rows by chance, or have been held out by ``fit``.
_SLACK = 0.2


@dataclass(frozen=True)
class Plan:
    """What the ``log_likelihood`` group can be for some rows."""

    note: str
    zero_weight: float | None = None
    """None if there can be no such group."""


def plan(record: Record, data: Dataset, zero_weight: float | None) -> Plan:
    """Only rows that are known to be held out have one."""
    seen = share_seen(record.sketch, data) if record.sketch is not None else None if record.model.started else 0
    if seen is None:
        return Plan(
            "This fit does not know which rows it was trained on, so these may be among them. Tell it with "
            "fit.finish(train)."
        )
    if seen > _SLACK:
        return Plan(
            f"The fit was trained on about {seen:.0%} of these rows. Leaving one out takes draws from a Bayesian "
            "posterior, which neither point estimates nor refits are. Give held-out rows alone."
        )
    note = "The rows are held out, so every draw holds a row's predictive log-likelihood, averaged over any posterior."
    return Plan(note, 1.0 if zero_weight is None else zero_weight)


def log_likelihoods(zero_weight: float, ensemble: Ensemble, data: Dataset, draws: int) -> tuple[np.ndarray, pd.Series]:
    """(draws, rows), and the summed weight of each row's targets."""
    sums = row_log_likelihoods(ensemble, data, zero_weight=zero_weight, converted=True)
    return held_out_draws(sums["total"].to_numpy(), draws), sums["weight"]
