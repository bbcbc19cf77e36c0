"""Pictures that need a trained model, and not only a table."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from csefe_pyro.analysis import explanation, neighbours
from csefe_pyro.analysis.cuts import Cut
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.record import Record
from csefe_pyro.reporting import charts

_MOST_MAPPED = 3_000


def commonest_first(record: Record) -> np.ndarray:
    """(items,): positions by falling count of training rows, or by intercept in a run that has no counts."""
    counts = record.model.intercept.detach().cpu().numpy() if record.support is None else record.support.items
    return np.argsort(-counts, kind="stable")


def titles(record: Record, items: np.ndarray) -> list[str]:
    """What to call the items at some positions."""
    return [record.names.get(label, label) for label in map(str, record.model.items[items])]


def item_map(ax: Axes, record: Record, by: str) -> Axes:
    """See ``cs.plots.item_map``."""
    common = commonest_first(record)[:_MOST_MAPPED]
    vectors = neighbours.table(record.point_model(), by).double().cpu().numpy()[common]
    return charts.item_map(ax, vectors, titles(record, common), by)


def rarest_explained(ax: Axes, record: Record, data: Dataset, row: int) -> Axes:
    """The explanation of the rarest item in one row."""
    order = commonest_first(record)
    target = order[np.isin(order, data.matrix[[row]].indices)][-1:]
    rows, asked = record.model.rows(data), np.array([row])
    found = explanation.explain(
        record, record.ensemble(), rows, asked, target, Cut(None), value=None, guide=False, open=False
    )
    return charts.explanation(
        ax, pd.DataFrame(found).assign(name=titles(record, found["item"])), titles(record, target)[0]
    )
