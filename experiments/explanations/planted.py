"""Rows with known causes, and how well a fit's explanations find them."""

from __future__ import annotations

import numpy as np
import pandas as pd

import csefe_pyro as cs

CAUSES: dict[str, tuple[str, dict[str, int]]] = {
    "single caller": ("called", {"caller": 1}),
    "pair": ("needs both", {"first": 1, "second": 1}),
    "pair and inhibitor": ("needs both", {"first": 1, "second": 1, "stopper": -1}),
    "inhibitor": ("inhibited", {"inhibitor": -1}),
    "no cause": ("bystander 0", {}),
    "twins": ("called by twins", {"twin": 1, "other twin": 1}),
}
"""By kind of question: the target, and the sign of each item that bears on it."""
RIVALS = frozenset({"rival", "other rival"})
TRUE_PAIRS = {frozenset({target, item}) for target, causes in CAUSES.values() for item in causes} | {
    RIVALS,
    frozenset({"twin", "other twin"}),
}
_QUESTIONS = 40


def planted(rows: int, bystanders: int, seed: int, uneven: bool = False) -> cs.Dataset:
    """The items of ``CAUSES``, two rivals that never meet, and independent bystanders, four to a row on average.

    With ``uneven``, each row has a size of its own, which scales the rate of everything that comes by itself.
    """
    rng = np.random.default_rng(seed)
    size = rng.gamma(4, 1 / 4, rows) if uneven else np.ones(rows)

    def alone(rate: float) -> np.ndarray:
        return rng.random(rows) < -np.expm1(-rate * size)

    def chance(probability: float) -> np.ndarray:
        return rng.random(rows) < probability

    weights = rng.lognormal(0, 0.5, bystanders)
    held = {f"bystander {at}": alone(rate) for at, rate in enumerate(4 * weights / weights.sum())}
    held |= {name: alone(rng.uniform(0.12, 0.2)) for name in ("caller", "stopper", "inhibitor")}
    held |= {name: alone(rng.uniform(0.25, 0.35)) for name in ("first", "second")}
    twins, rivals, which = alone(0.15), alone(0.35), chance(0.5)
    held |= {"twin": twins & chance(0.95), "other twin": twins & chance(0.95)}
    held |= {"rival": rivals & which, "other rival": rivals & ~which}
    held["called"] = alone(0.03) | held["caller"] & chance(0.6)
    held["needs both"] = alone(0.02) | held["first"] & held["second"] & ~held["stopper"] & chance(0.8)
    held["inhibited"] = alone(0.25) & (~held["inhibitor"] | chance(0.3))
    held["called by twins"] = alone(0.03) | (held["twin"] | held["other twin"]) & chance(0.6)
    table = pd.DataFrame(held)
    return cs.Dataset.from_sparse(table[table.any(axis=1)].to_numpy(float), items=list(table))


def explained(fit: cs.Fit, seed: int) -> pd.DataFrame:
    """By kind of question, over baskets of its causes and two to five bystanders: how often the causes have the largest
    effects with the right signs, and the mean probability that each kind of item is selected."""
    rng, lines = np.random.default_rng(seed), {}
    others = [item for item in fit.model.items if item.startswith("bystander")][1:]
    for kind, (target, causes) in CAUSES.items():
        baskets = [[*causes, *rng.choice(others, rng.integers(2, 6), replace=False)] for _ in range(_QUESTIONS)]
        answer = fit.explain(baskets, target).reset_index()
        sign = answer["item"].map(causes).fillna(0)
        weakest = (answer["effect"] * sign)[sign != 0].groupby(answer["basket"]).min()
        idle = answer[sign == 0]
        lines[kind] = {
            "right": (weakest - idle["effect"].abs().groupby(idle["basket"]).max() > 0).mean() if causes else np.nan,
            "callers": answer["probability"][sign > 0].mean(),
            "weakest caller": answer["probability"][sign > 0].groupby(answer["basket"]).min().mean(),
            "inhibitors": answer["probability"][sign < 0].mean(),
            "bystanders": idle["probability"].mean(),
            "bystanders over 0.1": (idle["probability"] >= 0.1).mean(),
        }
    return pd.DataFrame(lines).T


def rivals_come_first(fit: cs.Fit) -> bool:
    """Whether they head the pairs that repel."""
    return set(fit.pairs(1, repel=True).index[0]) == RIVALS
