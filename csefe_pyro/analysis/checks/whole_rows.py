"""Sets whole rows that the model draws against real ones: their lengths, their items and their pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import simulation
from csefe_pyro.analysis.answers.targets import generator
from csefe_pyro.data.dataset import Dataset, showing
from csefe_pyro.inference.record import Record

_SWEEPS = simulation.SWEEPS
# So many rows are drawn, or as many as make this many cells, where a model that works pair by pair has fewer.
_ROWS, _CELLS, _PAIRWISE_CELLS = 600, 1_000_000, 60_000
_FEWEST_ROWS = 200
_COMMON, _RESAMPLES = 100, 40


@dataclass(frozen=True)
class Replicates:
    """Some real rows, and a few simulated ones with the facts of each."""

    labels: pd.Index
    observed: np.ndarray
    """(rows, items): whether each is present."""
    simulated: np.ndarray
    """(times, rows, items)."""
    drift: float
    """See ``Simulation``."""


def replicate(record: Record, data: Dataset, times: int, seed: int) -> Replicates:
    """For a seeded sample of the rows that are not empty."""
    cells = _PAIRWISE_CELLS if record.model.pairwise else _CELLS
    count, usable = np.clip(cells // len(data.items), _FEWEST_ROWS, _ROWS) // times, np.flatnonzero(data.lengths)
    sample = data.take(np.sort(generator(seed).permutation(usable)[:count]))
    rows, support = record.model.rows(showing(sample)), record.counted("Simulating")
    asked = np.tile(np.arange(len(sample)), times)
    found = simulation.simulate(record.as_trained().centre, rows, asked, support, _SWEEPS, seed, with_values=False)
    simulated = (found.matrix > 0).toarray().reshape(times, len(sample), -1)
    return Replicates(sample.rows, (sample.matrix > 0).toarray(), simulated, found.drift)


def compare(replicates: Replicates, commonest: np.ndarray) -> pd.DataFrame:
    """Four figures of the ``observed`` rows and of as many ``simulated`` ones, and the ``error`` of their difference.

    Each agreement is a correlation with a second simulation, so the two would match if the model's law were the data's.
    """
    common = commonest[:_COMMON]
    sets = [replicates.observed, *replicates.simulated]
    lengths, tables = np.stack([each.sum(1) for each in sets[:2]]), [each[:, common].astype(float) for each in sets]

    def figures(rows: np.ndarray) -> np.ndarray:
        shares, pairs = ([of(table[rows]) for table in tables] for of in (lambda x: x.mean(0), pair_correlations))
        agreements = [[agreement(each[side], each[2]) for side in (0, 1)] for each in (shares, pairs)]
        return np.array([lengths[:, rows].mean(1), lengths[:, rows].std(1), *agreements])

    count = len(replicates.labels)
    resampled = np.stack([figures(rows) for rows in generator(0).integers(count, size=(_RESAMPLES, count))])
    names = pd.Index(["mean_length", "length_spread", "prevalence_agreement", "pair_agreement"], name="figure")
    table = pd.DataFrame(figures(np.arange(count)), names, ["observed", "simulated"])
    return table.assign(error=np.diff(resampled)[..., 0].std(0))


def pair_correlations(present: np.ndarray) -> np.ndarray:
    """(pairs,): of each two columns of (rows, items) ones and zeros. It is zero where either is constant."""
    centred = present - present.mean(0)
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-12)
    return (unit.T @ unit)[np.triu_indices(present.shape[1], 1)]


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two (n,) arrays."""
    return float(pair_correlations(np.stack([first, second], 1))[0])
