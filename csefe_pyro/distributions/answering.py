"""Whether this thread is computing an answer, which runs in plain torch so that it never waits for Numba."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
