"""The values that a model can produce, and the refusal of data that has others."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from csefe_pyro.distributions.amounts import with_zero
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.latents import at_medians
from csefe_pyro.model.sites import PYRO_LOCK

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
    distinct = np.unique(data.matrix.data[:0] if data.ordered else data.matrix.data)
    if not len(distinct):
        return
    values = torch.tensor(distinct).to(model.rho)
    support = value_support(model)
    refused = np.isin(data.matrix.data, distinct[~support.check(values).cpu().numpy()])
    if not refused.any():
        return
    cell = int(refused.argmax())
    if model.likelihood.chooses:
        way_out = "A choice has no amount. Keep the choice alone with `presence=True`."
    elif distinct[0] < 0:
        way_out = "Signed values need `likelihood='normal'`. If they are returns, read them with `negative='drop'`."
    elif (distinct % 1).any():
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


@torch.no_grad()
def check_zero(model: Model) -> None:
    """Refuses a likelihood that takes zero for an absence, and gives it a density where it needs a probability."""
    if model.exact_presence or not model.of_presence or (support := value_support(model)).is_discrete:
        return
    values = model.rho.new_tensor([0.0, 1e-6])
    with plain_torch(), PYRO_LOCK, unvalidated():
        zero, near = of_one_item(model, torch.zeros_like(values), values).log_prob(values).tolist()
    if support.check(-values[1]) or not math.isfinite(zero) or abs(zero - near) < 1e-4:
        raise InputError(
            f"The {model.likelihood.name} likelihood gives zero no probability of its own, so it cannot say whether an "
            "item is present. Give it a mass at zero, as cs.HurdleLogNormal has. If a zero is a value like any other, "
            "use cs.Normal, or declare support = constraints.real."
        )


def of_one_item(model: Model, predictor: Tensor, values: Tensor) -> Distribution:
    """The likelihood of (n,) values of the first item, at a (..., n) predictor, with any latents at their medians."""
    first = np.zeros(len(values), int)
    return at_medians(model).likelihood(predictor, model.probe().with_targets(first, first))
