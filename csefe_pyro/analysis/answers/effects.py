"""What a change to an item's fact, such as its price, does to the probabilities of a row that shows nothing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.analysis.answers.completion import DRAWS, Columns
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.cells import CellFeature
from csefe_pyro.data.dataset import assembled
from csefe_pyro.data.facts import Facts
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.terms.cells import CellFeatures, Column

# A slope is taken between the points that are this share of a column's unit on either side of the usual figure.
_STEP = 0.1
_POINTS, _MOST_RIVALS = 40, 100


@dataclass(frozen=True)
class Changes:
    """Changes to one ``column`` of a model's ``term``, in a row that has the ``given`` facts of one row."""

    ensemble: Ensemble
    term: CellFeatures
    column: Column
    given: Facts = field(default_factory=Facts)

    @classmethod
    def of(cls, ensemble: Ensemble) -> dict[str, Changes]:
        """For each feature of cells that a model has."""
        terms = [term for term in ensemble.model.terms if isinstance(term, CellFeatures)]
        return {column.scale.column: cls(ensemble, term, column) for term in terms for column in term.columns}

    def effects(self, items: np.ndarray, cut: Cut) -> Columns:
        """For each of (n,) items whose fact moved: the ``effect`` on its own log probability, and then on that of each
        ``other`` that has it as a partner, the largest first.

        That is the slope in the figure. For a category it is the step from the item's commonest level to a ``value``.
        """
        scale, usual = self.column.scale, self.column.usual.table.double().cpu().numpy()[items]
        if scale.kind == "category":
            commonest = usual.argmax(1)
            which, after = np.nonzero((usual > 0) & (np.arange(usual.shape[1]) != commonest[:, None]))
            items, before, step = items[which], commonest[which], 1.0
        else:
            step = 2 * _STEP * float(self.column.unit)
            before, after = usual[:, 0] - step / 2, usual[:, 0] + step / 2
        line, other = self._reached(items, cut).nonzero()
        both = self._rows(np.tile(items, 2), np.append(before, after))
        batch = both.with_targets(np.append(line, line + len(items)), np.tile(other, 2))

        def effect(ensemble: Ensemble) -> Tensor:
            first, second = self._log_chance(ensemble, batch).view(2, len(line))
            return (second - first) / step

        estimate = effect(self.ensemble.centre)
        found = columns_of({"effect": estimate} | cut.interval(map(effect, self.ensemble.spread.members()), estimate))
        order = np.lexsort([-abs(found["effect"]), other != items[line], line])
        order = order[pd.Series(line).groupby(line).cumcount() < (cut.top or len(line))]
        values = {"value": scale.decode(after)[line]} if scale.kind == "category" else {}
        return {name: each[order] for name, each in ({"item": items[line], "other": other} | values | found).items()}

    def curve(self, item: int, cut: Cut) -> pd.DataFrame:
        """An item's ``probability`` over the values that it had in training, with any ``low`` and ``high``."""
        scale, (lowest, highest, _) = self.column.scale, self.column.seen.table[item].tolist()
        figures = np.linspace(lowest, highest, _POINTS)
        if scale.kind == "category":
            figures = np.flatnonzero(self.column.usual.table[item].cpu())
        items = np.full(len(figures), item)
        batch = self._rows(items, figures).with_targets(np.arange(len(items)), items)
        estimate = self._log_chance(self.ensemble, batch)
        draws = (self._log_chance(member, batch) for member in self.ensemble.spread.members())
        logs = columns_of({"probability": estimate} | cut.interval(draws, estimate, (-np.inf, 0)))
        return pd.DataFrame(logs, pd.Index(scale.decode(figures), name=scale.column)).apply(np.exp)

    def _reached(self, items: np.ndarray, cut: Cut) -> sparse.csr_array:
        """(n, items): each item itself, and the others. Those need a model that has learned from parts of rows."""
        model, count = self.ensemble.model, len(self.ensemble.model.items)
        if model.likelihood.chooses:
            others = cut.candidates(count)
            others = others[np.argsort(-model.intercept.detach().cpu().numpy()[others])[:_MOST_RIVALS]]
            return sparse.csr_array(np.isin(np.arange(count), others) | (np.arange(count) == items[:, None]))
        other, nth = np.nonzero((self.term.owed.table != 0).cpu().numpy() & model.answers_open_rows)
        ends = np.append(self.term.partners[other, nth], np.arange(count)), np.append(other, np.arange(count))
        allowed = np.isin(ends[1], cut.candidates(count))
        return sparse.csr_array((allowed, ends), (count, count))[items]

    def _rows(self, items: np.ndarray, figures: np.ndarray) -> Batch:
        """A line that shows nothing for each of (n,) items, which has this figure there. The rest have their usual."""
        model, scale, lines = self.ensemble.model, self.column.scale, np.arange(len(items))
        feature = CellFeature.of(lines, items, scale.decode(figures), model.items, lines)
        facts = replace(self.given.take(lines * 0), cell_features={scale.column: feature})
        nothing = sparse.csr_array((len(lines), len(model.items)))
        return model.rows(assembled(nothing, pd.Index(lines), model.items, facts)).lines(lines)

    @staticmethod
    def _log_chance(ensemble: Ensemble, batch: Batch) -> Tensor:
        with torch.no_grad(), ensemble.answering(presence_only=True):
            return logsigmoid(ensemble.presence_logit(batch, DRAWS).double())
