"""The weighted-likelihood bootstrap (Newton and Raftery 1994): the model is fitted again with random weights.

It holds for a pseudo-likelihood, and it needs nothing of a part but that it can be trained. Each refit also has its
priors moved at random (Oliver, He and Reynolds 1996). Otherwise all would agree wherever the rows say little.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.privacy import holders
from csefe_pyro.data.splitting import first_copies
from csefe_pyro.errors import InputError
from csefe_pyro.inference.isolation import derive_seed, repeatable
from csefe_pyro.inference.posterior import Refits, Values
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.refresh import EarlierRows, prior_slopes
from csefe_pyro.inference.training import TrainerOf
from csefe_pyro.model.base import Model
from csefe_pyro.model.per_item import per_item_modules

DRAWS = 20
# A refit starts from the estimates. It takes this share of the steps that those took, and no fewer than so many.
_SHARE, _FEWEST_STEPS = 0.3, 70
# Its learning rate falls to zero from this multiple of the fit's. The other questions take this share of that, since
# they have few steps in which to average out its noise.
_RATE, _OF_QUESTIONS = 1.5, 0.5
# A prior's centre moves by so many of its own spreads. One would do if the truth were normal and the model had no
# misfit. This was chosen for coverage in simulations.
_MOVE = 2.5
_TIME_BLOCKS = 24


def draws_wanted(uncertainty: bool | int) -> int:
    """The number of refits that a value of ``uncertainty=`` asks for."""
    if isinstance(uncertainty, bool | np.bool_):
        return DRAWS * bool(uncertainty)
    if not isinstance(uncertainty, int | np.integer) or uncertainty < 2:
        raise InputError(f"`uncertainty=` is True, False or a number of refits from 2 up, not {uncertainty!r}.")
    return int(uncertainty)


def random_weights(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """(rows,), of mean 1: an exponential weight for each independent unit, times one for each block of time.

    The unit is the row's owner, or else the row with its copies. Rows of one week share its prices and its weather.
    """
    holder = holders(data.facts, len(data))
    units = [np.where(holder < len(data), first_copies(data.matrix), holder)]
    if (time := data.facts.time) is not None and np.isfinite(time).any():
        days = np.floor(time) - np.floor(np.nanmin(time))
        units.append(days * _TIME_BLOCKS // (np.nanmax(days) + 1))
    else:
        units += [each.lines for each in data.facts.cell_features.values() if 2 * each.table.shape[0] < len(data)][:1]
    codes = [pd.factorize(each, use_na_sentinel=False)[0] for each in units]
    weights = np.prod([rng.exponential(size=each.max() + 1)[each] for each in codes], 0)
    return weights / weights.mean()


def refit(record: Record, data: Dataset, count: int, trainer_of: TrainerOf) -> Iterator[None]:
    """Adds to a record's refits until it has so many, and yields after each. The point estimates stay as they are.

    In a refresh, each goes on from a draw of the earlier posterior, which stands for the earlier rows.
    """
    if not isinstance(refits := record.posterior or Refits(derive_seed(record.settings.seed)), Refits):
        return
    if not any(each.requires_grad for each in record.model.parameters()):
        raise InputError("`uncertainty=True` needs parameters to be uncertain of, and this model's are all frozen.")
    if refits.count >= count:
        return
    settings = replace(record.settings, learning_rate=_RATE * record.settings.learning_rate)
    own = replace(record, settings=settings, epochs=[], notes=[], draws=None, posterior=None)
    trainer, earlier_rows = trainer_of(own, data, rates=_rates(record.model)), record.model.earlier_rows
    steps = max(_SHARE * record.best_steps, _FEWEST_STEPS)
    kept, estimates = deepcopy(trainer.modules.state_dict()), dict(record.model.named_parameters())
    for number in range(refits.count, count):
        seed = derive_seed(refits.seed, number)
        weights = random_weights(data, np.random.default_rng(seed))
        try:
            if record.origin is None:
                record.model.earlier_rows = _moved_priors(own, seed)
                _follow_counts(record.model, data, weights)
            else:
                _start_at_earlier_draw(own, data, *record.origin, number)
            trainer.start_anew(seed, weights)
            trainer.run_steps(steps, falling=True)
            found = _values(own)
        finally:
            trainer.modules.load_state_dict(kept)
            record.model.earlier_rows = earlier_rows
        refits.add(estimates, found)
        record.posterior = refits
        yield


def _rates(model: Model) -> dict[Tensor, float]:
    """The scales of the priors stay as they are. Random weights would pass for signal, and widen them."""
    scales = [each for part in model.modules() if getattr(part, "is_scale", False) for each in part.parameters()]
    return dict.fromkeys(model.questions.parameters() if model.questions else (), _OF_QUESTIONS) | dict.fromkeys(
        scales, 0.0
    )


def _moved_priors(record: Record, seed: int) -> Callable[[Model], Tensor] | None:
    """What a random move of the prior of each ``PerItem`` table adds to the log prior. A vector moves as far as a
    number does."""
    model = record.point_model()
    parts = {name: part for name, part in per_item_modules(model).items() if part.is_estimated}
    tables = {name: part.table.detach() for name, part in parts.items()}
    if not tables:
        return None
    with repeatable(seed):
        noise = {name: torch.randn_like(each) for name, each in tables.items()}
    here, there = (prior_slopes(model, {n: each + step * noise[n] for n, each in tables.items()}) for step in (0, 0.01))
    slopes = {}
    for name, each in noise.items():
        precision = ((here[name] - there[name]) / 0.01 * each).mean().clamp(min=0)
        slopes[name] = each * (_MOVE * parts[name].doubt) * precision.sqrt()
    return lambda at: torch.stack([(attrgetter(name)(at) * each).sum() for name, each in slopes.items()]).sum()


@torch.no_grad()
def _follow_counts(model: Model, data: Dataset, weights: np.ndarray) -> None:
    """The weights change a rare item's count by more than a refit's few steps could move its intercepts."""
    plain, weighted = (
        np.bincount(data.entries, each, len(model.items)) + 0.5 for each in (None, weights.repeat(data.lengths))
    )
    for table in (each for each in model.log_shares() if each.requires_grad):
        table += torch.from_numpy(np.log(weighted / plain)).to(table)


def _values(record: Record) -> Values:
    """Of all that was trained. A global latent has the mean of its guide's draws."""
    learned = {name: each.detach().clone() for name, each in record.model.named_parameters() if each.requires_grad}
    return learned | dict(next(iter(record.as_trained().centre.draws), {}))


@torch.no_grad()
def _start_at_earlier_draw(record: Record, data: Dataset, old: Record, share: float, number: int) -> None:
    draws, parameters = old.ensemble().spread.draws, dict(record.model.named_parameters())
    for name, value in draws[number % len(draws)].items():
        if name in parameters and parameters[name].requires_grad:
            (parameters[name][: len(value)] if value.dim() else parameters[name]).copy_(value)
    record.model.earlier_rows = EarlierRows(record, data, old, share)
