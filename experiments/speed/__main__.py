"""``python -m experiments.speed``: times each guide and objective beside the dense reference. Use a quiet machine."""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import Any

import click
import torch

import csefe_pyro as cs
from experiments import records
from experiments.paper import tasks
from experiments.speed import measures, tables
from experiments.speed.processes import apart

METHODS: dict[str, dict[str, Any]] = {
    "ELBO, binning guide": {},
    "ELBO, tilted guide": {"guide": "tilted"},
    "ELBO, prior as guide": {"guide": "prior"},
    "Importance, binning guide": {"objective": "importance"},
    "Marginal": {"objective": "marginal"},
}
_LARGE_BATCHES = {"ELBO, binning guide, batches of 8 million pairs": {"batch_pairs": 8_000_000}}
_SIZES = [(20_000, 10_000), (20_000, 100_000), (100_000, 100_000), (1_000_000, 100_000)]


@click.command(help=__doc__)
@click.option("--movielens", type=click.Path(exists=True, path_type=Path), help="The ml-100k folder.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--out", type=click.Path(path_type=Path), help="Keep the results here, and leave the docs alone.")
@click.option("--quick", is_flag=True, help="A few built-in trips, to see that it runs. Needs --out.")
def main(movielens: Path | None, device: str, out: Path | None, quick: bool) -> None:
    if quick and out is None:
        raise click.UsageError("--quick needs --out, so that it does not replace the real figures.")
    trips = cs.trips().take(range(0, 20_000, 100 if quick else 1))
    data: dict[str, tuple[Any, ...]] = {"Built-in trips": (*trips.split(0.09, 0.05), {"beta": 5})}
    if movielens:
        task = tasks.load("movielens", 0, movielens)
        data["MovieLens"] = task.train, task.valid, task.test, task.paper | {"beta": 20}
    methods, epochs = METHODS | (_LARGE_BATCHES if device == "cuda" else {}), 1 if quick else 3
    result: dict[str, Any] = {
        "hardware": _hardware(device),
        "versions": records.versions(),
        "training": {},
        "answers": {},
    }
    for name, (train, valid, test, model) in data.items():
        click.echo(f"Timing on {name}", err=True)
        options = {"preset": "paper", "device": device} | model
        level = apart(measures.efe_level, train, valid, options, 1 if quick else 10)
        found = {tables.REFERENCE: apart(measures.dense_reference, train, options, 0.1 if quick else 5)}
        for method, more in methods.items():
            found[method] = apart(measures.training, train, options | more, epochs)
            found[method]["to_level"] = apart(
                measures.time_to_level, train, valid, options | more, level, 1 if quick else 8
            )
        result["training"][name], result["answers"][name] = found, apart(measures.answers, train, test, options)
        if device == "cpu":
            two = [apart(measures.training, train, options, epochs, **{kind: 2}) for kind in ("threads", "processes")]
            alone = found["ELBO, binning guide"]["wall"]
            result.setdefault("parallel", {})[name] = [alone / together["wall"] for together in two]
    result["scale"] = [apart(measures.scale, *size, device) for size in ([(500, 5000)] if quick else _SIZES)]
    rendered = tables.render(records.update(out or records.RESULTS / "speed.json", {device: result}))
    click.echo("\n\n".join(rendered.values()))
    if out is None:
        records.publish(rendered)


def _hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores"


if __name__ == "__main__":
    main()
