"""Lets one fit or save at a time write to a run's folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from filelock import FileLock, Timeout

from csefe_pyro.errors import InputError
from csefe_pyro.inference.distributed import Team
from csefe_pyro.storage.files import as_path

_P = ParamSpec("_P")
_R = TypeVar("_R")
# In seconds: long enough for another's save to end, and not for a fit.
_PATIENCE = 10.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a folder against other threads and processes. The system frees it if this one is killed."""
    if not Team.process_leads():
        yield
        return
    file = folder.resolve() / ".lock"
    lock, is_new = FileLock(file, is_singleton=True), not folder.exists()
    with ExitStack() as stack:
        if is_new:
            stack.callback(_remove_if_empty, folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock.acquire(_PATIENCE))
        except Timeout as error:
            raise InputError(f"Another fit is writing to {folder}. Wait for it, or choose another folder.") from error
        except OSError as error:
            raise InputError(f"Cannot write a run to {folder}: {error.strerror}. Choose another folder.") from error
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows keeps an open file, which filelock then removes.
                    file.unlink()


def locking_out(train: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function hold the folder of its keyword ``out`` for as long as it runs."""

    @wraps(train)
    def holding(*arguments: _P.args, **options: _P.kwargs) -> _R:
        out: Any = options.get("out")
        with ExitStack() if out is None else locked(as_path(out)):
            return train(*arguments, **options)

    return holding


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
