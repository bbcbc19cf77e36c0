"""Each protocol trains on a benchmark's training part, through the public interface, and scores its test part."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from experiments.published import files

Figures = dict[str, float]
Train = Callable[..., cs.Fit]
"""``cs.fit`` with a seed."""


def next_basket(folder: Path, name: str, train: Train) -> Figures:
    """Each test owner's last row is predicted from their earlier ones. The steps are taken as days."""
    lines = files.sequences(folder, name)
    lines["row"] = lines.groupby(["owner", "step"]).ngroup()
    last = lines["step"] == lines.groupby("owner")["step"].transform("max")
    training, valid, test = (lines["part"] == part for part in ("train", "valid", "test"))

    def rows(kept: pd.Series) -> cs.Dataset:
        return cs.Dataset.from_frame(lines[kept], value="none", owner="owner", time="step", time_format="days")

    fit, wanted = train(rows(training), valid=rows(valid)), lines[test & last]
    asked = wanted[["owner", "step"]].drop_duplicates().set_index("owner", drop=False)
    lists = fit.predict(asked, 10, earlier=rows(test & ~last)).index
    popular = pd.MultiIndex.from_product([asked.index, lines.loc[training, "item"].value_counts().index[:10]])
    checks = {"popularity_recall_at_10": ranked(popular, wanted[["owner", "item"]], 10)["recall_at_10"]}
    return ranked(lists, wanted[["owner", "item"]], 10) | checks


def new_sites(folder: Path, name: str, train: Train) -> Figures:
    """The test sites are predicted from their features. The AUC is the mean over species at ten training sites."""
    training, test = (
        cs.Dataset.from_frame(table, layout="wide", feature=list(table.filter(regex="^x")))
        for table in files.community(folder, name)
    )
    figures = train(training).evaluate(test, next=True)
    return {peer + of: figures[f"{peer}next_{of}"] for peer in ("", "regression_") for of in ("auc", "log_likelihood")}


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
    chance = fit.complete(contexts, None, open=False)["probability"]
    odds = chance / (1 - chance)
    shares = odds / odds.groupby(level=0).transform("sum")
    costs = -np.log(shares.loc[list(enumerate(test["item"]))].to_numpy())
    by_row = pd.Series(costs).groupby(test["row"].to_numpy())
    entropy, error = ratio_over_rows(by_row.sum().to_numpy(), by_row.size().to_numpy())
    return {"cross_entropy": entropy, "standard_error": error}


def hidden_position(folder: Path, name: str, train: Train) -> Figures:
    """The same with the order in the cart. Every other item of the row is shown, with its offset."""
    training, test = (cs.Dataset.from_frame(lines, position="position") for lines in files.plain(folder, "instacart"))
    reach = int(training.lengths.max()) - 1
    figures = train(training, window=(reach, reach)).evaluate(test)
    return {"cross_entropy": -figures["log_likelihood"], "standard_error": figures["standard_error"]}


def last_item(folder: Path, name: str, train: Train) -> Figures:
    """Each row's last item is predicted from those before it. Neither of its last two is trained on."""
    lines = files.ordered(folder, name)
    later = lines.groupby("row").cumcount(ascending=False)
    training, test = (cs.Dataset.from_frame(each, position="position") for each in (lines[later >= 2], lines))
    figures = train(training.align(test.items)[0]).evaluate(test, next=True)
    kept = {measure: figures[measure] for measure in ("recall_at_10", "ndcg_at_10", "popularity_recall_at_10")}
    return kept | {"standard_error": (kept["recall_at_10"] * (1 - kept["recall_at_10"]) / figures["positions"]) ** 0.5}


def ranked(lists: pd.Index, wanted: pd.DataFrame, top: int) -> Figures:
    """Recall and NDCG, averaged over the rows of ``wanted``. ``lists`` has each row's top items in order.

    Recall is over all of a row's wanted items, and the ideal of NDCG is over ``top`` of them at most. The standard
    error is that of the recall.
    """
    found = lists.to_frame(index=False, name=["row", "item"]).astype(str)
    wanted = wanted.set_axis(["row", "item"], axis=1).astype(str)
    gains = 1 / np.log2(np.arange(top) + 2)
    hits = found.assign(gain=gains[found.groupby("row").cumcount()]).merge(wanted).groupby("row")["gain"]
    sizes = wanted.groupby("row").size()
    recalls = (hits.size() / sizes).fillna(0)
    return {
        f"recall_at_{top}": float(recalls.mean()),
        "standard_error": float(recalls.sem()),
        f"ndcg_at_{top}": float((hits.sum() / sizes.map(lambda size: gains[:size].sum())).sum() / len(sizes)),
    }
