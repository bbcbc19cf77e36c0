"""The last stage of a causes fit: SVI on random parts of rows, with the model of whole rows held fixed."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyro
from pyro.infer import SVI
from torch import nn

from csefe_pyro.batching.batch import Batch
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
from csefe_pyro.model.substitution import replaced

_STEPS, _CALIBRATION_STEPS = 240, 100
_LEARNING_RATE, _CALIBRATION_RATE = 0.03, 0.06
_FEWEST_TO_CALIBRATE = 50


def train_open_rows(model: Model, train: Dataset, valid: Dataset | None, settings: Settings, steps_so_far: int) -> None:
    """Trains ``model.open_rows`` in place, for no more steps than the model itself took. Its calibration is fitted
    to the validation rows, if there are enough."""
    opening = model.open_rows
    opening.restart(train)
    learned = dict(opening.named_parameters())
    calibration = {"calibration": learned.pop("calibration")}
    stages = [(learned, train, min(_STEPS, steps_so_far), _LEARNING_RATE)]
    if valid is not None and (valid.lengths > 1).sum() >= _FEWEST_TO_CALIBRATE:
        stages.append((calibration, valid, min(_CALIBRATION_STEPS, steps_so_far), _CALIBRATION_RATE))
    for parameters, data, steps, rate in stages:
        parts = opening.parts(model, data, steps, settings.max_zeros, derive_seed(settings.seed, len(data)))
        _train(model, parameters, parts, steps, rate)
    opening.trained.fill_(True)


def _train(
    model: Model, parameters: dict[str, nn.Parameter], batches: Iterable[Batch], steps: int, rate: float
) -> None:
    learning = {name: nn.Parameter(parameter.data) for name, parameter in parameters.items()}
    closed = replaced(model, {name: parameter.detach() for name, parameter in model.named_parameters()})
    program = partial(replaced(model.open_rows, learning).program, closed)
    optim, mean = Adam(rate), RunningMean(steps)
    svi = SVI(program, lambda batch: None, optim, ELBO(particles=1, baseline="none"))
    mean.begin([parameter.data for parameter in learning.values()], 0)
    for step, batch in enumerate(batches):
        optim.learning_rate = rate * min(1, (step + 1) / 5, 2 * (1 - step / steps))
        with PYRO_LOCK, pyro.get_param_store().scope(), unvalidated():
            if not np.isfinite(loss := svi.step(batch)):
                raise TrainingError(f"The loss on open rows became {loss} in step {step + 1}.")
        mean.after(step)
    mean.end()
