"""Where the paper's model starts from."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.model.base import Model
from csefe_pyro.model.sites import PYRO_LOCK
from csefe_pyro.model.values import EXTREME_PREDICTOR, of_one_item

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_STILL_RISING = 0.1
_VALUE_CLASSES = 200
_ITEMS_AT_ONCE = 20_000


def best_intercepts(model: Model, data: Dataset, zero_weight: float) -> Tensor:
    """(items,): the best intercept for each item with no context, under any likelihood."""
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
        with plain_torch(), PYRO_LOCK, unvalidated():
            table = of_one_item(model, tried[:, None].expand(-1, len(values)), values).log_prob(values)
        fits = table.T.double().nan_to_num(-1e30, -1e30, -1e30).cpu().numpy()
        if fits[-1, -1] <= fits[-1, :-1].max() + _STILL_RISING:
            break
    # Half an observation each of absence and of presence keeps every intercept finite.
    best = []
    for first in range(0, len(data.items), _ITEMS_AT_ONCE):
        span = slice(first, first + _ITEMS_AT_ONCE)
        totals = counts[span] @ fits[1:] + (zeros[span, None] + 0.5) * fits[0] + 0.5 * fits[1]
        best.append(tried[torch.from_numpy(totals.argmax(1))])
    return torch.cat(best)
