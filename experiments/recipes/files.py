"""What the recipes share: finding their input, checking it, and writing their output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from csefe_pyro.data.wording import listed
from csefe_pyro.errors import InputError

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
