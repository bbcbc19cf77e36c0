"""The data sets, their splits, and the paper's settings for each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import csefe_pyro as cs
from experiments.recipes import birds, journey, movielens

SEEDS = 5
_RATINGS = {"likelihood": "binomial", "trials": 3}


@dataclass(frozen=True)
class Task:
    """One split of one data set."""

    name: str
    seed: int
    train: cs.Dataset
    valid: cs.Dataset
    test: cs.Dataset
    genres: np.ndarray | None = None
    quick: bool = False

    @property
    def paper(self) -> dict[str, Any]:
        """The options of ``cs.fit`` that give the paper's model."""
        return {"preset": "paper", **(_RATINGS if self.name == "movielens" else {})}

    @property
    def overdispersed(self) -> str:
        return "beta-binomial" if self.name == "movielens" else "negative-binomial"

    @property
    def dims(self) -> tuple[int, ...]:
        return (50,) if self.quick else (10, 50) if self.name == "movielens" else (50, 100)

    @property
    def betas(self) -> tuple[float, ...]:
        betas = (20, 50, 100, math.inf) if self.name == "movielens" else (2, 5, 10, math.inf)
        return betas[:1] if self.quick else betas


def load(name: str, seed: int, path: Path | None, quick: bool = False) -> Task:
    """A data set from its recipe, split in the paper's proportions. ``quick`` takes a few built-in trips instead."""
    if quick:
        return Task(name, seed, *cs.trips().take(range(0, 20_000, 50)).split(0.2, 0.2, seed), quick=True)
    if name == "journey":
        return Task(name, seed, *journey.load(path).split(0.09, 0.05, seed))
    assert path is not None
    if name == "birds":
        return Task(name, seed, *birds.load(path).split(0.07, 0.26, seed, by="plot"))
    data = movielens.load(path)
    return Task(name, seed, *data.split(0.09, 0.10, seed), genres=movielens.genres(path, data.items))
