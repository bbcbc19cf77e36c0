"""The values that a model of real values expects."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.completion import DRAWS, Columns, alike, in_row_order
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble

_DRAWS = DRAWS // 4


def moments(ensemble: Ensemble, batch: Batch) -> tuple[Tensor, Tensor]:
    """(targets,): the mean and the standard deviation of each value, with the selection summed out."""
    with torch.no_grad(), ensemble.answering():
        means, variances = map(
            torch.stack, zip(*(each.moments(_DRAWS) for each in ensemble.conditionals(batch)), strict=True)
        )
    return means.mean(0), (variances.mean(0) + means.var(0, correction=0)).sqrt()


def complete(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut) -> Columns:
    """For each of the ``asked`` rows, the ``mean`` and the ``sd`` of the items that it does not show, the highest
    first."""
    parts, items = [], cut.candidates(rows.items)
    for some in (asked[places] for places in alike(ensemble, rows, asked)):
        grid = rows.lines(some).crossed(items)
        found = dict(zip(("mean", "sd"), moments(ensemble, grid), strict=True))
        found |= cut.interval((moments(member, grid)[0] for member in ensemble.spread.members()), found["mean"])
        found = {name: figure.view(len(some), -1) for name, figure in found.items()}
        shown = rows.tensor(rows.matrix[some][:, items].toarray() != 0)
        line, column = cut.best(found["low" if cut.order == "low" else "mean"].masked_fill(shown, -torch.inf))
        figures = columns_of({name: figure[line, column] for name, figure in found.items()})
        parts.append({"row": some[line.cpu().numpy()], "item": items[column.cpu().numpy()]} | figures)
    return in_row_order(parts)


def squared_error(ensemble: Ensemble, batches: Iterable[Batch]) -> float:
    """The mean over all the batches' targets."""
    sums = [
        ((batch.weight * (batch.value - moments(ensemble, batch)[0]) ** 2).sum(), batch.weight.sum())
        for batch in batches
    ]
    total, weight = torch.tensor(sums, dtype=torch.float64).sum(0)
    return float(total / weight)
