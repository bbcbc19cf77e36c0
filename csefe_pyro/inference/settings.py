"""The settings of a training run, and the batch sizes that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from csefe_pyro.data.batching import Batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.marginal import shares_draws
from csefe_pyro.inference.objectives import ELBO, ImportanceLoss, MarginalLoss
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.priors import WHOLE_CONTEXT

OBJECTIVES = ("elbo", "importance", "marginal")
# With shared draws, a target costs about as much as one with a context of this size.
SHARED_WIDTH = 8
# For each kind of device: the fewest steps wanted in an epoch, and the most pairs in a batch.
_BUDGETS = {"cpu": (64, 150_000), "cuda": (32, 8_000_000)}
# Above this many items, updating the touched vectors alone is faster than updating them all.
_DENSE_ITEMS = {"cpu": 4_000, "cuda": 500_000}


@dataclass(frozen=True)
class Settings:
    """How to train. ``cs.fit`` documents each field."""

    objective: str = "elbo"
    particles: int | None = None
    baseline: str = "leave-one-out"
    zero_weight: float = 0.1
    max_zeros: int | None = 200
    batch_pairs: int | None = None
    learning_rate: float = 0.02
    epochs: int | None = None
    patience: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(f"The objective is one of {', '.join(OBJECTIVES)}, not {self.objective!r}.")
        for name in ("particles", "max_zeros", "batch_pairs", "epochs", "patience"):
            value = getattr(self, name)
            if value is not None and (value < 1 or value % 1):
                raise InputError(f"--{name.replace('_', '-')} must be a whole number from 1 up, not {value}.")
        for name in ("zero_weight", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {getattr(self, name)}.")

    def loss(self, model: CSEFE) -> Any:
        """The objective, as a loss for ``SVI``."""
        particles = {} if self.particles is None else {"particles": self.particles}
        if self.objective == "marginal":
            return MarginalLoss(**particles)
        if self.objective == "importance":
            return ImportanceLoss(**particles)
        if model.prior.support == WHOLE_CONTEXT:
            return ELBO(particles=1, baseline="none")
        return ELBO(**particles, baseline=self.baseline)

    def batcher(self, model: CSEFE, data: Dataset, device: torch.device, may_be_sparse: bool) -> Batcher:
        """Training batches: large enough to hide Pyro's cost a step, and many enough to learn from."""
        linear = self.objective == "marginal" and shares_draws(model)
        min_batches, pairs = (1, self.batch_pairs) if self.batch_pairs else _BUDGETS[device.type]
        return Batcher(
            data.matrix,
            pairs=pairs,
            min_batches=min_batches,
            zero_weight=self.zero_weight,
            max_zeros=self.max_zeros,
            max_width=SHARED_WIDTH if linear else None,
            sparse_updates=may_be_sparse and len(model.items) > _DENSE_ITEMS[device.type],
            device=device,
        )


def answer_batcher(model: CSEFE, data: Dataset, **options: Any) -> Batcher:
    """Batches of a size that suits the marginal estimator, on the model's device."""
    device = model.rho.device
    pairs = 100_000 if device.type == "cpu" else 4_000_000
    width = SHARED_WIDTH if shares_draws(model) else None
    return Batcher(data.matrix, pairs=pairs, max_width=width, device=device, **options)
