"""A posterior over a model's point estimates, and its draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.model.base import Model

Values = Mapping[str, Tensor]
"""By the name of a parameter or of a global latent."""


class Posterior(Protocol):
    """What ``Refits`` shares with the posteriors of earlier versions."""

    @property
    def count(self) -> int:
        """The number of its draws."""

    @property
    def seed(self) -> int:
        """Of the draws of counted tables."""

    def centre(self, estimates: Values) -> dict[str, Tensor] | None:
        """The values for an answer that takes no draws, if others average over them. Otherwise it is None."""

    def draw(self, estimates: Values, number: int) -> dict[str, Tensor]:
        """The values of one draw."""


@dataclass(frozen=True)
class Refits:
    """Each refit is kept as its distance from the point estimates, in half precision. A global latent is kept whole.

    A refit has trained for longer than the estimates did, so the draws are centred on those.
    """

    seed: int
    offsets: list[dict[str, Tensor]] = field(default_factory=list)
    _mean: dict[str, Tensor] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        return len(self.offsets)

    def centre(self, estimates: Values) -> None:
        return None

    def draw(self, estimates: Values, number: int) -> dict[str, Tensor]:
        like = estimates["rho"]
        found = {name: each.to(like) for name, each in self.offsets[number].items()}
        for name in found.keys() & estimates.keys():
            if name not in self._mean:
                self._mean[name] = sum(each[name].to(like) for each in self.offsets) / like.new_tensor(self.count)
            found[name] = found[name] + estimates[name] - self._mean[name].to(like)
        return found

    def add(self, estimates: Values, refitted: Values) -> None:
        """Takes one more."""
        offsets = {name: (each - estimates[name]).half() for name, each in refitted.items() if name in estimates}
        self.offsets.append({name: offsets.get(name, each).detach().clone() for name, each in refitted.items()})
        self._mean.clear()

    def state(self) -> dict[str, Any]:
        """The arguments that make it again."""
        return {"seed": self.seed, "offsets": self.offsets}


@dataclass(frozen=True)
class PosteriorDraws(Sequence[Values]):
    """A posterior's draws, each made when it is asked for, beside draws of any global ``latents`` that it lacks."""

    posterior: Posterior
    model: Model
    latents: Sequence[Values]

    def __len__(self) -> int:
        return self.posterior.count

    def __getitem__(self, number: Any) -> Any:
        number = range(len(self))[number]
        latents = self.latents[number % len(self.latents)] if self.latents else {}
        return {**latents, **self._counted(number), **self.posterior.draw(self._estimates, number)}

    @cached_property
    def _estimates(self) -> dict[str, Tensor]:
        return {name: each.detach() for name, each in self.model.named_parameters()}

    def _counted(self, number: int) -> dict[str, Tensor]:
        """The tables that were counted and not learned. A randomly weighted sum over n rows has a relative variance of
        1 / n, so those need be neither counted again nor kept."""
        rng, tables = np.random.default_rng([self.posterior.seed, number // 2, 1]), {}
        for name, rows in self.model.counted_tables.items():
            variance = 1 / rows.clamp(min=1).float()
            error = torch.from_numpy(rng.standard_normal(rows.shape, np.float32)).to(variance) * variance.sqrt()
            tables[name] = self.model.get_buffer(name) * ((-error if number % 2 else error) - variance / 2).exp()
        return tables
