"""A simulated shop whose elasticities are known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

_SEASONAL_LIFT, _SEASONAL_CUT = 1.0, 0.3


@dataclass(frozen=True)
class Shop:
    """Each item comes by itself at a rate that follows its weekly price and the size of the trip.

    The first ``pairs`` items are callers, which bring the next ``pairs`` items along. The price of the last item never
    moves. The last ``seasonal`` items before it sell more in summer, and are cheaper then.
    """

    items: int = 60
    rows: int = 30_000
    weeks: int = 104
    pairs: int = 4
    seasonal: int = 0
    mean_elasticity: float = -1.5
    spread: float = 0.6
    seed: int = 0

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The sales lines, with the price ``paid`` after a discount of the line's own, and the shelf's prices."""
        rng = np.random.default_rng([self.seed, 1])
        summer = -np.cos(2 * np.pi * np.arange(self.weeks) / 52.18)[:, None] * self.is_seasonal / 2
        logs = rng.normal(0, 0.2, (self.weeks, self.items)) - 2 * _SEASONAL_CUT * summer
        logs[:, -1] = 0
        week = np.sort(rng.integers(self.weeks, size=self.rows))
        chances = self._chances(logs[week], rng.gamma(4, 0.25, (self.rows, 1)) * np.exp(_SEASONAL_LIFT * summer[week]))
        held = rng.random(chances.shape) < chances
        brought = held[:, : self.pairs] & (rng.random((self.rows, self.pairs)) < 0.6)
        held[:, self.pairs : 2 * self.pairs] |= brought
        row, item = np.nonzero(held)
        prices = np.exp(logs) * rng.uniform(1, 5, self.items)
        sales = pd.DataFrame({"row": row, "item": item, "week": week[row]}).assign(
            date=pd.Timestamp("2022-01-03") + pd.to_timedelta(7 * week + rng.integers(7, size=self.rows), "D")[row],
            paid=prices[week[row], item] * rng.choice([1, 0.9, 0.7], len(row), p=[0.6, 0.2, 0.2]),
        )
        return sales, pd.DataFrame(prices).rename_axis(index="week", columns="item").stack().rename(
            "price"
        ).reset_index()

    @property
    def is_seasonal(self) -> np.ndarray:
        """(items,)."""
        return np.isin(np.arange(self.items), self.items - 2 - np.arange(self.seasonal))

    def elasticities(self) -> pd.Series:
        """By ``item`` whose price moves and ``other``: the true elasticity of presence, at the usual prices."""
        size = np.random.default_rng(0).gamma(4, 0.25, (2000, 1))

        def log_shares(logs: np.ndarray) -> np.ndarray:
            chances = self._chances(logs, size)
            called = chances[:, self.pairs : 2 * self.pairs]
            called += (1 - called) * 0.6 * chances[:, : self.pairs]
            return np.log(chances.mean(0))

        slopes = [(log_shares(step) - log_shares(-step)) / 0.02 for step in 0.01 * np.eye(self.items)[:-1]]
        return pd.DataFrame(slopes).rename_axis(index="item", columns="other").stack()

    def _chances(self, log_prices: np.ndarray, size: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 0])
        rates = np.exp(rng.uniform(np.log(0.02), np.log(0.15), self.items))
        rates[: self.pairs], rates[self.pairs : 2 * self.pairs] = 0.08, 0.04
        sensitivities = rng.normal(self.mean_elasticity, self.spread, self.items)
        return -np.expm1(-size * rates * np.exp(sensitivities * log_prices))
