"""What follows the last epoch: the held-out rows, and a posterior."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import sketch
from csefe_pyro.data.support import Support
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.posterior.laplace import laplace
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.training import Trainer

# Training on all rows takes this share of the steps to the best epoch, at this share of the learning rate.
_LAST_STEPS, _LAST_RATE = 0.25, 0.5
# A model that a user's own loop trained on finished rows learns the other questions in so many steps.
_OPEN_STEPS = 100


class Parts(NamedTuple):
    """The rows of a fit, on its model's items."""

    train: Dataset
    valid: Dataset | None
    whole: Dataset
    """What it learns from in the end: the training rows, and any that the library itself held out."""


def finish(
    record: Record,
    rows: Parts,
    uncertainty: bool,
    trainer: Trainer | None = None,
    before_posterior: Callable[[], object] = lambda: None,
) -> None:
    """Runs the stages that a record lacks. Each leaves its result there as it ends, so a failure costs that alone."""
    train, _, whole = rows
    if record.support is None:
        record.finished = False
        count(record, train)
    record.model.recognise(whole if record.rows >= _earlier_rows(record) + len(whole) else train)
    if not record.finished:
        last = whole is not train and record.rows < _earlier_rows(record) + len(whole)
        if last:
            _learn_from_held_out(record, rows, trainer)
        conclude(record, whole if last else train)
    model = record.model
    if model.questions and model.intercept.requires_grad and not model.answers_open_rows:
        # Its own loop gave it finished rows alone. The other questions leave what it learned from those as it is.
        model.renew_questions(train)
        _train_on(record, train, _OPEN_STEPS, questions=model.questions.learned)
    if uncertainty and record.gaussian is None:
        before_posterior()
        record.gaussian = laplace(record.as_trained(), whole if record.rows >= len(whole) else train, record.settings)
    record.finished = True


def _learn_from_held_out(record: Record, rows: Parts, trainer: Trainer | None) -> None:
    """Training goes on over all rows alike, for a share of the epochs that it took."""
    (_, valid, whole), model = rows, record.model
    assert valid is not None
    before = deepcopy(model.state_dict())
    try:
        model.recount(whole if record.earlier is None else valid, add=record.earlier is not None)
        _train_on(record, whole, _LAST_STEPS * record.best_steps, _LAST_RATE, trainer)
    except BaseException:
        model.load_state_dict(before)
        raise
    record.draws = None
    count(record, whole)


def _train_on(
    record: Record, data: Dataset, steps: float, rate: float = 1.0, earlier: Trainer | None = None, **batching: Any
) -> None:
    """For about so many steps and at least an epoch, at this share of the learning rate, with no validation."""
    settings = replace(record.settings, learning_rate=rate * record.settings.learning_rate)
    going_on = replace(record, settings=settings, epochs=[], notes=[], draws=None)
    if earlier is None:
        trainer = Trainer(going_on, data, None, Team(record.model.rho.device), **batching)
    else:
        trainer = earlier.going_on(going_on, data, round(steps), **batching)
    for _ in range(max(1, round(steps / trainer.steps))):
        trainer.run_epoch()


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
