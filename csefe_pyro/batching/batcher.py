"""What all batchers share: the weights of an epoch's targets, and how its batches are dealt to processes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from csefe_pyro.batching.active_set import ActiveSet
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.errors import InputError


class Batcher:
    """Deals rows out an epoch at a time. An epoch has each non-zero that has a context once, with weight 1.

    Each zero weighs ``zero_weight``. Where zeros are sampled, the sample carries the weight of them all.

    If shorter rows than ``min_row_items`` were cut from the data, a row of just that length could not have lacked any
    of its items. Its non-zeros then say which item completes a context, and not whether any does. So each such
    context has its zeros too, in a sample, which makes its probabilities add up to one item.
    """

    _spans: list[tuple[int, ...]]
    """For each batch: its first and its last place in the rows' order, and whatever else ``_build`` needs."""
    _like_lengths = True

    def __init__(
        self,
        rows: Rows,
        *,
        zero_weight: float = 1.0,
        max_zeros: int | None = None,
        min_row_items: int = 1,
        sparse_updates: bool = False,
    ) -> None:
        if not 0 < zero_weight < math.inf:
            raise InputError(f"The zero weight must be above 0, not {zero_weight}. The paper uses 0.1.")
        if max_zeros is not None and max_zeros < 1:
            raise InputError("The cap on zeros must be at least 1.")
        self._rows, self._zero_weight, self._max_zeros = rows, zero_weight, min(max_zeros or rows.items, rows.items)
        self._used = np.flatnonzero(rows.lengths)
        self._shortest = (rows.lengths == min_row_items) * (min_row_items if min_row_items > 1 else 0)
        """(rows,): how many more contexts each has zeros for."""
        self._appearances = None
        if sparse_updates:
            has_context = np.repeat(rows.lengths > 1, rows.lengths)
            self._appearances = np.bincount(rows.matrix.indices[has_context], minlength=rows.items)

    def __len__(self) -> int:
        return len(self._spans)

    @property
    def total_weight(self) -> float:
        """The summed weight of an epoch's targets."""
        lengths, zeros = self._rows.lengths, self._rows.zeros * (1 + self._shortest)
        return float(lengths[lengths > 1].sum() + self._zero_weight * zeros[self._used].sum())

    def epoch(self, seed: int | None = None, *, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yields the batches in random order, or with ``ranks`` above 1, one process's share of them."""
        rng = np.random.default_rng(seed)
        rows = rng.permutation(self._used)
        if self._like_lengths:
            rows = rows[np.argsort(self._rows.lengths[rows], kind="stable")]
        order, seeds = rng.permutation(len(self)), rng.integers(2**62, size=len(self))
        for step in range(rank, len(self), ranks):
            first, last, *more = self._spans[order[step]]
            batch = self._build(rows[first:last], np.random.default_rng(seeds[step]), step, *more)
            yield self._with_prior_shares(replace(batch, scale=len(self), zero_weight=self._zero_weight), step)

    def _build(self, rows: np.ndarray, rng: np.random.Generator, step: int, *more: int) -> Batch:
        raise NotImplementedError

    def _with_prior_shares(self, batch: Batch, step: int) -> Batch:
        """Sparse updates spread each item's prior over its appearances. An item with none is dealt to one batch."""
        if self._appearances is None:
            return batch
        assert batch.values is not None and batch.weights is not None
        layout, present = batch.layout, batch.values > 0
        shares = np.bincount(layout.item[present], batch.weights[present], self._rows.items) / self._appearances.clip(1)
        unseen = np.flatnonzero(self._appearances == 0)[step :: len(self)]
        shares[unseen] = 1
        active = ActiveSet(layout, unseen, self._rows.items)
        prior_shares = active.items, layout.tensor(shares * len(self))[active.items]
        return replace(batch, sparse=True, active=active, prior_shares=prior_shares)
