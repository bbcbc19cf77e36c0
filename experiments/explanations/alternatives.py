"""Other ways to keep bystanders from being selected, beside the links' margin."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

import csefe_pyro as cs
from models.theme_caller import ThemeCaller


class RootPrior(cs.Callers):
    """Links under a sparse prior, whose log is minus ``weight`` times the sum of their square roots."""

    def __init__(self, weight: float = 8.0) -> None:
        super().__init__(margin=-math.inf)
        self.weight = weight

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        roots = ((self.seeks.table @ self.offers.table.T + self.salience.table - 1) / 2).exp()
        yield -self.weight * (roots.sum() - roots.trace())


class PairCaller(cs.Caller):
    """Any two items of the context call a target together, and each has half of the credit."""

    def __init__(self, rank: int = 8) -> None:
        super().__init__()
        self.part, self.appeal = cs.PerItem(rank, scale=2.0, around=-1.5), cs.PerItem(rank, scale=2.0, around=-2.0)

    def call_rate(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        return self.rates_by_slot(batch, log_scale).sum(-1)

    def rates_by_slot(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        parts = self.part.of_pools(batch).exp() * (batch.pool_values > 0)[..., None]
        with_others = parts * (parts.sum(1, keepdim=True) - parts).clamp(min=0) / 2
        return pad(batch.dot(self.appeal.of_targets(batch).exp(), with_others), (1, 0))


def _plain() -> cs.Callers:
    return cs.Callers(margin=-math.inf)


VARIANTS: dict[str, Callable[[], dict[str, Any]]] = {
    "The default": dict,
    "No margin": lambda: {"prior": _plain()},
    "No margin, and a sparse prior on the links": lambda: {"prior": RootPrior()},
    "No margin, and themes that call": lambda: {"prior": _plain(), "callers": [ThemeCaller()]},
    "No margin, and pairs that call": lambda: {"prior": _plain(), "callers": [PairCaller()]},
}
"""The options of ``cs.fit`` for each."""
