"""Finds by counting the few items that each item is clearly linked to."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from csefe_pyro.data.facts import Described

_MOST_PARTNERS = 2_000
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


def _periods(data: Described) -> sparse.csr_array:
    """(periods, rows) ones. Rows with no times are all of one period."""
    rows = np.arange(len(data.rows))
    time = np.zeros(len(rows)) if data.facts.time is None else np.nan_to_num(data.facts.time)
    count = min(_MOST_PERIODS, max(1, len(rows) // _ROWS_IN_A_PERIOD))
    period = np.unique(np.searchsorted(np.sort(time), time) * count // len(rows), return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(rows)), (period, rows)))
