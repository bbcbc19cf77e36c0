"""What the checks run on: a few short rows, and copies of parts with their weights scattered."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.inference.isolation import seeded
from csefe_pyro.model.base import Model
from csefe_pyro.model.causes.amounts import AmountLikelihood
from csefe_pyro.model.causes.callers import Callers
from csefe_pyro.model.causes.causes import Causes
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.model.latents import Given, latent_attributes
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.paper.csefe import CSEFE
from csefe_pyro.model.parts import Part
from csefe_pyro.model.per_item import per_item_modules
from csefe_pyro.model.prior import Prior
from csefe_pyro.model.sites import unrecorded
from csefe_pyro.model.substitution import replaced
from csefe_pyro.model.values import value_support
from csefe_pyro.storage.registry import build

CPU = torch.device("cpu")
ITEMS = 60
DIM = 3
LONG_ROW = 50
# Few enough targets that the binning guide takes its gradient from them all.
_SHORT_ROWS = (1, 2, 3, 4, 6, 6)


@dataclass(frozen=True)
class Example:
    """A small model with scattered weights, the rows it was prepared on, and two batches of those."""

    model: Model
    as_built: Model
    data: Dataset
    batch: Batch
    """Contexts of 1 to 6 items with padding, and targets both present and absent."""
    long_batch: Batch
    """Contexts too long to enumerate."""

    @property
    def selecting(self) -> Batch:
        """The targets of ``batch`` that make a selection: under causes, the non-zeros."""
        return self.batch.nonzeros if self.model.exact_presence else self.batch


@contextmanager
def isolated() -> Iterator[None]:
    """Random numbers, a parameter store and a gradient mode that are the check's own."""
    with seeded(0, CPU), pyro.get_param_store().scope(), unvalidated(), torch.enable_grad():
        yield


def copy_of(kind: str, choice: Any) -> Any:
    """A copy, on the CPU, of the part that ``choice`` is or names."""
    return copy.deepcopy(build(kind, choice)).to(CPU, torch.get_default_dtype()).eval()


def example_items() -> pd.Index:
    """The items of every example."""
    return pd.RangeIndex(ITEMS)


def model_around(prior: Prior | None = None, likelihood: Likelihood | None = None) -> Model:
    """The model that these parts are for. It takes them over, so hand it copies."""
    family: Any = Causes if isinstance(prior, Callers) or isinstance(likelihood, AmountLikelihood) else CSEFE
    return family(example_items(), DIM, likelihood, prior)


def example(model: Model, values: Sequence[float] = ()) -> Example:
    """Takes a new model over. The rows' non-zeros are ``values``, or else those of 1, 2 and 3 that it can produce."""
    counts = torch.tensor([1.0, 2.0, 3.0])
    data = example_rows([*_SHORT_ROWS, LONG_ROW], values or counts[value_support(model).check(counts)].tolist())
    as_built = copy.deepcopy(model)
    with torch.no_grad():
        for part in model.modules():
            if isinstance(part, Part):
                part.prepare(data)
    scatter(model, 0.5)
    short, long = (
        next(data.take(rows).batches(0, max_zeros=3)).unpadded()
        for rows in (data.lengths < LONG_ROW, data.lengths == LONG_ROW)
    )
    return Example(model, as_built, data, short, long)


def example_rows(lengths: Sequence[int], values: Sequence[float]) -> Dataset:
    """Rows of these lengths. The short ones share the first ten items."""
    rng, matrix = np.random.default_rng(0), np.zeros((len(lengths), ITEMS))
    for row, length in zip(matrix, lengths, strict=True):
        row[rng.choice(max(length, 10), length, replace=False)] = rng.choice(values, length)
    return Dataset.from_sparse(matrix)


@torch.no_grad()
def prior_draw(model: Model) -> dict[str, Tensor]:
    """A value for each global latent, the same each time. Latent tables are the model's own."""
    names = inspect_sites(model).latents
    if not names:
        return {}
    with unrecorded():
        nodes: Any = poutine.trace(model).get_trace(model.probe()).nodes
    tables = {name: model.get_parameter(name).detach() for name in model.latent_tables}
    return {name: nodes[name]["value"] for name in names} | tables


def pinned(model: Model) -> Model:
    """The model with its global latents held at ``prior_draw``, so that its parts can be called like any others."""
    if not inspect_sites(model).calls_pyro:
        return model
    values = prior_draw(model)
    attributes: dict[str, Any] = {name: values[name] for name in latent_attributes(model) if name in values}
    attributes["latent_vectors"] = False
    attributes |= {f"{name.removesuffix('.table')}.latent": False for name in per_item_modules(model)}
    fixed = replaced(model, attributes)
    vars(fixed.prior)["forward"] = Given(values)(fixed.prior.forward)
    return fixed


@torch.no_grad()
def scatter(module: nn.Module, spread: float) -> None:
    """Moves every learned weight, since a last layer that starts at zero hides all that comes before it."""
    for parameter in learned(module).values():
        parameter.add_(torch.randn_like(parameter), alpha=spread)


def learned(module: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that training would change, by name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
