"""How well a model of one item of many predicts held-out choices."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch

from csefe_pyro.batching.windows import Windows
from csefe_pyro.inference.ensemble import Ensemble

_CELLS = 2_000_000


def scores(ensemble: Ensemble, rows: Windows, positions: np.ndarray, next: bool, draws: int) -> pd.DataFrame:
    """For each of (n,) positions: its ``row``, and the ``log_likelihood`` and the ``rank`` of its item among all.

    With ``next``, only what came before is shown. Items that tie are ranked against the model.
    """
    found, never_again = [], ensemble.model.never_repeats
    window = rows.window.behind if next else rows.window
    with torch.no_grad(), ensemble.answering():
        for some in np.array_split(positions, -(-len(positions) * rows.items // _CELLS)):
            if not len(some):
                continue
            batch = rows.at(rows.tensor(some), window)
            choices: Any = ensemble.conditionals(batch)
            table = torch.stack([each.log_chances(draws) for each in choices]).logsumexp(0)
            row, item = batch.layout.row.cpu().numpy(), batch.layout.item[:, None]
            if never_again:
                # The row's other items are ruled out, however far back they lie.
                had = rows.tensor(rows.shown_beside(some, bool(window.after)))
                table = table.masked_fill(had.scatter_(1, item, False), -torch.inf)
            own = (table := table.log_softmax(1)).gather(1, item)
            figures = {"log_likelihood": own[:, 0].double(), "rank": (table >= own).sum(1)}
            found.append(pd.DataFrame({"row": row} | {name: each.cpu().numpy() for name, each in figures.items()}))
    return pd.concat(found, ignore_index=True)
