"""How a check fails: in a sentence that names the part, the check and the fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from csefe_pyro.model.parts import Part


class _Fault(Exception):
    """What is wrong, without the names of the part and the check."""


_FAILURES: ContextVar[list[AssertionError] | None] = ContextVar("failures", default=None)
# The other checks build on these.
_BASIC = ("binding", "shapes")


@contextmanager
def all_failures() -> Iterator[None]:
    """Inside this, a check that fails does not hide the next. They are all raised at the end, as one error."""
    token = _FAILURES.set(failures := list[AssertionError]())
    try:
        yield
    except Exception as error:
        if not failures:
            raise
        failures += [error] if isinstance(error, AssertionError) else []
    finally:
        _FAILURES.reset(token)
    if failures:
        by_check = {str(each).partition(": ")[0]: str(each) for each in reversed(failures)}
        messages = (by_check[name] for name in dict.fromkeys(str(each).partition(": ")[0] for each in failures))
        raise AssertionError("\n".join(messages)) from failures[0].__cause__


@contextmanager
def checking(part: Part, what: str) -> Iterator[None]:
    """Turns an unmet requirement, or an error in the part's own code, into an ``AssertionError``."""
    try:
        yield
    except Exception as error:
        is_own = isinstance(error, _Fault)
        why = error if is_own else f"it raised {type(error).__name__}: {error}"
        failure = AssertionError(f"{type(part).__name__} fails the check of {what}: {why}")
        failure.__cause__, failure.__suppress_context__ = None if is_own else error, True
        if (failures := _FAILURES.get()) is None or what.startswith(_BASIC) or not is_own:
            raise failure from failure.__cause__
        failures.append(failure)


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
