"""``python -m experiments.refresh SPLITS``: a week of new invoices given to a fit, against a fit to all rows."""

from __future__ import annotations

import time
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import csefe_pyro as cs
from experiments import records


def study(folder: Path) -> dict[str, Any]:
    """The new rows are the first day or week of the validation invoices. Every fit is scored on the test invoices."""
    paths = [folder / f"seasons-{part}.csv.gz" for part in ("train", "valid", "test")]
    train, valid, test = (cs.read(path, row="row", item="item", value="value") for path in paths)
    days = np.asarray(cs.read(paths[1], row="row", item="item", value="value", time="time").facts.time)
    day, week = (valid.take(days < np.floor(days.min()) + length) for length in (1, 7))
    found: dict[str, Any] = {}

    def fitted(name: str, data: cs.Dataset, old: cs.Fit | None = None) -> cs.Fit:
        start = time.process_time()
        fit = cs.fit(data, warm_start=old, progress=False)
        seconds = time.process_time() - start
        recall = fit.evaluate(test, ranking=True, peers=False, draws=8)["recall_at_10"]
        found[name] = {"rows": len(data), "cpu_seconds": seconds, "recall_at_10": recall}
        return fit

    old = fitted("The earlier fit", train)
    fitted("Refreshed on a day", day, old)
    fitted("Refreshed on a week", week, old)
    fitted("Fitted again, with that week", cs.Dataset.concat([train, week]))
    return found


def render(fits: dict[str, Any]) -> dict[str, str]:
    """The docs' table."""
    lines = [
        (name, f"{fit['rows']:,}", f"{fit['recall_at_10']:.3f}", f"{fit['cpu_seconds']:.0f}")
        for name, fit in fits.items()
    ]
    return {
        "refresh": records.table(["Online Retail", "Rows given", "Recall@10 on later invoices", "CPU seconds"], lines)
    }


@click.command()
@click.argument("splits", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(splits: Path) -> None:
    """Measures a refresh on the seasons of the folder SPLITS."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    results = {"fits": study(splits), "versions": records.versions()}
    records.publish(render(records.update(records.RESULTS / "refresh.json", results)["fits"]))


if __name__ == "__main__":
    main()
