"""The term for ordered rows, and the scores that follow its gates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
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
_DROPOUT, _DROPOUT_WITH_DECAY = 0.7, 0.3
# Where positions are scarce: the power of the distance by which a gate's strength falls, and the share of the penalty
# that an item of the mean count has.
_DECAY, _PENALTY_SHARE = 0.9, 0.25
# In a profile, all else counts this much beside what an item's two vectors share.
_BESIDE = 0.7


class Order(Term):
    """Each offset has a gate, which multiplies the context vector there, and a pull toward repeating the item there.
    Each item also leans toward the start or the end of its row, as far as a window shows those.

    With few positions for each entry of a vector, some entries are dropped from all of a window's in training. Unless
    the rows are text, a prior then also keeps the gates' strengths under a decay with distance. Left free, the gates
    would grow, and learn the training rows by heart.

    :param decays: false where a window is averaged, which would leave its near items too weak under that prior.
    """

    name = "order"
    scarcity = 0.0
    """From 0 to 1: how far those priors apply."""
    spreads: Tensor | None
    """(items, 1): the prior on an item's vectors counts them in these units, so a rare item's is wider."""

    def __init__(self, dim: int, decays: bool) -> None:
        super().__init__()
        self.gates, self.again, self.place = PerOffset(dim, scale=1.0), PerOffset(stride=3.0), PerItem(4)
        self.repeats, self.dropout, self._dim = nn.Buffer(torch.tensor(1.0)), nn.Dropout(0.0), dim
        self.register_buffer("spreads", None, persistent=False)
        self._decays, self._regularised = decays, False

    def prepare(self, data: Dataset) -> None:
        self.repeats.fill_(data.matrix.data.max() > 1 or (data.lengths > 1).sum() < _ENOUGH_ROWS)
        self.regularise(data)
        if not self.gates.table.any():
            self.gates.table.copy_(self._log_strengths().expm1()[:, None])

    def regularise(self, data: Dataset) -> None:
        """Suits the dropout and the priors to the first training rows that it is given. A run does not save them."""
        if self._regularised:
            return
        scarcity, self._regularised = 1 / (1 + (len(data.entries) / (len(data.items) * self._dim)) ** 2), True
        decays = self._decays and not getattr(data, "is_text", False)
        self.dropout.p = round(scarcity * (_DROPOUT_WITH_DECAY if decays else _DROPOUT), 1)
        if decays:
            counts = torch.from_numpy(np.bincount(data.entries, minlength=len(data.items)) + 1).to(self.repeats)
            self.scarcity = scarcity
            self.spreads = (_PENALTY_SHARE * (counts[:, None] / counts.mean()).sqrt()) ** (-scarcity / 2)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        if self.spreads is not None:
            # Every entry of the vectors pulls on the strengths, so the prior must be as strong as all of them.
            excess = (1 + self.gates.table).square().mean(-1).log() / 2 - self._log_strengths()
            yield excess.relu().square().sum() * (-self.scarcity * len(self.spreads) * self._dim)

    def _log_strengths(self) -> Tensor:
        """(offsets,): the most that the prior allows, for the root mean square of each gate."""
        reach = self.gates.table.shape[1] // 2
        distances = torch.arange(-reach, reach + 1, device=self.repeats.device).abs().clamp(min=1)
        return distances.to(self.repeats).log() * (-_DECAY * self.scarcity)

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
