"""Keeps the library's random numbers apart from the caller's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.randomness import OwnRandomNumbers


def derive_seed(*keys: int) -> int:
    """A seed that depends on all of these whole numbers, such as the user's seed and the epoch."""
    return int(np.random.SeedSequence([int(key) % 2**64 for key in keys]).generate_state(1, np.uint64)[0]) >> 1


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Torch's random numbers follow ``seed`` inside, and go on afterwards as if nothing had been drawn."""
    gpus = [device.index or 0] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
            generator.manual_seed(derive_seed(seed))
        yield


@contextmanager
def repeatable(seed: int | None) -> Iterator[None]:
    """For answers: no gradients, no compiled loops, and random numbers of their own, unless they need none.

    All of it holds for this thread alone, and no global state changes.
    """
    with torch.no_grad(), plain_torch(), nullcontext() if seed is None else OwnRandomNumbers(derive_seed(seed)):
        yield
