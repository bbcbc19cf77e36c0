"""A run on disk: ``run.json``, and the safetensors file that it names.

The tensors' file is named after its contents and written first. Replacing ``run.json`` is then the one
atomic step from the old run to the new, so a kill or a full disk at any moment leaves one of them whole.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from csefe_pyro import __version__
from csefe_pyro.errors import InputError
from csefe_pyro.model.terms.direct import partners_as_in
from csefe_pyro.storage.codec import decode, encode
from csefe_pyro.storage.files import write_whole
from csefe_pyro.storage.migrations import migrated, with_fixed_settings

FORMAT = 4
MANIFEST = "run.json"
CHECKPOINT = "checkpoint"


def holds_run(folder: Path) -> bool:
    """Whether a run is saved directly in this folder."""
    return (folder / MANIFEST).is_file()


def is_current(folder: Path) -> bool:
    """Whether it holds a run in the present format."""
    return holds_run(folder) and json.loads((folder / MANIFEST).read_bytes()).get("format") == FORMAT


def locate(folder: Path) -> Path:
    """The folder, if it holds a result, or else that of its checkpoint."""
    for found in (folder, folder / CHECKPOINT):
        if holds_run(found):
            return found
    raise InputError(f"There is no run in {folder}: it has no {MANIFEST}. Make one with csefe fit.")


def remembered_reading(folder: str) -> dict[str, Any]:
    """How a run's training file was read."""
    return read(locate(Path(folder).expanduser()), {}, ("reading",))["reading"]


def check_free(folder: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that a run would destroy nothing unasked. Call it while the folder is locked."""
    if not overwrite and (holds_run(folder) or holds_run(folder / CHECKPOINT)):
        raise InputError(
            f"{folder} already holds a run. Choose another folder, replace it with `overwrite=True`, "
            "or go on training it with `resume=True`."
        )


def write(folder: Path, contents: Mapping[str, Any]) -> None:
    """Replaces the run in ``folder`` with ``contents``, which is anything that ``encode`` takes."""
    tensors: dict[str, Tensor] = {}
    run = encode(contents, tensors, "")
    data = safetensors.torch.save(tensors)
    manifest = {
        "format": FORMAT,
        "written_by": f"csefe_pyro {__version__}",
        "tensors_sha256": _digest(data),
        "run_sha256": _digest(json.dumps(run).encode()),
        "run": run,
    }
    folder.mkdir(parents=True, exist_ok=True)
    name = _tensor_file(manifest)
    # A checkpoint is as private as the run that it will replace.
    like = (folder.parent if folder.name == CHECKPOINT and holds_run(folder.parent) else folder) / MANIFEST
    write_whole(folder / name, data, like=like)
    write_whole(folder / MANIFEST, json.dumps(manifest, indent=1).encode(), like=like)
    _remove_tensor_files(folder, but=name)


def read(folder: Path, custom: Mapping[str, Any], keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """What ``write`` was given, or some ``keys`` of it. ``custom`` holds the user's own parts, by kind."""
    text = None
    try:
        manifest = json.loads(text := (folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder} is in format {manifest['format']}, and this version reads up to format {FORMAT}. "
                "Upgrade csefe_pyro to open it."
            )
        data, run = (folder / _tensor_file(manifest)).read_bytes(), manifest["run"]
        intact = (
            _digest(data) == manifest["tensors_sha256"] and _digest(json.dumps(run).encode()) == manifest["run_sha256"]
        )
    except InputError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        if holds_run(folder) and (folder / MANIFEST).read_bytes() != text:
            return read(folder, custom, keys)  # Training replaced the run between the reading of its two files.
        raise _damaged(folder, f"{type(error).__name__}: {error}") from error
    if not intact:
        raise _damaged(folder, "its checksums do not match")
    contents, tensors = {key: run[key] for key in keys or run}, safetensors.torch.load(data)
    contents = with_fixed_settings(contents) if manifest["format"] < 3 else contents
    with partners_as_in(tensors):
        contents = decode(contents, tensors, custom)
    return contents if manifest["format"] == FORMAT else migrated(contents, manifest["format"])


def remove(folder: Path) -> None:
    """Removes the run in ``folder``, and nothing else."""
    (folder / MANIFEST).unlink(missing_ok=True)
    _remove_tensor_files(folder)


def _remove_tensor_files(folder: Path, but: str = "") -> None:
    pattern = f"tensors-{'[0-9a-f]' * 16}.safetensors"
    for path in [*folder.glob(pattern), *folder.glob(f".{pattern}*.partial"), *folder.glob(f".{MANIFEST}*.partial")]:
        if path.name != but:
            # On Windows, one that another process is reading stays until the next write.
            with suppress(PermissionError):
                path.unlink()


def _tensor_file(manifest: Mapping[str, Any]) -> str:
    return f"tensors-{int(manifest['tensors_sha256'][:16], 16):016x}.safetensors"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _damaged(folder: Path, why: str) -> InputError:
    spare = f" Its last checkpoint may still open, as {folder / CHECKPOINT}." if holds_run(folder / CHECKPOINT) else ""
    return InputError(f"The run in {folder} is damaged or incomplete ({why}). Copy it again, or train it again.{spare}")
