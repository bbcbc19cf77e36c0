"""Sets the scales of the default priors from the data.

The evidence is highest where a table's prior pulls it in as hard as it has effective parameters (MacKay 1992). Their
number is how much harder the training rows pull the table outward than as many held-out rows do (Stein 1981). Unlike a
count from the curvature, that holds for a pseudo-likelihood, for rows that repeat, and short of the optimum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.inference.distributed import Team
from csefe_pyro.model.base import Model
from csefe_pyro.model.parts import Tuned

# A pull is measured by stretching the tables by this share.
_STRETCH = 0.02
_LOOSEST, _TIGHTEST = 0.05, 1e4
_MOST_LOOSER, _MOST_TIGHTER = 0.5, 4.0
# The scales are first set after so many steps, and then each time that the steps have grown by this factor.
_FIRST_STEPS, _GROWTH = 30, 1.6
MOST_BATCHES = 2
"""Of each question, on each side. More rows than these hold leave the priors little to do."""


def is_due(epoch: int, steps: int) -> bool:
    """Whether to set the scales after an epoch of so many steps. It is never done twice in a row."""
    due = math.ceil(_FIRST_STEPS / steps)
    while due < epoch:
        due = max(due + 2, math.ceil(due * _GROWTH))
    return due == epoch


@torch.no_grad()
def rescale(
    model: Model, score: Callable[[Batch], Tensor], train: Sequence[Batch], valid: Sequence[Batch], team: Team
) -> None:
    """Moves each ``tightness`` of a model to within a standard error of its best value, or at least toward that.

    :param score: gives the (lines,) log-likelihoods of a batch.
    :param train: some batches of each question. Each, and each of ``valid``, stands for all the training rows.
    """
    tuned, probe, factors = model.tuned_priors(), model.probe(), []
    for question in dict.fromkeys(each.question for each in tuned):
        sides = [[replace(each, amounts=()) for each in side if each.question == question] for side in (train, valid)]
        if not all(sides):
            continue

        def measured(sides: list[list[Batch]] = sides) -> list[Tensor]:
            with torch.enable_grad():  # A table with no gradient has no prior.
                prior = model.log_prior(replace(probe, question=sides[0][0].question)).detach().double()
            return [prior, *(torch.cat([score(b) * (b.scale * b.share / len(side)) for b in side]) for side in sides)]

        before = measured()
        for each in (each for each in tuned if each.question == question):
            with _stretched(each):
                prior, seen, unseen = ((now - was) / _STRETCH for now, was in zip(measured(), before, strict=True))
            error = sum((side - side.mean()).square().sum() for side in (seen, unseen)) ** 0.5
            factors.append((each, torch.stack([seen.sum() - unseen.sum(), error]) / -prior))
    for (question, tightness, *_), found in factors:
        factor, error = (total / team.size for total in team.total(*found.nan_to_num(1, 1, 1).tolist()))
        factor = min(max(1.0, factor - error), factor + error)
        # A change that is too free makes parts of rows forget what finished rows taught.
        loosest = 1.0 if question == Question.PART else _LOOSEST
        # With many rows of few items the error is larger than the prior's whole pull, and little is learned.
        step = min(_MOST_TIGHTER, max(_MOST_LOOSER, factor)) ** (1 / (1 + error**4))
        tightness.mul_(step).clamp_(loosest, _TIGHTEST)


@contextmanager
def _stretched(tuned: Tuned) -> Iterator[None]:
    kept = [table.clone() for table in tuned.tables]
    torch._foreach_add_(tuned.tables, tuned.values, alpha=_STRETCH)
    try:
        yield
    finally:
        torch._foreach_copy_(tuned.tables, kept)
