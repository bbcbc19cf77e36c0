"""What the recipes share: finding their input, checking it, and writing their output."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed

PathLike = str | os.PathLike[str]


def find(path: PathLike, name: str, source: str) -> Path:
    """The file at ``path``, or the one called ``name`` in that folder. ``source`` says where to get it."""
    file = Path(path) / name if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no file {file}. {source}")
    return file


def require(columns: Iterable[str], needed: Iterable[str], file: Path, source: str) -> None:
    """Refuses a table that lacks a needed column."""
    lacking = sorted(set(needed) - set(columns))
    if lacking:
        raise InputError(f"{file} is not the expected file: it has no column {listed(lacking)}. {source}")


def provenance(file: Path, md5: str) -> str:
    """The note on whether ``file`` is the very release that the project's figures come from."""
    if hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() == md5:
        return f"{file.name} is the expected release (MD5 {md5})."
    return f"{file.name} is not the expected release (MD5 {md5}), so figures will differ from the docs'."


def write(data: Dataset, path: PathLike) -> None:
    """Writes row,item,value, compressed as the suffix says, then any columns that together make the row."""
    frame = data.to_frame().astype({"value": int})
    keys = [name for name in frame.columns if name not in ("row", "item", "value")]
    if keys:
        frame["row"] = frame[keys[0]].astype(str).str.cat(frame[keys[1:]].astype(str), sep="/")
    try:
        frame[["row", "item", "value", *keys]].to_csv(path, index=False)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another --out.") from error
