"""The commands that score runs on held-out rows."""

from __future__ import annotations

from typing import Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.asking import records
from csefe_pyro.cli.command import command, given
from csefe_pyro.cli.opening import FILE_GROUPS, announced, read_file
from csefe_pyro.cli.runs import LOADING, open_run
from csefe_pyro.errors import InputError

SCORING = [
    click.Option(["--ranking"], is_flag=True, help="Also hide each non-zero in turn, for recall@10 and MRR."),
    click.Option(["--zero-weight"], type=float, metavar="X", help="Whatever it was in training.  [default: 0.1]"),
    click.Option(["--draws"], type=int, metavar="N", help="Selections to sum over.  [default: 1000]"),
]
_GROUPS = {"Scoring": SCORING, **FILE_GROUPS, "Loading": LOADING}


@command(_GROUPS)
@click.argument("run", metavar="DIR")
@click.argument("file")
def evaluate(run: str, file: str, **flags: Any) -> dict[str, Any]:
    """Score a run on the rows of FILE, which is read as the run's own file was."""
    fit = open_run(run, flags)
    return fit.evaluate(announced(read_file(file, flags, fit.reading)), **given(flags, SCORING)).to_dict()


@command(_GROUPS)
@click.argument("runs", metavar="DIR DIR...", nargs=-1, required=True)
@click.option("--on", "file", metavar="FILE", required=True, help="The held-out rows.")
def compare(runs: tuple[str, ...], file: str, **flags: Any) -> list[dict[str, Any]]:
    """Give each run's paired difference from the first, on the same rows."""
    fits = {run: open_run(run, flags) for run in runs}
    data, *others = (read_file(file, flags, fit.reading) for fit in fits.values())
    if any(other.fingerprint() != data.fingerprint() for other in others):
        raise InputError(
            f"These runs read or prepare {file} in different ways, so their scores would be of different "
            "values. Give the reading and preparation flags that should hold for all of them."
        )
    return records(cs.compare(fits, announced(data), **given(flags, SCORING)))
