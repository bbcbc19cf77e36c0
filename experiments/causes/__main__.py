"""``python -m experiments.causes FOLDER NAME...`` measures the default model on fixed splits."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from experiments import records
from experiments.causes import measures, tables
from experiments.recipes import movielens

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("folder", type=_PATH)
@click.argument("names", nargs=-1, required=True)
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--hits", type=_PATH, help="The folder that experiments.peers wrote, for the paired gain over EASE.")
@click.option("--amounts", multiple=True, metavar="NAME", help="Also measure the counts of this set.")
@click.option("--genres", type=(str, _PATH), metavar="NAME ML-100K", help="The set of movies, and its genres' folder.")
@click.option("--out", type=_PATH, help="A JSON file to write. By default the stored results and the docs are updated.")
def main(
    folder: Path,
    names: tuple[str, ...],
    seeds: int,
    hits: Path | None,
    amounts: tuple[str, ...],
    genres: tuple[str, Path] | None,
    out: Path | None,
) -> None:
    """Fits FOLDER's NAME-train.csv.gz with each seed, and scores NAME-test.csv.gz. NAME-names.csv gives titles."""
    path = out or records.RESULTS / "causes.json"
    stored = records.update(path, {"versions": records.versions()})
    for name in names:
        split, titles = measures.Split.read(folder, name), folder / f"{name}-names.csv"
        runs = [split.fit(seed=seed, names=titles if titles.exists() else None) for seed in range(seeds)]
        fits = [fit for fit, _ in runs]
        found: dict[str, Any] = {"cpu_seconds": [seconds for _, seconds in runs]}
        found |= measures.ranking(fits, split, hits and hits / f"{name}-ease.csv")
        click.echo(f"{name}: {found}")
        found |= {"sharpness": measures.sharpness(fits[0], split), "open": measures.open_rows(fits, split)}
        found |= measures.presence_gain(fits, split)
        if name in amounts:
            found |= measures.amount_gain(fits, split)
        if genres and name == genres[0]:
            found["genres"] = measures.genre_agreement(fits, split, movielens.genres(genres[1], split.train.items))
        if titles.exists():
            found["example"] = measures.example(fits[0], split)
        stored = records.update(path, {name: found})
    if out is None:
        records.publish(tables.render(stored, json.loads((records.RESULTS / "peers.json").read_text())))
        if example := stored.get("gifts", {}).get("example"):
            tables.picture(example, records.ROOT / "docs" / "pictures" / "explained-basket.png")


if __name__ == "__main__":
    main()
