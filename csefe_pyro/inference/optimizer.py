"""The default optimiser."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyro
import torch
from pyro.optim import PyroOptim
from torch import Tensor

_EPSILON = 1e-8


class Adam(PyroOptim):
    """Adam in one fused call for all parameters that have one rate.

    Pyro's own builds one torch optimiser for each parameter, which costs more than the update. The learning rate and
    the betas may be changed between steps. ``shares`` gives some parameters a multiple of the rate.
    """

    def __init__(
        self, learning_rate: float, betas: tuple[float, float], shares: Mapping[Tensor, float] | None = None
    ) -> None:
        super().__init__(torch.optim.Adam, {})
        self.learning_rate, self.betas, self._shares = learning_rate, betas, shares or {}
        self._state: dict[str, dict[str, Tensor]] = {}

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        store = pyro.get_param_store()
        by_rate: dict[float, list[tuple[Tensor, ...]]] = {}
        for parameter in params:
            gradient, name = parameter.grad, str(store.param_name(parameter))
            if gradient is None:
                continue
            parameter.grad = None
            state = self._state_of(name, parameter)
            rate = self.learning_rate * self._shares.get(parameter, 1.0)
            entry = parameter.data, gradient.contiguous(), state["mean"], state["square"], state["step"]
            by_rate.setdefault(rate, []).append(entry)
        for rate, entries in by_rate.items():
            _fused_step(*map(list, zip(*entries, strict=True)), rate=rate, betas=self.betas)

    def get_state(self) -> dict[str, dict[str, Tensor]]:
        return self._state

    def set_state(self, state_dict: dict[str, dict[str, Tensor]]) -> None:
        self._state = state_dict

    def _state_of(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        if name not in self._state:
            moments = {key: torch.zeros_like(parameter) for key in ("mean", "square")}
            self._state[name] = moments | {"step": torch.zeros((), dtype=torch.float32, device=parameter.device)}
        elif self._state[name]["mean"].device != parameter.device:
            self._state[name] = {key: value.to(parameter.device) for key, value in self._state[name].items()}
        return self._state[name]


def _fused_step(*columns: list[Tensor], rate: float, betas: tuple[float, float]) -> None:
    """Takes lists of the parameters, gradients, first moments, second moments and step counts."""
    parameters, gradients, means, squares, steps = columns
    # Torch's public wrapper around these two calls imports its compiler, which takes seconds.
    torch._foreach_add_(steps, 1)
    torch._fused_adam_(
        parameters,
        gradients,
        means,
        squares,
        [],
        steps,
        amsgrad=False,
        beta1=betas[0],
        beta2=betas[1],
        lr=rate,
        weight_decay=0.0,
        eps=_EPSILON,
        maximize=False,
    )
