"""Whether the substitutes of Complete Journey's products are of their own product type."""

from __future__ import annotations

from typing import Any

import pandas as pd

import csefe_pyro as cs
from experiments.recipes import journey

FEWEST_ROWS = 50


def trips(first_month: int, months: int) -> tuple[pd.DataFrame, pd.Series]:
    """The purchases of the products that are in 50 trips of some months, and each product's type."""
    lines = journey.purchases(described_by=["product_type"])
    lines = lines[lines["transaction_timestamp"].dt.month.between(first_month, first_month + months - 1)]
    lines = lines[lines.groupby("product_id")["trip"].transform("nunique") >= FEWEST_ROWS]
    return lines, lines.groupby("product_id")["product_type"].first()


def study(first_month: int, months: int, history: bool) -> dict[str, float]:
    """Of a default fit: the share of the first and of the top five that have the product's type, and the share of
    the products that get an answer."""
    lines, types = trips(first_month, months)
    facts: dict[str, Any] = {"owner": "household", "time": "transaction_timestamp"} if history else {}
    data = cs.Dataset.from_frame(lines, row="trip", item="product_id", **facts).prepare(presence=True)
    return {"products": len(types), "trips": len(data)} | scored(cs.fit(data, progress=False), types)


def scored(fit: cs.Fit, types: pd.Series) -> dict[str, float]:
    """A product with no answer counts as a miss."""
    found = {}
    for name, answer in {"substitutes": fit.substitutes(top=5), "similar": fit.similar(top=5)}.items():
        item, other = (answer.index.get_level_values(level) for level in (0, 1))
        same = pd.Series(types[item].to_numpy() == types[other].to_numpy(), item)
        found[f"{name} first"] = float(same.groupby(level=0).first().sum() / len(types))
        found[f"{name} top five"] = float(same.sum() / 5 / len(types))
        found[f"{name} answered"] = item.nunique() / len(types)
    return found
