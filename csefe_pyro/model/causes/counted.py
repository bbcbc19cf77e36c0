"""The rare items of a large catalogue as callers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.data.privacy import holders
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class CountedLinks(Term, Caller):
    """Gradient steps learn little of an item that few rows hold, so its links are counted. See ``PairCounts``.

    With ``S`` the sum of the context's counted links to a target, they call it at
    ``exp(level) * S ** a / (count ** b * C ** c)``, and each has its share of that. Those four numbers are learned.
    So are a level and a power of the target's count in the scale, by which the other callers make room for these.
    """

    name = "counted links"

    def __init__(
        self,
        items: int,
        common: int,
        explains_away: bool = True,
        partners: int = 100,
        power: float = 1.3,
        damping: float = 0.85,
    ) -> None:
        super().__init__()
        self._explains_away = explains_away
        self.pairs = PairCounts(items, common, partners, power, damping)
        self.log_counts = nn.Buffer(torch.zeros(items))
        """(items,): in the first training rows, less that of the usual non-zero's item."""
        self.level, self.a, self.b, self.c = (nn.Parameter(torch.tensor(each)) for each in (0.0, 1.2, 1.2, 0.3))
        self.shift, self.tilt = (nn.Parameter(torch.zeros(())) for _ in range(2))

    def forward(self, batch: Contexts) -> Tensor:
        return batch.of_items(lambda items: self.shift + self.tilt * self.log_counts.take(items))

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        return log_scale.new_zeros(()) if batch.empty else self._rate(batch, batch.counted_sums(self.pairs))

    def rates_by_slot(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        links = batch.counted_links(self.pairs)
        if self._explains_away:
            links = self.pairs.explained_away(links, batch.context_items, batch.item)
        sums = links.sum(-1)
        return pad(links * (self._rate(batch, sums) / sums.clamp(min=1e-30))[:, None], (1, 0))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.pairs.count(data.matrix, holders(data.facts, len(data)))
        counts = self.pairs.counts.cpu().numpy()
        usual = np.average(np.log(counts + 0.5), weights=counts)
        self.log_counts.copy_(torch.from_numpy(np.log(counts + 0.5) - usual))
        # The scale starts near an item's share of the rows over the root of their length, which a link undoes.
        self.level.fill_(np.log(len(data) * np.sqrt(data.lengths.mean())) - self.b * usual - 0.5)

    def _rate(self, batch: Contexts, sums: Tensor) -> Tensor:
        linked, sizes = sums.sign(), batch.pool_size.clamp(min=1)
        rest = batch.inner(self.log_counts, -self.b.expand_as(sizes), self.level - self.c * sizes.log())
        return rest.addcmul(self.a, (sums + (1 - linked)).log_()).exp_() * linked
