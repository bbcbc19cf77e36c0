"""Joint laws over rows of a few items, small enough to list, so that every probability that a fit gives has a truth."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

ITEMS = 16


class Law:
    """The law that a family gives a ``seed``, over the rows that are not empty."""

    def __init__(self, family: str, seed: int, items: int = ITEMS) -> None:
        self.rng, self._bits = np.random.default_rng(seed), 2 ** np.arange(items)
        self.rows = (np.arange(2**items)[:, None] & self._bits > 0).astype(float)
        mass = FAMILIES[family](self.rows, self.rng) * self.rows.any(1)
        self.mass = mass / mass.sum()

    def sample(self, count: int) -> np.ndarray:
        """(count, items)."""
        return self.rows[self.rng.choice(len(self.rows), count, p=self.mass)]

    def closed(self, contexts: np.ndarray) -> np.ndarray:
        """(contexts, items): the probability of each other item, given that the rest of its row is the context."""
        code = (contexts @ self._bits).astype(int)[:, None]
        return self.mass[code | self._bits] / (self.mass[code | self._bits] + self.mass[code])

    def open(self, parts: np.ndarray) -> np.ndarray:
        """(parts, items): the same, given that a random part of a longer row is these items."""
        lengths, codes, found = self.rows.sum(1), np.arange(len(self.rows)), []
        for part, code in zip(parts, (parts @ self._bits).astype(int), strict=True):
            longer = (codes & code == code) & (codes != code)
            weights = self.mass[longer] / special.comb(lengths[longer], part.sum())
            found.append(weights @ self.rows[longer] / weights.sum())
        return np.array(found)

    def effects(self, contexts: np.ndarray) -> np.ndarray:
        """(items, items): the association of each pair over some rows, as ``fit.associations`` defines it."""
        found, own = np.zeros((2, contexts.shape[1], contexts.shape[1])), np.eye(contexts.shape[1], dtype=bool)
        for source, target in zip(*np.nonzero(~own), strict=True):
            rests = contexts * ~(own[source] | own[target])
            rests = rests[rests.any(1)]
            found[:, source, target] = [self.closed(rests + more)[:, target].mean() for more in (0, own[source])]
        effects = np.diff(special.logit(found + own / 2), axis=0)[0]
        return (effects + effects.T) / 2


def _ising(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Items fall into four themes, within which they attract. All pairs interact a little."""
    items = rows.shape[1]
    theme = rng.permutation(items) % 4
    upper = np.triu((theme[:, None] == theme) + rng.normal(0, 0.25, (items, items)), 1)
    return np.exp(rows @ np.linspace(-4.5, -1.5, items) + (rows @ upper * rows).sum(1))


def _classes(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row is of one of five hidden classes, within which the items are independent."""
    logits = np.linspace(-3.5, -1, rows.shape[1]) + rng.normal(0, 1.2, (5, rows.shape[1]))
    return np.exp(rows @ logits.T + special.log_expit(-logits).sum(1)) @ rng.dirichlet(np.full(5, 3.0))


def _cascades(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Items come in an order. Each comes by itself or is set off by two earlier ones, and a third holds it back."""
    mass = np.ones(len(rows))
    for item in range(rows.shape[1]):
        earlier, absent = rng.permutation(item), np.full(len(rows), 1 - rng.uniform(0.03, 0.2))
        for parent in earlier[:2]:
            absent *= 1 - rng.uniform(0.1, 0.5) * rows[:, parent]
        present = (1 - absent) * (1 - 0.7 * rows[:, earlier[2:3]].sum(1))
        mass *= np.where(rows[:, item], present, 1 - present)
    return mass


FAMILIES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "ising": _ising,
    "classes": _classes,
    "cascades": _cascades,
}
