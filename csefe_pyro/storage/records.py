"""A ``Record`` as the contents of a run on disk."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from csefe_pyro.data.support import Explained, Support
from csefe_pyro.errors import InputError
from csefe_pyro.guide.foreign import name_of
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.posterior import Refits
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.reading.options import without_chosen_values
from csefe_pyro.storage import runs
from csefe_pyro.storage.migrations.laplace import Gaussian
from csefe_pyro.storage.migrations.open_rows import restore_open_rows

_COUNTS = ("items", "codes", "counts", "missed", "neither")


def contents(record: Record) -> dict[str, Any]:
    """What a saved run holds."""
    parts = {"model": record.point_model(), "guide": record.part}
    weights = {name: part.state_dict(prefix=f"{name}.") for name, part in parts.items() if part is not None}
    return parts | {
        "weights": weights["model"] | weights.get("guide", {}),
        "settings": asdict(record.settings),
        "history": record.epochs,
        "rows": record.rows,
        "finished": record.finished,
        "notes": record.notes,
        "chosen": record.chosen,
        "names": record.names,
        "reading": without_chosen_values(record.reading),
        "draws": record.draws_to_keep(),
        "support": record.support and _stored(record.support.public()),
        "sketch": None if record.sketch is None else torch.from_numpy(record.sketch),
        "gaussian": record.posterior.state() if isinstance(record.posterior, Gaussian) else None,
        "refits": record.posterior.state() if isinstance(record.posterior, Refits) else None,
    }


def save(record: Record, folder: Path, overwrite: bool) -> None:
    """See ``Fit.save``."""
    if not all(parameter.isfinite().all() for parameter in record.model.parameters()):
        raise InputError("The model has parameters that are not finite, so it was not saved.")
    record.sites.refuse_stray_parameters()
    if record.guide is not None and record.part is None:
        warnings.warn(
            f"The guide {name_of(record.guide)} is no cs.Guide, so the run is saved without it.", stacklevel=3
        )
    if Team.process_leads():
        runs.check_free(folder, overwrite)
        runs.write(folder, contents(record))
        runs.remove(folder / runs.CHECKPOINT)


def load(folder: Path, device: torch.device, custom: Mapping[str, Any]) -> Record:
    """See ``cs.load``. ``custom`` holds the user's own parts, by kind."""
    run = runs.read(folder, custom)
    restore_open_rows(run["model"], run["weights"])
    model, part = run["model"].to(device, run["weights"]["model.rho"].dtype), run["guide"]
    if part is not None:
        part.trained = True
    record = Record(model, part and part.bind(model), Settings(**run["settings"]))
    parts = torch.nn.ModuleDict({name: run[name] for name in ("model", "guide") if run[name] is not None})
    try:
        parts.load_state_dict({name: value for name, value in run["weights"].items() if name.split(".")[0] in parts})
    except RuntimeError as error:
        raise InputError(f"A part of your own has changed since {folder} was saved. {error}") from error
    record.epochs, record.rows, record.finished = run["history"], run["rows"], run["finished"]
    record.notes, record.names, record.reading = run["notes"], run["names"], run["reading"]
    record.chosen = run.get("chosen", {})
    if run["draws"] is not None:
        record.draws = [{name: value.to(device) for name, value in draw.items()} for draw in run["draws"]]
    record.support = run["support"] and _support(run["support"])
    if run["sketch"] is not None:
        record.sketch = run["sketch"].numpy()
    if run["gaussian"] is not None:
        record.posterior = Gaussian.of_state(run["gaussian"], device)
    elif run["refits"] is not None:
        record.posterior = Refits(**run["refits"])
    return record


def _stored(support: Support) -> dict[str, Any]:
    arrays = {name: torch.from_numpy(getattr(support, name)) for name in _COUNTS}
    explained = support.explained and [*map(torch.from_numpy, support.explained)]
    return vars(support) | arrays | {"owners": support.owners and _stored(support.owners), "explained": explained}


def _support(stored: dict[str, Any]) -> Support:
    fields = stored | {name: stored[name].numpy() for name in _COUNTS if name in stored}
    fields["owners"] = stored.get("owners") and _support(stored["owners"])
    fields["explained"] = stored.get("explained") and Explained(*(each.numpy() for each in stored["explained"]))
    return Support(**fields)
