"""What rows will hold, from their facts alone."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.completion import DRAWS, in_groups, presence_logits
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble


def logits(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut) -> Tensor:
    """(asked, n): the log odds of each item that the cut allows, in rows that show nothing."""
    items = cut.candidates(rows.items)

    def of_group(group: np.ndarray) -> Tensor:
        with torch.no_grad(), ensemble.answering(presence_only=True):
            return presence_logits(ensemble, rows.lines(group), items, DRAWS)

    return torch.cat([of_group(group) for group in in_groups(ensemble, rows, asked, cut)])


def chances(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut, bound: str | None = None) -> np.ndarray:
    """(asked, n): the probabilities of ``logits``, or the ``low`` or ``high`` bound of their intervals."""
    if bound is None:
        found = logits(ensemble, rows, asked, cut)
    else:
        each = [logits(member, rows, asked, cut) for member in ensemble.spread.members()]
        found = cut.interval(each, logits(ensemble, rows, asked, cut))[bound]
    return found.double().sigmoid_().cpu().numpy()
