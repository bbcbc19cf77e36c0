"""Where along a feature each item is commonest and rarest, by counting, with the model's figures for the same rows."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.analysis.answers import prediction
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.data.dataset import Dataset, showing
from csefe_pyro.data.privacy import holders
from csefe_pyro.data.scales import Scale, dates_of
from csefe_pyro.inference.record import Record
from csefe_pyro.model.terms.launches import Launches

_MOST_ROWS, _FEWEST_ROWS, _FEWEST_HOLDERS, _BANDS = 50_000, 25, 5, 4
# The chance that noise alone names an item.
_FALSE_ALARM = 0.01


def contrasts(record: Record, data: Dataset, scale: Scale, items: np.ndarray) -> pd.DataFrame:
    """Those of (n,) rising items whose share of the rows clearly differs between levels, the clearest first.

    A line has the ``item``, and its ``highest`` and ``lowest`` level. Each of those has its number of ``_rows``, how
    many ``_held`` the item, or -1 if those are all one person's, and the model's mean ``_chance``.
    """
    from scipy.stats import chi2

    level, labels = pd.factorize(_levels(scale, data))
    asked = np.flatnonzero(level >= 0)
    asked = asked[:: len(asked) // _MOST_ROWS + 1]
    rows, holder = record.model.rows(showing(data)), holders(data.facts, len(data))[asked]
    counts = np.ones((len(asked), len(items)), bool)
    if (unobserved := rows.unobserved(asked[:, None], items)) is not None:
        counts &= ~unobserved
    for term in record.model.terms:
        if isinstance(term, Launches) and data.facts.time is not None:
            first, change = term.launch.table[items].cpu().numpy().T
            counts &= (change == 0) | (data.facts.time[asked, None] >= first + 7)
    held = (data.matrix[asked][:, items].toarray() > 0) & counts
    chances = prediction.chances(record.ensemble().centre, rows, asked, Cut(None, items)) if len(asked) else counts

    group, pairs = pd.factorize(level[asked] * (holder.max(initial=0) + 1) + holder)
    by_holder, by_level = _summing(group, len(pairs)), _summing(pairs // (holder.max(initial=0) + 1), len(labels))
    sizes, seen, expected = (by_level @ (by_holder @ each) for each in (counts, held, chances * counts))
    people, buyers = (by_level @ (by_holder @ each > 0) for each in (counts, held))
    usable = (sizes >= _FEWEST_ROWS) & (people >= _FEWEST_HOLDERS)
    share, usual = seen / sizes.clip(1), (seen * usable).sum(0) / (sizes * usable).sum(0).clip(1)
    # On this scale a share's error is the same whatever the share. One person's many rows count for less than as many.
    errors = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(usual))) * np.sqrt(np.sqrt(sizes * people)) * usable
    clear = chi2.sf((errors**2).sum(0), (usable.sum(0) - 1).clip(1)) < _FALSE_ALARM / len(items)
    at = np.flatnonzero(clear & (usable.sum(0) > 1))
    at = at[np.argsort(-(errors**2).sum(0)[at], kind="stable")]
    lines = {"item": items[at]}
    for end, sign in ("highest", 1), ("lowest", -1):
        best = np.where(usable, sign * share + 1e-12 * sizes, -2)[:, at].argmax(0) if len(at) else at
        lines |= {end: labels[best], f"{end}_rows": sizes[best, at].astype(int)}
        lines[f"{end}_held"] = np.where(buyers[best, at] == 1, -1, seen[best, at]).astype(int)
        lines[f"{end}_chance"] = expected[best, at] / sizes[best, at]
    return pd.DataFrame(lines)


def _summing(group: np.ndarray, groups: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (groups, len(group)))


def _levels(scale: Scale, data: Dataset) -> np.ndarray:
    """(rows,): each one's month, category or band of numbers, or None. No label is a value that the model lacks."""
    if (values := scale.values(data.facts)) is None:
        return np.full(len(data), None)
    levels, weights = scale.encode(values)
    if scale.of_time:
        dates = dates_of(np.nan_to_num(values))
        labels = np.asarray(dates.month_name() if scale.kind == "season" else dates.year.astype(str), object)
    elif scale.kind == "category" or len(scale.levels) <= _BANDS:
        names = [each if isinstance(each, str) else f"{each:g}" for each in scale.levels]
        labels = np.array(names, object)[levels[np.arange(len(levels)), weights.argmax(1)]]
    else:
        edges = np.linspace(0, len(scale.levels) - 1, _BANDS + 1).round().astype(int)
        names = [f"{scale.levels[low]:.3g} to {scale.levels[high]:.3g}" for low, high in pairwise(edges)]
        labels = np.array(names, object)[np.searchsorted(edges[1:-1], levels[:, 0], side="right")]
    return pd.Series(labels, dtype=object).where(weights.any(1)).to_numpy()
