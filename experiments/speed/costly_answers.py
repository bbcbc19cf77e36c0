"""The answers that sum over draws, timed beside another checkout of the library.

    python -m experiments.speed.costly_answers SPLITS RUNS --against FOLDER

The other checkout trains a few short runs into the folder RUNS, unless they are there, and both answer from those.
Each figure is CPU seconds on one thread. This file uses the public interface alone, so that any release can run it.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import click

import csefe_pyro as cs

# For each run: its data set, how that is read, how many rows train it, and how.
_RUNS: dict[str, tuple[str, dict[str, Any], int, dict[str, Any]]] = {
    "amounts": ("movies", {}, 764, {"epochs": 12}),
    "posterior": ("seasons", {"owner": "customer", "time": "time"}, 3000, {"epochs": 3, "uncertainty": True}),
    "pooled": ("baskets", {}, 3000, {"epochs": 1, "preset": "pooled"}),
}
_LONG_ROWS, _ASKED = 100, 1000


def measure(splits: Path, runs: Path, name: str) -> float:
    """The seconds of ``evaluate`` on long rows with amounts, or else of ``complete`` for many rows."""
    source, reading, count, options = _RUNS[name]
    rows = cs.read(splits / f"{source}-train.csv.gz", **reading).take(range(count))
    if not (runs / name).exists():
        cs.fit(rows, progress=False, **options).save(runs / name)
    fit = cs.load(runs / name)
    fit.complete(rows.take(range(2)), earlier=[])
    started = time.process_time()
    if name == "amounts":
        fit.evaluate(rows.take(abs(rows.lengths - 100).argsort(kind="stable")[:_LONG_ROWS]))
    else:
        fit.complete(rows.take(range(_ASKED)), earlier=[rows] if reading else [])
    return time.process_time() - started


@click.command()
@click.argument("splits", type=click.Path(exists=True, path_type=Path))
@click.argument("runs", type=click.Path(path_type=Path))
@click.option("--against", type=click.Path(exists=True, path_type=Path), help="Another checkout, which goes first.")
@click.option("--only", type=click.Choice(list(_RUNS)), multiple=True)
def main(splits: Path, runs: Path, against: Path | None, only: tuple[str, ...]) -> None:
    """Time the answers on the data in the folder SPLITS, and print the figures as JSON."""
    warnings.simplefilter("ignore", UserWarning)
    figures = {}
    if against is not None:
        command = [sys.executable, "-P", __file__, str(splits), str(runs), *(f"--only={name}" for name in only)]
        environment = os.environ | {"PYTHONPATH": str(against.resolve()), "OMP_NUM_THREADS": "1"}
        figures["theirs"] = json.loads(subprocess.check_output(command, env=environment))["ours"]
    figures["ours"] = {name: round(measure(splits, runs, name), 3) for name in only or _RUNS}
    click.echo(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
