"""The values that a model can produce, and the refusal of data that has others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from csefe_pyro.distributions.amounts import with_zero
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.latents import at_medians

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

EXTREME_PREDICTOR = 30.0


@torch.no_grad()
def value_support(model: Model) -> Constraint:
    """The values that the model can produce."""
    if model.likelihood.support is not None:
        return with_zero(model.likelihood.support) if model.exact_presence else model.likelihood.support
    support = of_one_item(model, model.rho.new_zeros(1), model.rho.new_ones(1)).support
    assert support is not None
    return support


@torch.no_grad()
def check_values(model: Model, data: Dataset) -> None:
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
            f"The largest is {distinct[-1]:g}: start anew and train with {trials}a likelihood for counts, "
            "or bring the values down with `shift=`, `cap=` or `presence=True`."
        )
    raise InputError(
        f"The {model.likelihood.name} likelihood takes {model.likelihood.takes}, but {data.locate(cell)} has "
        f"{data.matrix.data[cell]:g} ({refused.sum():,} such values in all). {way_out}"
    )


def of_one_item(model: Model, predictor: Tensor, values: Tensor) -> Distribution:
    """The likelihood of (n,) values of the first item, at a (..., n) predictor, with any latents at their medians."""
    first = np.zeros(len(values), int)
    return at_medians(model).likelihood(predictor, model.probe().with_targets(first, first))
