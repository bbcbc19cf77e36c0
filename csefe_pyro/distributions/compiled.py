"""Loads the compiled CPU loops of training, and says when they can run."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from csefe_pyro.distributions.answering import in_answer
from csefe_pyro.errors import InputError


def runs_compiled(*tensors: Tensor) -> bool:
    """Whether the compiled loops take these tensors. If not, the caller uses its twin in plain torch."""
    suitable = all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
    return suitable and not in_answer() and not import_module("numba").config.DISABLE_JIT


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
