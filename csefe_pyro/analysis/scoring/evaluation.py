"""The held-out log-likelihood, and errors that take rows as the independent units."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import torch

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble


def row_log_likelihoods(
    ensemble: Ensemble,
    data: Dataset,
    *,
    zero_weight: float = 0.1,
    draws: int = 1000,
    seed: int = 0,
    converted: bool = False,
) -> pd.DataFrame:
    """For each row, over all its targets: the ``total`` of weight times log p(value | context), and the ``weight``.

    The probabilities are the model's as trained, or ``converted`` to the odds that suit zeros at this weight. At a
    weight of 1 those are the true odds.
    """
    if not 0 < zero_weight < math.inf:
        raise InputError(f"`zero_weight=` must be above 0, not {zero_weight}.")
    shift = math.log(ensemble.zero_weight / zero_weight) if converted else 0.0
    sums = torch.zeros(len(data), 2, dtype=torch.float64, device=ensemble.model.rho.device)
    with ensemble.answering(seed):
        for batch in ensemble.model.scoring_batcher(data, zero_weight, ensemble.shares_draws).epoch(seed):
            sums.index_add_(0, batch.layout.row, ensemble.log_likelihoods(batch, draws, shift).T)
    return pd.DataFrame(sums.cpu().numpy(), index=data.rows, columns=["total", "weight"])


def ratio_over_rows(totals: pd.Series | np.ndarray, weights: pd.Series | np.ndarray) -> tuple[float, float]:
    """``sum(totals) / sum(weights)`` over rows, and its standard error by the delta method.

    For a paired comparison, give it the differences of two models' totals.
    """
    totals, weights = np.asarray(totals, float), np.asarray(weights, float)
    rows = int((weights > 0).sum())
    if not rows:
        return math.nan, math.nan
    mean = totals.sum() / weights.sum()
    spread = np.square(totals - mean * weights).sum()
    return float(mean), math.sqrt(spread * rows / (rows - 1)) / float(weights.sum()) if rows > 1 else math.nan
