"""Keeps the memory that a training step frees at hand for the next."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's mallopt, and the values to which it raises them by itself in a program with large blocks.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_USUAL_TRIM, _USUAL_MMAP = 64 << 20, 32 << 20
_TRAINING_TRIM = 512 << 20


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """Inside this, glibc keeps what a step frees for the next, which would otherwise fault in each page anew."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
    glibc.mallopt(_TRIM_THRESHOLD, _TRAINING_TRIM)
    try:
        yield
    finally:
        glibc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
        glibc.malloc_trim(0)
