"""The log-likelihood for which ArviZ's ``loo`` and ``compare`` are right: by row, with the selection summed out."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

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
_SELECTIONS = 64


@dataclass(frozen=True)
class Plan:
    """What the ``log_likelihood`` group can be for some rows."""

    note: str
    zero_weight: float | None = None
    """None if there can be no such group."""
    by_draw: bool = False
    """Whether the rows were trained on, so that each draw of the parameters has a figure of its own."""


def plan(record: Record, data: Dataset, zero_weight: float | None) -> Plan:
    """Decides by whether the fit was trained on these rows. One that cannot tell takes them to be held out."""
    seen, trained = None if record.sketch is None else share_seen(record.sketch, data), record.settings.zero_weight
    if seen is None or seen <= _SLACK:
        return Plan(
            f"The rows are {'taken to be ' * (seen is None)}held out, so every draw holds a row's predictive "
            "log-likelihood, averaged over any posterior.",
            1.0 if zero_weight is None else zero_weight,
        )
    if seen < 1 - _SLACK:
        return Plan(f"The fit was trained on about {seen:.0%} of these rows. Give held-out rows alone.")
    if record.gaussian is None:
        return Plan(
            "The fit was trained on these rows, and leaving one out takes many draws of its parameters. Give "
            "held-out rows, or train with `uncertainty=True`."
        )
    if zero_weight not in (None, trained):
        return Plan(
            f"Training rows can be left out only at the weight they were trained with, `zero_weight={trained:g}`."
        )
    return Plan("The fit was trained on these rows, so each draw of its parameters has its own figure.", trained, True)


def log_likelihoods(chosen: Plan, ensemble: Ensemble, data: Dataset, draws: int) -> tuple[np.ndarray, pd.Series]:
    """(draws, rows), and the summed weight of each row's targets. The draws take turns as in ``to_arviz``."""
    assert chosen.zero_weight is not None
    if not chosen.by_draw:
        sums = row_log_likelihoods(ensemble, data, zero_weight=chosen.zero_weight, converted=True)
        return held_out_draws(sums["total"].to_numpy(), draws), sums["weight"]
    of_members = [
        row_log_likelihoods(member, data, zero_weight=chosen.zero_weight, draws=_SELECTIONS)
        for member in islice(ensemble.members(), draws)
    ]
    totals = np.stack([sums["total"] for sums in of_members])
    return totals[np.arange(draws) * len(totals) // draws], of_members[0]["weight"]
