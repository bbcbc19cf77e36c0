"""Trains and scores one cell of a table, and keeps the work on disk so that it is done once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows, row_log_likelihoods
from csefe_pyro.analysis.scoring.ranking import model_ranks, row_ranks
from csefe_pyro.api.presets import PRESETS, training_settings
from csefe_pyro.storage.files import write_whole
from csefe_pyro.storage.runs import holds_run
from experiments.paper.genres import agreement, cosines
from experiments.paper.peers import PEERS
from experiments.paper.tasks import Task

Cell = dict[str, Any]
_PENALTY_STEP = 3


class Cells:
    """The cells of one task. Test rows are scored only by ``tested`` and ``peer``, after all choices are made."""

    def __init__(self, task: Task, folder: Path, device: str) -> None:
        self.task, self._device = task, device
        self._folder = folder / f"{task.name}-{task.seed}-{task.train.fingerprint()[:8]}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def fit(self, options: dict[str, Any]) -> cs.Fit:
        """The model that these options of ``cs.fit`` give."""
        folder, task = self._folder / _key(options), self.task
        if not holds_run(folder):
            more: dict[str, Any] = {"epochs": 1} if task.quick else {}
            fit = cs.fit(
                task.train, valid=task.valid, seed=task.seed, device=self._device, progress=False, **options, **more
            )
            if not fit.finished:
                raise KeyboardInterrupt
            fit.save(folder)
            print(f"{task.name} {task.seed} {options}: {fit.summary().cpu_seconds:.0f} CPU s", flush=True)
        return cs.load(folder, device=self._device)

    def validation(self, options: dict[str, Any]) -> float:
        """The log-likelihood of the validation rows."""
        return self._kept(
            ["valid", options],
            lambda: self.fit(options).evaluate(self.task.valid, zero_weight=0.1, draws=128).log_likelihood,
        )

    def tuned(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options with the best penalty: from 1, up or down by a factor for as long as validation improves."""
        best = options
        for factor in () if self.task.quick else (_PENALTY_STEP, 1 / _PENALTY_STEP):
            while True:
                candidate = options | {"penalty": round(best.get("penalty", 1) * factor, 4)}
                if self.validation(candidate) <= self.validation(best) + 1e-4:
                    break
                best = candidate
            if best is not options:
                break
        return best

    def tested(self, options: dict[str, Any], ranking: bool = False) -> Cell:
        """A model's sums for each test row, with its settings, its time, and its genre agreement."""
        return self._kept(["test", options, ranking], partial(self._test, options, ranking))

    def peer(self, name: str) -> Cell:
        """The same for a peer, at the setting with the best recall on the validation rows."""
        return self._kept(["peer", name], partial(self._peer, name))

    def _test(self, options: dict[str, Any], ranking: bool) -> Cell:
        fit, test, genres = self.fit(options), self.task.test, self.task.genres
        rows = (model_ranks if ranking else row_log_likelihoods)(fit.record.ensemble(), test)
        facts = fit.summary()
        cell = {
            "options": options,
            "rows": _by_row(rows),
            **{key: facts.get(key) for key in ("cpu_seconds", "epochs", "pi")},
        }
        if genres is not None:
            cell["genres"] = {by: agreement(cosines(fit.vectors(by).to_numpy()), genres) for by in ("rho", "alpha")}
        return cell

    def _peer(self, name: str) -> Cell:
        task = self.task

        def recall(candidate: Any) -> float:
            ranks = row_ranks(candidate.scorer, task.valid)
            return ratio_over_rows(ranks["hits"], ranks["hidden"])[0]

        candidates = PEERS[name](task.train)
        best = next(candidates) if task.quick else max(candidates, key=recall)
        cell = {
            "options": best.options,
            "rows": _by_row(row_ranks(best.scorer, task.test)),
            "cpu_seconds": best.cpu_seconds,
        }
        similarity = best.similarity if best.vectors is None else cosines(best.vectors)
        if task.genres is not None and similarity is not None:
            cell["genres"] = {"rho": agreement(similarity, task.genres)}
        return cell

    def _kept(self, key: object, compute: Callable[[], Any]) -> Any:
        path = self._folder / f"{_key(key)}.json"
        if not path.exists():
            write_whole(path, json.dumps(compute()).encode())
        return json.loads(path.read_text())


def _key(value: object) -> str:
    """A name for some work, which changes if a preset that it uses does."""
    text = json.dumps(value, sort_keys=True)
    presets = [[PRESETS[name], training_settings(name, None)] for name in PRESETS if f'"{name}"' in text]
    return hashlib.sha256(f"{text}{presets}".encode()).hexdigest()[:16]


def _by_row(sums: pd.DataFrame) -> dict[str, list[Any]]:
    return {"row": list(map(str, sums.index)), **sums.to_dict("list")}
