"""Simulated rows against held-out ones, beside a mixture of independent Bernoullis. It fills in docs/checks.md.

python -m experiments.whole_rows SPLITS gifts birds
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import sparse, special

import csefe_pyro as cs
from csefe_pyro.analysis.answers import simulation
from csefe_pyro.analysis.checks.whole_rows import agreement, pair_correlations
from csefe_pyro.api.facts import blank_rows
from experiments import records

PATH = records.RESULTS / "whole_rows.json"
_COMMON, _COMPONENTS, _ROUNDS = 200, (10, 30, 100), 30


class Mixture:
    """Of independent Bernoullis, fitted by EM. Each component has two rows' worth of the overall shares."""

    def __init__(self, rows: sparse.csr_array, components: int, rng: np.random.Generator) -> None:
        belongs = rng.dirichlet(np.full(components, 0.1), rows.shape[0])
        overall = (rows.sum(0) + 0.5) / (rows.shape[0] + 1)
        for _ in range(_ROUNDS):
            sizes = belongs.sum(0)
            self.weights = (sizes + 1) / (sizes + 1).sum()
            self.shares = (belongs.T @ rows + 2 * overall) / (sizes[:, None] + 2)
            belongs = special.softmax(self._log_joint(rows), 1)

    def log_likelihood(self, rows: sparse.csr_array) -> float:
        """Of all the rows."""
        return float(special.logsumexp(self._log_joint(rows), 1).sum())

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, items)."""
        shares = self.shares[rng.choice(len(self.weights), count, p=self.weights)]
        return rng.random(shares.shape) < shares

    def _log_joint(self, rows: sparse.csr_array) -> np.ndarray:
        return rows @ special.logit(self.shares).T + np.log1p(-self.shares).sum(1) + np.log(self.weights)


def study(fit: cs.Fit, parts: list[cs.Dataset], count: int, sweeps: int) -> dict[str, Any]:
    """For the training, validation and held-out rows. The mixture's size is chosen on the second."""
    rng, record, started = np.random.default_rng(0), fit.record, time.process_time()
    empty, support = fit.model.rows(blank_rows(fit.model, count)), record.counted("Simulating")
    found = simulation.simulate(record.as_trained().centre, empty, np.arange(count), support, sweeps, 0)
    seconds = time.process_time() - started
    train, valid, held_out = (data.align(fit.model.items)[0].matrix for data in parts)
    mixtures = (Mixture(train.sign(), components, rng) for components in _COMPONENTS)
    mixture, common = (
        max(mixtures, key=lambda each: each.log_likelihood(valid.sign())),
        record.commonest_first()[:_COMMON],
    )
    truth = pair_correlations(held_out[:, common].sign().toarray())

    def figures(rows: sparse.csr_array) -> dict[str, float]:
        lengths, pairs = np.diff(rows.indptr), pair_correlations(rows[:, common].sign().toarray())
        return {
            "length": float(lengths.mean()),
            "spread": float(lengths.std()),
            "log amount": float(np.log(rows.data).mean()),
            "agreement": agreement(pairs, truth),
            "error": float(np.sqrt(np.mean((pairs - truth) ** 2))),
        }

    sets = {
        "Held out": held_out,
        "Training": train[rng.permutation(train.shape[0])[:count]],
        "`simulate`": found.matrix,
        f"A mixture of {len(mixture.weights)}": sparse.csr_array(mixture.sample(count, rng).astype(float)),
    }
    chains = {"rows": count, "sweeps": sweeps, "tilt": found.tilt, "drift": found.drift, "seconds": seconds}
    return chains | {"sets": {name: figures(rows) for name, rows in sets.items()}}


def tables(results: dict[str, Any]) -> dict[str, str]:
    """For the docs."""
    studies = {name: found for name, found in results.items() if name != "versions"}
    lines = [
        [
            *(name, rows, f"{x['length']:.1f}", f"{x['spread']:.1f}"),
            f"{x['log amount']:.2f}" if x["log amount"] else "",
            *([f"{x['agreement']:.3f}", f"{x['error']:.4f}"] if x["error"] else ["", ""]),
        ]
        for name, found in studies.items()
        for rows, x in found["sets"].items()
    ]
    chains = [
        [name, f"{x['rows']:,}", x["sweeps"], f"{x['tilt']:+.3f}", f"{x['drift']:.2f}", f"{x['seconds']:.0f}"]
        for name, x in studies.items()
    ]
    return {
        "whole rows": records.table(
            ["Data", "Rows", "Mean length", "Spread", "Mean log amount", "Pair agreement", "Pair error"], lines
        ),
        "whole rows chains": records.table(["Data", "Rows", "Sweeps", "Tilt", "Drift", "CPU seconds"], chains),
    }


@click.command()
@click.argument("splits", type=click.Path(exists=True, path_type=Path))
@click.argument("names", nargs=-1, required=True)
@click.option("--runs", type=click.Path(path_type=Path), help="A folder that keeps each default fit, by name.")
@click.option("--rows", default=3000, show_default=True)
@click.option("--sweeps", default=simulation.SWEEPS, show_default=True)
@click.option("--on", type=click.Choice(["valid", "test"]), default="test", help="Only test figures are stored.")
def main(splits: Path, names: tuple[str, ...], runs: Path | None, rows: int, sweeps: int, on: str) -> None:
    """Simulates the data sets NAMES of the folder SPLITS."""
    for name in names:
        parts = [cs.read(splits / f"{name}-{part}.csv.gz") for part in ("train", "valid", on)]
        kept = runs and runs / name
        fit = cs.load(kept) if kept and kept.exists() else cs.fit(parts[0], valid=parts[1], out=kept, progress=False)
        found = {name: study(fit, parts, rows, sweeps)}
        click.echo("\n".join(tables(found).values()))
        if on == "test":
            records.publish(tables(records.update(PATH, found | {"versions": records.versions()})))


if __name__ == "__main__":
    main()
