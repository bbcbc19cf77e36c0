"""Whole rows from a fit: so many with the same facts, or one for each row of a table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import simulation
from csefe_pyro.analysis.answers.targets import check_count
from csefe_pyro.api import facts, inputs, predictions
from csefe_pyro.api.cells import with_cells
from csefe_pyro.api.delivery import Out
from csefe_pyro.data.dataset import Dataset, assembled
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn
from csefe_pyro.storage.files import as_path
from csefe_pyro.storage.tables import as_data, check_table, write_table

_MOST_NONZEROS = 50_000_000


def simulate(
    record: Record,
    n: Any,
    given: Any,
    cells: Any,
    earlier: inputs.Earlier,
    sweeps: int,
    seed: int,
    out: Out,
    overwrite: bool,
) -> Dataset:
    """See ``Fit.simulate``."""
    check_count("`sweeps=`", sweeps, 2)
    if out is not None:
        check_table(as_path(out), overwrite)
    model, support = record.model, record.counted("Simulating")
    if isinstance(n, int | float | np.number):
        check_count("The number of rows", n, 1)  # type: ignore[arg-type]
        if int(n) * max(1, support.shares.sum()) > _MOST_NONZEROS:
            raise InputError(f"{n:,} rows would hold over {_MOST_NONZEROS:,} items. Draw fewer for each `seed=`.")
        data = _alike(record, int(n), given, cells, earlier)
    else:
        data = predictions.asked_rows(record, n, given, earlier, cells)
    found = simulation.simulate(
        record.as_trained().centre, model.rows(data), np.arange(len(data)), support, sweeps, seed
    )
    if found.drift > simulation.MOST_DRIFT:
        warn(f"The rows were still changing after {sweeps} sweeps. Raise `sweeps=`, such as to {4 * sweeps}.")
    rows = assembled(
        found.matrix, data.rows, data.items, replace(data.facts, unrecorded=False, past=()), names=record.names
    )
    if out is not None:
        write_table(as_path(out), [_lines(rows)], overwrite, as_data)
    return rows


def _alike(record: Record, count: int, given: Any, cells: Any, earlier: inputs.Earlier) -> Dataset:
    """So many empty rows, with the same facts."""
    model, data = record.model, facts.blank_rows(record.model, count)
    if given is not None:
        data = facts.with_given(model, data, given, record.reading.get("time_format"))
    data = inputs.with_earlier(record, with_cells(record, data, cells), earlier)
    facts.warn_of_gaps(model, data, "the question", wanted=False)
    return data


def _lines(rows: Dataset) -> pd.DataFrame:
    """The long form, in which whole values are written without a point."""
    frame = rows.to_frame()
    return frame if (rows.matrix.data % 1).any() else frame.astype({"value": np.int64})
