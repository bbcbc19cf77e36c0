"""Predicts every item from the rest of its row, and sets the predictions against what was there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.targets import generator
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.lists import SHARED_WIDTH, summing_batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble

BANDS = {"below 0.01": 0.0, "0.01-0.05": 0.01, "0.05-0.2": 0.05, "above 0.2": 0.2}
_DRAWS = 64
_DRAWS_IF_PRESENT = 16
_REPLICATES = 4
_MOST_ZEROS = 1_000
# Rows are taken until they make this many pairs. If even the fewest make far more, so are batches.
_PAIRS = 6_000_000
_FEWEST_ROWS = 50
_MOST_BATCHES = 100
_NO_SPREAD = 1e-9
_SINGLE_VALUES = 10
_MOST_BARS = 16


@dataclass(frozen=True)
class Predictions:
    """For a sample of rows, with the training zero weight undone."""

    cells: pd.DataFrame
    """For each target: its ``row``'s position, its ``value``, the ``probability`` that it is present, and the
    ``count`` of cells that it stands for."""
    simulated: pd.DataFrame
    """Non-zeros drawn from the model: each one's ``value``, and the ``count`` of cells that it stands for."""
    spreads: pd.DataFrame
    """For non-zero targets: the ``row``, and the ``observed`` and ``predicted`` square of the log value's error."""


def predict(ensemble: Ensemble, data: Dataset, seed: int = 0) -> Predictions:
    """Takes all of a small data set, and a seeded sample of a large one."""
    cells, simulated, spreads = [], [], [np.empty((0, 3))]
    with ensemble.answering(seed):
        for batch in _batches(ensemble, data, seed, zero_weight=1.0, all_zeros=True):
            logit = ensemble.presence_logit(batch, _DRAWS).double()
            columns = batch.spread(batch.row), batch.value, logit.sigmoid(), batch.weight
            cells.append(torch.stack([column.double() for column in columns], 1).cpu().numpy())
            simulated.append(_simulated(ensemble, batch, logit).cpu().numpy())
            if batch.value.any():
                spreads.append(_spreads(ensemble, batch.nonzeros).cpu().numpy())
    return Predictions(
        pd.DataFrame(np.concatenate(cells), columns=["row", "value", "probability", "count"]),
        pd.DataFrame(np.concatenate(simulated), columns=["value", "count"]),
        pd.DataFrame(np.concatenate(spreads), columns=["row", "observed", "predicted"]),
    )


def calibration(predictions: Predictions) -> pd.DataFrame:
    """Overall and by band of probability: the ``predicted`` and the ``observed`` number of items present.

    Their ``ratio`` has a standard ``error`` that takes rows as the independent units.
    """
    cells = predictions.cells
    band = np.searchsorted(list(BANDS.values()), cells["probability"], side="right") - 1
    numbers = pd.DataFrame({"cells": 1.0, "predicted": cells["probability"], "observed": cells["value"] > 0})
    numbers = numbers.astype(float).mul(cells["count"], axis=0)
    records = {}
    for name, chosen in {"all": band >= 0, **{name: band == place for place, name in enumerate(BANDS)}}.items():
        rows = numbers[chosen].groupby(cells["row"][chosen]).sum()
        records[name] = [*rows.sum(), *ratio_over_rows(rows["predicted"], rows["observed"])]
    table = pd.DataFrame.from_dict(records, orient="index", columns=[*numbers, "ratio", "error"])
    return table.assign(cells=table["cells"].round()).astype({"cells": int, "observed": int}).rename_axis("band")


def frequencies(predictions: Predictions) -> pd.DataFrame:
    """The ``observed`` and ``predicted`` number of cells with each non-zero value, or in each range of them."""
    parts = {"observed": predictions.cells[predictions.cells["value"] > 0], "predicted": predictions.simulated}
    values = np.concatenate([part["value"] for part in parts.values()])
    starts, labels = _bins(values if len(values) else np.ones(1))
    counts = {
        name: np.bincount(np.searchsorted(starts[1:], part["value"], side="right"), part["count"], len(starts))
        for name, part in parts.items()
    }
    return pd.DataFrame(counts, pd.Index(labels, name="value"))


def dispersion(predictions: Predictions) -> tuple[float, float]:
    """How far the non-zeros stray from their predictions, over how far the model's own do; and its error over rows.

    Both are mean squares of the log value, so that no one huge count decides it. It is NaN where
    neither the data nor the model has more than one non-zero value.
    """
    rows = predictions.spreads.groupby("row").sum()
    if not (rows > _NO_SPREAD).any(axis=None):
        return math.nan, math.nan
    return ratio_over_rows(rows["observed"], rows["predicted"].clip(lower=_NO_SPREAD))


def log_likelihood(ensemble: Ensemble, data: Dataset, seed: int = 0) -> tuple[float, float]:
    """The pooled log-likelihood of a sample of the rows and of their zeros, and its standard error."""
    terms = []
    with ensemble.answering(seed):
        for batch in _batches(ensemble, data, seed, zero_weight=ensemble.zero_weight, all_zeros=False):
            columns = batch.spread(batch.row), batch.weight * ensemble.log_marginal(batch, _DRAWS), batch.weight
            terms.append(torch.stack([column.double() for column in columns], 1).cpu().numpy())
    rows = pd.DataFrame(np.concatenate(terms)).groupby(0).sum()
    return ratio_over_rows(rows[1], rows[2])


def _simulated(ensemble: Ensemble, batch: Batch, logit: Tensor) -> Tensor:
    """(n, 2): ``Predictions.simulated``, for targets with these (targets,) log odds of presence."""
    if ensemble.model.exact_presence:
        # Presence is known, so values are drawn for a sample of the targets in which the likely ones abound.
        chance = (_REPLICATES * logit.sigmoid()).clamp(max=1)
        chosen = torch.bernoulli(chance).nonzero()[:, 0]
        if not len(chosen):
            return logit.new_empty(0, 2)
        values, count = (
            _simulate(ensemble, batch.take(chosen.cpu().numpy()), 1),
            (batch.weight * logit.sigmoid() / chance)[chosen],
        )
    else:
        values = _simulate(ensemble, batch, _REPLICATES)
        # The model draws non-zeros as often as training showed them. Each counts for that much less.
        count = batch.weight * logit.sigmoid() / (logit - math.log(ensemble.zero_weight)).sigmoid() / len(values)
    return torch.stack([values.double(), count.expand(values.shape)], -1)[values > 0]


def _simulate(ensemble: Ensemble, batch: Batch, draws: int) -> Tensor:
    """(draws, targets): values from the model as it was trained. Where presence is exact, they are given presence."""
    conditionals = [each.of_every_target for each in islice(ensemble.conditionals(batch), draws)]
    return torch.cat([each.simulate(draws // len(conditionals)) for each in conditionals])


def _spreads(ensemble: Ensemble, batch: Batch) -> Tensor:
    """(n, 3): ``Predictions.spreads``, for those of these non-zero targets that the model twice draws present."""
    values = _simulate(ensemble, batch, _DRAWS_IF_PRESENT if ensemble.model.exact_presence else _DRAWS).double()
    present = values > 0
    count, logs = present.sum(0), torch.where(present, values.log(), 0.0)
    mean = logs.sum(0) / count
    variance = ((logs - mean).square() * present).sum(0) / (count - 1)
    # The mean has an error of its own, which would otherwise count against the data.
    square = (batch.value.double().log() - mean).square() * count / (count + 1)
    return torch.stack([batch.spread(batch.row).double(), square, variance], 1)[count > 1]


def _batches(ensemble: Ensemble, data: Dataset, seed: int, *, zero_weight: float, all_zeros: bool) -> Iterator[Batch]:
    """Batches of as many rows, taken at random, as the budget allows."""
    lengths, rng = data.lengths, generator(seed)
    rows = np.flatnonzero(lengths)
    rows = rng.choice(rows, min(len(rows), _PAIRS // SHARED_WIDTH), replace=False)
    targets = lengths[rows] + np.minimum(len(data.items) - lengths[rows], _MOST_ZEROS)
    pairs = targets * (
        SHARED_WIDTH + np.minimum(lengths[rows], SHARED_WIDTH if ensemble.shares_draws else len(data.items))
    )
    sample = data.take(np.sort(rows[: max(_FEWEST_ROWS, int(np.searchsorted(pairs.cumsum(), _PAIRS)))]))
    zeros = {"zero_weight": zero_weight, "all_zeros": all_zeros, "max_zeros": _MOST_ZEROS}
    batcher = summing_batcher(ensemble.model.rows(sample), ensemble.shares_draws, **zeros)
    if not len(batcher):
        raise InputError("Found no target with a context. Give rows that have some.")
    return islice(batcher.epoch(seed % 2**64), _MOST_BATCHES)


def _bins(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Where each bar starts, and its label. Small counts have a bar each, and the rest share ever wider ones."""
    low, high = float(values.min()), float(values.max())
    if (values % 1).any():
        low, high = np.quantile(values, [0.002, 0.998])
        starts = np.unique([float(f"{start:.2g}") for start in np.geomspace(low, high, _MOST_BARS - 4)])
        if len(starts) == 1:
            return starts, [f"{starts[0]:g}"]
        return starts, [f"<{starts[1]:g}", *(f"{start:g}+" for start in starts[1:])]
    singles = np.arange(1, min(high, _SINGLE_VALUES) + 1) if low <= _SINGLE_VALUES else np.array([low])
    widening = np.geomspace(singles[-1] + 1, high + 1, _MOST_BARS - len(singles) + 1)[:-1].round()
    starts = np.unique(np.concatenate([singles, widening[widening <= high]]))
    ends = np.append(starts[1:] - 1, high)
    return starts, [f"{a:.0f}" if a == b else f"{a:.0f}-{b:.0f}" for a, b in zip(starts, ends, strict=True)]
