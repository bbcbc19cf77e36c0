"""The settings of a training run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.supports import WHOLE_CONTEXT
from csefe_pyro.errors import InputError
from csefe_pyro.inference.objectives import ELBO, ImportanceLoss, MarginalLoss, VimcoLoss
from csefe_pyro.model.base import Model

OBJECTIVES = ("elbo", "importance", "vimco", "marginal")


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
        for name in ("particles", "max_zeros", "batch_pairs", "epochs", "patience", "seed"):
            if (value := getattr(self, name)) is None:
                continue
            if not np.issubdtype(type(value), np.number) or value % 1 or (value < 1 and name != "seed"):
                raise InputError(f"`{name}=` must be a whole number{' from 1 up' * (name != 'seed')}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        for name in ("zero_weight", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"`{name}=` must be above 0, not {getattr(self, name)}.")

    def batcher(self, model: Model, data: Dataset, linear: bool = False, **options: Any) -> Batcher:
        """What deals a model's batches. See ``Model.batcher``."""
        own = {name: getattr(self, name) for name in ("zero_weight", "max_zeros", "batch_pairs")}
        return model.batcher(data, linear=linear, **own | options)

    def loss(self, model: Model, capture: bool | None = None) -> Any:
        """The objective, as a loss for ``SVI``."""
        particles = {} if self.particles is None else {"particles": self.particles}
        if self.objective == "marginal":
            return MarginalLoss(**particles, capture=capture)
        if self.objective != "elbo":
            return (VimcoLoss if self.objective == "vimco" else ImportanceLoss)(**particles, capture=capture)
        if model.prior.support == WHOLE_CONTEXT:
            return ELBO(particles=1, baseline="none", capture=capture)
        return ELBO(**particles, baseline=self.baseline, capture=capture)
