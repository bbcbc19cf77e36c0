"""A term for what a row is about, where the pooled score is too blunt."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.parts import Opening
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term


class Themes(Term):
    """Each of ``count`` themes is switched on by enough of its items, and then raises or lowers each target.

    The term is ``<effect_j, relu(sum_k evidence_k / C ** power + threshold)>``. Both tables have normal priors of
    precision ``penalty``, so with few rows it stays near zero.
    """

    name = "themes"

    def __init__(self, count: int = 32, penalty: float = 15.0, power: float = 0.35) -> None:
        super().__init__()
        self.evidence, self.effect = (PerItem(count, scale=penalty**-0.5) for _ in range(2))
        self.threshold, self.power = nn.Parameter(torch.zeros(count)), nn.Buffer(torch.tensor(power))

    def forward(self, batch: Contexts) -> Tensor:
        share = batch.pool_size.clamp(min=1) ** -self.power
        return batch.pooled(self.effect.table, self.evidence.table, share, threshold=self.threshold)

    def openings(self) -> dict[Tensor, Opening]:
        return {self.evidence.table: Opening(30.0), self.effect.table: Opening(30.0)}
