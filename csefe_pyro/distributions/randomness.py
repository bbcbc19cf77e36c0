"""Random numbers that belong to one piece of work, whatever other threads draw meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = frozenset(
    [
        *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "binomial", "multinomial", "poisson"),
        *("_standard_gamma", "_sample_dirichlet", "uniform_", "normal_", "bernoulli_", "exponential_", "random_"),
        *("geometric_", "cauchy_", "log_normal_", "kaiming_uniform_"),
    ]
)
_FILLS = {"rand_like": "uniform_", "randn_like": "normal_"}


class OwnRandomNumbers(TorchFunctionMode):
    """Inside this, and in this thread alone, torch's samplers follow ``seed`` and leave the global generator be.

    Seeding the global generator and putting it back would do for one thread, but would change what others draw.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _FILLS and kwargs.get("generator") is None:
            like = torch.empty_like(*args, **kwargs)
            return getattr(like, _FILLS[name])(generator=self._generator(like.device))
        if name in _TAKE_A_GENERATOR and kwargs.get("generator") is None:
            tensors = (value.device for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
            device = torch.device(kwargs.get("device") or next(tensors, "cpu"))
            kwargs = kwargs | {"generator": self._generator(device)}
        return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        device = torch.device("cpu") if device.type == "meta" else device
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]
