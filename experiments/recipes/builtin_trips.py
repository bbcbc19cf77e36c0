"""Makes the trips that come with the package: python -m experiments.recipes.builtin_trips."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

import csefe_pyro.data
from experiments.recipes import journey

TRIPS = 20_000


def sample() -> pd.DataFrame:
    """Random trips, renumbered from 1, as row, item and value."""
    data = journey.load()
    chosen = np.sort(np.random.default_rng(0).choice(len(data), TRIPS, replace=False))
    lines = data.take(chosen).to_frame().sort_values(["trip", "item"])
    row = pd.factorize(lines["trip"])[0] + 1
    return pd.DataFrame({"row": row, "item": lines["item"], "value": lines["value"].astype(int)})


if __name__ == "__main__":
    sample().to_csv(Path(csefe_pyro.data.__file__).with_name("trips.csv.xz"), index=False, lineterminator="\n")
