"""What the library's distributions share: a free ``expand``, and cheap provenance tracking."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from pyro.distributions import TorchDistribution
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Tensor

from csefe_pyro.distributions.answering import in_answer


def untrack(value: Tensor) -> tuple[Tensor, frozenset[str]]:
    """Splits off the provenance that ``TraceGraph_ELBO`` attaches to whatever depends on a selection.

    Each operation on a tracked tensor is slow, and kernels and custom autograd functions lose the
    tracking. Whoever calls this must put the provenance back on the result with ``track_provenance``,
    or the guide's gradient is biased in silence.
    """
    return extract_provenance(value)  # type: ignore[return-value]


class BroadcastDistribution(TorchDistribution):
    """A distribution whose parameters keep their own shapes, however far its batch shape is expanded.

    What depends on the parameters alone is then computed once, and not once a particle. A subclass
    writes ``draw`` and ``log_mass``.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    _provenance: frozenset[str] = frozenset()

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        super().__init__(torch.Size(batch_shape), torch.Size(event_shape), False if in_answer() else validate_args)

    def draw(self, shape: torch.Size) -> Tensor:
        """Draws of this full shape: sample shape, batch shape, then event shape."""
        raise NotImplementedError

    def log_mass(self, value: Tensor) -> Tensor:
        """The log probability of ``value``, in any shape that broadcasts to the right one."""
        raise NotImplementedError

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        if torch.Size(batch_shape) != broadcast(self.batch_shape, batch_shape):
            raise ValueError(f"Cannot expand batch shape {tuple(self.batch_shape)} to {tuple(batch_shape)}.")
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with torch.no_grad():
            return track_provenance(self.draw(self.shape(torch.Size(sample_shape))), self._provenance)

    def log_prob(self, value: Tensor) -> Tensor:
        value, provenance = untrack(value)
        if self._validate_args:
            self._validate_sample(value)
        shape = broadcast(value.shape[: value.dim() - self.event_dim], self.batch_shape)
        result = self._log_prob(value)
        return track_provenance(
            result if result.shape == shape else result.expand(shape), provenance | self._provenance
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.log_mass(value)

    def _plain(self, parameter: Tensor) -> Tensor:
        """A parameter without its provenance, which is kept for the results."""
        parameter, provenance = untrack(parameter)
        self._provenance |= provenance
        return parameter


def broadcast(first: Sequence[int], second: Sequence[int]) -> torch.Size:
    """``torch.broadcast_shapes`` for two shapes, at a tenth of its cost."""
    if len(first) < len(second):
        first, second = second, first
    second = (1,) * (len(first) - len(second)) + tuple(second)
    if any(a != b and 1 not in (a, b) for a, b in zip(first, second, strict=True)):
        raise ValueError(f"Shapes {tuple(first)} and {tuple(second)} do not broadcast.")
    return torch.Size(b if a == 1 else a for a, b in zip(first, second, strict=True))


def masked(values: Tensor, mask: Tensor) -> Tensor:
    """``values * mask`` for a boolean mask. Torch turns bytes into floats faster than it does booleans."""
    return values * mask.view(torch.uint8)


class OneDraw(BroadcastDistribution):
    """Makes all particles share one draw of a global variable, such as a table of vectors.

    The draw has no particle dimension, so what is computed from it is computed once.
    """

    def __init__(self, base: TorchDistribution) -> None:
        self.base, self.has_rsample = base.to_event(), base.has_rsample
        super().__init__(torch.Size(), self.base.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.base.support

    @property
    def mean(self) -> Tensor:
        return self.base.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base.sample(torch.Size(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base.rsample(torch.Size(sample_shape))

    def log_mass(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value)
