"""Tells the user what was decided for them, on standard error."""

import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType

REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword", default=str)
"""Applied to each note. The command line sets it, to show arguments as flags."""


def tell(note: str) -> None:
    """Prints a note."""
    print(REWORD.get()(note), file=sys.stderr)


def warn(message: str) -> None:
    """Warns at the nearest line outside the library."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, where a progress bar belongs."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules
