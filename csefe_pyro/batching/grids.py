"""Deals rows out as their non-zeros and a grid of zeros, for a model whose zeros are matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.lists import PriorShares
from csefe_pyro.batching.rows import Rows

# The most links, between a batch's context items and its grid's items, that a step forms.
MOST_LINKS = 8_000_000


class GridBatcher:
    """Each epoch has every non-zero that has a context once, with weight 1, and zeros of ``zero_weight`` each.

    A batch holds about ``cells`` targets. Its rows share the items of its grid: all of them, or past ``max_zeros``,
    the batch's own items and so many others at random, which are weighted to stand for the rest. Where one row is so
    long that even its own items would make too many links, they are sampled too.

    ``valued_pairs`` samples the non-zeros whose values count, to about that many target-context pairs a batch, from
    rows in random order, in one batch of every ``valued_every``. Without it all count, and rows of like length go
    together.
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
        valued_every: int = 1,
        sparse_updates: bool = False,
    ) -> None:
        self._rows, self._zero_weight, self._valued_pairs = rows, zero_weight, valued_pairs
        self._every = valued_every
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
        self._size, self._batches = size, -(-len(lengths) // size)
        # A few rows together are about twice as wide as the row of a typical non-zero.
        self._usual_width = 2 * max(1.0, float(lengths @ lengths) / count / mean)

    def __len__(self) -> int:
        return self._batches

    @property
    def total_weight(self) -> float:
        """The summed weight of an epoch's targets."""
        lengths = self._lengths
        return float(lengths[lengths > 1].sum() + self._zero_weight * self._rows.zeros[self._used].sum())

    def epoch(self, seed: int | None = None, *, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yields the batches, or with ``ranks`` above 1, one process's share of them."""
        rng = np.random.default_rng(seed)
        order = np.argsort(self._lengths) if self._valued_pairs is None else rng.permutation(len(self._used))
        groups, seeds = np.array_split(self._used[order], max(1, len(self))), rng.integers(2**62, size=len(self))
        for step in range(rank, len(self), ranks):
            batch = self._build(groups[step], np.random.default_rng(seeds[step]), step % self._every == 0)
            yield batch if self._shares is None else self._shares.added_to(batch, step, len(self))

    def parts(self, steps: int, most_shown: int, seed: int) -> Iterator[Batch]:
        """Batches whose pools are random parts of rows, and whose targets are all the items that are not shown.

        How many items to show is drawn first, in inverse proportion, and then a row that has more. Otherwise the
        number shown would give away the number hidden. Rows that have facts may show nothing.
        """
        rng, by_length = np.random.default_rng(seed), self._used[np.argsort(self._lengths, kind="stable")]
        fewest = 0 if self._rows.facts is not None and self._rows.facts.facts.of_rows else 1
        sizes = np.arange(fewest, min(most_shown + 1, self._lengths.max()))
        too_short = np.searchsorted(np.sort(self._lengths), sizes, side="right")
        chances = (len(by_length) - too_short) / sizes.clip(1)
        for _ in range(steps):
            drawn = rng.choice(len(sizes), self._size, p=chances / chances.sum())
            group = by_length[rng.integers(too_short[drawn], len(by_length))]
            yield replace(self._build(group, rng, False, sizes[drawn]), scale=len(by_length) / self._size)

    def _build(
        self, group: np.ndarray, rng: np.random.Generator, has_values: bool, shown: np.ndarray | None = None
    ) -> Batch:
        """The batch of some rows, or of so many items of each as are ``shown``."""
        rows, lengths = self._rows, self._rows.lengths[group]
        pool, starts = np.repeat(np.arange(len(group)), lengths), lengths.cumsum() - lengths
        slot = np.arange(len(pool)) - starts[pool]
        cell = rows.matrix.indptr[group][pool] + slot
        item = rows.matrix.indices[cell].astype(np.int64)
        items, stands_for = self._grid_items(item, rng)
        column = np.searchsorted(items, item).clip(max=len(items) - 1)
        on_grid = items[column] == item
        if shown is None:
            pools, listed, left_out = rows.pools(group), on_grid & (lengths[pool] > 1), slot
        else:
            # The place of each slot in a random order of its row.
            turn = np.argsort(np.argsort(pool + rng.random(len(pool)))) - starts[pool]
            seen, slots = turn < shown[pool], np.full((len(group), max(1, shown.max())), -1)
            slots[pool[seen], turn[seen]] = slot[seen]
            pools, listed, left_out = rows.pools(group, slots, open=True), on_grid & ~seen, np.full_like(slot, -1)
        pools = replace(pools, scale=len(self))
        of_items = rows.tensor(stands_for).to(pools.value)
        weight = (self._zero_weight * of_items).repeat(len(group), 1)
        weight[rows.tensor(pool[on_grid]), rows.tensor(column[on_grid])] = 0
        if (unobserved := rows.unobserved(group[:, None], items)) is not None:
            weight.masked_fill_(rows.tensor(unobserved), 0)
        of_pool, of_item, of_slot, of_column = rows.tensor(np.stack([pool, item, left_out, column]).compress(listed, 1))
        value = rows.tensor(rows.matrix.data[cell[listed]]).to(pools.value)
        batch = pools.with_targets(of_pool, of_item, value, left_out=of_slot, depth=int(lengths.max()))
        zeros, valued = pools.crossed(rows.tensor(items), weight), self._valued(lengths[pool[listed & has_values]], rng)
        return replace(batch, weight=of_items[of_column], zeros=zeros, valued=valued)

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

    def _valued(self, widths: np.ndarray, rng: np.random.Generator) -> tuple[torch.Tensor, float] | None:
        """A run of neighbouring targets, which share few rows, from (targets,) whose rows have these lengths."""
        if self._valued_pairs is None:
            return None
        if not len(widths):
            return self._rows.tensor(widths), 0.0
        count = min(len(widths), max(8, int(self._valued_pairs / self._usual_width)))
        run = (rng.integers(len(widths)) + np.arange(count)) % len(widths)
        # A run that meets a far longer row is thinned.
        chosen = np.sort(
            rng.choice(run, min(count, max(8, 2 * self._valued_pairs // widths[run].max())), replace=False)
        )
        return self._rows.tensor(chosen), len(self) / -(-len(self) // self._every) * len(widths) / len(chosen)
