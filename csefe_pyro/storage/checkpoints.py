"""Keeps a run's folder up to date while it trains, and takes the run up again from there."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.overlap import history_digest
from csefe_pyro.errors import InputError, TrainingError
from csefe_pyro.inference.posterior import Refits
from csefe_pyro.inference.training import Trainer
from csefe_pyro.storage import records, runs
from csefe_pyro.storage.codec import encode
from csefe_pyro.storage.files import write_whole

_HISTORY = "the history in the data"
_DATA = "the training data", "the validation data"


class Checkpoints:
    """``folder`` gets the result, once it is whole. Until then its subfolder holds the last epoch's state.

    A checkpoint is itself a run, of the best epoch so far. Among several processes only the leader touches
    the disk, so the machines need not share one.
    """

    def __init__(
        self,
        folder: Path,
        trainer: Trainer,
        train: Dataset,
        valid: Dataset | None,
        extras: dict[str, Any],
    ) -> None:
        self.folder, self._trainer = folder, trainer
        self.checkpoint = folder / runs.CHECKPOINT
        self.written = False
        parts = encode({"model": trainer.record.model, "guide": trainer.record.part}, {}, "")
        self._identity: dict[str, Any] = dict(_flattened(parts | encode(asdict(trainer.settings), {}, "") | extras)) | {
            "the training data": train.fingerprint(),
            "the validation data": valid and valid.fingerprint(),
            _HISTORY: history_digest(train, valid),
            "the number of processes": trainer.team.size,
        }

    def open(self, resume: bool, overwrite: bool) -> str | None:
        """Checks the folder, and restores the trainer if asked. Returns a sentence on what was resumed."""
        found = self._trainer.team.on_leader(lambda: self._claim(resume, overwrite))
        if found is not None and found["training"] is None and found["history"]:
            self._trainer.start_from(found["weights"])
            return "The checkpoint is from an earlier version, so training starts again from its weights."
        if found is None or found["training"] is None:
            return "No epoch had ended, so training starts from the beginning." if resume else None
        self._trainer.restore(found["training"], found["history"], found["weights"])
        self.written = True
        return f"Resumed after epoch {len(found['history'])}."

    def save_epoch(self) -> None:
        """Call it between epochs."""
        self._write(
            self.checkpoint,
            weights=self._trainer.best,
            identity=self._identity,
            training=self._trainer.state(),
        )
        self.written = True

    def save_interrupted(self) -> None:
        """Leaves a usable model, if no epoch has yet."""
        if not self.written:
            self._write(self.checkpoint, identity=self._identity, training=None)

    def save_result(self) -> None:
        """Call it once the epochs are over."""
        self._write(self.folder)

    def take_refits(self) -> None:
        """Takes those that a run in the folder finished, if its estimates are this one's."""
        record = self._trainer.record

        def saved() -> Any:
            run: Any = (
                runs.read(self.folder, {}, ("weights", "refits")) if runs.is_current(self.folder) else {"refits": None}
            )
            own = record.point_model().state_dict(prefix="model.") if run["refits"] else {}
            same = all(name in run["weights"] and each.cpu().equal(run["weights"][name]) for name, each in own.items())
            return run["refits"] if same else None

        if record.posterior is None and (found := self._trainer.team.on_leader(saved)):
            record.posterior = Refits(**found)

    def last_good(self) -> str:
        """A sentence on what is safe on disk."""
        return f"The last good state is in {self.checkpoint}." if self.written else "Nothing was saved."

    def _write(self, folder: Path, **more: Any) -> None:
        if not self._trainer.team.leads:
            return
        try:
            runs.write(folder, records.contents(self._trainer.record) | more)
        except OSError as error:
            if isinstance(error, PermissionError) and folder == self.checkpoint and self.written:
                warnings.warn(f"{folder} is locked, so it stays at an earlier epoch until it is free.", stacklevel=2)
                return
            raise TrainingError(
                f"Could not write to {folder}: {error.strerror}. Make room, and use `resume=True`."
            ) from error

    def _claim(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        if resume and runs.holds_run(self.checkpoint):
            found = runs.read(self.checkpoint, {}, ("identity", "training", "history", "weights"))
            if found["training"] is None and found["history"]:
                found["identity"] = {name: found["identity"].get(name) for name in (*_DATA, "epochs")}
            self._check_same(found["identity"], len(found["history"]))
            return found
        if resume and runs.holds_run(self.folder):
            raise InputError(f"{self.folder} has no checkpoint to resume. Use `warm_start=` to train on from it.")
        runs.check_free(self.folder, overwrite)
        if runs.holds_run(self.checkpoint) and not runs.holds_run(self.folder):
            # An unfinished run too must outlive the checkpoints of its replacement.
            for path in sorted(self.checkpoint.glob("[!.]*"), key=lambda path: path.name == runs.MANIFEST):
                write_whole(self.folder / path.name, path.read_bytes(), like=path)
        return None

    def _check_same(self, before: dict[str, Any], epochs_done: int) -> None:
        # A setting that is newer than the checkpoint is not compared.
        now = {name: value for name, value in self._identity.items() if name in before}
        # No epoch depends on how many are to come, so a run may be made longer.
        if before["epochs"] is not None and now["epochs"] is not None and now["epochs"] >= epochs_done:
            now["epochs"] = before["epochs"]
        differences = [
            f"{name} is different"
            if name.endswith("data")
            else f"{name} was {before.get(name)} and is now {now.get(name)}"
            for name in now | before
            if _without_knots(before.get(name)) != _without_knots(now.get(name))
        ]
        if differences:
            raise InputError(
                f"Cannot resume {self.folder}: {'; '.join(differences)}. Repeat the first command with `resume=True`, "
                "or start anew from its weights with `warm_start=`."
            )


def _without_knots(value: Any) -> Any:
    """Encoded settings less the places of a number's levels, which follow from the data and differ by version."""
    if isinstance(value, dict):
        return {name: _without_knots(each) for name, each in value.items()}
    if isinstance(value, list) and len(value) == 3 and value[0] in ("number", "trend") and isinstance(value[2], dict):
        return [*value[:2], len(value[2]["parts"])]
    return list(map(_without_knots, value)) if isinstance(value, list) else value


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of encoded settings, under names such as ``prior.beta``. The data's fingerprint covers the items."""
    if isinstance(value, dict) and value.get("$") == "part":
        yield path, value["name"]
        settings = {
            name: setting
            for name, setting in value["settings"].items()
            if name not in ("items", "seed", "latent_vectors")
        }
        yield from _flattened(settings, "" if path == "model" else path)
    elif isinstance(value, dict) and "$" not in value:
        for name, setting in value.items():
            yield from _flattened(setting, f"{path}.{name}".lstrip("."))
    else:
        yield path, value.get("text", str(value)) if isinstance(value, dict) else value
