"""Batches whose rows share their zeros as a grid, for a model whose zeros are matrix products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.batching.layout import NOTHING, ranks
from csefe_pyro.batching.link_sums import MOST_LINKS
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.batching.rows import Rows

_POPULARITY = 0.75
# An epoch of more batches than each of these has its amounts in every second, third and fourth.
_MORE_SELDOM = 3, 45, 70


class GridBatcher(Batcher):
    """A batch holds about ``cells`` targets, or fewer for the sake of ``min_batches``.

    Its grid has all items, or past ``max_zeros``, the batch's own items and so many others at random. Where one row is
    so long that even its own items would make too many links, they are sampled too.

    :param pairs: for a model that works pair by pair, the most target-context pairs in a batch. Rows of like length
        then go together, and the grid is ``max_zeros`` items at random.
    :param amount_pairs: samples the non-zeros whose amounts count, to about that many pairs. Without it all count,
        and rows of like length go together.
    :param thin_amounts: then only some batches have such a sample, and a smaller share of them in a longer epoch.
    :param counts: those that the model holds. The grid is then ``max_zeros`` items, of which common ones are likelier.
        A non-zero of a row that they counted is marked, so that they can leave its row out.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        cells: int,
        min_batches: int = 1,
        pairs: int | None = None,
        amount_pairs: int | None = None,
        thin_amounts: bool = False,
        counts: PairCounts | None = None,
        **options: Any,
    ) -> None:
        super().__init__(rows, **options)
        self._pairs, self._amount_pairs = pairs, amount_pairs
        self._like_lengths = pairs is not None or amount_pairs is None
        self._counted = None if counts is None else counts.were_counted(rows.matrix)
        self._chances = None if counts is None else _chances(counts.counts.numpy(), self._max_zeros)
        lengths, others = np.sort(rows.lengths[self._used]), self._max_zeros
        count = max(1, len(lengths))
        size, mean = max(1, min(cells // others, -(-count // min_batches))), max(1.0, float(lengths.sum()) / count)
        self._lists_all = pairs is not None or counts is not None
        if others < rows.items and not self._lists_all:
            while size > 1 and (own := min(rows.items, size * mean)) * min(rows.items, own + others) > MOST_LINKS:
                size = size * 9 // 10
        ends = np.linspace(0, len(lengths), -(-len(lengths) // size) + 1).astype(int)
        if pairs is not None:
            spent = (lengths * (lengths + others)).cumsum() // pairs
            ends = np.union1d(ends, np.flatnonzero(np.diff(spent)) + 1)
        self._size, self._spans = size, list(pairwise(ends.tolist()))
        self._amounts_every = 1 + int(np.searchsorted(_MORE_SELDOM, len(self))) * thin_amounts
        # A few rows together are about twice as wide as the row of a typical non-zero.
        self._usual_width = 2 * max(1.0, float(lengths @ lengths) / count / mean)

    def parts(self, steps: int, most_shown: int, seed: int) -> Iterator[Batch]:
        """Batches whose contexts are random parts of rows, and whose targets are all the items that are not shown.

        How many items to show is drawn first, in inverse proportion, and then a row that has more. Otherwise the
        number shown would give away the number hidden. Rows that have facts may show nothing.
        """
        rng, rows = np.random.default_rng(seed), self._rows
        by_length = self._used[np.argsort(rows.lengths[self._used], kind="stable")]
        fewest = 0 if rows.facts is not None and rows.facts.facts.of_rows else 1
        sizes = np.arange(fewest, min(most_shown + 1, rows.lengths.max()))
        too_short = np.searchsorted(rows.lengths[by_length], sizes, side="right")
        chances = (len(by_length) - too_short) / sizes.clip(1)
        size = min(self._size, max(1, self._pairs // (self._max_zeros * most_shown))) if self._pairs else self._size
        for _ in range(steps):
            drawn = rng.choice(len(sizes), size, p=chances / chances.sum())
            group = by_length[rng.integers(too_short[drawn], len(by_length))]
            line, slot = ranks(rows.lengths[group])
            shown = slot[np.argsort(line + rng.random(len(line)))] < sizes[drawn][line]
            batch = self._filled(rows.lines(group, shown, open=True), ~shown, np.full(len(line), -1), rng)
            yield replace(batch, scale=len(by_length) / size, subsample=(NOTHING, 0.0))

    def unshown(self, steps: int, size: int, seed: int, weights: np.ndarray | None = None) -> Iterator[Batch]:
        """Batches of ``size`` rows that show nothing, and whose targets are all the items. Empty rows take part.

        Each row comes as often as another, or in proportion to its (rows,) ``weights``.
        """
        rng, rows = np.random.default_rng(seed), self._rows
        size, weights = min(size, len(rows)), np.ones(len(rows)) if weights is None else weights
        order = rng.permutation(len(rows))
        drawn = np.searchsorted(weights[order].cumsum(), np.linspace(0, weights.sum(), steps * size + 2)[1:-1])
        for group in order[drawn].reshape(size, steps).T[rng.permutation(steps)]:
            hidden = np.ones(rows.lengths[group].sum(), bool)
            batch = self._filled(rows.lines(group, ~hidden, open=True), hidden, np.full(len(hidden), -1), rng)
            yield replace(batch, scale=len(rows) / size, subsample=(NOTHING, 0.0))

    def _build(self, rows: np.ndarray, rng: np.random.Generator, step: int, *more: int) -> Batch:
        # Each of the shortest rows comes once more, without one of its items, for the zeros of all such contexts.
        count, again = len(rows), rows[self._shortest[rows] > 0]
        rows, lacks = np.append(rows, again), np.append(np.full(count, -1), rng.integers(self._shortest[again]))
        line, slot = ranks(self._rows.lengths[rows])
        listed = (line < count) & (self._rows.lengths[rows] > 1)[line]
        batch = self._filled(self._rows.lines_without(rows, lacks), listed, slot, rng)
        assert batch.grid_weights is not None
        batch.grid_weights[count:] *= self._shortest[again, None]
        if self._amount_pairs is None:
            return batch
        widths = batch.layout.lengths[batch.layout.line]
        wanted = self._amount_pairs and len(widths) and step % self._amounts_every == 0
        return replace(batch, subsample=self._subsample(widths, self._amount_pairs, rng) if wanted else (NOTHING, 0.0))

    def _filled(self, batch: Batch, listed: np.ndarray, left_out: np.ndarray, rng: np.random.Generator) -> Batch:
        """Gives lines their targets: a grid of zeros, and those of their whole rows' non-zeros that are ``listed``.
        In parts of rows those stay on the grid, unless the list has to hold them all."""
        rows = batch.layout.row
        whole = self._rows.lines(rows).layout
        grid, stands_for = self._grid(whole.items, rng)
        column = np.searchsorted(grid, whole.items).clip(max=len(grid) - 1)
        on_grid = grid[column] == whole.items
        grid_weights = np.tile(stands_for.astype(np.float32), (len(rows), 1))
        grid_weights[whole.entry_line[on_grid], column[on_grid]] = 0
        if (unobserved := self._rows.unobserved(rows[:, None], grid)) is not None:
            grid_weights[unobserved] = 0
        listed, weights = (listed, np.ones(len(listed))) if self._lists_all else (listed & on_grid, stands_for[column])
        if batch.open and not self._lists_all:
            ones = (whole.entry_line * len(grid) + column)[listed]
            grid_weights.ravel()[ones] = weights[listed]
            return replace(batch.crossed(grid), grid_weights=grid_weights, ones=np.sort(ones))
        layout = batch.layout.with_targets(whole.entry_line[listed], whole.items[listed], left_out[listed], grid)
        if self._counted is not None:
            layout = replace(layout, counted_in=(whole.lengths * self._counted[rows])[layout.line])
        return replace(
            batch, _layout=layout, values=whole.values[listed], weights=weights[listed], grid_weights=grid_weights
        )

    def _grid(self, own: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The grid's (n,) items in rising order, and how many items each stands for."""
        catalogue = self._rows.items
        if self._max_zeros == catalogue:
            return np.arange(catalogue), np.ones(catalogue)
        if self._chances is not None:
            # A systematic sample has each item at its chance, and is always of one size.
            order = rng.permutation(catalogue)
            items = np.sort(order[np.diff((self._chances[order].cumsum() + rng.random()) // 1, prepend=0) > 0])
            return items, 1 / self._chances[items]
        own = NOTHING if self._pairs else np.unique(own)
        rest, budget = catalogue - len(own), max(64, MOST_LINKS // max(1, len(own)))
        kept = own if len(own) <= budget else rng.choice(own, budget, replace=False)
        nth = rng.choice(rest, min(rest, self._max_zeros, budget), replace=False)
        others = nth + np.searchsorted(own - np.arange(len(own)), nth, side="right")
        items = np.concatenate([kept, others])
        stands_for = np.repeat([len(own) / max(1, len(kept)), rest / max(1, len(others))], [len(kept), len(others)])
        order = items.argsort()
        return items[order], stands_for[order]

    def _subsample(self, widths: np.ndarray, pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A run of neighbouring targets, which share few rows, from (listed,) whose rows have these lengths."""
        count = min(len(widths), max(8, int(pairs / self._usual_width)))
        run = (rng.integers(len(widths)) + np.arange(count)) % len(widths)
        # A run that meets a far longer row is thinned.
        chosen = np.sort(rng.choice(run, min(count, max(8, 2 * pairs // widths[run].max())), replace=False))
        return chosen, len(self) / -(-len(self) // self._amounts_every) * len(widths) / len(chosen)


def _chances(counts: np.ndarray, size: int) -> np.ndarray:
    """(items,): each one's chance to be among so many. It follows a power of its count, up to certainty."""
    weights = (counts + 1.0).astype(float) ** _POPULARITY
    falling = np.sort(weights)[::-1]
    # If the first n items are certain, the others share the rest.
    factors = (size - np.arange(size)) / falling[::-1].cumsum()[::-1][:size]
    return np.minimum(1, weights * factors.max())
