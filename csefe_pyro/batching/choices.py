"""Batches of positions, at each of which one item of many was chosen."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from csefe_pyro.batching.batch import PADDING, Batch, Rivals
from csefe_pyro.batching.batcher import Batcher, Deal, Stream
from csefe_pyro.batching.columns import Columns
from csefe_pyro.batching.windows import Windows

# An item is thinned once it has this share of the positions, and at least so many of them.
_FREQUENT, _PLENTY = 1e-5, 150
# Where windows look ahead, this share of the steps hides what comes after, to learn what comes next.
_NEXT = 0.1
_BLOCK_LINES = 128
_FEWEST_LINES, _FEWEST_STEPS = 1024, 8
# A step updates every item, so it should score about so many rivals for each. A position has at least the second
# number.
_RIVALS_AN_ITEM, _FEWEST_RIVALS = 64, 128
# On a larger catalogue the positions are thinned, and their rivals sampled.
_SMALL_CATALOGUE = 512
_MOST_CELLS = 2_500_000
_AT_ONCE = 2**22


class ChoiceBatcher(Batcher):
    """An epoch has each position once, against a sample of ``max_zeros`` rival items that a block of lines shares.

    In a large catalogue, frequent items are thinned: their positions are targets less often, and they count for that
    much less as rivals too, so no probability is changed. Windows are never thinned.

    :param cells: the most positions times rivals in a batch.
    :param exact: takes every position once, against every item.
    """

    _rows: Windows

    def __init__(
        self,
        rows: Windows,
        *,
        cells: int | None = None,
        max_zeros: int | None = None,
        min_batches: int | None = None,
        exact: bool = False,
        zero_weight: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(rows, max_zeros=max_zeros)
        counts, small = np.bincount(rows.entries, minlength=rows.items), exact or rows.items <= _SMALL_CATALOGUE
        plenty = math.inf if small else max(_FREQUENT * len(rows.entries), _PLENTY)
        self._kept = np.sqrt(plenty / counts.clip(1)).clip(max=1)
        self._expected = float(counts @ self._kept)
        self._log_kept = rows.tensor(np.log(self._kept)).to(rows.dtype)

        steps = min_batches or (1 if cells or exact else _FEWEST_STEPS)
        lines = max(_FEWEST_LINES, min(rows.items // 2, self._expected / 100))
        size = rows.items if small else max(_FEWEST_RIVALS, int(_RIVALS_AN_ITEM * rows.items / lines))
        size = min(max_zeros or size, rows.items)
        lines = max(1, min(cells // size if cells else min(lines, _MOST_CELLS // size), self._expected / steps))
        self._columns = Columns(rows, counts * self._kept + 1, size)
        self._log_more = (1 / self._columns.usual_chances[0] - 1).clamp(min=1e-30).log().to(rows.dtype)
        self._blocks = 1 if self._columns.whole else math.ceil(lines / _BLOCK_LINES)
        lines = math.ceil(lines / self._blocks) * self._blocks
        room = self._expected + 5 * float(counts @ (self._kept * (1 - self._kept))) ** 0.5
        shares = {rows.window: 1.0} | ({rows.window.behind: _NEXT} if all(rows.window) and not exact else {})
        self._windows = {
            Stream(count := math.ceil(share * room / lines), sum(window), partial(self._deal, count, lines)): window
            for window, share in shares.items()
        }
        self.streams = list(self._windows)

    @property
    def total_weight(self) -> float:
        return self._expected * len(self) / self.streams[0].steps

    def _deal(self, steps: int, lines: int, rng: np.random.Generator) -> Deal:
        """Its ``row`` holds positions, and -1 for padding."""
        entries, share = self._rows.entries, steps / self.streams[0].steps
        positions = np.concatenate(
            [
                np.flatnonzero(rng.random(len(some)) < (share * self._kept)[some]).astype(np.int32) + first
                for first in range(0, len(entries), _AT_ONCE)
                for some in [entries[first : first + _AT_ONCE]]
            ]
        )
        rng.shuffle(positions)
        dealt = np.pad(positions[: steps * lines], (0, max(0, steps * lines - len(positions))), constant_values=-1)
        return Deal(dealt.reshape(lines, steps).T, dealt[:0], dealt[:0])

    def _builder(self, rng: np.random.Generator) -> Callable[[Stream, int, torch.Generator], Batch]:
        rows, deals = self._rows, {stream: stream.deal(rng).row for stream in self.streams}
        history = self._history([*deals.values()])
        positions = {stream: rows.tensor(np.ascontiguousarray(deal)) for stream, deal in deals.items()}
        weights = rows.tensor(np.ones(len(rows)) if self.weights is None else self.weights).to(rows.dtype)

        def build(stream: Stream, step: int, generator: torch.Generator) -> Batch:
            dealt = positions[stream][step].long()
            batch = rows.at(dealt.clamp(min=0), self._windows[stream], history)
            items, stands_for = self._columns(self._blocks, generator)
            log_weights, own = stands_for.log() + self._log_kept.take(items), batch.layout.item
            return rows.batch(
                batch.layout,
                values=batch.values,
                weights=(weights.take(batch.layout.row) * (dealt >= 0)).clamp(min=PADDING),
                rivals=Rivals(items, log_weights, self._log_kept.take(own), self._log_more.take(own)),
                scale=len(self),
            )

        return build

    def _history(self, deals: list[np.ndarray]) -> tuple[int, int]:
        """Room for the earlier rows of any batch's owners. It comes in few sizes."""
        if not (histories := self._rows.facts and self._rows.facts.histories):
            return 0, 0
        rows = (np.searchsorted(self._rows.ends, deal.clip(0), side="right") for deal in deals)
        most = np.concatenate([histories.sizes[each].sum(1) for each in rows]).max(0)
        first, second = (math.ceil(1.25 ** math.ceil(math.log(max(1, each), 1.25))) for each in most)
        return first, second
