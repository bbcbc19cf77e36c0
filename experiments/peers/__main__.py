"""``python -m experiments.peers FOLDER NAME...`` tunes and scores the peers on fixed splits."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.ranking import row_ranks
from experiments import records
from experiments.paper.peers import Candidate
from experiments.peers.methods import METHODS
from experiments.peers.training import CHECK_EVERY

_PATH = click.Path(path_type=Path)


def recall(ranks: pd.DataFrame) -> dict[str, float]:
    """Recall@10 pooled over the non-zeros, and its standard error with rows as the units."""
    scored = ranks[ranks["hidden"] > 0]
    mean = scored["hits"].sum() / scored["hidden"].sum()
    error = (scored["hits"] - mean * scored["hidden"]).std() * np.sqrt(len(scored)) / scored["hidden"].sum()
    return {"recall_at_10": float(mean), "standard_error": float(error)}


def study(candidates: Iterable[Candidate], valid: cs.Dataset, test: cs.Dataset) -> tuple[dict[str, Any], pd.DataFrame]:
    """The record and the test rows' hits of the candidate with the best validation recall."""
    start = time.process_time()
    scored = [(recall(row_ranks(one.scorer, valid))["recall_at_10"], one) for one in candidates]
    seconds, best = time.process_time() - start, max(scored, key=lambda pair: pair[0])[1]
    tried = [one.options | {"validation_recall": score, "cpu_seconds": one.cpu_seconds} for score, one in scored]
    ranks = row_ranks(best.scorer, test)
    facts = {"chosen": best.options, "cpu_seconds": best.cpu_seconds, "tuning_cpu_seconds": seconds, "tried": tried}
    return recall(ranks) | facts, ranks


@click.command()
@click.argument("folder", type=_PATH)
@click.argument("names", nargs=-1, required=True)
@click.option("--method", "methods", type=click.Choice(list(METHODS)), multiple=True, help="[default: all]")
@click.option("--steps", type=click.IntRange(CHECK_EVERY), default=1500, show_default=True, help="The most a setting.")
@click.option("--out", type=_PATH, default=records.RESULTS / "peers.json", help="The JSON file to bring up to date.")
@click.option("--hits", type=_PATH, help="A folder for each test row's hits, as NAME-METHOD.csv, for paired errors.")
def main(
    folder: Path, names: tuple[str, ...], methods: tuple[str, ...], steps: int, out: Path, hits: Path | None
) -> None:
    """Scores the peers on FOLDER's NAME-train.csv.gz, NAME-valid.csv.gz and NAME-test.csv.gz, for each NAME."""
    stored = records.update(out, {"versions": records.versions()})
    for name in names:
        train, *held_out = (cs.read(folder / f"{name}-{part}.csv.gz") for part in ("train", "valid", "test"))
        valid, test = (part.align(train.items)[0] for part in held_out)
        if min(part.lengths.max() for part in (train, valid, test)) < 2:
            raise click.ClickException(f"Each part of {name} needs a row with two or more of the training items.")
        for method in methods or METHODS:
            record, ranks = study(METHODS[method](train, valid, steps), valid, test)
            stored = records.update(out, {name: stored.get(name, {}) | {method: record}})
            if hits:
                hits.mkdir(parents=True, exist_ok=True)
                ranks.rename_axis("row").to_csv(hits / f"{name}-{method}.csv")
            click.echo(f"{name}, {method}: recall@10 {record['recall_at_10']:.4f} with {record['chosen']}")


if __name__ == "__main__":
    main()
