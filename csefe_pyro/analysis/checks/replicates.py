"""Values drawn from a model as the data would show them: with the training zero weight undone."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.distributions.values import log_absent
from csefe_pyro.model.calls import Calls
from csefe_pyro.model.conditional import Conditional

_MOST_ROUNDS = 400
FEWEST_CANDIDATES = 64
"""Selections are resampled from at least this many draws."""


def replicate(conditional: Conditional, zero_weight: float, draws: int) -> Tensor:
    """(draws, targets): values that have not seen the observed ones, each from a selection of its own."""
    if isinstance(conditional, Calls):
        chance = (conditional.presence_logit() + math.log(zero_weight)).sigmoid()
        amounts = conditional.value(conditional.prior.sample((draws,))).sample()
        return amounts * (torch.rand_like(amounts) < chance)
    # Undoing the weight multiplies the mass of every non-zero by it, and what is left reweights the selections.
    candidates = conditional.prior.sample((max(draws, FEWEST_CANDIDATES),))
    log_left = _undone(conditional.value(candidates), conditional.batch.value, zero_weight)[0]
    return given_selections(conditional, resampled(candidates, log_left, draws), zero_weight)


def given_selections(conditional: Conditional, selections: Tensor, zero_weight: float) -> Tensor:
    """(draws, targets): values for (draws, targets, width) selections of the pooled model."""
    values = conditional.value(selections)
    chance = _undone(values, conditional.batch.value, zero_weight)[1]
    found, wanted = torch.zeros_like(chance), torch.rand_like(chance) < chance
    for _ in range(_MOST_ROUNDS):
        if not wanted.any():
            break
        found = torch.where(wanted, values.sample().to(found), found)
        wanted &= found == 0
    return found


def resampled(selections: Tensor, log_weights: Tensor, draws: int) -> Tensor:
    """(draws, targets, width), from (n, targets, width) selections with (n, targets) weights."""
    chosen = torch.multinomial(log_weights.softmax(0).T, draws, replacement=True).T
    return selections.gather(0, chosen[..., None].expand(-1, -1, selections.shape[-1]))


def _undone(values: Any, like: Tensor, zero_weight: float) -> tuple[Tensor, Tensor]:
    """(draws, targets): ``log(P(0) + zero_weight * P(present))``, and the true probability of presence."""
    log_zero = log_absent(values, like)
    logit = (-log_zero.expm1()).clamp(min=1e-37).log() - log_zero + math.log(zero_weight)
    return log_zero - logsigmoid(-logit), logit.sigmoid()
