"""When the compiled CPU loops run. They serve training alone, so that no answer waits for Numba or its cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from csefe_pyro.errors import InputError

_IN_ANSWER = ContextVar("in_answer", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """For answers, in this thread alone: no compiled loop runs, and the library's distributions skip their checks."""
    token = _IN_ANSWER.set(True)
    try:
        yield
    finally:
        _IN_ANSWER.reset(token)


def in_answer() -> bool:
    """Whether this thread is inside ``plain_torch``."""
    return _IN_ANSWER.get()


def serves(*tensors: Tensor) -> bool:
    """Whether the compiled loops take these tensors now."""
    return not _IN_ANSWER.get() and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


@cache
def kernels(folder: str) -> ModuleType:
    """The loops of one of the package's folders, which its first use compiles or reads from Numba's cache."""
    try:
        return import_module(f"csefe_pyro.{folder}.kernels")
    except RuntimeError as error:
        raise InputError(
            f"The training loops could not be compiled ({error}). Numba needs a folder to keep them in: set the "
            "environment variable NUMBA_CACHE_DIR to one that can be written."
        ) from error
