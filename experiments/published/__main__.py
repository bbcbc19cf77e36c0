"""``python -m experiments.published FOLDER [NAME...]`` runs other people's benchmarks with default settings."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import click

import csefe_pyro as cs
from experiments import records
from experiments.published.benchmarks import BENCHMARKS, tables
from experiments.published.protocols import Figures

_STORED = records.RESULTS / "published.json"


def run(folder: Path, name: str, seed: int, epochs: int | None) -> Figures:
    """One benchmark's figures, and the seconds of its fit."""
    facts: Figures = {"seed": seed}

    def train(data: cs.Dataset, **options: Any) -> cs.Fit:
        start = time.perf_counter()
        fit = cs.fit(data, seed=seed, epochs=epochs, progress=False, **options)
        facts["seconds"] = time.perf_counter() - start
        return fit

    return BENCHMARKS[name].protocol(folder, name, train) | facts


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", type=click.Choice(list(BENCHMARKS)), nargs=-1)
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, help="How many fits of each.")
@click.option("--epochs", type=click.IntRange(1), help="For a quick trial, which needs --out.")
@click.option("--out", type=click.Path(path_type=Path), help="A JSON file, in place of the project's and its docs.")
def main(folder: Path, names: tuple[str, ...], seeds: int, epochs: int | None, out: Path | None) -> None:
    """Runs the benchmarks NAMES, or all of them, on the files in FOLDER."""
    if epochs and not out:
        raise click.UsageError("The project's results are of default settings, so --epochs needs --out.")
    for name in names or BENCHMARKS:
        try:
            runs = [run(folder, name, seed, epochs) for seed in range(seeds)]
        except cs.InputError as error:
            raise click.ClickException(str(error)) from error
        results = records.update(out or _STORED, {"versions": records.versions(), name: runs})
        click.echo(f"{name}: {runs}", err=True)
    if not out:
        records.publish(tables(results))
    click.echo("\n\n".join(tables(results).values()))


if __name__ == "__main__":
    main()
