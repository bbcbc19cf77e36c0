"""Batches in which each row has a sample of zeros of its own, for a model that selects for every target."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.batching.layout import ranks
from csefe_pyro.batching.rows import Rows
from csefe_pyro.errors import InputError

DEFAULT_PAIRS = 100_000
SHARED_WIDTH = 8
"""With shared draws, a target costs about as much as one with a context of this size."""
# A target costs about as much as this many more pairs, whatever its context.
_TARGET_COST = 8
_SMALL_BATCH = 8_000
# So many zeros in an epoch cost too little to be worth the noise of thinning them.
_CHEAP_ZEROS = 200_000


class ListBatcher(Batcher):
    """Samples the share ``zero_weight`` of a row's zeros, though on large data no more than a tenth, or three for each
    non-zero if that is more. ``all_zeros`` takes every zero instead. ``max_zeros`` caps either.

    Rows of like length go together, so that targets times width stays within ``pairs``. With ``max_width``, a width
    above it costs no more: for work that is linear in a row's length. Batches are made smaller, though not tiny,
    where that is needed for about ``min_batches`` of them.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        pairs: int = DEFAULT_PAIRS,
        min_batches: int = 1,
        all_zeros: bool = False,
        max_width: int | None = None,
        zero_weight: float = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(rows, zero_weight=zero_weight, **options)
        if pairs < 1:
            raise InputError("A batch must have room for at least 1 pair.")
        lengths = rows.lengths
        self._nonzeros, absent = np.where(lengths > 1, lengths, 0), np.where(lengths > 0, rows.items - lengths, 0)
        enough = np.maximum(0.1 * absent, 3 * lengths).clip(min=_CHEAP_ZEROS / max(1, len(absent)))
        wanted = absent if all_zeros else np.minimum(min(self._zero_weight, 1.0) * absent, enough)
        self._zeros = np.minimum(np.ceil(wanted).astype(np.int64), self._max_zeros)
        self._spans = self._plan(pairs, min_batches, max_width or rows.items)

    def _plan(self, pairs: int, min_batches: int, max_width: int) -> list[tuple[int, ...]]:
        """Each span also says which piece of its rows it is, and of how many."""
        by_length = self._used[np.argsort(self._rows.lengths[self._used], kind="stable")]
        targets = (self._nonzeros + self._zeros)[by_length]
        cost = np.minimum(self._rows.lengths[by_length], max_width) + _TARGET_COST
        if min_batches > 1:
            pairs = min(pairs, max(_SMALL_BATCH, int(targets @ cost) // min_batches))
        before = np.concatenate([[0], np.cumsum(targets)])
        spans: list[tuple[int, ...]] = []
        first = int(np.searchsorted(before, 0, side="right")) - 1
        while first < len(targets):
            reach = np.searchsorted(before, before[first] + pairs // cost[first], side="right") - 1
            spent = (before[first + 1 : reach + 1] - before[first]) * cost[first:reach]
            fitting = int(np.searchsorted(spent, pairs, side="right"))
            pieces = 1 if fitting else -(-int(targets[first]) // max(1, pairs // int(cost[first])))
            last = first + max(fitting, 1)
            spans += [(first, last, piece, pieces) for piece in range(pieces)]
            first = last
        return spans

    def _build(self, rows: np.ndarray, rng: np.random.Generator, step: int, *more: int) -> Batch:
        """A row's targets are its non-zeros, then one zero from each of equal strata of its absent items. A piece
        takes every n-th of them."""
        (piece, pieces), batch, catalogue = more, self._rows.lines(rows), self._rows.items
        layout, nonzeros, zeros = batch.layout, self._nonzeros[rows], self._zeros[rows]
        line, place = ranks((nonzeros + zeros - piece + pieces - 1) // pieces)
        place = piece + place * pieces
        stratum, stride = place - nonzeros[line], ((catalogue - layout.lengths) / zeros.clip(1))[line]
        present = stratum < 0
        nth_absent = ((stratum.clip(0) + rng.random(len(line))) * stride).astype(np.int64)
        absent_before = layout.entry_line * catalogue + layout.items - ranks(layout.lengths)[1]
        present_before = np.searchsorted(absent_before, line * catalogue + nth_absent, "right") - layout.starts[line]
        entry = layout.starts[line] + place * present
        item = np.where(present, layout.items[entry], nth_absent + present_before)
        contexts = 1 + self._shortest[rows][line]
        left_out = np.where(present, place, rng.integers(contexts) - 1)
        batch = batch.with_targets(line, item, layout.values[entry] * present, left_out=left_out)
        batch = replace(batch, weights=np.where(present, 1.0, stride * contexts))

        unobserved = self._rows.unobserved(rows[line], item)
        if unobserved is None or not unobserved.any():
            return batch
        # A batch cannot be empty, so one with nothing else keeps its targets, which then do not count.
        return replace(batch, weights=0 * stride) if unobserved.all() else batch.take(np.flatnonzero(~unobserved))


def summing_batcher(rows: Rows, linear: bool, **options: Any) -> ListBatcher:
    """Lists of a size that suits summing the selection out, at a cost that is ``linear`` in a row's length or not."""
    pairs = DEFAULT_PAIRS if rows.device.type == "cpu" else 4_000_000
    return ListBatcher(rows, pairs=pairs, max_width=SHARED_WIDTH if linear else None, **options)
