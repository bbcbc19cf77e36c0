"""The last stages of a causes fit: SVI on parts of rows, and on rows that show nothing. Whole rows' model is fixed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import pyro
from pyro.infer import SVI
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.tally import Tally
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import TrainingError
from csefe_pyro.inference.averaging import RunningMean
from csefe_pyro.inference.isolation import derive_seed
from csefe_pyro.inference.objectives import ELBO
from csefe_pyro.inference.optimizer import Adam
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.base import Model
from csefe_pyro.model.sites import PYRO_LOCK
from csefe_pyro.model.substitution import Module, replaced

_BETAS = 0.7, 0.85
_CALIBRATION_STEPS, _CALIBRATION_BATCHES, _CALIBRATION_RATE, _FEWEST_TO_CALIBRATE = 80, 8, 0.08, 50
_LAST = "of_long", "calibration"
# For parts of rows, and for rows that show nothing: the learning rate, and bounds on the steps. Within those, the
# first take a step for so many non-zeros, and the second for so many rows.
_OPEN_RATE, _OPEN_STEPS, _NONZEROS_A_STEP = 0.03, (40, 120), 6000
_NEXT_RATE, _NEXT_STEPS, _ROWS_A_STEP = 0.04, (60, 600), 170
_CHEAP_ITEMS = 800
# A batch of the latter has so many rows and sampled zeros, and the shared parameters get so many more steps.
_NEXT_ROWS, _NEXT_ZEROS, _SHARED_STEPS = 256, 1000, 20


def train_open_rows(model: Model, train: Dataset, valid: Dataset | None, settings: Settings, most_steps: int) -> None:
    """Trains ``model.open_rows`` in place. Its calibration is fitted to the validation rows, if there are enough."""
    opening, closed, seed = model.open_rows, _held_fixed(model), derive_seed(settings.seed, len(train))
    opening.restart(train)
    learner = _learning(opening, lambda name, _: name not in _LAST)
    steps = min(most_steps, _steps(model, train.matrix.nnz / _NONZEROS_A_STEP, *_OPEN_STEPS))
    parts = opening.parts(model, train, steps, settings.max_zeros, seed, short=True)
    _train(learner, partial(learner.program, closed), parts, steps, _OPEN_RATE)
    held_out = valid is not None and (valid.lengths > 1).sum() >= _FEWEST_TO_CALIBRATE
    if held_out or train.lengths.max() > opening.long + 1:
        rows = valid if valid is not None and held_out else train
        parts = opening.parts(model, rows, _CALIBRATION_BATCHES, settings.max_zeros, seed)
        _calibrate(opening.around(closed), parts, _LAST if held_out else ("of_long",), most_steps)
    opening.trained.fill_(True)


def train_next_rows(model: Model, train: Dataset, valid: Dataset | None, seed: int, most_steps: int) -> None:
    """The same for ``model.next_rows``.

    An owner's long rows would drown their short ones, and so say too little of a typical next row. So with owners, the
    items' own parameters are fitted with long rows drawn less often, and the shared ones then to all rows alike.
    """
    wrapper, opened, seed = model.next_rows, model.open_rows.around(_held_fixed(model)), derive_seed(seed, len(train))
    steps = min(most_steps, _steps(model, len(train) / _ROWS_A_STEP, *_NEXT_STEPS))
    weights = None if train.facts.owner is None else 1 / (1 + train.lengths)
    wrapper.restart(opened, next(_unshown(model, train, 1, seed, weights)))
    learner = _learning(wrapper, lambda *_: True)
    _train(learner, learner.program(opened), _unshown(model, train, steps, seed, weights), steps, _NEXT_RATE)
    if weights is not None:
        learner = _learning(wrapper, lambda _, value: value.shape[:1] != model.intercept.shape)
        steps = min(steps, _SHARED_STEPS)
        _train(learner, learner.program(opened), _unshown(model, train, steps, seed), steps, _NEXT_RATE)
    if valid is not None and len(valid) >= _FEWEST_TO_CALIBRATE:
        _calibrate(
            wrapper.around(opened), _unshown(model, valid, _CALIBRATION_BATCHES, seed), ("calibration",), most_steps
        )
    wrapper.trained.fill_(True)


def _steps(model: Model, wanted: float, fewest: int, most: int) -> int:
    """A small catalogue makes a step cheap, and so takes up to twice the fewest."""
    return int(np.clip(wanted, fewest * np.clip(_CHEAP_ITEMS / len(model.items), 1, 2), most))


def _held_fixed(model: Model) -> Model:
    fixed = replaced(model, {name: parameter.detach() for name, parameter in model.named_parameters()})
    fixed.earlier_rows = None
    return fixed


def _unshown(model: Model, data: Dataset, steps: int, seed: int, weights: np.ndarray | None = None) -> Iterator[Batch]:
    batcher: Any = model.batcher(data, max_zeros=_NEXT_ZEROS if len(data.items) > 2 * _NEXT_ZEROS else None)
    return batcher.unshown(steps, _NEXT_ROWS, seed, weights)


def _calibrate(opened: Any, batches: Iterable[Batch], names: Iterable[str], most_steps: int) -> None:
    """The parameters of these ``names`` come after the sum of the rates, so a tally of the sums serves every step."""
    wrapper, steps = opened.open_rows, min(_CALIBRATION_STEPS, most_steps)
    learner = replaced(wrapper, {name: nn.Parameter(getattr(wrapper, name).data) for name in names})
    tally = Tally(((batch, opened.rate(batch.contexts)) for batch in batches), int(wrapper.most_shown))
    _train(learner, learner.calibrating, repeat(tally, steps), steps, _CALIBRATION_RATE)


def _learning(wrapper: Module, wanted: Callable[[str, Tensor], bool]) -> Module:
    """A copy of a wrapper that shares its numbers, and in which the parameters that are ``wanted`` have gradients."""
    parameters = wrapper.named_parameters()
    return replaced(wrapper, {name: nn.Parameter(value.data) for name, value in parameters if wanted(name, value)})


def _train(learner: nn.Module, program: Callable[..., None], batches: Iterable[Any], steps: int, rate: float) -> None:
    optim, mean = Adam(rate, _BETAS), RunningMean(steps)
    svi = SVI(program, lambda batch: None, optim, ELBO(particles=1, baseline="none"))
    mean.begin([each.data for each in learner.parameters() if each.requires_grad], 0)
    for step, batch in enumerate(batches):
        optim.learning_rate = rate * min(1, (step + 1) / 5, 2 * (1 - step / steps))
        with PYRO_LOCK, pyro.get_param_store().scope(), unvalidated():
            if not np.isfinite(loss := svi.step(batch)):
                raise TrainingError(f"The loss on open rows became {loss} in step {step + 1}.")
        mean.after(step)
    mean.end()
