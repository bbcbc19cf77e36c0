"""The error that no value of the parameters removes, as rows with the same context show it."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Layout
from csefe_pyro.inference.ensemble import Ensemble

_MOST_TARGETS = 1_500_000
# A question counts if this many rows put it. Two could be one row that was entered again.
_FEWEST_ROWS = 3
# So much evidence of no misfit is added, or a few repeated rows could speak for a whole catalogue.
_CAUTION = 100.0
_SELECTIONS = 16


def misfit(at: Ensemble, batches: Iterable[Batch]) -> float:
    """The standard deviation of the error in the log odds, beyond that of sampling.

    If a probability is right, the residuals of two rows are uncorrelated. If its log odds are off by ``e``, the mean of
    their product is ``e ** 2`` times the product of their variances. The estimate is near zero where few
    contexts recur.
    """
    parts, targets = [], 0
    for batch in batches:
        chance = at.conditional(batch).presence_logit(_SELECTIONS).sigmoid()
        figures = {"residual": (batch.value > 0).to(chance) - chance, "variance": chance * (1 - chance)}
        frame = pd.DataFrame({name: (batch.weight * each).double().cpu().numpy() for name, each in figures.items()})
        parts.append(frame.assign(**_keys(batch.layout, len(at.model.items)))[frame["variance"] > 0])
        if (targets := targets + len(batch)) > _MOST_TARGETS:
            break
    frame = pd.concat(parts)
    rows = frame[frame.duplicated("question", keep=False)].groupby(["question", "row"], sort=False).sum()
    questions, squares = (each.groupby("question", sort=False) for each in (rows, rows**2))
    # The products of different rows, with each question counting as much as it has rows.
    products = (questions.sum() ** 2 - squares.sum()).div(questions.size(), axis=0)
    total = products[questions.size() >= _FEWEST_ROWS].sum()
    return math.sqrt(math.log1p(max(0.0, total["residual"]) / (total["variance"] + _CAUTION)))


def _keys(layout: Layout, items: int) -> dict[str, np.ndarray]:
    """(targets,) each: the ``row``, and a hash of the ``question``, which is the target's item and its context."""
    as_context, as_target = np.random.default_rng(0).integers(2**40, size=(2, items))
    line, item, _ = layout.targets()
    codes = layout.tensor(as_context)[layout.items] * layout.real.long()
    of_lines = torch.zeros_like(layout.row).index_add_(0, layout.entry_line, codes)
    own = layout.joined(codes.new_zeros(()), layout.of_own(codes))
    keys = {"row": layout.row[line], "question": of_lines[line] - own + layout.tensor(as_target)[item]}
    return {name: each.cpu().numpy() for name, each in keys.items()}
