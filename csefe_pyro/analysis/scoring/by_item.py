"""How well probabilities tell the rows that hold an item from those that do not."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import completion
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble

Chances = Callable[[np.ndarray], np.ndarray]
"""Takes (n,) items, and gives their (rows, n) probabilities, with NaN for a cell that has none."""
_CELLS = 10_000_000
_LEAST_CHANCE = 1e-12


def item_scores(chances: Chances, rows: Rows) -> pd.DataFrame:
    """For each item: ``auc``, ``tjur``, the mean ``log_likelihood``, the ``rows`` scored and the ``support``.

    Tjur's R² is the mean probability where the item is present, less that where it is absent. It and the AUC are
    missing for an item that is in no row, or in all. A cell that was not looked for does not count.
    """
    lines, by_item = list[tuple[float, ...]](), rows.matrix.tocsc()
    for items in np.array_split(np.arange(rows.items), min(rows.items, -(-len(rows) * rows.items // _CELLS))):
        found = chances(items)
        if (unobserved := rows.unobserved(np.arange(len(rows))[:, None], items)) is not None:
            found = np.where(unobserved, np.nan, found)
        lines += map(_of_item, np.ascontiguousarray(found.T), by_item[:, items].T.toarray() > 0)
    return pd.DataFrame(lines, columns=["auc", "tjur", "log_likelihood", "support", "rows"])


def given_the_rest(ensemble: Ensemble, rows: Rows, items: np.ndarray) -> np.ndarray:
    """(rows, n): the probability of each of some items given the rest of its row, or NaN if there is no rest."""
    found, cut = np.full((len(rows), len(items)), np.nan), Cut(None, items)
    for group in completion.in_groups(ensemble, rows, np.flatnonzero(rows.lengths), cut):
        lines = completion.oddities(ensemble, rows, group, cut)
        found[lines["row"], np.searchsorted(items, lines["item"])] = lines["probability"]
    return found


def _of_item(chance: np.ndarray, present: np.ndarray) -> tuple[float, float, float, int, int]:
    known = ~np.isnan(chance)
    held, lacked = chance[known & present], np.sort(chance[known & ~present])
    auc = tjur = log_likelihood = np.nan
    if len(held) and len(lacked):
        # A tie counts as a half.
        beaten = np.searchsorted(lacked, held, "left") + np.searchsorted(lacked, held, "right")
        auc, tjur = beaten.mean() / 2 / len(lacked), held.mean() - lacked.mean()
    if known.any():
        log_likelihood = np.log(np.append(held, 1 - lacked).clip(_LEAST_CHANCE)).mean()
    return auc, tjur, log_likelihood, len(held), int(known.sum())
