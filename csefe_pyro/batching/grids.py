"""Batches whose rows share their zeros as a grid, for a model whose zeros are matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from csefe_pyro.batching.batch import Batch, GridWeights
from csefe_pyro.batching.batcher import Batcher, Deal, Lines, Stream, by_width, dealt, sampled
from csefe_pyro.batching.columns import Columns
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.layout import Bounds, Held, Layout, spans
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.batching.rows import Rows

MOST_SHOWN = 256
"""No part of a row shows more items."""
# An item's chance to be a sampled column follows this power of its count.
_POPULARITY = 0.75
# So many lines share a sample of columns. If all of a batch's did, a rare item's zeros would come seldom and in bursts.
_BLOCK_LINES = 64
# A sample of amounts takes so many of each of its rows. Rows go apart if the longest are this many times as long as
# those that hold most of the non-zeros.
_AMOUNTS_A_ROW, _FAR_LONGER, _MOST = 4, 3, 0.9

# A row has many parts, and one that shows nothing says little, so a batch of open rows has at least this many.
_FEWEST_OPEN = 512


class GridBatcher(Batcher):
    """A batch crosses about so many ``lines`` with every item, or past ``max_zeros`` with samples of so many.

    :param pairs: for work that goes pair by pair, the most target-context pairs in a batch. Rows of like length then
        go together.
    :param questions: those that are asked. A pass over the finished rows takes n batches, and each other question
        its number here times the root of n.
    :param amounts: the pairs in a sample of the non-zeros, whose amounts count in place of a batch's own, and what
        multiplies the root of n to give the batches that have one. By default every amount counts.
    :param counts: those that the model holds. A row that they counted is marked, so that they can leave it out.
        They also say which of a block's zeros are worth sampling.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        lines: int,
        pairs: int | None = None,
        questions: Mapping[Question, float] | None = None,
        amounts: tuple[int, float] | None = None,
        counts: PairCounts | None = None,
        **options: Any,
    ) -> None:
        super().__init__(rows, **options)
        self._lines, self._pairs, self._longest = lines, pairs, int(rows.lengths.max(initial=0))
        self._counts = counts
        self._counted = None if counts is None else rows.tensor(rows.lengths * counts.were_counted(rows.matrix))
        weights = (np.bincount(rows.matrix.indices, minlength=rows.items) + 1.0) ** _POPULARITY
        self._columns = Columns(rows, weights, self._max_zeros)
        self.streams = finished = self._of_finished_rows()
        steps, asks = len(self), {Question.PART: self._of_parts, Question.NOTHING: self._of_nothing}
        streams = [
            asks[question](max(1, round(ratio * steps**0.5))) if question else finished
            for question, ratio in (questions or {Question.FINISHED: 1}).items()
        ]
        self.streams = [stream for some in streams for stream in some]
        sampled = (
            0
            if amounts is None
            else min(math.ceil(amounts[1] * (asked := self.steps[Question.FINISHED]) ** 0.5), asked)
        )
        self._amounts = None if amounts is None else self._of_amounts(amounts[0], sampled)

    def _of_finished_rows(self) -> list[Stream]:
        # Each of the shortest rows comes once more, without one of its items, for the zeros of all such contexts.
        again = np.flatnonzero(self._shortest)
        rows, weights = np.append(self._used, again), np.append(np.ones(len(self._used)), self._shortest[again])
        shown = self._rows.lengths[rows] - (np.arange(len(rows)) >= len(self._used))

        def deal(some: np.ndarray, steps: int, lines: int, blocks: int, rng: np.random.Generator) -> Deal:
            places = dealt(shown[some], steps, lines, rng, blocks)
            return Deal(rows[some][places], shown[some][places], weights[some][places] * (places >= 0))

        streams = []
        for some in self._by_width(self._rows.lengths[rows]):
            width = int(self._rows.lengths[rows[some]].max())
            steps = -(-len(some) // self._fitting(width))
            lines, blocks = self._in_blocks(-(-len(some) // steps))
            streams.append(Stream(steps, width, partial(deal, some, steps, lines, blocks), blocks=blocks))
        return streams

    def _of_parts(self, steps: int) -> list[Stream]:
        """How many items to show is drawn first, in inverse proportion, and then a row that has more. Otherwise the
        number shown would give away the number hidden. In all they weigh as much as the rows that have parts."""
        lengths, most = self._rows.lengths, min(MOST_SHOWN, self._longest - 1)
        below = np.append(0, (1 / np.arange(1, most + 1)).cumsum())
        total = below[(lengths - 1).clip(0, most)].sum()

        def deal(fewest: int, reach: np.ndarray, shape: tuple[int, int], blocks: int, rng: np.random.Generator) -> Deal:
            rows = sampled(reach, shape[0] * shape[1], rng)
            shown = np.searchsorted(
                below, below[fewest] + (1 - 1e-9) * rng.random(len(rows)) * reach[rows], side="right"
            )
            places = dealt(lengths[rows] + shown, *shape, rng, blocks)
            weight = (lengths > 1).sum() * reach.sum() / total / rows.size
            return Deal(rows[places], shown[places], np.full(shape, weight))

        streams, width = [], most
        lines = min(max(self._lines, _FEWEST_OPEN), len(self._used))
        while width > 0:
            fewest = width // 4 if self._pairs else 0
            reach = below[(lengths - 1).clip(fewest, width)] - below[fewest]
            count = max(1, round(steps * reach.sum() / total))
            fitting, blocks = self._in_blocks(self._fitting(width) if self._pairs else lines)
            dealer = partial(deal, fewest, reach, (count, fitting), blocks)
            streams.append(Stream(count, width, dealer, Question.PART, blocks=blocks))
            width = fewest
        return streams

    def _of_nothing(self, steps: int) -> list[Stream]:
        """Every row takes part, the empty ones too."""
        lengths = self._rows.lengths
        most = self._fitting(1) if self._pairs else max(self._lines, _FEWEST_OPEN)
        lines, blocks = self._in_blocks(min(most, len(lengths)))
        shape = steps, lines

        def deal(rng: np.random.Generator) -> Deal:
            rows = sampled(np.ones(len(lengths)), shape[0] * shape[1], rng)
            rows = rows[dealt(lengths[rows], *shape, rng, blocks)]
            return Deal(rows, 0 * rows, np.full(shape, len(lengths) / rows.size))

        return [Stream(steps, 1, deal, Question.NOTHING, blocks=blocks)]

    def _of_amounts(self, pairs: int, steps: int) -> list[Stream]:
        """Rows are drawn in proportion to their lengths."""
        lengths = self._rows.lengths * (self._rows.lengths > 1)
        if not (steps and lengths.any()):
            return []
        usual = int(np.searchsorted(np.bincount(lengths, lengths).cumsum(), _MOST * lengths.sum()))
        classes = [(lengths, steps)]
        if steps > 1 and self._longest > _FAR_LONGER * usual:
            classes = [(lengths * (lengths <= usual), steps - steps // 2), (lengths * (lengths > usual), steps // 2)]

        def deal(weights: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> Deal:
            rows = sampled(weights, shape[0] * shape[1], rng)
            rows = rows[dealt(lengths[rows], *shape, rng)]
            return Deal(rows, lengths[rows], np.full(shape, weights.sum() / rows.size / _AMOUNTS_A_ROW))

        streams = []
        for weights, count in classes:
            width = int(weights.max())
            lines = max(2, min(pairs // width, int(weights.sum()) // count) // _AMOUNTS_A_ROW)
            streams.append(Stream(count, width, partial(deal, weights, (count, lines)), depth=_AMOUNTS_A_ROW))
        return streams

    def _in_blocks(self, lines: int) -> tuple[int, int]:
        """At least so many lines, and the number of equal blocks that they make."""
        blocks = 1 if self._columns.whole else -(-lines // _BLOCK_LINES)
        return -(-lines // blocks) * blocks, blocks

    def _by_width(self, lengths: np.ndarray) -> list[np.ndarray]:
        if self._pairs is None:
            return [np.arange(len(lengths))] * bool(len(lengths))
        return by_width(lengths, 1.6, lambda width: 1 / self._fitting(width), 1)

    def _fitting(self, width: int) -> int:
        """How many lines of a width a batch has room for."""
        pairs = width * (width + self._max_zeros)
        return self._lines if self._pairs is None else min(self._lines, max(1, self._pairs // pairs))

    def _builder(self, rng: np.random.Generator) -> Callable[[Stream, int, torch.Generator], Batch]:
        lines = {stream: self._dealt(stream, rng) for stream in self.streams + (self._amounts or [])}
        # The samples of amounts are spread evenly over the batches of finished rows, from the first.
        finished, samples = (
            sorted(((each, step) for each in some for step in range(each.steps)), key=lambda at: at[1] / at[0].steps)
            for some in ([each for each in self.streams if not each.question], self._amounts or [])
        )
        sample_of = {finished[at * len(finished) // len(samples)]: sample for at, sample in enumerate(samples)}

        def build(stream: Stream, step: int, generator: torch.Generator) -> Batch:
            amounts: tuple[Batch, ...] | None = None if self._amounts is None else ()
            if sample := sample_of.get((stream, step)):
                amounts = (self._sample(sample[0], lines[sample[0]](sample[1]), generator),)
            layout, answers = self._filled(stream, lines[stream](step), generator)
            zero_weight = 1.0 if stream.question else self._zero_weight
            counts = {"zero_weight": zero_weight, "scale": len(self), "share": self.steps[stream.question] / len(self)}
            return self._rows.batch(layout, stream.question, amounts=amounts, **answers, **counts)

        return build

    def _filled(self, stream: Stream, lines: Lines, generator: torch.Generator) -> tuple[Layout, dict[str, Any]]:
        """The lines, a grid of zeros, and their rows' non-zeros. Those are listed, unless they share the zeros' context
        and have a column."""
        layout, slot = self._whole_rows(lines, stream.width)
        line, item, value, real = layout.line, layout.items, layout.values, slot >= 0
        shown = lines.shown.take(line)
        if stream.question == Question.PART or (self._min_row_items > 1 and not stream.question):
            keys = torch.randint(2**31, line.shape, generator=generator, device=layout.device)
            order = (keys + ((line + ~real) << 31)).argsort()
            item, value = item.take(order), value.take(order)
        if stream.question or self._min_row_items > 1:
            of, place, kept = spans(lines.shown, lines.room[1])
            entry = (layout.starts.take(of) + place) * kept
            shows: dict[str, Any] = {
                "lengths": lines.shown,
                "items": item.take(entry),
                "values": value.take(entry) * kept,
            }
            counts = slot >= shown if stream.question else real & (shown == layout.lengths.take(line))
            layout = replace(layout, **shows)
        else:
            counts = real

        likely = None
        if self._counts is not None and not self._columns.whole and stream.question != Question.NOTHING:
            likely = self._counts.reach(layout, stream.blocks)
        grid, columns = self._columns(stream.blocks, generator, likely)
        depth = self._longest if stream.question else stream.width
        block = (lines.room[4], lines.room[5]) if stream.blocks > 1 else None
        layout = replace(
            layout,
            grid=grid,
            bounds=Bounds(depth, 0 if stream.question else depth, (lines.room[2], lines.room[3]), block),
            held=Held(line, torch.where(real, item, self._rows.items)),
            counted=None if self._counted is None else self._counted.take(lines.row),
        )
        if stream.question and self._columns.whole:
            layout = replace(layout, line=line[:0], bounds=Bounds(0, 0, (lines.room[2], lines.room[3])))
            return layout, {"grid_weights": GridWeights(lines.weight, columns, counts.to(value))}
        counts = counts if stream.question else counts & (shown > 1)
        left_out = torch.full_like(slot, -1) if stream.question else torch.where(slot < shown, slot, -1)
        answers = {"values": value, "weights": lines.weight.take(line) * counts}
        return replace(layout, item=item, left_out=left_out), answers | {
            "grid_weights": GridWeights(lines.weight, columns)
        }

    def _sample(self, stream: Stream, lines: Lines, generator: torch.Generator) -> Batch:
        """A list of some evenly spaced non-zeros of each line."""
        layout, depth = self._whole_rows(lines, stream.width)[0], stream.depth
        start = torch.rand(len(lines.row), 1, generator=generator, device=layout.device)
        nth = (start + torch.arange(depth, device=layout.device)) / depth
        slot = (nth * lines.shown[:, None]).long().minimum(lines.shown[:, None] - 1)
        entry = (layout.starts[:, None] + slot).flatten()
        layout = replace(
            layout,
            line=layout.line.take(entry),
            item=layout.items.take(entry),
            left_out=slot.flatten(),
            bounds=Bounds(depth, depth, (lines.room[2], lines.room[3])),
            counted=None if self._counted is None else self._counted.take(lines.row),
        )
        return self._rows.batch(layout, values=layout.values.take(entry), weights=lines.weight.take(layout.line))
