"""What follows the last epoch: the counts of the rows, what the model concludes, open rows, and a posterior."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import sketch
from csefe_pyro.data.support import Support
from csefe_pyro.inference.heap import freed_memory_kept
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.open_rows import train_open_rows
from csefe_pyro.inference.posterior.laplace import laplace
from csefe_pyro.inference.record import Record
from csefe_pyro.model.base import Model


def finish(
    record: Record,
    train: Dataset,
    valid: Dataset | None,
    uncertainty: bool,
    before_posterior: Callable[[], object] = lambda: None,
) -> None:
    """Runs the stages that a record lacks, on rows that are on its model's items.

    Each stage leaves its result in the record as it ends, so a failure costs that stage alone.
    """
    if record.support is None:
        # It was trained elsewhere, perhaps further since its open rows were.
        forget_open_rows(record.model)
        record.finished = False
        count(record, train)
    if not record.finished:
        conclude(record, train)
    model = record.point_model()
    if _learns_open_rows(model) and not model.answers_open_rows:
        steps = sum(epoch.get("steps", math.inf) for epoch in record.epochs) or math.inf
        with torch.enable_grad(), freed_memory_kept():
            train_open_rows(model, train, valid, record.settings, int(min(steps, 2**31)))
    if uncertainty and record.gaussian is None:
        before_posterior()
        record.gaussian = laplace(record.as_trained(), train, record.settings)
    record.finished = True


def count(record: Record, train: Dataset) -> None:
    """Keeps what answers need to know of the training rows."""
    support = Support.of(train) if record.earlier is None else record.earlier.plus(Support.of(train))
    record.support, record.rows, record.sketch = support, support.rows, sketch(train, record.sketch)
    record.training_rows = train if record.earlier is None else None


def conclude(record: Record, train: Dataset) -> None:
    """The quick stage, after which the record answers about whole rows."""
    with repeatable(0):
        record.settle()
        record.point_model().conclude(train, record.counted("Concluding"))


def forget_open_rows(model: Model) -> None:
    """For a model whose weights change, which its open rows would not follow."""
    if _learns_open_rows(model):
        model.open_rows.trained.fill_(False)


def _learns_open_rows(model: Model) -> bool:
    return model.open_rows is not None and model.intercept.requires_grad
