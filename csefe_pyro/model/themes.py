"""A term for what a row is about, where the pooled score is too blunt."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.compiled import kernels, runs_compiled
from csefe_pyro.model.parts import PerItem
from csefe_pyro.model.terms import Term

# Below this many targets times themes, the compiled loops save less than loading them costs.
_FEWEST_TO_COMPILE = 100_000


class Themes(Term):
    """Each of ``count`` themes is switched on by enough of its items, and then raises or lowers each target.

    The term is ``<effect_j, relu(sum_k evidence_k / C ** 0.35 + threshold)>``. Both tables have normal priors of
    precision ``penalty``, so with few rows it stays near zero.
    """

    name = "themes"
    broadcasts = True

    def __init__(self, count: int = 32, penalty: float = 15.0) -> None:
        super().__init__()
        self.evidence, self.effect = (PerItem(count, scale=penalty**-0.5) for _ in range(2))
        self.threshold = nn.Parameter(torch.zeros(count))

    def forward(self, batch: Batch) -> Tensor:
        cells, starts = batch.filled
        items, sparse = batch.pool_items.reshape(-1)[cells], batch.touched is not None
        sums = embedding_bag(items, self.evidence.table, starts, mode="sum", sparse=sparse)
        share = batch.context_size.clamp(min=1) ** -0.35
        if batch.is_grid:
            return torch.addcmul(self.threshold, sums, share).relu() @ self.effect.at(batch, batch.item[0]).T
        tables = sums, self.evidence.table, self.effect.table, self.threshold
        if not sparse and len(batch) * len(self.threshold) >= _FEWEST_TO_COMPILE and runs_compiled(*tables):
            return kernels("model").themes(batch, share, *tables)
        return self.plain(batch, share, sums)

    def plain(self, batch: Batch, share: Tensor, sums: Tensor) -> Tensor:
        """(targets,), in torch alone, from each target's ``share`` and the (pools, count) ``sums`` of evidence."""
        own = self.evidence.at(batch, batch.pool_items[batch.pool, batch.left_out.clamp(min=0)])
        sums = torch.addcmul(sums.index_select(0, batch.pool), own, (batch.left_out >= 0)[:, None], value=-1)
        return (torch.addcmul(self.threshold, sums, share[:, None]).relu() * self.effect.of_targets(batch)).sum(-1)
