"""``Fit.finish``: the closing stages of a fit that was cut short, or trained by hand."""

from __future__ import annotations

from dataclasses import replace

import torch

from csefe_pyro.api import inputs
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.overlap import without_rows_of
from csefe_pyro.data.sketch import share_seen
from csefe_pyro.errors import InputError
from csefe_pyro.inference import closing
from csefe_pyro.inference.bootstrap import draws_wanted
from csefe_pyro.inference.record import Record


def finish(record: Record, train: Dataset, valid: Dataset | None, uncertainty: bool | int) -> None:
    """Makes the rows ready as ``fit`` did, and runs the stages that the record lacks."""
    inputs.check_training_data(train, valid)
    given, train = len(train), without_rows_of(valid, train, [], decides=False)
    # With no ``epochs``, the seed holds out the same rows as it did in training.
    settings = record.settings if record.rows else replace(record.settings, epochs=1)
    rows = inputs.for_training(record.model, train, valid, settings, [])[0]
    refits, earlier = draws_wanted(uncertainty), record.earlier.rows if record.origin and record.earlier else 0
    if record.rows and record.rows - earlier not in (len(rows.train), len(rows.whole)):
        is_part = (
            record.sketch is not None and record.rows > given and (share_seen(record.sketch, rows.whole) or 0) > 0.9
        )
        if is_part and record.finished and refits <= record.refits:
            return
        raise InputError(
            f"This fit was trained on {record.rows:,} rows, and these are {given:,}. Give `train=` and `valid=` as "
            "they were given to it, and after a refresh the earlier rows too. To learn from other rows, use "
            "`warm_start=`."
        )
    if record.support is None:
        record.past = inputs.past_to_keep(rows.train, rows.valid, None)
    with torch.inference_mode(False):
        closing.finish(record, rows)
        closing.add_refits(record, rows, refits)
    record.origin = None
