"""What the checks run on: a few short rows, and copies of parts with their weights scattered."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from torch import nn

from csefe_pyro.data.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.isolation import seeded, unvalidated
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.likelihoods import Likelihood
from csefe_pyro.model.parts import Part
from csefe_pyro.model.priors import Prior
from csefe_pyro.storage.registry import build

CPU = torch.device("cpu")
ITEMS = 60
LONG_ROW = 50
# Few enough targets that the binning guide takes its gradient from them all.
_SHORT_ROWS = (1, 2, 3, 4, 6, 6)


@dataclass(frozen=True)
class Specimen:
    """A small model with scattered weights, the rows it was prepared on, and two batches of those."""

    model: CSEFE
    data: Dataset
    batch: Batch
    """Contexts of 1 to 6 items with padding, and targets both present and absent."""
    long_batch: Batch
    """Contexts too long to enumerate."""


@contextmanager
def isolated() -> Iterator[None]:
    """Random numbers, a parameter store and a gradient mode that are the check's own."""
    with seeded(0, CPU), pyro.get_param_store().scope(), unvalidated(), torch.enable_grad():
        yield


def copy_of(kind: str, choice: Any) -> Any:
    """A copy, on the CPU, of the part that ``choice`` is or names."""
    return copy.deepcopy(build(kind, choice)).to(CPU, torch.get_default_dtype())


def specimen(
    prior: Prior | None = None, likelihood: Likelihood | None = None, values: Sequence[float] = (1, 2, 3)
) -> Specimen:
    """Takes the parts over, so hand it copies. The rows' non-zeros are drawn from ``values``."""
    rng, lengths = np.random.default_rng(0), [*_SHORT_ROWS, LONG_ROW]
    matrix = np.zeros((len(lengths), ITEMS))
    for row, length in zip(matrix, lengths, strict=True):
        row[rng.choice(max(length, 10), length, replace=False)] = rng.choice(values, length)
    data = Dataset.from_sparse(matrix)
    model = CSEFE(data.items, 3, likelihood, prior)
    with torch.no_grad():
        for part in model.modules():
            if isinstance(part, Part):
                part.prepare(data)
    scatter(model, 0.5)
    short, long = (
        next(data.take(rows).batches(0, max_zeros=3)) for rows in (data.lengths < LONG_ROW, data.lengths == LONG_ROW)
    )
    return Specimen(model, data, short, long)


@torch.no_grad()
def scatter(module: nn.Module, spread: float) -> None:
    """Moves every learned weight, since a last layer that starts at zero hides all that comes before it."""
    for parameter in learned(module).values():
        parameter.add_(torch.randn_like(parameter), alpha=spread)


def learned(module: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that training would change, by name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
