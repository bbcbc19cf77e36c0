"""``cross_validate``: each row is predicted by a fit that never saw it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.api import inputs, next_measures
from csefe_pyro.api.fitting import fit
from csefe_pyro.api.kinds import check_presence
from csefe_pyro.api.predictions import asks_next
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.splitting import Groups, folds_of
from csefe_pyro.errors import InputError
from csefe_pyro.notes import tell


def cross_validate(
    data: Dataset,
    folds: int = 5,
    by: Groups | None = None,
    *,
    next: bool | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Trains once for each of the ``folds``, and gives ``Fit.evaluate_items`` of all the held-out rows together.

    :param by: what is held out together. It is ``"row"`` by default, or ``"owner"``, or ``"block"`` for runs of
        neighbouring rows, or any groups that ``Dataset.split`` takes. With ``"time"`` the rows are cut into one more
        period than there are folds, and each period is predicted from those before it.
    :param next: as in ``Fit.evaluate_items``.
    :param options: those of ``fit``.
    """
    inputs.check_training_data(data, None)
    if refused := sorted({"valid", "out", "resume", "warm_start"} & options.keys()):
        raise InputError(f"Each fold trains a new model on rows of its own, so `{refused[0]}=` cannot be given.")
    if any(hasattr(options.get(part), "state_dict") for part in ("model", "guide")):
        raise InputError("A built model or guide would carry one fold into the next. Give its class or its options.")
    held_out, chances = [], []
    for number, (training, held) in enumerate(folds_of(data, folds, by, seed), 1):
        if progress:
            tell(f"Fold {number} of {folds}: training on {len(training):,} rows, to predict {len(held):,}.")
        record = fit(data.take(training), seed=seed, progress=False, **options).record
        check_presence(record.model, "cross_validate")
        if not record.finished:
            raise KeyboardInterrupt
        rows = inputs.with_earlier(record, data.take(held), None).align(record.model.items)[0]
        held_out.append(held)
        chances.append(next_measures.chances_of(record, rows, asks_next(record, next)))
    scored = data.take(np.concatenate(held_out)).align(record.model.items)[0]
    return next_measures.of_items(record, scored, lambda items: np.vstack([chance(items) for chance in chances]))
