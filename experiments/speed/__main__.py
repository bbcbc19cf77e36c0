"""``python -m experiments.speed``: times training and answers, and rewrites docs/speed.md. Use a quiet machine."""

from __future__ import annotations

import os
import platform
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import torch

import csefe_pyro as cs
from experiments import records
from experiments.paper import tasks
from experiments.speed import tables
from experiments.speed.checkouts import checkout
from experiments.speed.studies import Studies

_STUDIES = ("default", "histories", "paper", "cores", "scale", "large")
_EXISTING = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.option("--movielens", type=_EXISTING, help="The ml-100k folder.")
@click.option(
    "--data",
    type=(str, _EXISTING, _EXISTING, _EXISTING),
    multiple=True,
    metavar="NAME TRAIN VALID TEST",
    help="Files with the columns row, item and value. Repeat it for more.",
)
@click.option("--baskets", type=_EXISTING, multiple=True, help="A basket on each line, with spaces between items.")
@click.option("--published", type=_EXISTING, help="The folder of experiments.published, for large and histories.")
@click.option("--seasons", type=_EXISTING, help="The folder of experiments.features, for the study histories.")
@click.option("--against", type=(str, _EXISTING), metavar="NAME FOLDER", help="Another checkout, to time side by side.")
@click.option(
    "--only", type=click.Choice(_STUDIES), multiple=True, help="Run this study, and keep the others' figures."
)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--out", type=click.Path(path_type=Path), help="Keep the results here, and leave the docs alone.")
@click.option("--quick", is_flag=True, help="A few built-in trips, to see that it runs. Needs --out.")
def main(
    movielens: Path | None,
    data: tuple[tuple[str, Path, Path, Path], ...],
    baskets: tuple[Path, ...],
    published: Path | None,
    seasons: Path | None,
    against: tuple[str, Path] | None,
    only: tuple[str, ...],
    device: str,
    out: Path | None,
    quick: bool,
) -> None:
    if quick and out is None:
        raise click.UsageError("--quick needs --out, so that it does not replace the real figures.")
    if "large" in only and published is None:
        raise click.UsageError("The study large needs --published.")
    if "histories" in only and not (published or seasons):
        raise click.UsageError("The study histories needs --published or --seasons.")
    if against and not (against[1] / "csefe_pyro").is_dir():
        raise click.UsageError(f"{against[1]} is not a checkout: it has no folder csefe_pyro.")
    splits = {name: [cs.read(path, row="row", item="item", value="value") for path in paths] for name, *paths in data}
    splits |= {path.name: list(cs.read(path, layout="baskets", sep="space").split(0.09, 0.05)) for path in baskets}
    paper: tuple[str, dict[str, Any]] = next(iter(splits), "the built-in trips"), {}
    if movielens:
        task = tasks.load("movielens", 0, movielens)
        splits["MovieLens"], paper = [task.train, task.valid, task.test], ("MovieLens", task.paper | {"beta": 20})
    if not splits:
        splits[paper[0]] = list(cs.trips().take(range(0, 20_000, 200 if quick else 1)).split(0.09, 0.05))
    matrices = {name: tuple(part.align(parts[0].items)[0].matrix for part in parts) for name, parts in splits.items()}
    about = {"hardware": _hardware(device), "versions": records.versions(), "against": against and against[0]}
    with (
        checkout(records.ROOT) as ours,
        checkout(against[1]) if against else nullcontext() as theirs,
        tempfile.TemporaryDirectory() as scratch,
    ):
        studies = Studies(ours, theirs, matrices, *paper, device, Path(scratch), quick, published, seasons)
        possible = {"cores": device == "cpu", "large": bool(published), "histories": bool(published or seasons)}
        for study in only or [each for each in _STUDIES if possible.get(each, True)]:
            found = {f"{study} {device}": getattr(studies, study)() | about | {"load": os.getloadavg()[0]}}
            rendered = tables.render(found)
            click.echo("\n\n".join(rendered.values()) + "\n")
            records.update(out or records.RESULTS / "speed.json", found)
            if out is None:
                records.publish(rendered)


def _hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{os.cpu_count()} {platform.machine()} cores with {torch.backends.cpu.get_cpu_capability()}"


if __name__ == "__main__":
    main()
