"""Measures the posterior of ``uncertainty=True``, and fills in docs/uncertainty.md.

    python -m experiments.uncertainty coverage shuffled averaging cost compare

The comparison with NUTS is in notebooks/diagnostics.ipynb.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

import csefe_pyro as cs
from csefe_pyro.analysis.answers.completion import presence_logits
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.inference.ensemble import Ensemble
from experiments import records

PATH = records.RESULTS / "uncertainty.json"
MODELS = {"causes": "recommended", "pooled": "pooled"}
QUIET: dict[str, Any] = {"progress": False, "device": "cpu"}
_ASKED = 40
_COMPARE = """
import json, sys, arviz as az
table = az.compare({name: az.from_netcdf(f"{sys.argv[1]}/{name}.nc") for name in sys.argv[2:]}, **
    ({} if az.__version__ < "1" else {"round_to": "none"}))
print(json.dumps([az.__version__, {name: [abs(line.elpd_diff), line.dse] for name, line in table.iterrows()}]))
"""


class Ising:
    """A joint law over rows. Items fall into four themes, within which they attract. All pairs interact a little."""

    def __init__(self, seed: int, items: int = 16) -> None:
        self.rng = np.random.default_rng(seed)
        theme = self.rng.permutation(items) % 4
        upper = np.triu((theme[:, None] == theme) + self.rng.normal(0, 0.25, (items, items)), 1)
        self.couplings, self.fields = upper + upper.T, np.linspace(-4.5, -1.5, items)
        self._rows = (np.arange(1, 2**items)[:, None] >> np.arange(items) & 1).astype(float)
        mass = np.exp(self._rows @ self.fields + (self._rows @ upper * self._rows).sum(1))
        self._mass = mass / mass.sum()
        self.shares = self._mass @ self._rows

    def sample(self, rows: int) -> np.ndarray:
        """(rows, items), none of them empty."""
        return self._rows[self.rng.choice(len(self._rows), rows, p=self._mass)]

    def logits(self, contexts: np.ndarray) -> np.ndarray:
        """The true log odds of each item, given that the rest of a row is its context."""
        return self.fields + contexts @ self.couplings


def bounds(ensemble: Ensemble, contexts: np.ndarray) -> np.ndarray:
    """(2, contexts, items): the 90% intervals of ``complete`` as log odds, for all the contexts at once."""
    pools = ensemble.model.rows(cs.Dataset.from_sparse(contexts)).lines(np.arange(len(contexts)))
    with ensemble.answering(presence_only=True):
        draws = (presence_logits(member, pools, np.arange(contexts.shape[1]), 16) for member in ensemble.members())
        return torch.stack(list(Cut(level=0.9).interval(draws).values())).numpy()


def without(fit: cs.Fit, sandwich: bool) -> Ensemble:
    """The fit's posterior with the bias left out, or else the plain Laplace posterior on the same curvature."""
    gaussian, blocks = fit.record.gaussian, []
    assert gaussian is not None
    for block in gaussian.blocks:
        one = torch.eye(len(block.axes))
        blocks.append(replace(block, bias=0 * one) if sandwich else replace(block, noise=one, bias=one))
    bare = replace(gaussian, blocks=blocks, shift=0 * gaussian.shift, _kept={})
    return replace(fit.record, gaussian=bare).ensemble(40)


def coverage(model: str, sets: int, rows: int = 1000, first_seed: int = 0) -> dict[str, Any]:
    """How often the intervals hold the true probability of completion, over data sets from different laws."""
    lines = []
    for seed in range(first_seed, first_seed + sets):
        law = Ising(seed)
        fit = cs.fit(cs.Dataset.from_sparse(law.sample(rows)), preset=MODELS[model], uncertainty=True, **QUIET)
        contexts, rare = law.sample(_ASKED), law.shares < np.median(law.shares)
        ensembles = {"corrected": fit.record.ensemble(), "sandwich": without(fit, True), "plain": without(fit, False)}
        line = {"rare share": law.shares[rare].mean(), "common share": law.shares[~rare].mean()}
        for name, ensemble in ensembles.items():
            low, high = bounds(ensemble, contexts)
            held, asked = (low < law.logits(contexts)) & (law.logits(contexts) < high), contexts == 0
            line |= {
                f"{name} {kind}": held[asked & which].mean() for kind, which in [("rare", rare), ("common", ~rare)]
            }
            line[f"{name} width"] = np.median((high - low)[asked])
        lines.append(line)
    frame = pd.DataFrame(lines)
    return {"sets": sets, "rows": rows, "mean": frame.mean().to_dict(), "error": frame.sem().to_dict()}


def shuffled(model: str, rows: int = 2000) -> dict[str, Any]:
    """The share of pairs called real in the trips, and once each item is shuffled over the rows by itself."""
    trips = cs.trips().take(range(rows)).prepare(presence=True)
    independent = cs.Dataset.from_sparse(np.random.default_rng(0).permuted(trips.matrix.toarray(), axis=0))
    found: dict[str, Any] = {"rows": rows}
    for name, data in [("trips", trips), ("shuffled", independent)]:
        pairs = cs.real_pairs(cs.fit(data, preset=MODELS[model], uncertainty=True, **QUIET))
        found |= {name: float(pairs.real.mean()), "pairs": len(pairs)}
    return found


def averaging(model: str, rows: int = 300, held_out: int = 500) -> dict[str, Any]:
    """The held-out log-likelihood of a row under the posterior, less that under the point estimates."""
    trips = cs.trips().split(valid=0, test=0.5, seed=1)
    train, test = trips[0].take(range(rows)), trips[2].take(range(held_out))
    fit = cs.fit(train, preset=MODELS[model], uncertainty=True, **QUIET)
    point = cs.Fit.of(replace(fit.record, gaussian=None))
    line = cs.compare({"point": point, "posterior": fit}, test, zero_weight=1, draws=80).loc["log_likelihood"]
    targets = len(test.items) - (test.lengths == 1).mean()
    gain, error = line.loc["posterior", ["difference", "difference_error"]] * targets
    return {"rows": rows, "held_out": held_out, "point": line.value["point"] * targets, "gain": gain, "error": error}


def cost(model: str, rows: int = 2000) -> dict[str, Any]:
    """The CPU seconds of the same fit without and with a posterior."""
    train, found = cs.trips().take(range(rows)), {"rows": float(rows)}
    cs.fit(train.take(range(100)), preset=MODELS[model], epochs=1, **QUIET)  # Compiles the loops.
    for name in ("plain", "uncertainty"):
        started = time.process_time()
        cs.fit(train, preset=MODELS[model], uncertainty=name != "plain", **QUIET)
        found[name] = time.process_time() - started
    return found


def compare(pythons: list[str], rows: int = 2000, epochs: int = 4) -> dict[str, Any]:
    """Each fit's distance from the best, and its error, by ``cs.compare`` and by the ArviZ of each Python."""
    train, _, test = cs.trips().take(range(rows)).split(valid=0, test=0.15)
    options: dict[str, Any] = QUIET | {"preset": "paper", "dim": 8, "epochs": epochs}
    fits = {
        "EFE": cs.fit(train, prior="none", **options),
        "ELBO": cs.fit(train, **options),
        "marginal": cs.fit(train, objective="marginal", **options),
        "EFE with uncertainty": cs.fit(train, prior="none", uncertainty=True, **options),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, fit in fits.items():
            tree = fit.to_arviz(test, targets=10, draws=100, zero_weight=0.1)
            tree.to_netcdf(f"{folder}/{name}.nc")
        runs = [
            subprocess.run([python, "-c", _COMPARE, folder, *fits], stdout=subprocess.PIPE, check=True)
            for python in pythons
        ]
    theirs = {f"ArviZ {version}": table for version, table in (json.loads(run.stdout) for run in runs)}
    best = next(iter(next(iter(theirs.values()))))
    ours = cs.compare({best: fits[best]} | fits, test).loc["log_likelihood"].sort_values("value", ascending=False)
    ours *= float(tree.constant_data["row_weight"].sum())
    return {
        "cs.compare": {name: [0 - line.difference, line.difference_error] for name, line in ours.iterrows()}
    } | theirs


def tables(results: dict[str, Any]) -> dict[str, str]:
    """For the docs."""

    def of(study: str) -> list[tuple[str, Any]]:
        return [(name.split()[1], found) for name, found in results.items() if name.startswith(f"{study} ")]

    methods = {"corrected": "`uncertainty=True`", "sandwich": "The sandwich alone", "plain": "Plain Laplace"}
    covered = [
        [
            f"{model}, {found['sets']} sets of {found['rows']:,} rows",
            title,
            *(
                f"{found['mean'][key]:.1%} ± {found['error'][key] * 100:.1f}"
                for key in (f"{name} rare", f"{name} common")
            ),
            f"{found['mean'][f'{name} width']:.1f}",
        ]
        for model, found in of("coverage")
        for name, title in methods.items()
    ]
    compared = results.get("compare", {})
    return {
        "uncertainty coverage": records.table(["Model", "Posterior", "Rare items", "Common items", "Width"], covered),
        "uncertainty shuffled": records.table(
            ["Model", "Pairs examined", "Real in the trips", "Real once shuffled"],
            [[model, f"{x['pairs']:,}", f"{x['trips']:.2%}", f"{x['shuffled']:.2%}"] for model, x in of("shuffled")],
        ),
        "uncertainty averaging": records.table(
            ["Model", "Point estimates", "Gain from the posterior"],
            [[model, f"{x['point']:.2f}", f"{x['gain']:+.3f} ± {x['error']:.3f}"] for model, x in of("averaging")],
        ),
        "uncertainty cost": records.table(
            ["Model", "Plain fit", "With `uncertainty=True`", "Ratio"],
            [
                [model, f"{x['plain']:.1f}", f"{x['uncertainty']:.1f}", f"{x['uncertainty'] / x['plain']:.1f}"]
                for model, x in of("cost")
            ],
        ),
        "uncertainty compare": records.table(
            ["Fit", *compared],
            [
                [name, *("{:.1f} ± {:.1f}".format(*table[name]) for table in compared.values())]
                for name in compared.get("cs.compare", ())
            ],
        ),
    }


def main() -> None:
    """Runs the studies that are named, and stores their results beside the earlier ones."""
    studies = {"coverage": coverage, "shuffled": shuffled, "averaging": averaging, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=[*studies, "compare"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sets", type=int, default=100, help="for coverage")
    parser.add_argument("--rows", type=int, default=1000, help="for coverage")
    parser.add_argument("--other-python", action="append", default=[], help="for compare: one with another ArviZ")
    asked = parser.parse_args()
    for study in asked.studies:
        for model in [None] if study == "compare" else asked.models:
            sizes = (asked.sets, asked.rows) if study == "coverage" else ()
            found = studies[study](model, *sizes) if model else compare([sys.executable, *asked.other_python])  # type: ignore[operator]
            name = " ".join(map(str, filter(None, [study, model, *sizes[1:]])))
            print(name, found, flush=True)
            records.publish(tables(records.update(PATH, {name: found, "versions": records.versions("arviz")})))


if __name__ == "__main__":
    main()
