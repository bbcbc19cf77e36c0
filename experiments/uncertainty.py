"""``python -m experiments.uncertainty coverage cost`` measures the intervals of ``uncertainty=True``."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

import csefe_pyro as cs
from csefe_pyro.analysis.answers.association import Association
from experiments import records
from experiments.laws import FAMILIES, Law

PATH = records.RESULTS / "uncertainty.json"
MODELS = {"causes": "recommended", "pooled": "pooled"}
QUIET: dict[str, Any] = {"progress": False, "device": "cpu"}
_ASKED, _KINDS = 200, ("closed", "open", "effects")
_BANDS, _BAND_NAMES = [0, 0.01, 0.1, 0.5, 1], ["under 0.01", "0.01 to 0.1", "0.1 to 0.5", "over 0.5"]


def covered(fit: cs.Fit, law: Law) -> dict[str, float]:
    """How often a fit's 90% intervals hold the truth, and their median width in log odds or log rates."""
    rows = law.sample(20 * _ASKED)
    contexts, longer = rows[:_ASKED], rows[_ASKED:][rows[_ASKED:].sum(1) > 1][:_ASKED]
    # A part shows from one to three of a row's items, and never all.
    shown = law.rng.integers(1, longer.sum(1).clip(max=4))
    parts = (longer * law.rng.random(longer.shape)).argsort(1)[:, ::-1].argsort(1) < shown[:, None]
    answers = {
        "closed": (fit.complete(cs.Dataset.from_sparse(contexts), None, open=False), law.closed(contexts)),
        "effects": (cs.real_pairs(fit), law.effects(Association.of(fit.record).rows.matrix.toarray())),
    }
    if fit.model.answers_open_rows:
        answers["open"] = fit.complete(cs.Dataset.from_sparse(parts * 1.0), None, open=True), law.open(parts * 1.0)
    found = {}
    for name, (answer, table) in answers.items():
        truth = table[tuple(np.array(answer.index.tolist()).T)]
        ends = answer[["low", "high"]].to_numpy() if name == "effects" else logit(answer[["low", "high"]].to_numpy())
        holds = (answer.low < truth) & (truth < answer.high)
        found[name] = float(holds.mean())
        if name == "closed":
            band = pd.cut(answer.probability, _BANDS, labels=_BAND_NAMES)
            found |= {
                f"{each} {what}": float(sums[each])
                for what, sums in (("held", holds.groupby(band, observed=False).sum()), ("asked", band.value_counts()))
                for each in _BAND_NAMES
            }
        found[f"{name} width"] = float(np.median(np.diff(ends)))
    return found


def coverage(model: str, family: str, rows: int, sets: int, runs: Path | None = None) -> dict[str, Any]:
    """``covered`` over data sets, each from a law of its own. The folder ``runs`` keeps their point estimates."""
    lines = []
    for seed in range(sets):
        law, kept = Law(family, seed), runs and runs / model / f"{family}-{rows}-{seed}"
        data = cs.Dataset.from_sparse(law.sample(rows))
        fit = cs.load(kept) if kept and kept.exists() else cs.fit(data, preset=MODELS[model], out=kept, **QUIET)
        lines.append(covered(fit.finish(data, uncertainty=True), law))
    frame = pd.DataFrame(lines)
    return {"sets": sets, "mean": frame.mean().to_dict(), "error": frame.sem().to_dict()}


def cost(model: str, rows: int = 2000) -> dict[str, Any]:
    """The CPU seconds and the saved size of the same fit, without and with refits."""
    train, found = cs.trips().take(range(rows)), {"rows": float(rows)}
    cs.fit(train.take(range(100)), preset=MODELS[model], epochs=1, **QUIET)  # Compiles the loops.
    for name in ("plain", "uncertainty"):
        started = time.process_time()
        fit = cs.fit(train, preset=MODELS[model], uncertainty=name != "plain", **QUIET)
        found[name] = time.process_time() - started
        with tempfile.TemporaryDirectory() as folder:
            fit.save(folder)
            found[f"{name} MB"] = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
    return found


def tables(results: dict[str, Any]) -> dict[str, str]:
    """For the docs."""

    def of(study: str) -> list[tuple[str, Any]]:
        return [(name.split()[1], found) for name, found in results.items() if name.startswith(f"{study} ")]

    def cell(found: dict[str, Any], name: str) -> str:
        return f"{found['mean'][name]:.1%} ± {100 * found['error'][name]:.1f}" if name in found["mean"] else ""

    def total(band: str, what: str) -> float:
        return sum(x["mean"][f"{band} {what}"] * x["sets"] for model, x in of("coverage") if model == "causes")

    covering = [
        [
            *key[1:3],
            f"{int(key[3]):,}",
            x["sets"],
            *(cell(x, name) for name in _KINDS),
            f"{x['mean']['closed width']:.2f}",
        ]
        for name, x in results.items()
        if (key := name.split())[0] == "coverage"
    ]
    return {
        "uncertainty coverage": records.table(
            ["Model", "Family", "Rows", "Sets", "Closed", "Open", "Effects", "Width"], covering
        ),
        "uncertainty by size": records.table(
            ["Probability", "Intervals", "Hold the truth"],
            [
                [band, f"{total(band, 'asked'):,.0f}", f"{total(band, 'held') / total(band, 'asked'):.1%}"]
                for band in _BAND_NAMES
                if total(band, "asked")
            ],
        ),
        "uncertainty cost": records.table(
            ["Model", "Plain fit", "With `uncertainty=True`", "Ratio"],
            [
                [
                    model,
                    *(f"{x[n]:.1f} s, {x[f'{n} MB']:.1f} MB" for n in ("plain", "uncertainty")),
                    f"{x['uncertainty'] / x['plain']:.1f}",
                ]
                for model, x in of("cost")
            ],
        ),
    }


def main() -> None:
    """Runs the studies that are named, and stores their results beside the earlier ones."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=["coverage", "cost"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES), help="for coverage")
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 4000, 20_000], help="for coverage")
    parser.add_argument("--sets", type=int, default=10, help="for coverage")
    parser.add_argument("--runs", type=Path, help="for coverage: a folder that keeps the fits")
    asked = parser.parse_args()
    studies: dict[str, tuple[Callable[..., Any], Iterable[tuple[Any, ...]]]] = {
        "coverage": (
            partial(coverage, sets=asked.sets, runs=asked.runs),
            product(asked.models, asked.families, asked.rows),
        ),
        "cost": (cost, product(asked.models)),
    }
    for study in asked.studies:
        run, cases = studies[study]
        for case in cases:
            name, found = " ".join(map(str, [study, *case])), run(*case)
            print(name, found, flush=True)
            records.publish(tables(records.update(PATH, {name: found, "versions": records.versions()})))


if __name__ == "__main__":
    main()
