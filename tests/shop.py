"""The sales lines of an invented shop."""

import numpy as np
import pandas as pd

import csefe_pyro as cs

QUICK = {"dim": 2, "epochs": 1, "progress": False}


def sales(orders=120, seed=0):
    """Twelve customers buy the products 11 to 20, at odd times."""
    rng = np.random.default_rng(seed)
    order, product = np.nonzero(rng.random((orders, 10)) < 0.35)
    stamps = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(rng.integers(10**7, size=orders)), "s")
    lines = {"order": order + 5000, "customer": 400 + order % 12, "date": stamps[order], "product": product + 11}
    return pd.DataFrame(lines | {"quantity": rng.integers(1, 3, len(order))})


def read(lines, **options):
    usual = {"row": "order", "item": "product", "value": "none", "owner": "customer", "time": "date"}
    return cs.Dataset.from_frame(lines, **usual | options)
