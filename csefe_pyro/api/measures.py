"""The ranking figures of ``evaluate`` under their names, for the model and for its peers on the same rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from csefe_pyro.analysis.scoring import open_recall, peers
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.ranking import TOP, PoolScorer, Ranks, hidden_ranks, model_scorer
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.support import PUBLIC_FLOOR, Support
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn

Figures = dict[str, Any]
_BANDS = ("common", "middling", "rare")
# EASE's penalty is chosen on rows with about this many non-zeros.
_TUNING_NONZEROS = 20_000
# In a tenth with fewer cases, chance alone moves the observed share by more than 0.015.
_ENOUGH_CASES = 1_000


def checked_tops(k: int | Iterable[int] | None) -> list[int]:
    """The lengths of list to score, in rising order. Ten is always among them."""
    asked = [] if k is None else list(k) if isinstance(k, Iterable) else [k]
    if not all(isinstance(top, int | np.integer) and top >= 1 for top in asked):
        raise InputError(f"`k=` takes whole numbers from 1 up, not {k!r}.")
    return sorted({TOP, *map(int, asked)})


def of_hidden_items(record: Record, data: Dataset, lengths: np.ndarray, tops: list[int], with_peers: bool) -> Figures:
    """The figures from hiding each non-zero in turn. ``lengths`` (rows,) count the unknown items too."""
    ensemble, plain, support = record.ensemble(), Rows.of(data), record.support
    with ensemble.answering(presence_only=True):
        ranks = hidden_ranks(model_scorer(ensemble), record.model.rows(data), max(tops), lengths)
    figures = _of_ranks(ranks, tops, support)
    scorers = {"popularity": peers.popularity(support)} if with_peers and support else {}
    if with_peers and (counts := all_pairs(support)):
        sample = _sample(data)
        scorers["ease"], penalty = peers.Ease(counts).tuned(lambda by: (hidden_ranks(by, sample).rank <= TOP).sum())
    for peer, scorer in scorers.items():
        theirs = hidden_ranks(scorer, plain, max(tops), lengths)
        lead = ranks.by_row(ranks.rank <= TOP) - theirs.by_row(theirs.rank <= TOP)
        found = _of_ranks(theirs, tops, support)
        found["difference_error"] = ratio_over_rows(lead, ranks.by_row(ranks.rank > 0))[1]
        figures |= {f"{peer}_{name}": figure for name, figure in found.items()}
    return figures | ({"ease_penalty": penalty} if "ease" in scorers else {})


def of_open_rows(record: Record, data: Dataset, lengths: np.ndarray, tops: list[int], with_peers: bool) -> Figures:
    """The figures from showing a few items of each row, and the calibration of those probabilities."""
    ensemble, rows = record.ensemble(), record.model.rows(data)
    counting = ease = None
    if with_peers and (support := all_pairs(record.support)):
        counting, ease = peers.counting(support), peers.Ease(support)
    figures: Figures = {}
    with ensemble.answering(presence_only=True):
        for shown in open_recall.SHOWN:
            suffix, longer = f"given_{shown}", int((lengths > shown).sum())
            figures[f"open_rows_{suffix}"] = longer
            if not longer:
                continue
            scorers = {"": model_scorer(ensemble)}
            if counting and ease:
                tuned, figures[f"ease_open_penalty_{suffix}"] = ease.tuned(partial(_open_recall, rows, shown, lengths))
                scorers |= {"counting_": counting, "ease_": tuned}
            for peer, scorer in scorers.items():
                by_top = dict(zip(tops, open_recall.recalls(scorer, rows, shown, tops, lengths), strict=True))
                figures |= {f"{peer}open_recall_at_{top}_{suffix}": float(each.mean()) for top, each in by_top.items()}
                figures[f"{peer}open_standard_error_{suffix}"] = ratio_over_rows(by_top[TOP], np.ones(longer))[1]
        tenths = open_recall.calibration(model_scorer(ensemble), rows)
    misses = (tenths["predicted"] - tenths["observed"])[tenths["cases"] >= _ENOUGH_CASES].abs()
    figures["open_calibration_error"] = float(misses.max())
    return figures | {"open_calibration": tenths[tenths["cases"] > 0].reset_index().to_dict("records")}


def _of_ranks(ranks: Ranks, tops: list[int], support: Support | None) -> Figures:
    hidden, figures = ranks.by_row(ranks.rank > 0), {}
    figures["recall_at_10"], figures["recall_standard_error"] = ratio_over_rows(ranks.by_row(ranks.rank <= TOP), hidden)
    figures["mrr"], figures["mrr_standard_error"] = ratio_over_rows(ranks.by_row(1 / ranks.rank), hidden)
    band = None if support is None else np.append(_bands(support), len(_BANDS) - 1)[ranks.item]
    for top in tops:
        hit = ranks.rank <= top
        figures[f"recall_at_{top}"] = float(hit.mean())
        figures[f"ndcg_at_{top}"] = float((hit / np.log2(1 + ranks.rank)).mean())
        figures[f"coverage_at_{top}"] = float((ranks.best_place <= top).mean())
        for at, name in enumerate(_BANDS if band is not None else ()):
            if np.any(band == at):
                figures[f"recall_at_{top}_{name}"] = float(hit[band == at].mean())
    return figures


def _bands(support: Support) -> np.ndarray:
    """(items,): each item's band. From the commonest item down, each band has a third of the training non-zeros."""
    order, band = np.argsort(-support.items, kind="stable"), np.empty(len(support.items), np.int64)
    before = support.items[order].cumsum() - support.items[order]
    band[order] = np.minimum(before * len(_BANDS) // support.items.sum(), len(_BANDS) - 1)
    return band


def _open_recall(rows: Rows, shown: int, lengths: np.ndarray, scorer: PoolScorer) -> float:
    return float(open_recall.recalls(scorer, rows, shown, [TOP], lengths).mean())


def _sample(data: Dataset) -> Rows:
    usable = np.random.default_rng(0).permutation(np.flatnonzero(data.lengths > 1))
    return Rows(data.matrix[usable[: np.searchsorted(data.lengths[usable].cumsum(), _TUNING_NONZEROS) + 1]])


def all_pairs(support: Support | None) -> Support | None:
    """The counts, if they suit the peers that need a table of items by items. Otherwise a warning says why not."""
    if support is None:
        why = "The peers are left out, since this run has no counts of its training rows."
    elif len(support.items) > peers.MOST_ITEMS:
        why = f"The peers that need a table of items by items are left out above {peers.MOST_ITEMS:,} items."
    elif support.floor > PUBLIC_FLOOR:
        why = f"The peers that need every pair's count are left out: the run keeps those from {support.floor} up."
    else:
        return support
    warn(f"{why} Use `peers=False` to do without them.")
    return None
