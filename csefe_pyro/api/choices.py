"""Questions to a model of one item of many: of ordered rows, or of rows that hold a single choice."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import leaning
from csefe_pyro.analysis.scoring.choices import scores
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.ranking import TOP
from csefe_pyro.api import keys
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.questions import Ranking, warn_of_unheld
from csefe_pyro.batching.layout import ranks
from csefe_pyro.data.catalogue import positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.reading.queries import Query

# Every item is scored at each position, so on a large catalogue a sample of the positions stands for them all.
_MOST_CELLS, _FEWEST_POSITIONS = 600_000_000, 25_000
_CELLS_AT_ONCE = 500_000


def explain(record: Record, query: Query, target: Any, ranking: Ranking, value: Any, guide: bool, open: bool) -> Answer:
    """See ``Fit.explain``."""
    model, data = record.model, query.data
    if model.window is None:
        raise InputError("A row with a single choice has no other item to explain it. Ask fit.effects what moves it.")
    if value is not None or ranking.order == "effect":
        raise InputError("A position holds one item, with no value. Leave out `value=` and `order='effect'`.")
    if guide and (model.exact_presence or record.guide is None):
        raise InputError("This fit has no guide to show. Under causes the winner is exact; see `preset='paper'`.")
    row, position = ranks(data.lengths)
    item, each_target = data.entries, keys.for_each("target", target, data.rows, required=True)
    if target is not None:
        wanted = np.resize(positions(model.items, each_target or [target], record.names), len(data))
        warn_of_unheld(record, wanted)
        held = (item == wanted[row]) & (not open)
        coming = np.setdiff1d(np.arange(len(data)), row[held])
        row, position = np.append(row[held], coming), np.append(position[held], data.lengths[coming])
        item = wanted[row]
    elif open:
        raise InputError("`open=True` explains an item that comes next. Name it with `target=`.")
    after = (data.lengths[row] - position - 1).clip(0, model.window.after)
    kept = np.flatnonzero(position.clip(max=model.window.before) + after)
    if not len(kept):
        raise InputError("The target has nothing in its window. Add the items that might explain it.")
    kept = kept[np.argsort(row[kept], kind="stable")]
    # A selection is drawn for one target at a time, so that each gets the answer that it would get alone.
    at_once = max(1, _CELLS_AT_ONCE // len(model.items)) if model.exact_presence else 1
    comes_next = position[kept] == data.lengths[row[kept]]
    cuts = np.union1d(np.arange(at_once, len(kept), at_once), np.flatnonzero(np.diff(comes_next)) + 1)
    (groups, cut), rows = ranking.parts(np.split(kept, cuts), data.rows, row), model.windows(data)

    def work(at: np.ndarray) -> Any:
        return leaning.explain(record, rows, row[at], position[at], item[at], cut(at), guide)

    hidden = ("row",) * query.single + ("target",) * (target is not None and each_target is None)
    return Answer(record, groups, work, ["row", "target", "item"], data.rows, hidden, {"rows": len(data)})


def evaluate(record: Record, data: Dataset, tops: list[int], next: bool, draws: int, peers: bool) -> dict[str, Any]:
    """The figures of ``Fit.evaluate``, for rows on the model's items."""
    lines = scored(record, data, next, draws)
    sums, figures = by_row(lines), dict[str, Any]()
    figures["log_likelihood"], figures["standard_error"] = ratio_over_rows(sums["total"], sums["weight"])
    figures |= _of_ranks(lines["rank"].to_numpy(), tops)
    if peers and record.support is not None:
        counts = record.support.items
        rank = len(counts) - np.searchsorted(np.sort(counts), counts[data.entries[lines["position"]]])
        figures |= {f"popularity_{name}": figure for name, figure in _of_ranks(rank, tops).items()}
    return figures | {"positions": len(lines)}


def scored(record: Record, data: Dataset, next: bool, draws: int) -> pd.DataFrame:
    """``scores`` of the ``position``s that are evaluated. With ``next``, those are the last of each row."""
    model = record.model
    if next and model.window is not None and not model.window.before:
        raise InputError("This run's window sees nothing before a position, so it cannot say what comes next.")
    chosen = data.lengths.cumsum()[data.lengths > 0] - 1 if next else np.arange(len(data.entries))
    if len(chosen) > (most := max(_FEWEST_POSITIONS, _MOST_CELLS // len(model.items))):
        chosen = np.sort(np.random.default_rng(0).choice(chosen, most, replace=False))
    return scores(record.ensemble(), model.windows(data), chosen, next, draws).assign(position=chosen)


def by_row(lines: pd.DataFrame) -> pd.DataFrame:
    """The sums by which runs are compared."""
    figures = {"total": lines["log_likelihood"], "hits": lines["rank"] <= TOP, "reciprocal": 1 / lines["rank"]}
    return pd.DataFrame(figures).assign(weight=1, hidden=1).groupby(lines["row"]).sum()


def _of_ranks(rank: np.ndarray, tops: Iterable[int]) -> dict[str, float]:
    figures = {"mrr": float((1 / rank).mean())}
    for top in tops:
        figures[f"recall_at_{top}"] = float((rank <= top).mean())
        figures[f"ndcg_at_{top}"] = float(((rank <= top) / np.log2(1 + rank)).mean())
    return figures
