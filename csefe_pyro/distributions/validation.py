"""Turns the distributions' argument checks off for a while."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch


@contextmanager
def unvalidated() -> Iterator[None]:
    """Turns off Pyro's and torch's argument checks, each of which waits for the device.

    ``pyro.validation_enabled`` would do, but it does not restore torch's own setting.
    """
    before = torch.distributions.Distribution._validate_args
    try:
        with pyro.validation_enabled(False):
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)
