"""The values that a model of real values expects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.analysis.answers.completion import DRAWS, Columns, alike, in_row_order
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.limits import MIN_VALUE
from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.subsets import selection_probabilities
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.scores import Pooling

_DRAWS = DRAWS // 4


def moments(ensemble: Ensemble, batch: Batch) -> tuple[Tensor, Tensor]:
    """(targets,): the mean and the standard deviation of each value, with the selection summed out."""
    with torch.no_grad(), ensemble.answering():
        means, variances = map(
            torch.stack, zip(*(each.moments(_DRAWS) for each in ensemble.conditionals(batch)), strict=True)
        )
    return means.mean(0), (variances.mean(0) + means.var(0, correction=0)).sqrt()


def complete(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut, shown: sparse.csr_array) -> Columns:
    """For each of the ``asked`` rows, the ``mean`` and the ``sd`` of the items that are not ``shown``, the highest
    first. Any other cell of ``rows`` holds its item's centre."""
    parts, items = [], cut.candidates(rows.items)
    for some in (asked[places] for places in alike(ensemble, rows, asked)):
        known = shown[some].toarray() != 0
        mean, sd = (each[:, items] for each in _given(ensemble, rows, some, known))
        members = (_given(member, rows, some, known)[0][:, items] for member in ensemble.spread.members())
        found = {"mean": mean, "sd": sd} | cut.interval(members, mean)
        ranked = found["low" if cut.order == "low" else "mean"].masked_fill(rows.tensor(known[:, items]), -torch.inf)
        line, column = cut.best(ranked)
        figures = columns_of({name: figure[line, column] for name, figure in found.items()})
        parts.append({"row": some[line.cpu().numpy()], "item": items[column.cpu().numpy()]} | figures)
    return in_row_order(parts)


@torch.no_grad()
def _given(ensemble: Ensemble, rows: Rows, some: np.ndarray, known: np.ndarray) -> tuple[Tensor, Tensor]:
    """(rows, items) means and sds. The model gives each from all the others, so those that stand at their centres are
    solved for together, as in a Gaussian Markov field."""
    line, item = np.divmod(np.arange(known.size), rows.items)
    slot = rows.find(some[line], item)[0]
    batch = rows.lines(some).with_targets(line, item, np.ones(len(line)), left_out=slot)
    mean, sd = (each.view(known.shape) for each in moments(ensemble, batch))
    for at, free in enumerate((slot.reshape(known.shape) >= 0) & ~known):
        if free.sum() > 1:
            likelihood: Any = ensemble.model.likelihood
            items = rows.tensor(np.flatnonzero(free))
            centre, scale = likelihood.centre.table[items].double(), likelihood.log_scale.table[items].double().exp()
            own = slot.reshape(known.shape)[at, free]
            slopes = _slopes(ensemble, rows.lines(some[[at]]).with_targets(0 * own, items, 1 + 0 * own, left_out=own))
            inverse = torch.linalg.inv(torch.eye(len(own)).to(centre) - slopes[:, items])
            mean[at, items] = centre + scale * (inverse @ ((mean[at, items] - centre) / scale))
            sd[at, items] *= inverse.diagonal().sqrt()
    if not sd.isfinite().all():
        raise InputError("The model cannot say how so many unknown items vary together. Show more of the row.")
    return mean, sd


def _slopes(ensemble: Ensemble, batch: Batch) -> Tensor:
    """(targets, items): how each target's mean follows each item, with both in units of their own spreads."""
    model: Any = ensemble.model
    layout = batch.layout
    if isinstance(model.pooling, Pooling):
        raise InputError("With a `pooling=` of your own, leave out only the one item that you ask about.")
    raised = (model.likelihood.centre.table + model.likelihood.log_scale.table.exp()).take(layout.items)
    raised = torch.where(raised == 0, MIN_VALUE, raised) * layout.real
    with ensemble.answering():
        found = ensemble.conditional(replace(batch, _layout=replace(layout, values=raised)))
        chances = selection_probabilities(found.prior)
        slopes = masked(found.scores.dense * chances / chances.sum(1, keepdim=True) ** model.pooling, batch.mask)
    return slopes.new_zeros(len(batch), len(model.items)).scatter_add_(1, batch.context_items, slopes)


def squared_error(ensemble: Ensemble, batches: Iterable[Batch]) -> float:
    """The mean over all the batches' targets."""
    sums = [
        ((batch.weight * (batch.value - moments(ensemble, batch)[0]) ** 2).sum(), batch.weight.sum())
        for batch in batches
    ]
    total, weight = torch.tensor(sums, dtype=torch.float64).sum(0)
    return float(total / weight)
