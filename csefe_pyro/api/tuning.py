"""A search over the few settings that matter, within a time budget."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.ranking import model_ranks
from csefe_pyro.api import inputs
from csefe_pyro.api.fitted import Fit
from csefe_pyro.api.fitting import fit
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.value_kinds import holds_choices
from csefe_pyro.errors import InputError
from csefe_pyro.inference import closing
from csefe_pyro.inference.devices import choose_device
from csefe_pyro.inference.distributed import Team
from csefe_pyro.storage import runs
from csefe_pyro.storage.files import as_path, write_whole
from csefe_pyro.storage.locks import locking_out

MEASURES = ("recall_at_10", "log_likelihood")
TABLE = "tuning.csv"
# In the order in which they are tried, which is that of how much they usually matter.
_SETTINGS = ("penalty", "zero_weight", "pooling", "context_values", "dim", "beta")
_LADDERS: dict[str, list[Any]] = {
    "zero_weight": [0.1, 0.3, 1.0],
    "pooling": [0.25, 0.5, 0.75, 1.0],
    "context_values": ["presence", "log", "raw"],
    "beta": [2.0, 5.0, 20.0, 100.0, math.inf],
}
_SCORED_CELLS = 10_000_000


@locking_out
def tune(
    train: Dataset,
    *,
    valid: Dataset | None = None,
    seconds: float = 600,
    measure: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> tuple[Fit, pd.DataFrame]:
    """Returns the best fit found in about ``seconds``, and a table of what was tried.

    It starts from the preset, and moves one setting at a time for as long as that improves ``measure``
    (``recall_at_10`` or ``log_likelihood``) on the validation rows. By default that is recall, and the
    log-likelihood for ordered rows, choices and signed values. Other keywords go to ``fit``, and a
    setting given there is not searched. A trial that the budget cuts short ends with its epoch. With no
    ``valid``, a tenth of the rows is held out, and the best fit then learns from those too.

    ``out`` holds the best run so far and ``tuning.csv``, and is brought up to date after each trial. Ctrl-C
    in a later trial returns the best of those before it, with ``finished`` false.
    """
    if measure not in (None, *MEASURES) or not seconds > 0:
        raise InputError(f"Tuning needs some seconds, and a measure from {', '.join(MEASURES)}.")
    whole = train if valid is None else None
    if valid is None:
        train, valid = inputs.hold_out(train, int(options.get("seed") or 0))
    if valid.lengths.max(initial=0) < (1 if holds_choices(train) else 2):
        raise InputError("Tuning needs validation rows with two or more items. Give more rows, or `valid=`.")
    # Likelihoods at two weights of the zeros cannot be compared.
    fixed = options | ({"zero_weight": True} if measure == "log_likelihood" else {})
    folder, deadline = None if out is None else as_path(out), time.monotonic() + seconds
    trials: list[dict[str, Any]] = []

    team = Team.join(choose_device(options.get("device")), options.get("device"))

    def out_of_time(_: Fit | None) -> bool:
        # One clock decides, so that every process runs the same trials.
        return bool(team.from_leader(time.monotonic() > deadline))

    if folder:
        team.on_leader(lambda: runs.check_free(folder, overwrite))
    best: Fit | None = None
    queue: list[dict[str, Any]] = [{}]
    while queue and (best is None or not out_of_time(None)):
        trial = fit(train, valid=valid, callbacks=[out_of_time], progress=False, **options | queue.pop(0))
        if not trial.finished:
            if best is None:
                raise KeyboardInterrupt
            best.finished = False
            break
        cut_short, measure = out_of_time(trial), measure or MEASURES[not trial.model.of_presence]
        settings = {name: trial.options[name] for name in _SETTINGS if name in trial.options}
        settings = {name: value for name, value in settings.items() if name not in _fixed_by(trial)}
        score = team.from_leader(_score(trial, valid, measure))
        trials.append(settings | {measure: score, "epochs": len(trial.history), "cut_short": cut_short})
        if score > max((earlier[measure] for earlier in trials[:-1]), default=-math.inf):
            best, queue = trial, list(_neighbours(settings, fixed))
            if folder:
                best.save(folder, overwrite=True)
        queue = [move for move in queue if not any(move.items() <= earlier.items() for earlier in trials)]
        table = pd.DataFrame(trials, index=pd.RangeIndex(1, len(trials) + 1, name="trial"))
        if folder and team.leads:
            write_whole(folder / TABLE, table.to_csv().encode())
        if progress and team.leads:
            shown = ", ".join(f"{name} {value}" for name, value in settings.items())
            print(f"Trial {len(trials)}: {measure} {score:.4f} with {shown}", file=sys.stderr)
    assert best is not None
    if whole is not None and best.finished:
        record, best.finished = best.record, False
        rows = inputs.for_training(record.model, whole, None, replace(record.settings, epochs=None), [])[0]
        refits, record.posterior = record.refits, None
        closing.finish(record, rows)
        closing.add_refits(record, rows, refits, progress=progress)
        if folder:
            best.save(folder, overwrite=True)
    return best, table


def _fixed_by(trial: Fit) -> list[str]:
    """The settings to leave alone: a pooling of one's own, and those that the model's recipe holds."""
    own_pooling = ["pooling"] * isinstance(trial.options["pooling"], str)
    return own_pooling + list(trial.model.recipe.untuned)


def _neighbours(settings: dict[str, Any], fixed: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The settings that are one move away, less the fixed ones."""
    free = {name: value for name, value in settings.items() if fixed.get(name) is None}
    for name, value in free.items():
        if name in _LADDERS:
            ladder = _LADDERS[name] if value in _LADDERS[name] else sorted([*_LADDERS[name], value])
            moves = [ladder[at] for at in (ladder.index(value) - 1, ladder.index(value) + 1) if 0 <= at < len(ladder)]
        else:
            moves = [value * 2, max(1, value // 2) if name == "dim" else value / 2]
        yield from (free | {name: move} for move in moves)


def _score(trial: Fit, valid: Dataset, measure: str) -> float:
    if measure == "log_likelihood":
        return float(trial.history["validation"].max())
    if not trial.model.of_presence:
        return float(trial.evaluate(valid, ranking=True, peers=False)[measure])
    rows = valid.align(trial.model.items)[0]
    usable = np.random.default_rng(0).permutation(np.flatnonzero(rows.lengths > 1))
    enough = np.searchsorted(rows.lengths[usable].cumsum(), _SCORED_CELLS / len(rows.items)) + 1
    ranks = model_ranks(trial.record.ensemble(), rows.take(usable[:enough]), draws=32)
    return ratio_over_rows(ranks["hits"], ranks["hidden"])[0]
