"""Each protocol trains on a benchmark's training part, through the public interface, and scores its test part."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro as cs
from experiments.published import files

Figures = dict[str, float]
Train = Callable[..., cs.Fit]
"""``cs.fit`` with a seed."""


def top_items(folder: Path, name: str, train: Train) -> Figures:
    """A row's training items are its context, and its test items are looked for in the top 20 of the others."""
    shown, hidden = files.baskets(folder, name)
    data = cs.Dataset.from_frame(shown)
    fit = train(data)
    closed, opened = (ranked(fit.complete(data, 20, open=open).index, hidden, 20) for open in (False, True))
    return closed | {f"open_{measure}": figure for measure, figure in opened.items()}


def hidden_item(folder: Path, name: str, train: Train) -> Figures:
    """The cross-entropy of each test item in turn, from the normalised odds of the items that are not shown."""
    training, test = files.baskets(folder, name)
    fit, rows = train(cs.Dataset.from_frame(training)), test.groupby("row")["item"].agg(list)
    contexts = [[other for other in rows[row] if other != item] for row, item in test.itertuples(index=False)]
    chance = fit.complete(contexts, None)["probability"]
    odds = chance / (1 - chance)
    shares = odds / odds.groupby(level=0).transform("sum")
    return {"cross_entropy": float(-np.log(shares.loc[list(enumerate(test["item"]))]).mean())}


def ranked(lists: pd.Index, wanted: pd.DataFrame, top: int) -> Figures:
    """Recall and NDCG, averaged over the rows of ``wanted``. ``lists`` has each row's top items in order.

    Recall is over all of a row's wanted items, and the ideal of NDCG is over ``top`` of them at most.
    """
    found = lists.to_frame(index=False, name=["row", "item"]).astype(str)
    wanted = wanted.set_axis(["row", "item"], axis=1).astype(str)
    gains = 1 / np.log2(np.arange(top) + 2)
    hits = found.assign(gain=gains[found.groupby("row").cumcount()]).merge(wanted).groupby("row")["gain"]
    sizes = wanted.groupby("row").size()
    return {
        f"recall_at_{top}": float((hits.size() / sizes).sum() / len(sizes)),
        f"ndcg_at_{top}": float((hits.sum() / sizes.map(lambda size: gains[:size].sum())).sum() / len(sizes)),
    }
