"""Which of its neighbours a position of an ordered row leaned on."""

from __future__ import annotations

import numpy as np
import torch

from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.analysis.answers.explanation import averaged, best_first
from csefe_pyro.batching.windows import Windows
from csefe_pyro.distributions.subsets import selection_probabilities
from csefe_pyro.inference.record import Record


def explain(
    record: Record, rows: Windows, row: np.ndarray, position: np.ndarray, target: np.ndarray, cut: Cut, guide: bool
) -> Columns:
    """A line for each slot of the window of each of (n,) targets, the likeliest first.

    A ``position`` counts from its row's start. Either all are just past their rows' ends, or none is.
    """
    ensemble = record.ensemble()
    if position[0] == rows.lengths[row[0]]:
        batch = rows.lines(row).with_targets(np.arange(len(row)), target, np.ones(len(row)))
    else:
        batch = rows.at(rows.tensor(rows.ends[row] - rows.lengths[row] + position))
    with torch.no_grad(), ensemble.answering():
        each = [conditional.explanation(False) for conditional in ensemble.conditionals(batch)]
        found = averaged(ensemble, batch, each, False)
        if cut.level is not None:
            draws = (each.explanation(False)["probability"] for each in ensemble.spread.conditionals(batch))
            found |= cut.interval(draws, found["probability"], (0, 1))
        if guide and (selecting := ensemble.conditional(batch).selecting):
            found["guide"] = selection_probabilities(record.proposal(batch, selecting))
        shown = batch.mask & torch.isin(batch.context_items, rows.tensor(cut.candidates(rows.items)))
        line, slot = best_first(found[cut.order or "probability"], found["score"], shown, cut.top)
    figures = {name: figure.expand(shown.shape)[line, slot] for name, figure in found.items()}
    of_slots = columns_of({"item": batch.context_items[line, slot], "offset": batch.offsets[line, slot]} | figures)
    at = line.cpu().numpy()
    return {"row": row[at], "target": target[at], "position": position[at]} | of_slots
