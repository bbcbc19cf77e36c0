"""Keeps the library's use of global state, random numbers and devices apart from the caller's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from csefe_pyro.distributions.compiled import plain_torch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.distributions.validation import unvalidated as unvalidated
from csefe_pyro.errors import InputError


def derive_seed(*keys: int) -> int:
    """A seed that depends on all of these whole numbers, such as the user's seed and the epoch."""
    return int(np.random.SeedSequence([key % 2**64 for key in keys]).generate_state(1, np.uint64)[0]) >> 1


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


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device asked for, if this machine has it. By default, CUDA when present."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise InputError(f"The device is auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {name} was asked for, but this PyTorch build sees {torch.cuda.device_count()} CUDA "
            "devices. Use `device='cpu'`, or install a CUDA build of torch on a machine with an NVIDIA GPU."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
