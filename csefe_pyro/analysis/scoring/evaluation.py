"""The held-out log-likelihood, and errors that take rows as the independent units."""

from __future__ import annotations

import math
import warnings

import numpy as np
import pandas as pd
import torch

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.batches import scoring_batcher
from csefe_pyro.inference.ensemble import Ensemble

_PAPER_ZERO_WEIGHT = 0.1


def scoring_weight(given: float | None, trained: float, called: str) -> float:
    """The weight of zeros in a held-out score. The default warns if the run was ``trained`` at another."""
    if given is None and trained != _PAPER_ZERO_WEIGHT:
        warnings.warn(
            f"The log-likelihood gives zeros the paper's weight of {_PAPER_ZERO_WEIGHT}, but {called} was trained with "
            f"{trained:g}. At another weight the figure rewards a model that expects {trained / _PAPER_ZERO_WEIGHT:g} "
            f"times the odds of presence that this one does, so it counts against it. Use `zero_weight={trained:g}` "
            "for the measure that it was trained on. Ranking does not depend on this.",
            stacklevel=4,
        )
    return _PAPER_ZERO_WEIGHT if given is None else given


def row_log_likelihoods(
    ensemble: Ensemble, data: Dataset, *, zero_weight: float = 0.1, draws: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """For each row, over all its targets: the ``total`` of weight times log p(value | context), and the ``weight``."""
    sums = torch.zeros(len(data), 2, dtype=torch.float64, device=ensemble.model.rho.device)
    with ensemble.answering(seed):
        for batch in scoring_batcher(ensemble, data, zero_weight).epoch(seed):
            sums[batch.row] += ensemble.log_likelihoods(batch, draws).T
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
