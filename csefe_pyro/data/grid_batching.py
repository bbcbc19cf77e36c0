"""Deals rows out as their non-zeros and a grid of zeros, for a model whose zeros are matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from csefe_pyro.data.batch import Batch
from csefe_pyro.data.batching import PriorShares
from csefe_pyro.data.rows import Rows

# The most links, between a batch's context items and its grid's items, that a step forms.
MOST_LINKS = 8_000_000


class GridBatcher:
    """Each epoch has every non-zero that has a context once, with weight 1, and zeros of ``zero_weight`` each.

    A batch holds about ``cells`` targets. Its rows share the items of its grid: all of them, or past ``max_zeros``,
    the batch's own items and so many others at random, which are weighted to stand for the rest. Where one row is so
    long that even its own items would make too many links, they are sampled too.

    ``valued_pairs`` samples the non-zeros whose values count, to about that many target-context pairs a batch, from
    rows in random order. Without it all count, and rows of like length go together.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        cells: int,
        min_batches: int = 1,
        zero_weight: float = 1.0,
        max_zeros: int | None = None,
        valued_pairs: int | None = None,
        sparse_updates: bool = False,
    ) -> None:
        self._rows, self._zero_weight, self._valued_pairs = rows, zero_weight, valued_pairs
        self._used = np.flatnonzero(rows.lengths)
        self._lengths = lengths = rows.lengths[self._used]
        self._others = rows.items if max_zeros is None else min(max_zeros, rows.items)
        self._shares = PriorShares(rows) if sparse_updates else None
        count = max(1, len(lengths))
        size = max(1, min(cells // self._others, -(-count // min_batches)))
        mean = max(1.0, float(lengths.sum()) / count)
        if self._others < rows.items:
            while size > 1 and (own := min(rows.items, size * mean)) * min(rows.items, own + self._others) > MOST_LINKS:
                size = size * 9 // 10
        self._batches = -(-len(lengths) // size)
        # The typical non-zero is in a row of this length.
        self._valued_rows = max(4, int((valued_pairs or 0) / mean / (2 * max(1, lengths @ lengths) / count / mean)))

    def __len__(self) -> int:
        return self._batches

    @property
    def total_weight(self) -> float:
        """The summed weight of an epoch's targets."""
        lengths = self._lengths
        return float(lengths[lengths > 1].sum() + self._zero_weight * (self._rows.items - lengths).sum())

    def epoch(self, seed: int | None = None, *, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yields the batches, or with ``ranks`` above 1, one process's share of them."""
        rng = np.random.default_rng(seed)
        order = np.argsort(self._lengths) if self._valued_pairs is None else rng.permutation(len(self._used))
        groups, seeds = np.array_split(self._used[order], max(1, len(self))), rng.integers(2**62, size=len(self))
        for step in range(rank, len(self), ranks):
            batch = self._build(groups[step], np.random.default_rng(seeds[step]))
            yield batch if self._shares is None else self._shares.added_to(batch, step, len(self))

    def _build(self, group: np.ndarray, rng: np.random.Generator) -> Batch:
        rows, lengths = self._rows, self._rows.lengths[group]
        pool = np.repeat(np.arange(len(group)), lengths)
        slot = np.arange(len(pool)) - np.repeat(lengths.cumsum() - lengths, lengths)
        item = rows.matrix.indices[rows.matrix.indptr[group][pool] + slot].astype(np.int64)
        items, stands_for = self._grid_items(item, rng)
        column = np.searchsorted(items, item).clip(max=len(items) - 1)
        on_grid = items[column] == item
        listed = on_grid & (lengths[pool] > 1)

        pools = replace(rows.pools(group), scale=len(self))
        of_items = rows.tensor(stands_for).to(pools.value)
        weight = (self._zero_weight * of_items).repeat(len(group), 1)
        weight[rows.tensor(pool[on_grid]), rows.tensor(column[on_grid])] = 0
        target_pool, target_slot, target_column = rows.tensor(np.stack([pool, slot, column])[:, listed])
        place = target_pool, target_slot
        batch = pools.with_targets(
            target_pool, pools.pool_items[place], pools.pool_values[place], left_out=target_slot, depth=pools.width
        )
        zeros, valued = pools.crossed(rows.tensor(items), weight), self._valued(pool[listed], lengths, rng)
        return replace(batch, weight=of_items[target_column], zeros=zeros, valued=valued)

    def _grid_items(self, own: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The grid's (n,) items in rising order, and how many items each stands for."""
        catalogue = self._rows.items
        if self._others == catalogue:
            return np.arange(catalogue), np.ones(catalogue)
        own = np.unique(own)
        rest, budget = catalogue - len(own), max(64, MOST_LINKS // len(own))
        kept = own if len(own) <= budget else rng.choice(own, budget, replace=False)
        nth = rng.choice(rest, min(rest, self._others, budget), replace=False)
        others = nth + np.searchsorted(own - np.arange(len(own)), nth, side="right")
        items = np.concatenate([kept, others])
        stands_for = np.repeat([len(own) / len(kept), rest / max(1, len(others))], [len(kept), len(others)])
        order = items.argsort()
        return items[order], stands_for[order]

    def _valued(
        self, pool: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> tuple[torch.Tensor, float] | None:
        """Targets of the batch's first few rows, which are a random sample of rows, thinned to the budget."""
        if self._valued_pairs is None:
            return None
        count = min(len(lengths), self._valued_rows)
        offered = int(np.searchsorted(pool, count))
        taken = min(offered, max(8, self._valued_pairs // int(lengths[:count].max())))
        chosen = np.sort(rng.choice(offered, taken, replace=False))
        return self._rows.tensor(chosen), len(lengths) / count * offered / max(1, taken)
