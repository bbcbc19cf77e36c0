"""How fast a saved run answers: ``python -m experiments.speed.answers RUN FILE``.

Every figure is CPU time on one thread, and the least of some repeats, in which the two sides of a ratio take turns.
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import torch
from scipy import sparse

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.peers import Ease

_TOP = 10
_ROWS_AT_ONCE = 500
_BASKETS = 200


def bulk(fit: cs.Fit, data: cs.Dataset, repeats: int) -> dict[str, float]:
    """The top ten of every row as a labelled frame, against EASE's bare product and top-k with its weights ready."""
    weights = Ease(fit.record.counted("EASE")).weights(300).numpy()
    present = sparse.csr_array(data.matrix.sign(), dtype=np.float32)

    def ease() -> None:
        for first in range(0, len(data), _ROWS_AT_ONCE):
            rows = present[first : first + _ROWS_AT_ONCE]
            costs = -(rows @ weights)
            costs[rows.nonzero()] = np.inf
            best = np.argpartition(costs, _TOP, axis=1)[:, :_TOP]
            np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(1), 1)

    ours, theirs = _least(repeats, partial(fit.complete, data, _TOP), ease)
    return {"bulk_rows": len(data), "bulk_seconds": ours, "ease_seconds": theirs, "bulk_over_ease": ours / theirs}


def one_basket(fit: cs.Fit, baskets: list[list[Any]], repeats: int) -> dict[str, float]:
    """The mean time of ``complete`` for a list of labels."""
    (seconds,) = _least(repeats, lambda: [fit.complete(basket) for basket in baskets])
    return {"one_basket_ms": 1000 * seconds / len(baskets)}


def from_a_shell(run: str, basket: list[Any], repeats: int) -> dict[str, float]:
    """``csefe complete`` in a new process, against one that only imports torch."""
    lines = [["-m", "csefe_pyro", "complete", run, "--", *map(str, basket)], ["-c", "import torch"]]
    options: dict[str, Any] = {"check": True, "capture_output": True, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    ours, bare = _least(repeats, *(partial(subprocess.run, [sys.executable, *line], **options) for line in lines))
    return {"shell_seconds": ours, "import_torch_seconds": bare, "shell_over_torch_seconds": ours - bare}


def _least(repeats: int, *works: Callable[[], Any]) -> list[float]:
    seconds = np.empty((repeats, len(works)))
    for repeat, which in np.ndindex(seconds.shape):
        start = _clock()
        works[which]()
        seconds[repeat, which] = _clock() - start
    return seconds.min(0).tolist()


def _clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@click.command()
@click.argument("run")
@click.argument("file")
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(run: str, file: str, repeats: int) -> None:
    """Time the answers of the run in RUN on the rows of FILE, and print the figures as JSON."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    fit = cs.load(run)
    data = cs.read(file, **fit.reading).align(fit.model.items)[0]
    data = data.take(np.flatnonzero(data.lengths))
    baskets = [data.items[data.matrix[[row]].indices].tolist() for row in range(min(_BASKETS, len(data)))]
    figures = bulk(fit, data, repeats) | one_basket(fit, baskets, repeats) | from_a_shell(run, baskets[0], repeats)
    figures["diagnose_seconds"] = _least(min(2, repeats), partial(fit.diagnose, data))[0]
    click.echo(json.dumps({name: round(figure, 4) for name, figure in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
