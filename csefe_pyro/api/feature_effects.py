"""What a feature of rows does to each item, and how much of each item's variation the rows' facts explain."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.analysis.answers import prediction
from csefe_pyro.analysis.answers.completion import DRAWS, Columns, presence_logits
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.analysis.scoring.by_item import given_the_rest
from csefe_pyro.api import facts
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.questions import Items, Ranking
from csefe_pyro.data.catalogue import positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.scales import Scale, dates_of
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record
from csefe_pyro.model.terms.features import RowFeatures

_CELLS = 10_000_000


def effects(record: Record, scale: Scale, items: Items | None, ranking: Ranking, given: Any) -> Answer:
    """See ``Fit.effects``."""
    model, ensemble = record.model, record.ensemble()
    ranking = ranking.of_open_rows(model.answers_open_rows)
    ranking.parts([], pd.Index([]))  # This question has no keys, so lists by key are refused.
    asked = ranking.cut.candidates(len(model.items))
    asked = asked if items is None else np.intersect1d(asked, positions(model.items, items, record.names))
    values = _values(record, scale)
    data = facts.blank_rows(model, len(values))
    for columns in filter(None, (given, {scale.column: values})):
        data = facts.with_given(model, data, columns, record.reading.get("time_format"))
    rows = model.rows(data)

    def changes(of: Ensemble) -> Tensor:
        logs = logsigmoid(prediction.logits(of, rows, np.arange(len(values)), Cut(None, asked)).double())
        return ((logs[1:] - logs[0]) / (values[1] - values[0] if scale.kind == "number" else 1)).T.flatten()

    def work(cut: Cut) -> Columns:
        estimate = changes(ensemble.centre)
        found = columns_of({"effect": estimate} | cut.interval(map(changes, ensemble.spread.members()), estimate))
        lines = {"item": asked.repeat(len(values) - 1)}
        lines |= {} if scale.kind == "number" else {"value": np.tile(np.array(values[1:], object), len(asked))}
        order = np.argsort(-abs(found["effect"]), kind="stable")[: cut.top]
        return {name: column[order] for name, column in (lines | found).items()}

    return Answer(record, [ranking.cut], work, ["item"], counts={"items": len(asked)}, one_ranking=True)


def _values(record: Record, scale: Scale) -> list[Any]:
    """The value that the others are compared with, and then those."""
    if scale.of_time:
        return list(
            dates_of(np.linspace(scale.levels[-1], max(scale.levels[0], scale.levels[-1] - 335), 12)).floor("D")
        )
    terms = (term for term in record.model.terms if isinstance(term, RowFeatures) and scale in term.scales)
    shares = next(terms).shares_by_scale()[scale]
    if scale.kind == "category":
        return [scale.levels[at] for at in np.argsort(-shares, kind="stable")]
    low, high = np.interp([0.25, 0.75], shares.cumsum() - shares / 2, scale.levels)
    return [low, high] if low < high else [scale.levels[0], scale.levels[-1]]


@torch.no_grad()
def variation(record: Record, data: Dataset) -> pd.DataFrame:
    """See ``Fit.variation``. ``data`` is on the model's items."""
    model, ensemble, roles = record.model, record.ensemble(), set(facts.roles(record.model).values())
    whole, shares = model.rows(data), record.counted("The share of variation").shares
    everyone, found = np.arange(len(data)), []

    def from_facts(items: np.ndarray, history: bool) -> np.ndarray:
        lines = whole.lines(everyone, np.zeros(data.matrix.nnz, bool))
        if not history and lines.facts is not None:
            lines = replace(lines, facts=lines.facts.without("history"))
        with ensemble.answering(presence_only=True):
            return presence_logits(ensemble, lines, items, DRAWS).double().sigmoid().cpu().numpy()

    steps = {"features": partial(from_facts, history=False)} if roles - {"owner"} else {}
    steps |= {"history": partial(from_facts, history=True)} if "owner" in roles else {}
    steps |= {"other_items": partial(given_the_rest, ensemble, whole)}
    for items in np.array_split(np.arange(whole.items), min(whole.items, -(-len(data) * whole.items // _CELLS))):
        held, unobserved = data.matrix[:, items].toarray() > 0, whole.unobserved(everyone[:, None], items)
        chances = [np.broadcast_to(shares[items], held.shape)]
        for step in steps.values():
            # A row with nothing else in it has no context, and keeps the answer that it had.
            own = step(items)
            chances.append(np.where(np.isnan(own), chances[-1], own))
        logs = np.log(np.where(held, chances, 1 - np.array(chances)).clip(1e-12))
        deviances = (logs * (1 if unobserved is None else ~unobserved)).sum(1)
        found.append(np.vstack([-np.diff(deviances, axis=0), deviances[-1]]).T / deviances[0][:, None])
    table = pd.DataFrame(np.vstack(found), model.items.rename("item"), [*steps, "unexplained"])
    return table.assign(support=np.bincount(data.matrix.indices, minlength=whole.items))
