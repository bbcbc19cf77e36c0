"""Writes files whole or not at all."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from csefe_pyro.errors import InputError
from csefe_pyro.inference.distributed import Team

# Windows refuses to replace a file that another process has open, so a reader gets this many seconds to close it.
_WAITS = (0.05, 0.2, 1.0, 3.0)


def as_path(path: str | os.PathLike[str]) -> Path:
    """A path that the user gave to write to."""
    if not os.fspath(path):
        raise InputError("The name to write to is empty. Give a name, or a full stop for the current folder.")
    return Path(path).expanduser()


def check_free(path: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that a file has a place and would destroy nothing unasked."""
    if not Team.process_leads():
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with `overwrite=True`.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in. Make it, or choose another.")


@contextmanager
def whole_file(path: Path, overwrite: bool = True, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of ``path`` once it is all on the disk.

    It has the permissions of the file that it replaces, or of the file ``like``. Under ``torchrun`` only the first
    process writes it.
    """
    if not Team.process_leads():
        with Path(os.devnull).open("wb") as nowhere:
            yield nowhere
        return
    partial, model = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial"), like or path
    try:
        old = model.stat() if model.exists() else None
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            if old:
                with suppress(AttributeError, OSError):  # Not every system has groups, nor may everyone give them.
                    os.chown(partial, -1, old.st_gid)
                with suppress(OSError):
                    partial.chmod(old.st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_free(path, overwrite)  # Another writer may have come first.
        _replace(partial, path)
        _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, overwrite: bool = True, like: Path | None = None) -> None:
    """Writes a file that is either all there or as it was before."""
    with whole_file(path, overwrite, like) as file:
        file.write(data)


def _replace(partial: Path, path: Path) -> None:
    for wait in _WAITS:
        try:
            partial.replace(path)
            return
        except PermissionError:
            time.sleep(wait)
    partial.replace(path)


def _sync(folder: Path) -> None:
    """Puts a renaming on the disk before whatever follows it. Windows cannot open a folder, and has no need to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
