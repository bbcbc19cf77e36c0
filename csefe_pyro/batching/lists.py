"""Batches in which each row has a sample of zeros of its own, for a model that selects for every target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from csefe_pyro.batching.batch import PADDING, Batch
from csefe_pyro.batching.batcher import Batcher, Deal, Lines, Stream, by_width, dealt
from csefe_pyro.batching.layout import Bounds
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
# The ratio of one width to the next. On a CPU padding costs time, and on a GPU each shape does.
_WIDTH_RATIO = 1.1, 1.6


class ListBatcher(Batcher):
    """Samples the share ``zero_weight`` of a row's zeros, though on large data no more than a tenth, or three for each
    non-zero if that is more. ``all_zeros`` takes every zero instead. ``max_zeros`` caps either.

    Rows of like length go together, so that targets times width stays within ``pairs``. The shorter among them get more
    zeros, so that each has as many targets. With ``max_width``, a width above it costs no more: for work that is
    linear in a row's length. Batches are made smaller, though not tiny, where that is needed for about
    ``min_batches`` of them.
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

        def depth(length: Any) -> Any:
            absent = rows.items - length
            enough = np.maximum(0.1 * absent, 3 * length).clip(min=_CHEAP_ZEROS / max(1, len(rows)))
            zeros = absent if all_zeros else np.minimum(min(zero_weight, 1.0) * absent, enough)
            return length * (length > 1) + np.minimum(np.ceil(zeros).astype(np.int64), self._max_zeros)

        def cost(length: Any) -> Any:
            return depth(length) * (np.minimum(length, max_width or rows.items) + _TARGET_COST)

        used = self._used[depth(rows.lengths[self._used]) > 0]
        lengths, self.streams = rows.lengths[used], []
        if min_batches > 1:
            pairs = min(pairs, max(_SMALL_BATCH, int(cost(lengths).sum()) // min_batches))
        for places in by_width(lengths, _WIDTH_RATIO[rows.device.type != "cpu"], cost, pairs):
            width = int(lengths[places[0]])
            targets, fitting = int(depth(width)), int(pairs // cost(width))
            pieces = 1 if fitting else -(-targets // max(1, pairs * targets // int(cost(width))))
            steps = -(-len(places) // max(1, fitting))
            deal = partial(self._deal, used[places], steps, pieces)
            self.streams.append(Stream(steps * pieces, width, deal, depth=-(-targets // pieces), pieces=pieces))

    def _deal(self, rows: np.ndarray, steps: int, pieces: int, rng: np.random.Generator) -> Deal:
        places = dealt(self._rows.lengths[rows], steps, -(-len(rows) // steps), rng).repeat(pieces, 0)
        return Deal(rows[places], self._rows.lengths[rows[places]], places >= 0)

    def _builder(self, rng: np.random.Generator) -> Callable[[Stream, int, torch.Generator], Batch]:
        lines = {stream: self._dealt(stream, rng) for stream in self.streams}
        return lambda stream, step, generator: self._build(stream, lines[stream](step), step, generator)

    def _build(self, stream: Stream, lines: Lines, step: int, generator: torch.Generator) -> Batch:
        """A row's targets are its non-zeros, then one zero from each of equal strata of its absent items."""
        layout, catalogue, pieces = self._whole_rows(lines, stream.width)[0], self._rows.items, stream.pieces
        (items, values), length = layout.padded, layout.lengths[:, None]
        place = torch.arange(step % pieces, step % pieces + stream.depth * pieces, pieces, device=layout.device)
        nonzeros, absent = length * (length > 1), catalogue - length
        zeros = absent.minimum(stream.depth * pieces - nonzeros).clamp(max=self._max_zeros)
        # Padding repeats its line's first target.
        real = place < nonzeros + zeros
        place = place * real
        present, stride = place < nonzeros, absent.double() / zeros.clamp(min=1)
        luck = torch.rand(2, *place.shape, generator=generator, device=layout.device)
        nth_absent = (((place - nonzeros).clamp(min=0) + luck[0].double()) * stride).long()
        slots = torch.arange(layout.width, device=layout.device)
        absent_before = torch.where(slots < length, items - slots, catalogue)
        slot = place * present
        item = nth_absent + torch.searchsorted(absent_before, nth_absent, right=True)
        item, value = torch.where(present, items.gather(1, slot), item), values.gather(1, slot) * present
        contexts = 1 + length * (length == self._min_row_items) * (self._min_row_items > 1)
        left_out = torch.where(present, slot + 1, (luck[1] * contexts).long()) * real - 1
        weight = torch.where(present, 1, stride * contexts).to(values) * real * lines.weight[:, None]
        if (facts := self._rows.facts) is not None and facts.looked is not None:
            weight = torch.where(present, weight, weight * facts.looked(layout.row[:, None], item))

        line = torch.arange(len(length), device=layout.device)[:, None].expand_as(item)
        leaving_out = stream.depth if self._min_row_items > 1 else min(stream.depth, -(-stream.width // pieces))
        bounds = Bounds(stream.depth, leaving_out, (lines.room[2], lines.room[3]))
        layout = replace(layout, line=line.flatten(), item=item.flatten(), left_out=left_out.flatten(), bounds=bounds)
        answers = {"values": value.flatten(), "weights": weight.flatten().clamp(min=PADDING)}
        return self._rows.batch(layout, zero_weight=self._zero_weight, scale=len(self), **answers)


def summing_batcher(rows: Rows, linear: bool, **options: Any) -> ListBatcher:
    """Lists of a size that suits summing the selection out, at a cost that is ``linear`` in a row's length or not."""
    pairs = DEFAULT_PAIRS if rows.device.type == "cpu" else 4_000_000
    return ListBatcher(rows, pairs=pairs, max_width=SHARED_WIDTH if linear else None, **options)
