"""A learned number or vector for each offset of a window."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.layout import Window
from csefe_pyro.model.parts import Part


class PerOffset(Part):
    """A learned number for each offset, or a vector of ``dim``, for use inside a part. It starts at zero.

    The model gives it its size, and counts its normal prior of spread ``scale``. A window that shows only what came
    before has values of its own. In a model of unordered rows it is empty, and ``of_slots`` is zero.

    :param stride: its steps in training are this many times those of an item's numbers.
    """

    table: Any

    def __init__(self, dim: int | None = None, *, scale: float = 3.0, stride: float = 1.0) -> None:
        super().__init__()
        self._shape, self._precision, self._stride = () if dim is None else (dim,), (stride / scale) ** 2, stride
        self.register_parameter("table", None)

    def allocate(self, window: Window) -> None:
        """Sizes it, unless it has that size."""
        shape = (1 + all(window), 2 * max(window) + 1, *self._shape)
        if self.table is None or self.table.shape != shape:
            self.table = nn.Parameter(torch.zeros(shape))

    def forward(self, batch: Contexts) -> Tensor:
        """(width,) or (width, dim): for the slots of a full window, from the earliest."""
        (before, after), values = batch.window, self._values(batch)
        centre = len(values) // 2
        return torch.cat([values[centre - before : centre], values[centre + 1 : centre + 1 + after]])

    def of_pools(self, batch: Contexts) -> Tensor:
        """(pools, width) or (pools, width, dim)."""
        return batch.lookup(values := self._values(batch), batch.pool_offsets + len(values) // 2)

    def of_slots(self, batch: Contexts) -> Any:
        """(targets, width) or (targets, width, dim)."""
        return 0.0 if self.table is None else batch.spread(self.of_pools(batch))

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        if self.table is not None:
            yield self.table.square().sum() * (-0.5 * self._precision)

    def _values(self, batch: Contexts) -> Tensor:
        return self._stride * self.table[-1 if batch.window.after else 0]
