"""A learned number or vector for each item, and the priors on such tables."""

from __future__ import annotations

from typing import Any

import torch
from pyro.distributions import Normal, TorchDistribution
from pyro.nn import PyroSample
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.parts import Change, Part


class PerItem(Part):
    """A learned number for each item, or a vector of ``dim``, for use inside a part.

    The model gives it its size, counts its normal prior of spread ``scale`` once for the data set, and
    carries it over to a warm start. With ``around``, the values are offsets from one learned number
    that starts there. Vectors start at small random values, and numbers at zero.

    If ``scale`` is a ``PyroSample``, of one number or of one for each dimension, the prior is hierarchical. The table
    is then a global latent too, since a point estimate of it would pull the scale to zero.
    """

    def __init__(self, dim: int | None = None, *, scale: Any = 1.0, around: float | None = None) -> None:
        super().__init__()
        self.scale, self.latent = scale, isinstance(scale, PyroSample)
        self.doubt = 1.0 if dim is None else min(1.0, 1.5 / dim**0.5)
        """How far a refit moves the prior of each entry, beside that of a lone number. A vector's entries act
        together."""
        self.table = nn.Parameter(torch.zeros((0,) if dim is None else (0, dim)))
        self.shared = None if around is None else nn.Parameter(torch.tensor(float(around)))

    def of_targets(self, batch: Contexts) -> Tensor:
        """(targets,) or (targets, dim)."""
        return batch.of_items(lambda items: self.at(batch, items))

    def of_pools(self, batch: Contexts) -> Tensor:
        """(pools, width) or (pools, width, dim). Index it by ``batch.pool``, or use ``batch.dot``."""
        return self.at(batch, batch.pool_items)

    def at(self, batch: Contexts, items: Tensor) -> Tensor:
        """The values of any items, given as positions."""
        values = batch.lookup(self.table, items)
        return values if self.shared is None else values + self.shared

    @property
    def is_estimated(self) -> bool:
        """Whether training makes a point estimate of it."""
        return self.table.requires_grad and not self.latent

    def prior(self) -> TorchDistribution:
        """Over the whole table, once any latent scale is drawn."""
        return Normal(torch.zeros_like(self.table), self.scale)

    def changes(self) -> dict[Tensor, Change]:
        return {} if isinstance(self.scale, PyroSample) else {self.table: Change(2 * self.scale**-2)}

    def item_priors(self) -> list[Tensor]:
        return [normal_prior(self.scale**-2, self.table)] if self.is_estimated else []


def per_item_modules(module: nn.Module) -> dict[str, PerItem]:
    """The ``PerItem`` parameters anywhere inside a module, by the name of their table."""
    return {f"{name}.table": child for name, child in module.named_modules() if isinstance(child, PerItem)}


def allocate(module: nn.Module, items: int, generator: torch.Generator) -> None:
    """Sizes a module's per-item tables, but for those that already have that size."""
    for child in per_item_modules(module).values():
        if len(child.table) != items:
            start = torch.randn(items, *child.table.shape[1:], generator=generator)
            start = (start * 0.1 * (1 if child.latent else child.scale) * (start.dim() > 1)).to(child.table)
            child.table = nn.Parameter(start, child.table.requires_grad)


def normal_prior(precision: float, table: Tensor, around: Tensor | None = None) -> Tensor:
    """A normal log prior, less its constant. One ``around`` another table lets each borrow from the other."""
    return _Squares.apply(table if around is None else table - around) * (-0.5 * precision)


class _Squares(torch.autograd.Function):
    """The sum of squares, with one pass over a large table each way."""

    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        return table.reshape(-1).dot(table.reshape(-1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)
