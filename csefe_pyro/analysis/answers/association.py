"""The signed measure of how one item bears on another, and the pairs that attract or repel by it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from csefe_pyro.analysis.answers.chance import surprise
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.analysis.answers.neighbours import budget, ranked, singles
from csefe_pyro.batching.batch import Batch
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record

Usable = Callable[[np.ndarray], np.ndarray]
"""For (n,) items, which (n, items) pairs may appear."""
EXAMINED = 300
"""By default, the pairs of this many of the commonest items are tested."""
_COMMON = 128
# To order pairs by their lower bound, this many times the number wanted are looked at.
_SHORTLIST = 20
_LISTED_AT_ONCE = 20_000


def log_rate(logit: Tensor) -> Tensor:
    """From the log odds of presence. A rate is minus the log probability of absence, so every model has one."""
    return torch.where(logit < -15, logit, softplus(logit).log())


class Association:
    """How much a source item, alone in a context, raises a target's log rate above what a typical item gives it.

    The typical figure is the mean of the middle half over the ``common`` items, so that the few which do bear on the
    target leave the others at zero. Items are given as positions.
    """

    def __init__(self, ensemble: Ensemble, common: np.ndarray) -> None:
        self.ensemble, self.common, self._model = ensemble, common, ensemble.model
        self._typical = self._model.rho.new_full((len(self._model.items),), torch.nan).detach()

    @classmethod
    def of(cls, record: Record, ensemble: Ensemble | None = None) -> Association:
        """At the centre of a run's draws, or for one of them."""
        return cls(ensemble or record.ensemble().centre, record.commonest_first()[:_COMMON])

    def table(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """(sources, targets). An item's figure for itself means nothing."""
        return self._crossed(sources, targets) - self._of_typical(targets)

    def mutual(self, first: np.ndarray, second: np.ndarray) -> Tensor:
        """(first, second): the mean of the two ways."""
        return (self.table(first, second) + self.table(second, first).T) / 2

    def matrix(self, items: np.ndarray) -> Tensor:
        """(n, n): the same among (n,) items, with NaN on the diagonal."""
        table = self.table(items, items)
        return ((table + table.T) / 2).fill_diagonal_(torch.nan)

    def of_pairs(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        """(n,): each of n sources with its own target."""
        pieces = np.array_split(np.arange(len(sources)), len(sources) // _LISTED_AT_ONCE + 1)
        batches = (self._alone(sources[at]).with_targets(np.arange(len(at)), targets[at]) for at in pieces)
        return torch.cat([*map(self._log_rates, batches)]) - self._of_typical(targets)

    def of_mutual_pairs(self, first: np.ndarray, second: np.ndarray) -> Tensor:
        """(n,): the mean of the two ways."""
        return self.of_pairs(np.append(first, second), np.append(second, first)).view(2, len(first)).mean(0)

    def _of_typical(self, targets: np.ndarray) -> Tensor:
        new = np.unique(targets[self._typical[targets].isnan().cpu().numpy()])
        if len(new):
            own = torch.from_numpy(self.common[:, None] == new).to(self._typical.device)
            rising = self._crossed(self.common, new).masked_fill(own, torch.inf).sort(0).values
            others, rank = (~own).sum(0), torch.arange(len(own), device=own.device)[:, None]
            middle = (rank >= others // 4) & (rank < others - others // 4)
            self._typical[new] = torch.where(middle, rising, 0).sum(0) / middle.sum(0).clamp(min=1)
        return self._typical[targets]

    def _crossed(self, sources: np.ndarray, targets: np.ndarray) -> Tensor:
        items, column = np.unique(targets, return_inverse=True)
        pieces = np.array_split(sources, len(sources) * len(items) // budget(self._model) + 1)
        table = torch.cat([self._log_rates(self._alone(some).crossed(items)) for some in pieces])
        table = table.view(len(sources), len(items))
        return table if np.array_equal(items, targets) else table[:, column]

    def _alone(self, items: np.ndarray) -> Batch:
        return singles(self._model, items).lines(np.arange(len(items)))

    def _log_rates(self, batch: Batch) -> Tensor:
        if not len(batch):
            return self._typical[:0]
        with self.ensemble.answering(presence_only=True):
            return log_rate(self.ensemble.presence_logit(batch, 1))  # A context of one item has one selection.


def callers(record: Record, centre: Association, asked: np.ndarray, cut: Cut, usable: Usable | None) -> Columns:
    """For each ``asked`` item as the ``query``, the other items by their association with it, as ``score``.

    A top holds only those that raise it.
    """
    items = cut.candidates(len(record.model.items))
    figures = {"score": centre.table(items, asked).T}
    figures |= cut.interval((each.table(items, asked).T for each in _members(record)), figures["score"])
    barred = (figures["score"] <= 0).cpu().numpy() & (cut.top is not None)
    return ranked(asked, items, figures, cut, barred if usable is None else barred | ~usable(asked)[:, items])


def pairs(record: Record, cut: Cut, repel: bool, usable: Usable | None) -> Columns:
    """The pairs with the highest mutual association, as ``score``, or the lowest."""
    centre, items, sign = Association.of(record), cut.candidates(len(record.model.items)), -1 if repel else 1
    wanted = len(items) ** 2 if cut.top is None else cut.top * (_SHORTLIST if cut.order == "low" else 1)
    best, ends = torch.empty(0), np.empty((2, 0), np.int64)
    at_once = max(1, budget(record.model) // len(items))
    for first in range(0, len(items), at_once):
        some, rest = items[first : first + at_once], items[first:]
        barred = some[:, None] >= rest
        if usable is not None:
            barred |= ~usable(some)[:, rest]
        keys = (centre.mutual(some, rest).cpu() * sign).masked_fill_(torch.from_numpy(barred), -torch.inf)
        found, where = keys.reshape(-1).topk(min(wanted, int((~barred).sum())))
        best, kept = torch.cat([best, found]).topk(min(wanted, len(best) + len(found)))
        line, column = np.divmod(where.numpy(), len(rest))
        ends = np.append(ends, [some[line], rest[column]], 1)[:, kept.numpy()]
    bounds = cut.interval((each.of_mutual_pairs(*ends).cpu() for each in _members(record)), sign * best)
    lines = {"item": ends[0], "other": ends[1]} | columns_of({"score": sign * best} | bounds)
    if cut.order == "low":
        # A pair surely repels if even its upper bound is low.
        order = np.argsort(lines["high"] if repel else -lines["low"], kind="stable")[: cut.top]
        lines = {name: column[order] for name, column in lines.items()}
    return lines


def real_pairs(record: Record, items: np.ndarray, fdr: float, cut: Cut) -> Columns:
    """Every pair of (n,) rising items, from the real attractions to the real repulsions. See ``cs.real_pairs``."""
    from scipy.stats import false_discovery_control

    support, (first, second) = record.counted("Calling a pair real"), np.triu_indices(len(items), 1)
    # The common items are what may explain a pair, whichever pairs are asked about.
    known = np.union1d(items, record.commonest_first()[:EXAMINED])
    place = np.searchsorted(known, items)
    expected, excess, *p_values = surprise(support, known)[:, place[first], place[second]]
    figures = {"effect": Association.of(record).matrix(items)[first, second]}
    draws = (each.matrix(items)[first, second] for each in _members(record))
    lines = columns_of(figures | cut.interval(draws, figures["effect"]))
    # A departure counts only in the direction of the association.
    q_value, marginal = np.where(excess * lines["effect"] > 0, false_discovery_control(p_values, axis=1), 1.0)
    real = q_value <= fdr
    lines |= {"real": real, "q_value": q_value, "marginal_q_value": marginal, "expected": expected}
    lines |= {"item": items[first], "other": items[second]}
    order = np.lexsort([-lines["effect"], -np.sign(excess) * real])
    return {name: column[order] for name, column in lines.items()}


def _members(record: Record) -> Iterator[Association]:
    return (Association.of(record, each) for each in record.ensemble().members())
