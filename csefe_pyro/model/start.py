"""Meets a model with its data: refuses values that it cannot produce, and sets its starting point."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch.distributions import Distribution

from csefe_pyro.data.batch import single_context
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.parts import Part

_VALUE_CLASSES = 200
_ITEMS_AT_ONCE = 20_000


@torch.no_grad()
def check_values(model: CSEFE, data: Dataset) -> None:
    """Raises an ``InputError`` that names the first value outside the likelihood's support."""
    distinct = np.unique(data.matrix.data)
    if not len(distinct):
        return
    values = torch.tensor(distinct).to(model.rho)
    support = _of_one_item(model, torch.zeros_like(values), values).support
    assert support is not None
    refused = np.isin(data.matrix.data, distinct[~support.check(values).cpu().numpy()])
    if not refused.any():
        return
    cell = int(refused.argmax())
    if (distinct % 1).any():
        way_out = "Fractions need --likelihood hurdle-lognormal, or --presence to keep presence alone."
    else:
        trials = f"--trials {distinct[-1]:g} or " if "trials" in model.likelihood.settings else ""
        way_out = (
            f"The largest is {distinct[-1]:g}: train with {trials}a likelihood for counts, "
            "or bring the values down with --shift, --cap or --presence."
        )
    raise InputError(
        f"The {model.likelihood.name} likelihood takes {model.likelihood.takes}, but {data.locate(cell)} has "
        f"{data.matrix.data[cell]:g} ({refused.sum():,} such values in all). {way_out}"
    )


@torch.no_grad()
def start(model: CSEFE, data: Dataset, zero_weight: float) -> None:
    """Prepares each part, and sets each intercept to the best one for its item with no context."""
    for part in model.modules():
        if isinstance(part, Part):
            part.prepare(data)
    cells, items = data.matrix.data, data.matrix.indices
    classes = np.unique(cells)
    if len(classes) > _VALUE_CLASSES:
        classes = np.unique(np.quantile(cells, np.linspace(0, 1, _VALUE_CLASSES), method="nearest"))
    shape = len(data.items), len(classes)
    counts = sparse.csr_array((np.ones(len(cells)), (items, np.searchsorted(classes, cells))), shape)
    zeros = zero_weight * (len(data) - np.bincount(items, minlength=len(data.items)))

    grid = torch.linspace(-3.2, 8, 225).sinh().to(model.rho)
    values = torch.tensor(np.append(0, classes)).to(model.rho)
    table = _of_one_item(model, grid[:, None].expand(-1, len(values)), values).log_prob(values)
    fits = table.T.double().nan_to_num(-1e30, -1e30, -1e30).cpu().numpy()
    # Half an observation each of absence and of presence keeps every intercept finite.
    for first in range(0, len(data.items), _ITEMS_AT_ONCE):
        span = slice(first, first + _ITEMS_AT_ONCE)
        totals = counts[span] @ fits[1:] + (zeros[span, None] + 0.5) * fits[0] + 0.5 * fits[1]
        model.intercept[span] = grid[torch.from_numpy(totals.argmax(1))]


def _of_one_item(model: CSEFE, predictor: torch.Tensor, values: torch.Tensor) -> Distribution:
    """The likelihood of (n,) values of the first item, at a (..., n) predictor."""
    item = torch.zeros_like(values, dtype=torch.long)
    return model.likelihood(predictor, single_context(item[:1], torch.ones_like(values[:1]), item, values))
