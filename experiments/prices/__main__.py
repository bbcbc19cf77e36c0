"""``python -m experiments.prices [STUDY...]`` runs the studies of prices, and writes their tables into the docs."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

import csefe_pyro as cs
from experiments import records
from experiments.prices import studies, tables

_NAMES = ["recovery", "leak", "shopper", "journey"]


@click.command()
@click.argument("names", type=click.Choice(_NAMES), nargs=-1)
@click.option("--shopper", type=click.Path(path_type=Path), default=".", help="The folder of SHOPPER's simulation.")
@click.option("--out", type=click.Path(path_type=Path), help="A JSON file, in place of the project's and its docs.")
def main(names: tuple[str, ...], shopper: Path, out: Path | None) -> None:
    """Runs the studies NAMES, or all of them, with default settings."""
    runs: Any = [studies.recovery, studies.leak, partial(studies.shopper, shopper), studies.complete_journey]
    for name in names or _NAMES:
        try:
            figures = runs[_NAMES.index(name)]()
        except cs.InputError as error:
            raise click.ClickException(str(error)) from error
        results = records.update(
            out or records.RESULTS / "prices.json", {"versions": records.versions(), name: figures}
        )
        click.echo(f"{name}: {json.dumps(figures)}")
    if not out:
        records.publish(tables.render(results))


if __name__ == "__main__":
    main()
