"""Simpler ways to complete a row, made from a run's counts of its training rows, to set beside the model."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.analysis.scoring.ranking import PoolScorer
from csefe_pyro.data.support import Support

MOST_ITEMS = 5_000
"""Counting and EASE each hold a table of items by items, and EASE inverts one."""
_PENALTIES = (1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)


def popularity(support: Support) -> PoolScorer:
    """The same order for every row: by the share of training rows that hold an item."""
    shares = torch.from_numpy(support.shares)
    return lambda pools: shares.expand(len(pools.pool_items), -1)


def counting(support: Support) -> PoolScorer:
    """The sum, over the items shown, of the share of each one's training rows that hold the target."""
    items = np.arange(len(support.items))
    return _summing(
        torch.from_numpy(support.pairs().toarray() / support.holding(items[:, None], items).clip(1)).float()
    )


class Ease:
    """Ridge regression of each item's presence on the others', in closed form (Steck 2019)."""

    def __init__(self, support: Support) -> None:
        self._gram = torch.from_numpy(support.matrix().astype(float).toarray())
        self.weights = lru_cache(3)(self._weights)

    def tuned(self, measure: Callable[[PoolScorer], float]) -> tuple[PoolScorer, int]:
        """The scorer at the penalty that is best by ``measure``, and that penalty."""
        penalty = best_penalty(lambda penalty: measure(_summing(self.weights(penalty))))
        return _summing(self.weights(penalty)), penalty

    def _weights(self, penalty: float) -> Tensor:
        """(items, items): what each item adds to each target's score."""
        ridged = self._gram.clone()
        ridged.diagonal().add_(penalty)
        # Counts that lack their rarest pairs need not be positive definite.
        factor, failed = torch.linalg.cholesky_ex(ridged)
        precision = torch.linalg.inv(ridged) if failed else torch.cholesky_inverse(factor)
        return (precision / -precision.diagonal()).fill_diagonal_(0).float().contiguous()


def best_penalty(measure: Callable[[int], float]) -> int:
    """EASE's penalty, which moves from the middle of a ladder for as long as ``measure`` rises."""
    at_step, best = cache(lambda step: measure(_PENALTIES[step])), len(_PENALTIES) // 2
    for move in (1, -1):
        while 0 <= best + move < len(_PENALTIES) and at_step(best) < at_step(best + move):
            best += move
    return _PENALTIES[best]


def _summing(weights: Tensor) -> PoolScorer:
    return lambda pools: embedding_bag(pools.pool_items.cpu(), weights, mode="sum")
