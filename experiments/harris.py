"""Reruns the comparison of Harris (2016, Ecology 97:3308): which estimates recover known interactions between species.

    python -m experiments.harris FOLDER

FOLDER has harris.csv.gz (sites, kind, landscape, site, species) and harris-truth.csv.gz (sites, kind, landscape, a, b,
beta): his simulated landscapes, from Harris_2015/fakedata in github.com/davharris/rosalia, as plain tables.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

import csefe_pyro as cs
from experiments import records

PATH = records.RESULTS / "harris.json"
SPECIES = 20
_KINDS = {"no_env": "No environment", "env": "Environment", "abund": "Abundance"}
_METHODS = {"associations": "`fit.associations()`", "regression": "A logistic regression for each species"}
_PUBLISHED = ["His Markov network, on all 50 landscapes", "0.525", "0.451", "0.384"]


def simulated(sites: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A landscape like his with no environment: (sites, species) presences, and (species, species) interactions."""
    rng, shape = np.random.default_rng(seed), (SPECIES, SPECIES)
    upper = np.triu(rng.exponential(size=shape) * rng.choice([-1, 1], shape, p=[0.75, 0.25]), 1)
    true, levels, present = upper + upper.T, rng.normal(-1, 1, SPECIES), np.zeros((sites, SPECIES))
    for species in np.tile(np.arange(SPECIES), 200):
        present[:, species] = rng.logistic(size=sites) < levels[species] + present @ true[species]
    return present, true


def regressions(present: np.ndarray) -> np.ndarray:
    """(species, species): the slopes of each on the others, under standard normal priors."""
    others, inputs = np.r_[1 - np.eye(SPECIES), np.ones((1, SPECIES))], np.c_[present, np.ones(len(present))]
    precision = np.append(np.ones(SPECIES), 0.01)[:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ (weights := flat.reshape(others.shape) * others)
        value = (np.logaddexp(0, logits) - present * logits).sum() + (precision * weights**2).sum() / 2
        return value, ((inputs.T @ (special.expit(logits) - present) + precision * weights) * others).ravel()

    return optimize.minimize(loss, np.zeros(others.size), jac=True, method="L-BFGS-B").x.reshape(others.shape)[:-1]


def estimates(present: np.ndarray, true: np.ndarray) -> pd.DataFrame:
    """A line for each pair of one landscape."""
    with warnings.catch_warnings(action="ignore"):  # Of species that no site has.
        ours = cs.fit(cs.Dataset.from_sparse(present), progress=False).associations(range(SPECIES)).to_numpy()
    tables = {"true": true, "associations": ours, "regression": regressions(present)}
    pairs = np.triu_indices(SPECIES, 1)
    return pd.DataFrame({name: (each + each.T)[pairs] for name, each in tables.items()}).assign(sites=len(present))


def recovered(lines: pd.DataFrame) -> dict[str, float]:
    """The share of the true interactions' variance after one slope through the origin, averaged over the sizes."""
    found = {}
    for name in _METHODS:
        miss = lines["true"] - lines[name] * (lines["true"] @ lines[name]) / (lines[name] @ lines[name])
        sums = lines.assign(miss=miss**2, whole=lines["true"] ** 2).groupby("sites").sum()
        found[name] = float((1 - sums["miss"] / sums["whole"]).mean())
    return found


def table(results: dict[str, Any]) -> dict[str, str]:
    """For the docs."""
    lines = [[title, *(f"{results[kind][name]:.3f}" for kind in _KINDS)] for name, title in _METHODS.items()]
    return {"harris": records.table(["Estimate", *_KINDS.values()], [*lines, _PUBLISHED])}


def main() -> None:
    """Scores every landscape in the folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, keys = parser.parse_args().folder, ["kind", "sites", "landscape"]
    seen, truth = (pd.read_csv(folder / f"harris{part}.csv.gz").groupby(keys) for part in ("", "-truth"))
    names, found = (
        pd.Index([f"V{each + 1}" for each in range(SPECIES)]),
        {kind: list[pd.DataFrame]() for kind in _KINDS},
    )
    for key, pairs in truth:
        lines, present, true = seen.get_group(key), np.zeros((key[1], SPECIES)), np.zeros((SPECIES, SPECIES))
        present[lines["site"] - 1, names.get_indexer(lines["species"])] = 1
        true[names.get_indexer(pairs["a"]), names.get_indexer(pairs["b"])] = pairs["beta"]
        found[key[0]].append(estimates(present, true))
    results = {kind: recovered(pd.concat(each, ignore_index=True)) for kind, each in found.items()}
    print(results)
    records.publish(table(records.update(PATH, results)))


if __name__ == "__main__":
    main()
