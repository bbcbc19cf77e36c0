"""What is measured of the default model on one data set's fixed split."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows, row_log_likelihoods
from csefe_pyro.analysis.scoring.ranking import model_ranks
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.per_item import allocate
from csefe_pyro.model.substitution import replaced
from experiments.causes.controls import NoCallers, WholeContextCounts
from experiments.paper.genres import agreement, cosines

_CONTROL_PENALTIES = (15.0, 6.0, 2.5)
_LONG_CONTEXT = 8


@dataclass(frozen=True)
class Split:
    """Three parts, all on the training items."""

    train: cs.Dataset
    valid: cs.Dataset
    test: cs.Dataset

    @classmethod
    def read(cls, folder: Path, name: str) -> Split:
        """From NAME-train.csv.gz, NAME-valid.csv.gz and NAME-test.csv.gz."""
        train, valid, test = (cs.read(folder / f"{name}-{part}.csv.gz") for part in ("train", "valid", "test"))
        return cls(train, valid.align(train.items)[0], test.align(train.items)[0])

    def fit(self, model: cs.CSEFE | None = None, **options: Any) -> tuple[cs.Fit, float]:
        """A fit, and the CPU seconds of the whole call."""
        start = time.process_time()
        fit = cs.fit(self.train, model, valid=self.valid, progress=False, **options)
        return fit, time.process_time() - start

    def presence(self) -> Split:
        """With every value 1."""
        return Split(*(part.prepare(presence=True) for part in (self.train, self.valid, self.test)))

    @property
    def nonzeros(self) -> np.ndarray:
        """(test rows,): those that have a context."""
        return self.test.lengths * (self.test.lengths > 1)


def ranking(fits: list[cs.Fit], split: Split, ease_hits: Path | None) -> dict[str, Any]:
    """Recall@10 for each seed, their mean with its error over rows, and its paired difference from EASE's."""
    hits = np.stack([model_ranks(fit.record.ensemble(), split.test)["hits"] for fit in fits])
    found = {
        "recalls": (hits.sum(1) / split.nonzeros.sum()).tolist(),
        "recall": ratio_over_rows(hits.mean(0), split.nonzeros),
    }
    if ease_hits is not None:
        found["against_ease"] = ratio_over_rows(hits.mean(0) - pd.read_csv(ease_hits)["hits"], split.nonzeros)
    return found


def presence_gain(fits: list[cs.Fit], split: Split) -> dict[str, Any]:
    """The log-likelihood of presence for each non-zero, against the same model with no callers and a tuned penalty."""
    ones, controls = split.presence(), []
    for penalty in _CONTROL_PENALTIES:
        controls.append(ones.fit(prior=NoCallers(rank=1), partners=0, penalty=penalty)[0])
        if controls[-1].history["validation"].max() < controls[max(0, len(controls) - 2)].history["validation"].max():
            break
    control = max(controls, key=lambda fit: fit.history["validation"].max())
    own, other = np.mean([_presence(fit, ones) for fit in fits], 0), _presence(control, ones)
    return {
        "presence": ratio_over_rows(own, split.nonzeros),
        "presence_without_callers": ratio_over_rows(other, split.nonzeros),
        "presence_gain": ratio_over_rows(own - other, split.nonzeros),
        "control_penalty": control.model.penalty,
    }


def amount_gain(fits: list[cs.Fit], split: Split) -> dict[str, Any]:
    """The log-likelihood of the counts of the non-zeros, against the same law at the whole context's mean."""
    ones, control = split.presence(), split.fit(likelihood=WholeContextCounts(), guide="prior")[0]
    own = np.mean([_total(fit.record.ensemble(), split.test) - _presence(fit, ones) for fit in fits], 0)
    other = _total(control.record.ensemble(), split.test) - _presence(control, ones)
    figures = fits[0].diagnose(split.test).summary
    return {
        "amounts": ratio_over_rows(own, split.nonzeros),
        "amount_gain": ratio_over_rows(own - other, split.nonzeros),
        "guide": {name: figures[name] for name in ("gap", "prior_gap")},
    }


def sharpness(fit: cs.Fit, split: Split) -> dict[str, float]:
    """For targets with long contexts: the log-probability lost without the first-ranked item, and a random one."""
    rows = split.test.take(split.test.lengths > _LONG_CONTEXT)
    lines, odd = fit.explain(rows), fit.oddities(rows, top=int(rows.lengths.max()))
    whole = odd[odd["present"]]["probability"].rename_axis(["basket", "target"])
    cost = np.log(whole.reindex(lines.index.droplevel("item"))) - np.log(lines["without"].to_numpy())
    by_target = cost.groupby(["basket", "target"], sort=False)
    top = lines["probability"].groupby(["basket", "target"], sort=False).first()
    return {"first": by_target.first().mean(), "random": by_target.mean().mean(), "first_probability": top.mean()}


def open_rows(fits: list[cs.Fit], split: Split) -> dict[str, Any]:
    """``evaluate(open=True)``, as the mean over the seeds, with the tenths of the first."""
    figures = [fit.evaluate(split.test, open=True, draws=8, peers=fit is fits[0]) for fit in fits]
    names = [name for name in figures[0].index if "open_" in name and isinstance(figures[0][name], float)]
    means = {name: float(np.mean([each[name] for each in figures if name in each])) for name in names}
    return means | {"tenths": figures[0]["open_calibration"]}


def genre_agreement(fits: list[cs.Fit], split: Split, genres: np.ndarray) -> dict[str, Any]:
    """Of the vectors that ``similar`` uses, of ``rho``, and of the pooled preset's ``rho``."""

    def of(some: list[cs.Fit], by: str) -> list[float]:
        return np.mean([agreement(cosines(fit.vectors(by).to_numpy()), genres) for fit in some], 0).tolist()

    return {
        "profile": of(fits, "profile"),
        "rho": of(fits, "rho"),
        "pooled": of([split.fit(preset="pooled")[0]], "rho"),
    }


def example(fit: cs.Fit, split: Split, length: int = 8) -> dict[str, Any]:
    """Two explanations from the first test row of that length in which two targets have different clear callers."""
    lines = fit.explain(split.test.take(split.test.lengths == length)).reset_index()
    for _, row in lines.groupby("basket", sort=False):
        first = row.groupby("target", sort=False).head(1).query("probability > 0.6")
        taken = set(first[["target", "item"]].iloc[:1].to_numpy().flat)
        apart = first[~first["target"].isin(taken) & ~first["item"].isin(taken)]
        if len(apart):
            shown = {
                target: row[row["target"] == target] for target in (first["target"].iloc[0], apart["target"].iloc[0])
            }
            columns = ["name", "probability", "error", "prior", "effect"]
            return {fit.names.get(str(item), str(item)): part[columns].to_dict("list") for item, part in shown.items()}
    return {}


def _total(ensemble: Ensemble, data: cs.Dataset) -> np.ndarray:
    return row_log_likelihoods(ensemble, data, zero_weight=1.0)["total"].to_numpy()


def _presence(fit: cs.Fit, ones: Split) -> np.ndarray:
    model = replaced(fit.model, {"intercept": fit.model.intercept})
    model.likelihood = cs.Presence()
    allocate(model.likelihood, len(model.items), torch.Generator())
    return _total(Ensemble(model), ones.test)
