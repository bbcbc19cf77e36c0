"""The term for ordered rows, and the scores that follow its gates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.per_offset import PerOffset
from csefe_pyro.model.scores import Pooling, Scores
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_NEVER = -30.0
# So many rows must have had the chance to repeat an item, before none is taken to.
_ENOUGH_ROWS = 100
_MOST_DROPOUT = 0.7
# In a profile, all else counts this much beside what an item's two vectors share.
_BESIDE = 0.7


class Order(Term):
    """Each offset has a gate, which multiplies the context vector there, and a pull toward repeating the item there.
    Each item also leans toward the start or the end of its row, as far as a window shows those.

    With few positions for each entry of a vector, some entries are dropped from all of a window's in training.
    """

    name = "order"

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.gates, self.again, self.place = PerOffset(dim, scale=1.0), PerOffset(stride=3.0), PerItem(4)
        self.repeats, self.dropout, self._dim = nn.Buffer(torch.tensor(1.0)), nn.Dropout(0.0), dim

    def prepare(self, data: Dataset) -> None:
        self.repeats.fill_(data.matrix.data.max() > 1 or (data.lengths > 1).sum() < _ENOUGH_ROWS)
        self.dropout.p = round(_MOST_DROPOUT / (1 + (len(data.entries) / (len(data.items) * self._dim)) ** 2), 1)

    def forward(self, batch: Contexts) -> Tensor:
        sides = batch.pool_sides
        place = torch.cat([(sides + 1).log() - 1, (sides == 0).to(sides)], 1)
        again = torch.where(self.repeats > 0, self.again(batch), _NEVER)
        return batch.inner(self.place.table, place) + batch.own_sum(again)

    def profiles(self, rho: Tensor, alpha: Tensor, intercept: Tensor, links: Sequence[Tensor]) -> Tensor:
        """(items, dim), centred: the main directions of all of an item's vectors, less what its frequency explains.
        Common items, whose vectors are the surest, have more say in the directions."""
        both = torch.cat([rho + alpha, *(_BESIDE * each for each in (rho - alpha, *links))], 1)
        both, level = both - both.mean(0), intercept - intercept.mean()
        # The added number leaves a catalogue of a few items nearly as it is.
        both = both - level.outer(level @ both / (level @ level + self._dim))
        moments = both.T @ (both * (intercept / 2).softmax(0)[:, None])
        directions = torch.linalg.eigh(moments.double()).eigenvectors.flip(1)[:, : self._dim]
        return both @ (directions * directions.sum(0).sign()).to(both)


class GatedScores(Scores):
    """``<rho_j, gate * alpha_k>``, with the gate of the slot's offset."""

    def __init__(self, batch: Contexts, rho: Tensor, alpha: Tensor, pooling: float | Pooling, order: Order) -> None:
        super().__init__(batch, rho, alpha, pooling)
        self.order = order

    @cached_property
    def dense(self) -> Tensor:
        return self._batch.window_products(self._of_targets, self.of_pools())

    def of_pools(self) -> Tensor:
        vectors = super().of_pools() * (1 + self.order.gates.of_pools(self._batch))
        return vectors * self.order.dropout(torch.ones_like(vectors[:, :1]))

    def whole(self, gain: Tensor | float = 1.0) -> Tensor:
        if "dense" in vars(self) or not isinstance(self.pooling, int | float):
            return super().whole(gain)
        batch, gates = self._batch, 1 + self.order.gates(self._batch)
        sums = batch.gated_sum(self._alpha, gates, self.order.dropout)
        return batch.inner(self._rho, sums * (batch.pool_size.clamp(min=1) ** -self.pooling)[:, None])
