"""Complete Journey's commonest products, with their prices, displays and places in the weekly mailer."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit

import csefe_pyro as cs
from experiments.recipes.journey import installed

_PRECISION = 1.0


def load(products: int) -> cs.Dataset:
    """The trips to the stores whose promotions are known, as ``docs/prices.md`` reads them."""
    folder = installed()
    names = pd.read_parquet(folder / "products.parquet").dropna(subset="product_type")
    sales = pd.read_parquet(folder / "transactions.parquet").query("0 < quantity < 50 and sales_value > 0")
    sales = sales.merge(names[~names["product_type"].str.contains("GASOLINE")])
    commonest = sales["product_id"].value_counts().index[:products]
    promoted = pd.read_parquet(folder / "promotions.parquet", filters=[("product_id", "in", commonest)])
    sales = sales[sales["product_id"].isin(commonest) & sales["store_id"].isin(promoted["store_id"])]
    sales = sales.assign(price=sales["sales_value"] / sales["quantity"])

    keys = ["product_id", "store_id", "week"]
    every = pd.MultiIndex.from_product([sales[key].unique() for key in keys], names=keys)
    promoted = promoted.assign(display=promoted["display_location"] != "0", mailer=promoted["mailer_location"] != "0")
    shelf = promoted.groupby(keys)[["display", "mailer"]].max().astype(int).reindex(every, fill_value=0)
    return cs.Dataset.from_frame(
        sales,
        row="basket_id",
        item="product_id",
        value="none",
        time="transaction_timestamp",
        cell_table=shelf.reset_index(),
        cell_feature=["price", "display", "mailer"],
    )


def regression(train: cs.Dataset, test: cs.Dataset, columns: list[str]) -> np.ndarray:
    """(test rows, items): the probabilities of a logistic regression for each item, on some of its own facts.

    Each slope has a standard normal prior. A price enters by its log, and a gap as the mean.
    """
    features = [[data.facts.cell_features[name].on(train.items) for name in columns] for data in (train, test)]
    held, chances = train.matrix.tocsc(), np.zeros((len(test), len(train.items)))
    precision = np.diag([0.01] + [_PRECISION] * len(columns))
    for item in range(len(train.items)):
        design = np.ones((len(train) + len(test), 1 + len(columns)))
        for at, (name, *both) in enumerate(zip(columns, *features, strict=True), 1):
            values = np.concatenate([each.at(np.arange(len(each.lines)), np.array(item)) for each in both])
            values = np.log(values) if name == "price" else values
            design[:, at] = np.nan_to_num(values - pd.Series(values[: len(train)]).mean())
        known, present = design[: len(train)], held[:, [item]].toarray()[:, 0]
        weights = np.append(np.log((present.sum() + 0.5) / len(present)), np.zeros(len(columns)))
        for _ in range(30):
            fitted = expit(known @ weights)
            curvature = known.T * (fitted * (1 - fitted)) @ known + precision
            step = np.linalg.solve(curvature, known.T @ (present - fitted) - precision @ weights)
            weights += step / max(1, abs(step).max())
            if abs(step).max() < 1e-3:
                break
        chances[:, item] = expit(design[len(train) :] @ weights)
    return chances
