"""Finds by counting the few items that each item is clearly linked to."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from csefe_pyro.data.facts import Described
from csefe_pyro.data.support import Support

_MOST_PARTNERS, _COMMON = 2_000, 300
_PAIRS_AT_ONCE = 2_000_000
_STANDARD_ERRORS = 4.0
_MOST_PERIODS, _ROWS_IN_A_PERIOD = 50, 500


def partners_of(data: Described, among: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's (items, most) partners, the commonest ``among`` some, and the share of its rows that it owes each.

    A share is negative for a partner that keeps the item away. It is zero unless the pair's count is clearly not what
    chance gives to rows of one period, whether or not chance is taken to favour long rows.
    """
    held = data.matrix.astype(bool).astype(float)
    counts, lengths, by_item, periods = held.sum(0), held.sum(1), held.T.tocsr(), _periods(data)
    among = among[np.argsort(-counts[among], kind="stable")[:_MOST_PARTNERS]]
    of_partners, lacking = held[:, among], (1 - counts[among] / len(lengths)).clip(min=0.05)
    in_period = (periods @ held).toarray()
    chances = 1 / periods.sum(1), periods @ (lengths * (lengths - 1)) / (periods @ lengths).clip(min=1) ** 2
    partners, shares = np.zeros((len(counts), most), np.int64), np.zeros((len(counts), most))
    for items in np.array_split(np.arange(len(counts)), 1 + len(counts) * len(among) // _PAIRS_AT_ONCE):
        together = (by_item[items] @ of_partners).toarray()
        by_chance = [in_period[:, items].T * chance @ in_period[:, among] for chance in chances]
        expected = together.clip(np.minimum(*by_chance), np.maximum(*by_chance))
        clear = (2 * abs(np.sqrt(together) - np.sqrt(expected)) > _STANDARD_ERRORS) & (items[:, None] != among)
        share = clear * (together - expected) / counts[items, None].clip(min=1) / lacking
        best = np.argsort(-abs(share), kind="stable")[:, :most]
        partners[items, : len(among)], shares[items, : len(among)] = among[best], np.take_along_axis(share, best, 1)
    return partners, shares


def surprising_partners(data: Described, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's (items, most) partners whose counts lie furthest from chance, and the precision that the rows give
    each pair's log odds ratio. That is zero where an item has fewer partners. Only public counts decide."""
    support = Support.of(data).public()
    pairs, common = support.pairs(), np.argsort(-support.items, kind="stable")[:_COMMON]
    # Only common items can show that they meet too seldom. The tiny count gives each of their pairs an entry.
    ends = np.repeat(common, len(common)), np.tile(common, len(common))
    found = (pairs + sparse.csr_array((np.full(len(ends[0]), 1e-9), ends), pairs.shape)).tocoo()
    item, other, both = (each[found.row != found.col] for each in (*found.coords, found.data))
    chance = support.by_chance(item, other)
    lift = both.sum() / max(1, support.items.sum() ** 2 - (support.items**2).sum()) * support.rows
    merit = abs(np.sqrt(both) - np.sqrt(chance * lift))
    order = np.argsort(item - merit / (merit.max(initial=0) + 1))
    nth = np.arange(len(item)) - np.searchsorted(item, item)
    wanted = (nth < most) & ((2 * merit[order] > _STANDARD_ERRORS) | (most >= len(support.items) - 1))
    kept, nth = order[wanted], nth[wanted]
    item, other, both = item[kept], other[kept], (both[kept] + chance[kept]) / 2
    first, second = support.holding(item, other), support.holding(other, item)
    table = np.stack([both, first - both, second - both, support.rows - first - second + both]).clip(1e-9)
    partners, information = np.zeros((pairs.shape[0], most), np.int64), np.zeros((pairs.shape[0], most))
    partners[item, nth], information[item, nth] = other, 1 / (1 / table).sum(0)
    return partners, information


def _periods(data: Described) -> sparse.csr_array:
    """(periods, rows) ones. Rows with no times are all of one period."""
    rows = np.arange(len(data.rows))
    time = np.zeros(len(rows)) if data.facts.time is None else np.nan_to_num(data.facts.time)
    count = min(_MOST_PERIODS, max(1, len(rows) // _ROWS_IN_A_PERIOD))
    period = np.unique(np.searchsorted(np.sort(time), time) * count // len(rows), return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(rows)), (period, rows)))
