"""Scores the items that were held out of each row, given the rest of that row from another data set."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.analysis.scoring import next_rows, peers
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.held_items import HeldItems
from csefe_pyro.analysis.scoring.ranking import TOP
from csefe_pyro.api.inputs import warn_of_unknown
from csefe_pyro.api.measures import Figures, all_pairs
from csefe_pyro.data.catalogue import row_texts
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import share_seen
from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted, listed

ADVICE = "If these are items that were held out of the training rows, pass those rows as `shown=`."


def evaluate(
    record: Record,
    complete: Callable[..., pd.DataFrame],
    data: Dataset,
    shown: Dataset,
    tops: list[int],
    with_peers: bool,
) -> pd.Series:
    """See ``shown`` of ``Fit.evaluate``. ``complete`` is the fit's own."""
    data, shown, unknown = _paired(record.model.items, data, shown)
    test = HeldItems(data, shown, max(tops))
    if repeats := int((data.lengths - test.sizes).sum()):
        if not test.sizes.any():
            raise InputError("`shown=` has every item of these rows. Score the held-out items, and show the others.")
        warn(f"Left out {counted(repeats, 'held-out non-zero')} that `shown=` has too, since no shown item is ranked.")
    lines = complete(shown, test.depth, open=record.model.answers_open_rows).index
    cells = shown.rows.to_flat_index().get_indexer(lines.droplevel(1)), shown.items.get_indexer(lines.droplevel(0))
    order = sparse.csr_array((np.arange(len(lines), 0.0, -1), cells), shown.matrix.shape)
    found, more = {"": test.hits(lambda rows: order[rows].toarray())}, {}
    if with_peers and (support := record.support):
        found["popularity_"] = test.hits(lambda _: support.shares)
    if with_peers and (counts := all_pairs(record.support)):
        found["ease_"], more["ease_penalty"] = test.hits_of_ease(peers.Ease(counts))
    more |= {"rows": len(test.asked), "unknown_items": len(unknown), "unknown_nonzeros": int(unknown.sum())}
    return pd.Series(_figures(found, test.sizes[test.asked], tops) | more, dtype=object)


def warn_of_training_rows(record: Record, data: Dataset, by_label: bool) -> None:
    """Warns where rows on the model's items are training rows, or have the labels of those and other items."""
    train = record.training_rows
    if record.sketch is not None and (share_seen(record.sketch, data) or 0) > 0.5:
        warn("The model was trained on most of these rows, so the figures are too good. Score held-out rows.")
    elif (
        by_label
        and train is not None
        and all(data.rows.names)
        and pd.Index(row_texts(data.rows)).isin(row_texts(train.rows)).mean() > 0.5
    ):
        warn(f"Most of these rows have the labels of training rows, whose items play no part here. {ADVICE}")


def _paired(items: pd.Index, data: Dataset, shown: Dataset) -> tuple[Dataset, Dataset, pd.Series]:
    """The rows that both have, with the shown ones on the model's items; and the unknown held-out items."""
    if not (isinstance(data, Dataset) and isinstance(shown, Dataset)):
        raise InputError("The held-out items and `shown=` must each be a Dataset. Make them with cs.read.")
    shown, (_, unknown) = shown.align(items)[0], data.align(items)
    place = matched(row_texts(data.rows), row_texts(shown.rows))
    usable = (place >= 0) & (shown.lengths[place.clip(0)] > 0)
    if not usable.any():
        raise InputError(
            f"No row has known items in `shown=`: these are {listed(data.rows, 3)}, and it has "
            f"{listed(shown.rows, 3)}. Read both with the same `row=` and `item=`."
        )
    if not usable.all():
        warn(f"Left out {counted(int((~usable).sum()), 'row')} with no item in `shown=`: {listed(data.rows[~usable])}.")
    warn_of_unknown(unknown, "the data")
    return data.take(usable), shown.take(place[usable]), unknown


def _figures(found: dict[str, np.ndarray], sizes: np.ndarray, tops: list[int]) -> Figures:
    """From each method's (rows, places) hits, and the (rows,) numbers of held-out items."""
    figures: Figures = {}
    for peer, hits in found.items():
        for top in tops:
            figures[f"{peer}recall_at_{top}"] = float(hits[:, :top].sum() / sizes.sum())
            figures[f"{peer}row_recall_at_{top}"] = float(next_rows.recalls(hits, sizes, top).mean())
            figures[f"{peer}ndcg_at_{top}"] = float(next_rows.ndcgs(hits, sizes, top).mean())
        own = hits[:, :TOP].sum(1)
        figures[f"{peer}recall_standard_error"] = ratio_over_rows(own, sizes)[1]
        if peer:
            figures[f"{peer}difference_error"] = ratio_over_rows(found[""][:, :TOP].sum(1) - own, sizes)[1]
    return figures
