"""The figures of rows that are predicted with nothing shown, and the figures by item, for the model and its peers."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
import torch

from csefe_pyro.analysis.answers import prediction
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.scoring import by_item, next_rows, peers
from csefe_pyro.analysis.scoring.by_item import Chances
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.ranking import TOP
from csefe_pyro.analysis.scoring.regression import Regression
from csefe_pyro.api.facts import roles
from csefe_pyro.api.measures import Figures, all_pairs
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.dataset import Dataset, showing
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn

# The means of AUC and of Tjur's R² are over the items that so many training rows hold.
_FEWEST_ROWS = 10


def of_next_rows(
    record: Record, data: Dataset, lengths: np.ndarray, tops: list[int], with_peers: bool, earlier: list[Dataset]
) -> Figures:
    """``lengths`` (rows,) count the unknown items too. A loaded run's regression is fitted to the ``earlier`` rows."""
    rows, support, asked = Rows.of(data), record.support, np.flatnonzero(lengths)
    blank = record.model.rows(showing(data))
    scorers: dict[str, next_rows.RowScorer] = {"": partial(prediction.logits, record.ensemble(), blank, cut=Cut())}
    chances = {"": chances_of(record, data, True)}
    if with_peers and support:
        shares = support.shares
        scorers["popularity_"] = lambda some: torch.from_numpy(shares).expand(len(some), -1)
        chances["popularity_"] = lambda items: np.tile(shares[items], (len(data), 1))
        if blank.facts and (histories := blank.facts.histories):
            scorers["frequency_"] = next_rows.frequency(histories, support)
            scorers["decayed_"] = next_rows.decayed_frequency(histories, support, rows)
            if all_pairs(support):
                scorers["ease_"] = next_rows.ease_plus_frequency(histories, support, rows)
        if regression := _regression(record, earlier):
            design = regression.design(data.facts, len(data))
            scorers["regression_"] = lambda some: regression.logits(design[some])
            chances["regression_"] = lambda items: regression.logits(design, items).double().sigmoid().numpy()

    figures: Figures = {"next_rows": len(asked)}
    ones, sizes, ours = np.ones(len(asked)), lengths[asked], None
    for peer, scorer in scorers.items():
        hits = next_rows.hits(scorer, rows, asked, max(tops))
        for top in tops:
            figures[f"{peer}next_recall_at_{top}"] = float(next_rows.recalls(hits, sizes, top).mean())
            figures[f"{peer}next_ndcg_at_{top}"] = float(next_rows.ndcgs(hits, sizes, top).mean())
        recalls = next_rows.recalls(hits, sizes, TOP)
        figures[f"{peer}next_standard_error"] = ratio_over_rows(recalls, ones)[1]
        if ours is None:
            ours = recalls
        else:
            figures[f"{peer}next_difference_error"] = ratio_over_rows(ours - recalls, ones)[1]
    for peer, chance in chances.items():
        items = by_item.item_scores(chance, rows)
        common = items if support is None else items[support.items >= _FEWEST_ROWS]
        figures[f"{peer}next_log_likelihood"] = float(items.eval("log_likelihood * rows").sum() / items["rows"].sum())
        figures |= {f"{peer}next_{name}": float(common[name].mean()) for name in ("auc", "tjur")}
    return figures


def chances_of(record: Record, data: Dataset, next: bool) -> Chances:
    """The model's probabilities in some rows: with nothing shown, or else given the rest of the row."""
    ensemble, rows = record.ensemble(), record.model.rows(showing(data) if next else data)
    if next:
        return lambda items: prediction.chances(ensemble, rows, np.arange(len(data)), Cut(None, items))
    return partial(by_item.given_the_rest, ensemble, rows)


def of_items(record: Record, data: Dataset, chances: Chances) -> pd.DataFrame:
    """``item_scores`` under the items' labels, and with their titles if the run has any."""
    table = by_item.item_scores(chances, Rows.of(data)).set_axis(data.items.rename("item"))
    if record.names:
        table.insert(0, "name", [record.names.get(label, label) for label in texts(data.items)])
    return table


def _regression(record: Record, earlier: list[Dataset]) -> Regression | None:
    items, train = record.model.items, record.training_rows
    if len(items) > peers.MOST_ITEMS:
        warn(f"The regression is left out above {peers.MOST_ITEMS:,} items.")
    elif train is not None or earlier:
        return Regression(Dataset.concat(earlier).align(items)[0] if train is None else train)
    elif "feature" in roles(record.model).values():
        warn("The regression is left out, since a saved run holds no rows. Give its training rows as `earlier=`.")
    return None
