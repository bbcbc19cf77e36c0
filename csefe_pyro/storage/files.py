"""Writes files whole or not at all, and keeps users' text from being run by a spreadsheet."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from csefe_pyro.errors import InputError
from csefe_pyro.inference.distributed import Team

# A spreadsheet takes a cell that starts with one of these for a formula, or hides the quote.
_UNSAFE_STARTS = ("=", "+", "-", "@", "'")


def as_path(path: str | os.PathLike[str]) -> Path:
    """A path that the user gave to write to."""
    if not os.fspath(path):
        raise InputError("The name to write to is empty. Give a name, or a full stop for the current folder.")
    return Path(path).expanduser()


def check_free(path: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that a file has a place and would destroy nothing unasked."""
    if not Team.leading():
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with `overwrite=True`.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in. Make it, or choose another.")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of ``path`` once it is all on the disk.

    Under ``torchrun`` only the first process writes it.
    """
    if not Team.leading():
        with Path(os.devnull).open("wb") as nowhere:
            yield nowhere
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file that is either all there or as it was before."""
    with whole_file(path) as file:
        file.write(data)


def as_text(label: Any) -> Any:
    """A label for a CSV file."""
    return f"'{label}" if isinstance(label, str) and label.lstrip().startswith(_UNSAFE_STARTS) else label


def _sync(folder: Path) -> None:
    """Puts a renaming on the disk before whatever follows it. Windows cannot open a folder, and has no need to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
