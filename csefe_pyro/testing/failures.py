"""How a check fails: in a sentence that names the part, the check and the fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from csefe_pyro.model.parts import Part


class _Fault(Exception):
    """What is wrong, without the names of the part and the check."""


@contextmanager
def checking(part: Part, what: str) -> Iterator[None]:
    """Turns an unmet requirement, or an error in the part's own code, into an ``AssertionError``."""
    opening = f"{type(part).__name__} fails the check of {what}"
    try:
        yield
    except _Fault as fault:
        raise AssertionError(f"{opening}: {fault}") from None
    except Exception as error:
        raise AssertionError(f"{opening}: it raised {type(error).__name__}: {error}") from error


def require(holds: bool | Tensor, otherwise: str) -> None:
    """Fails the check in progress unless ``holds`` is true throughout."""
    if not torch.as_tensor(holds).all():
        raise _Fault(otherwise)


def agree(first: Tensor, second: Tensor) -> bool:
    """Whether two results are the same, but for rounding in single precision."""
    return first.shape == second.shape and torch.allclose(first.double(), second.double(), rtol=1e-3, atol=1e-3)


def require_total_of_one(totals: Tensor, of_what: str) -> None:
    """``totals`` is (targets,)."""
    worst = float(totals[(totals - 1).abs().argmax()])
    require(abs(worst - 1) < 2e-3, f"the probabilities of {of_what} add up to {worst:.4g}, and should add up to 1.")
