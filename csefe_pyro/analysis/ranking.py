"""Basket completion as a test: hide each non-zero in turn, and see where it ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.data.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.marginal import presence_logit, shares_draws
from csefe_pyro.model.csefe import CSEFE

Scorer = Callable[[Tensor, Tensor], Tensor]
"""Takes the (contexts, width) items and values of contexts of one size, and scores (contexts, items)."""

TOP = 10
_TARGETS_AT_ONCE = 8_000
_PAIRS_AT_ONCE = 200_000


def presence_logits(model: CSEFE, items: Tensor, values: Tensor, draws: int, zero_weight: float) -> Tensor:
    """(contexts, items): the log odds of each item, given (contexts, width) padded items and values."""
    device, catalogue = model.rho.device, len(model.items)
    items, values = items.to(device), values.to(model.rho)
    budget = _TARGETS_AT_ONCE if shares_draws(model) else max(1, _PAIRS_AT_ONCE // items.shape[1])
    budget *= 1 if device.type == "cpu" else 32
    logits = values.new_empty(len(items), catalogue)
    contexts_at_once = max(1, budget // max(catalogue, items.shape[1]))
    for first in range(0, len(items), contexts_at_once):
        span = slice(first, first + contexts_at_once)
        pools = torch.arange(len(items[span]), device=device)
        for start in range(0, catalogue, budget):
            candidates = torch.arange(start, min(start + budget, catalogue), device=device)
            target, pool = candidates.repeat(len(pools)), pools.repeat_interleave(len(candidates))
            zeros, none = values.new_zeros(len(target)), torch.full_like(target, -1)
            batch = Batch(items[span], values[span], target, zeros, zeros + 1, pool, none, len(candidates), 0)
            logits[span, start : start + budget] = presence_logit(model, batch, draws, zero_weight).view(len(pools), -1)
    return logits


def row_ranks(scorer: Scorer, data: Dataset) -> pd.DataFrame:
    """By row: the non-zeros ``hidden``, the ``hits`` in the top ten, and the summed ``reciprocal`` ranks.

    A hidden item is ranked among all items that are not in the rest of its row, behind any that tie with it.
    """
    sums = np.zeros((len(data), 3))
    for row, hidden, items, values in _hidden(data):
        scores = scorer(items, values)
        hidden, items = hidden.to(scores.device), items.to(scores.device)
        ahead = ~(scores < scores.gather(1, hidden[:, None]))
        rank = ahead.scatter(1, items, False).sum(1).cpu().numpy()
        np.add.at(sums, row, np.stack([np.ones(len(rank)), rank <= TOP, 1 / rank], 1))
    return pd.DataFrame(sums, index=data.rows, columns=["hidden", "hits", "reciprocal"])


def model_ranks(model: CSEFE, data: Dataset, *, draws: int = 128, seed: int = 0) -> pd.DataFrame:
    """``row_ranks`` by the model's probability of presence."""
    with repeatable(seed, model.rho.device):
        return row_ranks(partial(presence_logits, model, draws=draws, zero_weight=1.0), data)


def _hidden(data: Dataset) -> Iterator[tuple[np.ndarray, Tensor, Tensor, Tensor]]:
    """Yields rows (n,), the items hidden from them (n,), and the remaining items and values (n, width)."""
    matrix, lengths = data.matrix, data.lengths
    at_once = max(1, 2_000_000 // len(data.items))
    for length in np.unique(lengths[lengths > 1]):
        rows = np.flatnonzero(lengths == length)
        for first in range(0, len(rows) * length, at_once):
            nth, slot = np.divmod(np.arange(first, min(first + at_once, len(rows) * length)), length)
            start, others = matrix.indptr[rows[nth]], np.arange(length - 1)
            rest = start[:, None] + others + (others >= slot[:, None])
            hidden, items = (torch.from_numpy(matrix.indices[cells]).long() for cells in (start + slot, rest))
            yield rows[nth], hidden, items, torch.from_numpy(matrix.data[rest]).float()
