"""Meets a model with its data: refuses values that it cannot produce, and sets its starting point."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy import sparse
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.amounts import with_zero
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.inspection import at_medians, probe
from csefe_pyro.model.parts import Part
from csefe_pyro.model.sites import PYRO_LOCK

EXTREME_PREDICTOR = 30.0
_STILL_RISING = 0.1
_VALUE_CLASSES = 200
_ITEMS_AT_ONCE = 20_000


@torch.no_grad()
def value_support(model: CSEFE) -> Constraint:
    """The values that the model can produce."""
    if model.likelihood.support is not None:
        return with_zero(model.likelihood.support) if model.exact_presence else model.likelihood.support
    support = _of_one_item(model, model.rho.new_zeros(1), model.rho.new_ones(1)).support
    assert support is not None
    return support


@torch.no_grad()
def check_values(model: CSEFE, data: Dataset) -> None:
    """Raises an ``InputError`` that names the first value outside the likelihood's support."""
    distinct = np.unique(data.matrix.data)
    if not len(distinct):
        return
    values = torch.tensor(distinct).to(model.rho)
    support = value_support(model)
    refused = np.isin(data.matrix.data, distinct[~support.check(values).cpu().numpy()])
    if not refused.any():
        return
    cell = int(refused.argmax())
    if (distinct % 1).any():
        way_out = (
            "Fractions need `likelihood='amounts'` or `likelihood='hurdle-lognormal'`, or `presence=True` to keep "
            "presence alone."
        )
    else:
        trials = f"`trials={distinct[-1]:g}` or " if "trials" in model.likelihood.settings else ""
        way_out = (
            f"The largest is {distinct[-1]:g}: train with {trials}a likelihood for counts, "
            "or bring the values down with `shift=`, `cap=` or `presence=True`."
        )
    raise InputError(
        f"The {model.likelihood.name} likelihood takes {model.likelihood.takes}, but {data.locate(cell)} has "
        f"{data.matrix.data[cell]:g} ({refused.sum():,} such values in all). {way_out}"
    )


@torch.no_grad()
def start(model: CSEFE, data: Dataset, zero_weight: float) -> None:
    """Prepares each part, and sets each intercept to the best one for its item with no context.

    Intercepts that were set by hand are kept.
    """
    kept = model.intercept.any()
    for part in model.modules():
        if isinstance(part, Part):
            part.prepare(data)
    if not (kept or model.intercept.any()):
        with plain_torch(), PYRO_LOCK, unvalidated():
            _set_intercepts(model, data, zero_weight)
    model.started = True


def _set_intercepts(model: CSEFE, data: Dataset, zero_weight: float) -> None:
    cells, items = data.matrix.data, data.matrix.indices
    classes = np.unique(cells)
    if len(classes) > _VALUE_CLASSES:
        classes = np.unique(np.quantile(cells, np.linspace(0, 1, _VALUE_CLASSES), method="nearest"))
    shape = len(data.items), len(classes)
    counts = sparse.csr_array((np.ones(len(cells)), (items, np.searchsorted(classes, cells))), shape)
    zeros = zero_weight * (len(data) - np.bincount(items, minlength=len(data.items)))
    values = torch.tensor(np.append(0, classes)).to(model.rho)

    # A likelihood is checked within the extreme predictors. It is taken further only while the largest value still
    # wants more, as under a link that is linear there.
    grid = torch.linspace(-3.2, 8, 225).sinh().to(model.rho)
    for limit in (EXTREME_PREDICTOR, math.inf):
        tried = grid[grid <= limit]
        table = _of_one_item(model, tried[:, None].expand(-1, len(values)), values).log_prob(values)
        fits = table.T.double().nan_to_num(-1e30, -1e30, -1e30).cpu().numpy()
        if fits[-1, -1] <= fits[-1, :-1].max() + _STILL_RISING:
            break
    # Half an observation each of absence and of presence keeps every intercept finite.
    for first in range(0, len(data.items), _ITEMS_AT_ONCE):
        span = slice(first, first + _ITEMS_AT_ONCE)
        totals = counts[span] @ fits[1:] + (zeros[span, None] + 0.5) * fits[0] + 0.5 * fits[1]
        model.intercept[span] = tried[torch.from_numpy(totals.argmax(1))]


def _of_one_item(model: CSEFE, predictor: torch.Tensor, values: torch.Tensor) -> Distribution:
    """The likelihood of (n,) values of the first item, at a (..., n) predictor, with any latents at their medians."""
    item = torch.zeros_like(values, dtype=torch.long)
    batch = probe(model).with_targets(item, item, values, depth=len(item))
    return at_medians(model).likelihood(predictor, batch)
