"""Pictures that need a trained model, and not only a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from csefe_pyro.analysis.answers import explanation, neighbours, pairs
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.effects import Changes
from csefe_pyro.analysis.answers.fact_lines import FactLines
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.record import Record
from csefe_pyro.reporting import charts, maps

_MOST_MAPPED = 3_000
_MOST_NAMED = 250


def titles(record: Record, items: np.ndarray) -> list[str]:
    """What to call the items at some positions."""
    return [record.names.get(label, label) for label in map(str, record.model.items[items])]


def item_map(
    ax: Axes, record: Record, by: str | None, labels: Mapping[int, str] | None = None, colours: pd.Series | None = None
) -> Axes:
    """See ``cs.plots.item_map``. ``labels`` and ``colours`` are by position."""
    mapped = pd.Index(record.commonest_first()[:_MOST_MAPPED]).union(pd.Index(labels or (), dtype=int), sort=False)
    vectors = neighbours.table(record.point_model(), by).double().cpu().numpy()[mapped]
    shades = None if colours is None else colours.reindex(mapped)
    if labels is None:
        named = dict(enumerate(titles(record, mapped.to_numpy()[:_MOST_NAMED])))
    else:
        named = dict(zip(mapped.get_indexer(pd.Index(labels, dtype=int)).tolist(), labels.values(), strict=True))
    return maps.item_map(ax, vectors, neighbours.vector_name(record.model, by), named, labels is not None, shades)


def links(ax: Axes, record: Record, items: np.ndarray) -> Axes:
    """See ``cs.plots.links``."""
    return maps.links(ax, _scores(record, items), titles(record, items))


def callers(ax: Axes, record: Record, targets: np.ndarray, top: int) -> Axes:
    """See ``cs.plots.callers``."""
    found = pairs.callers(record, targets, Cut(top), pairs.supported(record, None))
    items = np.union1d(targets, found["item"])
    arrows: dict[str, Any] = {name: np.searchsorted(items, found[name]) for name in ("item", "query")}
    lines = pd.DataFrame(arrows | {"score": found["score"]})
    return maps.callers(ax, lines, _scores(record, items), titles(record, items))


def demand(ax: Axes, record: Record, changes: Changes, item: int, cut: Cut) -> Axes:
    """See ``cs.plots.demand``."""
    place, scale = np.array([item]), changes.column.scale
    charts.response(ax, changes.curve(item, cut), titles(record, place)[0])
    if scale.kind == "price":
        own = {name: each[0] for name, each in changes.effects(place, replace(cut, allowed=place)).items()}
        within = f" ({own['low']:.2f} to {own['high']:.2f})" if "low" in own else ""
        label = f"usual price, elasticity {own['effect']:.2f}{within}"
        ax.axvline(changes.column.usual.table[item].exp().item(), color=charts.GREY, linestyle=":", label=label)
        ax.legend(loc="lower left", edgecolor="none", framealpha=1)
    return ax


def _scores(record: Record, items: np.ndarray) -> np.ndarray:
    return Association.of(record).matrix(items).double().cpu().numpy()


def rarest_explained(ax: Axes, record: Record, data: Dataset, row: int) -> Axes:
    """The explanation of the rarest item in one row."""
    order = record.commonest_first()
    target = order[np.isin(order, data.matrix[[row]].indices)][-1:]
    rows, asked = record.model.rows(data), np.array([row])
    facts = FactLines(record.model, rows)
    found = explanation.explain(
        record, record.ensemble(), rows, asked, target, Cut(None), value=None, guide=False, open=False, facts=facts
    )
    names = np.array([*titles(record, np.arange(rows.items)), *facts.labels])[found["item"]]
    return charts.explanation(ax, pd.DataFrame(found).assign(name=names), titles(record, target)[0])
