"""What follows the last epoch: the held-out rows, and a posterior."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import sketch
from csefe_pyro.data.support import Support
from csefe_pyro.inference.bootstrap import refit
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.explaining import MOST_ITEMS, explained
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.training import Trainer, TrainerOf
from csefe_pyro.notes import is_watched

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


def finish(record: Record, rows: Parts, trainer: Trainer | None = None) -> None:
    """Runs the stages that a record lacks. Each leaves its result there as it ends, so a failure costs that alone.

    :param trainer: the one that ran the epochs, if it is still there.
    """
    model = record.model
    if record.support is None:
        record.finished = False
        count(record, rows.train)
    model.recognise(_learned_from(record, rows))
    if not record.finished and record.posterior is None:
        if _learned_from(record, rows) is not rows.whole:
            _learn_from_held_out(record, rows, _alone if trainer is None else trainer.going_on)
        conclude(record, rows.whole)
    if model.questions and model.intercept.requires_grad and not model.answers_open_rows:
        # Its own loop gave it finished rows alone. The other questions leave what it learned from those as it is.
        model.renew_questions(rows.train)
        _alone(_going_on(record), rows.train, questions=model.questions.learned).run_steps(_OPEN_STEPS)
    _explain(record, _learned_from(record, rows))
    record.finished = True


def add_refits(
    record: Record,
    rows: Parts,
    refits: int,
    trainer: Trainer | None = None,
    save: Callable[[], object] = lambda: None,
    progress: bool = True,
) -> None:
    """Brings a record up to so many ``refits``. It calls ``save`` before the first, and after each."""
    if refits > record.refits:
        record.finished = False
        save()
        each = refit(record, _learned_from(record, rows), refits, _alone if trainer is None else trainer.anew)
        for _ in tqdm(each, "refits", refits, False, initial=record.refits, disable=not (progress and is_watched())):
            save()
    record.finished = True


def _alone(record: Record, data: Dataset, **options: Any) -> Trainer:
    return Trainer(record, data, None, Team(record.model.rho.device), **options)


def _learned_from(record: Record, rows: Parts) -> Dataset:
    return rows.train if record.rows < _earlier_rows(record) + len(rows.whole) else rows.whole


def _learn_from_held_out(record: Record, rows: Parts, trainer_of: TrainerOf) -> None:
    """Training goes on over all rows alike, for a share of the epochs that it took."""
    (_, valid, whole), model = rows, record.model
    assert valid is not None
    before = deepcopy(model.state_dict())
    try:
        model.recount(whole if record.earlier is None else valid, add=record.earlier is not None)
        trainer_of(_going_on(record, _LAST_RATE), whole).run_steps(
            max(model.fewest_last_steps, _LAST_STEPS * record.best_steps)
        )
    except BaseException:
        model.load_state_dict(before)
        raise
    record.draws = None
    count(record, whole)


def _explain(record: Record, data: Dataset) -> None:
    """For the test of a pair given the rows' facts. A refresh adds to what the earlier rows gave."""
    support, earlier = record.counted("Explaining"), record.earlier and record.earlier.explained
    if support.explained is not None or not (record.model.of_presence and any(t.roles for t in record.model.terms)):
        return
    if earlier is None and support.rows == len(data):
        found = explained(record.ensemble().centre, data, np.sort(record.commonest_first()[:MOST_ITEMS]))
    elif earlier is not None:
        found = explained(record.ensemble().centre, data, earlier.items)
        found = found._replace(pairs=found.pairs + earlier.pairs)
    else:
        return
    record.support = replace(support, explained=found)


def _going_on(record: Record, rate: float = 1.0) -> Record:
    """The same model and guide with no history, at this share of the learning rate."""
    settings = replace(record.settings, learning_rate=rate * record.settings.learning_rate)
    return replace(record, settings=settings, epochs=[], notes=[], draws=None)


def _earlier_rows(record: Record) -> int:
    return 0 if record.earlier is None else record.earlier.rows


def count(record: Record, train: Dataset) -> None:
    """Keeps what answers need to know of the training rows."""
    support = Support.of(train, pairs=record.model.of_presence)
    support = support if record.earlier is None else record.earlier.plus(support)
    record.support, record.rows, record.sketch = support, support.rows, sketch(train, record.sketch)
    record.training_rows = train if record.earlier is None else None


def conclude(record: Record, train: Dataset) -> None:
    """The quick stage, after which the record answers about whole rows."""
    with repeatable(0):
        record.settle()
        record.point_model().conclude(train, record.counted("Concluding"))
