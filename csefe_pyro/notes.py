"""Tells the user what was decided for them, on standard error."""

import sys
from collections.abc import Callable
from contextvars import ContextVar

REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword", default=str)
"""Applied to each note. The command line sets it, to show arguments as flags."""


def tell(note: str) -> None:
    """Prints a note."""
    print(REWORD.get()(note), file=sys.stderr)
