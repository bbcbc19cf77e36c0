"""The pairs of items that attract or repel, by their association."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.chance import surprise
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.analysis.answers.neighbours import budget, ranked
from csefe_pyro.inference.record import Record

Usable = Callable[[np.ndarray], np.ndarray]
"""For (n,) items, which (n, items) pairs may appear."""
EXAMINED = 300
"""By default, the pairs of this many of the commonest items are tested."""
# A rough table names this many times as many as are wanted: of one item's callers, and of all pairs.
_MORE_CALLERS, _MORE_PAIRS = 3, 30
# A pair is not tested unless each item is in so many rows, and so many hold both or would by chance.
_FEWEST_ROWS = 3
# A pair's absence shows nothing unless chance would have put it in this many rows.
_FEWEST_BY_CHANCE = 5


def supported(record: Record, min_support: int | None, apart: bool = False) -> Usable | None:
    """The pairs that enough training rows hold: by default, those of more than one row and more than one owner.

    With ``apart``, only those known to be rarer than by chance.
    """
    if not min_support and (record.support is None or (min_support == 0 and not apart)):
        return None
    support = record.counted("`min_support=`")
    if min_support is None and not apart:
        support, min_support = support.public(), 1
    pairs = support.pairs()

    def usable(items: np.ndarray) -> np.ndarray:
        counts = pairs[items].toarray()
        kept = counts >= (min_support or 0)
        if apart:
            chance = support.by_chance(items[:, None], np.arange(len(support.items)))
            kept &= (chance >= _FEWEST_BY_CHANCE) & (np.maximum(counts, support.floor - 1) < chance)
        return kept

    return usable


def callers(record: Record, asked: np.ndarray, cut: Cut, usable: Usable | None) -> Columns:
    """For each ``asked`` item as the ``query``, the other items by their association with it, as ``score``.

    A top holds only those that raise it.
    """
    centre, items = Association.of(record), cut.candidates(len(record.model.items))
    barred = np.zeros((len(asked), len(items)), bool) if usable is None else ~usable(asked)[:, items]
    if cut.top is None:
        figures = {"score": centre.table(items, asked).T}
        draws = (each.table(items, asked).T for each in centre.at_each_draw(record.ensemble()))
        return ranked(asked, items, figures | cut.interval(draws, figures["score"]), cut, barred)
    # The rows are those of a table of all items, so an item's answer does not depend on what else is asked.
    rough, keys = centre.rough(*[len(record.model.items)] * 2), torch.full(barred.shape, -torch.inf)
    if len(wanted := np.flatnonzero(~barred.all(0))):
        keys[:, wanted] = rough.table(items[wanted], asked).T.to(keys)
    keys.masked_fill_(torch.from_numpy(barred | (asked[:, None] == items)), -torch.inf)
    line, column = (each.numpy() for each in Cut(_MORE_CALLERS * cut.top).best(keys))
    score = centre.of_pairs(items[column], asked[line])
    draws = (each.of_pairs(items[column], asked[line]) for each in centre.at_each_draw(record.ensemble()))
    found = {"query": asked[line], "item": items[column]} | columns_of({"score": score} | cut.interval(draws, score))
    order = np.lexsort([-found["low" if cut.order == "low" else "score"], line])
    order = order[found["score"][order] > 0]
    order = order[np.arange(len(order)) - np.searchsorted(line[order], line[order]) < cut.top]
    return {name: each[order] for name, each in found.items()}


def pairs(record: Record, cut: Cut, repel: bool, usable: Usable | None) -> Columns:
    """The pairs with the highest mutual association, as ``score``, or the lowest."""
    centre, items, sign = Association.of(record), cut.candidates(len(record.model.items)), -1 if repel else 1
    rough = centre if cut.top is None else centre.rough(len(items), len(items))
    wanted = len(items) ** 2 if cut.top is None else cut.top * _MORE_PAIRS
    best, ends = torch.empty(0), np.empty((2, 0), np.int64)
    at_once = max(1, budget(record.model) // len(items))
    for first in range(0, len(items), at_once):
        some, rest = items[first : first + at_once], items[first:]
        kept = (some[:, None] < rest) & (True if usable is None else usable(some)[:, rest])
        if not kept.any():
            continue
        if len(some) < len(rest):
            some, rest, kept = some[kept.any(1)], rest[kept.any(0)], kept[np.ix_(kept.any(1), kept.any(0))]
        keys = (rough.mutual(some, rest).cpu() * sign).masked_fill_(torch.from_numpy(~kept), -torch.inf)
        found, where = keys.reshape(-1).topk(min(wanted, int(kept.sum())))
        best, place = torch.cat([best, found]).topk(min(wanted, len(best) + len(found)))
        line, column = np.divmod(where.numpy(), len(rest))
        ends = np.append(ends, [some[line], rest[column]], 1)[:, place.numpy()]
    score = sign * best if rough is centre else centre.of_mutual_pairs(*ends).cpu()
    if cut.order != "low":
        order = np.argsort(-sign * score.numpy(), kind="stable")[: cut.top]
        score, ends = score[order], ends[:, order]
    bounds = cut.interval((each.of_mutual_pairs(*ends).cpu() for each in centre.at_each_draw(record.ensemble())), score)
    lines = {"item": ends[0], "other": ends[1]} | columns_of({"score": score} | bounds)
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
    place, centre = np.searchsorted(known, items), Association.of(record)
    expected, excess, *p_values = surprise(support, known)[:, place[first], place[second]]
    tested = support.items[items] >= _FEWEST_ROWS
    if support.explained is not None:
        tested &= np.isin(items, support.explained.items)
    tested = tested[first] & tested[second] & (expected + excess.clip(0) >= _FEWEST_ROWS - 1e-6)
    tested &= (excess < 0) | ~support.public().of_pairs(items[first], items[second]).isna()
    figures = {"effect": centre.matrix(items)[first, second]}
    draws = (each.matrix(items)[first, second] for each in centre.at_each_draw(record.ensemble()))
    lines = columns_of(figures | cut.interval(draws, figures["effect"]))
    # A departure counts only in the direction of the association.
    q_values = false_discovery_control(np.where(tested, p_values, 1.0), axis=1)
    q_value, marginal = np.where(excess * lines["effect"] > 0, q_values, 1.0)
    real = q_value <= fdr
    lines |= {"real": real, "q_value": q_value, "marginal_q_value": marginal, "expected": expected}
    lines |= {"item": items[first], "other": items[second]}
    order = np.lexsort([-lines["effect"], -np.sign(excess) * real])
    return {name: column[order] for name, column in lines.items()}
