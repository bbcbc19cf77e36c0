"""What follows the last epoch: open rows, the held-out rows, rows that show nothing, and a posterior."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import sketch
from csefe_pyro.data.support import Support
from csefe_pyro.inference import refresh
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.fine_tuning import train_next_rows, train_open_rows
from csefe_pyro.inference.heap import freed_memory_kept
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.posterior.laplace import laplace
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.training import Trainer
from csefe_pyro.model.base import Model

# A pass over all rows takes this share of the learning rate. The held-out ones say little that the others did not.
_LAST_SHARE = 0.08


class Parts(NamedTuple):
    """The rows of a fit, on its model's items."""

    train: Dataset
    valid: Dataset | None
    whole: Dataset
    """What it learns from in the end: the training rows, and any that the library itself held out."""


def finish(
    record: Record, rows: Parts, uncertainty: bool, before_posterior: Callable[[], object] = lambda: None
) -> None:
    """Runs the stages that a record lacks. Each leaves its result there as it ends, so a failure costs that alone."""
    train, valid, whole = rows
    if record.support is None:
        # It was trained elsewhere, perhaps further since its open rows were.
        forget_open_rows(record.model)
        record.finished = False
        count(record, train)
    record.model.recognise(whole if record.rows >= _earlier_rows(record) + len(whole) else train)
    if not record.finished:
        conclude(record, train)
    steps = int(min(2**31, sum(epoch.get("steps", math.inf) for epoch in record.epochs) or math.inf))
    with torch.enable_grad(), freed_memory_kept():
        if _learns_open_rows(model := record.point_model()) and not model.answers_open_rows:
            train_open_rows(model, train, valid, record.settings, steps)
        if whole is not train and not record.finished and record.rows < _earlier_rows(record) + len(whole):
            _learn_from_held_out(record, rows)
        if _learns_open_rows(model := record.point_model()) and model.next_rows and not model.next_rows.trained:
            train_next_rows(model, whole, valid if whole is train else None, record.settings.seed, steps)
    if uncertainty and record.gaussian is None:
        before_posterior()
        record.gaussian = laplace(record.as_trained(), whole if record.rows >= len(whole) else train, record.settings)
    record.finished = True


def _learn_from_held_out(record: Record, rows: Parts) -> None:
    """It follows the calibration of open rows, which needs them unseen. Where they are the newest rows, they say what
    has changed, and add to the model as in a refresh. Otherwise all rows get one more gentle epoch."""
    (train, valid, whole), model, settings = rows, record.model, record.settings
    assert valid is not None
    newest = train.facts.time is not None and np.all(valid.facts.time > np.nanmax(train.facts.time, initial=-np.inf))
    settings = replace(settings, epochs=1, learning_rate=_LAST_SHARE * settings.learning_rate)
    before, earlier_rows = deepcopy(model.state_dict()), model.earlier_rows
    try:
        model.recount(whole if record.earlier is None else valid, add=record.earlier is not None)
        if newest:
            settings = replace(record.settings, epochs=refresh.epochs(record, valid))
            model.earlier_rows = refresh.EarlierRows(record, valid, record, 1.0)
        going_on = replace(record, settings=settings, epochs=[], notes=[], draws=None)
        trainer = Trainer(going_on, valid if newest else whole, None, Team(model.rho.device))
        while not trainer.finished:
            trainer.run_epoch()
    except BaseException:
        model.load_state_dict(before)
        raise
    finally:
        model.earlier_rows = earlier_rows
    record.draws = None
    count(record, whole)
    conclude(record, whole)


def _earlier_rows(record: Record) -> int:
    return 0 if record.earlier is None else record.earlier.rows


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
        for wrapper in filter(None, [model.open_rows, model.next_rows]):
            wrapper.trained.fill_(False)


def _learns_open_rows(model: Model) -> bool:
    return model.open_rows is not None and model.intercept.requires_grad
