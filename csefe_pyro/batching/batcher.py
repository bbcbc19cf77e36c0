"""What all batchers share: an epoch is a few streams of batches, and the batches of a stream have one shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.layout import Layout, spans
from csefe_pyro.batching.rows import Rows
from csefe_pyro.errors import InputError

# Room is set by so many trial batches. An epoch that needs more gets it in steps of this ratio.
_TRIALS, _MORE_ROOM = 24, 1.25


class Deal(NamedTuple):
    """The lines of a stream's batches in one epoch. Each is (steps, lines)."""

    row: np.ndarray
    shown: np.ndarray
    """How many of the row's items the line shows."""
    weight: np.ndarray
    """How many lines it stands for. Padding has none."""


class Lines(NamedTuple):
    """One batch of a ``Deal``, on the device."""

    row: Tensor
    shown: Tensor
    weight: Tensor
    room: list[int]
    """For the rows' non-zeros, for those shown, for the ``Histories.sizes``, and for the first two in one block."""


@dataclass(eq=False)
class Stream:
    """The batches of an epoch that have one shape."""

    steps: int
    width: int
    deal: Callable[[np.random.Generator], Deal]
    question: Question = Question.FINISHED
    depth: int = 0
    """How many listed targets each line has, in a batch with no grid."""
    pieces: int = 1
    """Such a list may be too long for one batch. Each row then comes so many times, with every n-th target."""
    blocks: int = 1
    """How many blocks a batch's grid has."""
    room: np.ndarray | None = None


class Batcher:
    """Deals rows out an epoch at a time. An epoch has each non-zero that has a context once, with weight 1.

    Each zero weighs ``zero_weight``. Where zeros are sampled, the sample carries the weight of them all.

    If shorter rows than ``min_row_items`` were cut from the data, a row of just that length could not have lacked any
    of its items. Its non-zeros then say which item completes a context, and not whether any does. So each such
    context has its zeros too, in a sample, which makes its probabilities add up to one item.
    """

    streams: list[Stream]
    weights: np.ndarray | None = None
    """(rows,): what multiplies the weight of each row's targets."""

    def __init__(
        self, rows: Rows, *, zero_weight: float = 1.0, max_zeros: int | None = None, min_row_items: int = 1
    ) -> None:
        if not 0 < zero_weight < math.inf:
            raise InputError(f"The zero weight must be above 0, not {zero_weight}. The paper uses 0.1.")
        if max_zeros is not None and max_zeros < 1:
            raise InputError("The cap on zeros must be at least 1.")
        self._rows, self._zero_weight, self._max_zeros = rows, zero_weight, min(max_zeros or rows.items, rows.items)
        self._used, self._min_row_items = np.flatnonzero(rows.lengths), min_row_items
        self._shortest = (rows.lengths == min_row_items) * (min_row_items if min_row_items > 1 else 0)
        """(rows,): how many more contexts each has zeros for."""

    def __len__(self) -> int:
        return sum(stream.steps for stream in self.streams)

    @cached_property
    def steps(self) -> dict[Question, int]:
        """The batches of an epoch that ask each question."""
        return {asked: sum(each.steps for each in self.streams if each.question == asked) for asked in Question}

    @property
    def total_weight(self) -> float:
        """The summed weight of an epoch's targets in finished rows."""
        lengths, zeros = self._rows.lengths, self._rows.zeros * (1 + self._shortest)
        return float(lengths[lengths > 1].sum() + self._zero_weight * zeros[self._used].sum())

    def epoch(self, seed: int | None = None, *, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yields the streams' batches evenly mixed, or with ``ranks`` above 1, one process's share of them.

        The first batch is of finished rows.
        """
        rng, device = np.random.default_rng(seed), self._rows.device
        generator = torch.Generator("cpu" if device.type == "meta" else device)
        steps = [(stream, step) for stream in self.streams for step in range(stream.steps)]
        turns = np.array([(step + rng.random()) / stream.steps for stream, step in steps])
        if finished := [at for at, (stream, _) in enumerate(steps) if not stream.question]:
            turns[min(finished, key=turns.item)] = -1
        order, seeds = np.argsort(turns), rng.integers(2**62, size=len(steps)).tolist()
        build = self._builder(rng)
        for at in order[rank::ranks]:
            stream, step = steps[at]
            yield build(stream, step, generator.manual_seed(seeds[at]))

    def _builder(self, rng: np.random.Generator) -> Callable[[Stream, int, torch.Generator], Batch]:
        """What builds a step of a stream, in a new epoch."""
        raise NotImplementedError

    def _dealt(self, stream: Stream, rng: np.random.Generator) -> Callable[[int], Lines]:
        """Deals a stream's epoch, and sends it to the device. Its room seldom differs from any other epoch's."""
        if stream.room is None:
            trials = np.random.default_rng(0)
            needs = np.concatenate(
                [self._needs(stream, stream.deal(trials)) for _ in range(-(-_TRIALS // stream.steps))]
            )
            stream.room = np.ceil(needs.max(0) + 2 * needs.std(0))
        deal = stream.deal(rng)
        base, needed = stream.room.clip(1), self._needs(stream, deal).max(0)
        growth = _MORE_ROOM ** np.ceil(np.log(np.maximum(needed, base) / base) / math.log(_MORE_ROOM))
        room = np.ceil(np.where(needed > stream.room, base * growth, stream.room)).astype(int).tolist()
        row, shown = (self._rows.tensor(np.ascontiguousarray(each, np.int64)) for each in deal[:2])
        weights = deal.weight if self.weights is None else deal.weight * self.weights[deal.row]
        weight = self._rows.tensor(np.ascontiguousarray(weights, float)).to(self._rows.dtype)
        return lambda step: Lines(row[step], shown[step], weight[step], room)

    def _needs(self, stream: Stream, deal: Deal) -> np.ndarray:
        """(steps, 6): see ``Lines.room``."""
        histories = self._rows.facts and self._rows.facts.histories
        of_past = histories.sizes[deal.row].sum(1) if histories else np.zeros((len(deal.row), 2), int)
        sizes = (
            np.stack([self._rows.lengths[deal.row], deal.shown], 1).reshape(len(deal.row), 2, stream.blocks, -1).sum(3)
        )
        return np.column_stack([sizes.sum(2), of_past, sizes.max(2) * (stream.blocks > 1)])

    def _whole_rows(self, lines: Lines, width: int) -> tuple[Layout, Tensor]:
        """The lines of whole rows, with no targets; and the (entries,) slot of each entry, or -1 on the padding."""
        lengths, first, items, values = self._rows.on_device
        line, slot, real = spans(lengths := lengths.take(lines.row), lines.room[0])
        entry = (first.take(lines.row).take(line) + slot) * real
        layout = Layout.of(lines.row, lengths, items.take(entry), values.take(entry) * real, width, self._rows.items)
        return replace(layout, line=line), torch.where(real, slot, -1)


def dealt(sizes: np.ndarray, steps: int, lines: int, rng: np.random.Generator, blocks: int = 1) -> np.ndarray:
    """(steps, lines): places among members of some (n,) sizes, or -1 for padding.

    They are sorted by size and dealt out like cards, so all batches are about as large, and so are all ``blocks``.
    """
    order = np.argsort(-(sizes + rng.random(len(sizes))))
    rounds = np.append(order, np.full(steps * lines - len(order), -1)).reshape(-1, steps * blocks)
    return rng.permuted(rounds, axis=1).T.reshape(steps, lines)


def sampled(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count,) places, each as often as its weight says, to the nearest whole number."""
    order = rng.permutation(len(weights))
    ends = weights[order].cumsum()
    return order[np.searchsorted(ends, (np.arange(count) + rng.random()) * (ends[-1] / count), side="right")]


def by_width(lengths: np.ndarray, ratio: float, costs: Callable[[int], float], budget: float) -> list[np.ndarray]:
    """The places of some lengths, in classes of like length, the longest first.

    A class reaches down by ``ratio``, and further if it would not fill one batch of ``budget``, where a line of a given
    width ``costs`` so much.
    """
    order, classes = np.argsort(-lengths, kind="stable"), []
    while len(order):
        width = int(lengths[order[0]])
        count = max(int((lengths[order] * ratio >= width).sum()), int(budget // costs(width)))
        classes.append(order[:count])
        order = order[count:]
    return classes
