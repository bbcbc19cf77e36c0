"""The sizes of the causes model's batches: large enough to hide Pyro's cost a step, and many enough to learn from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class _Budget(NamedTuple):
    cells: int
    """The most targets of a batch."""
    pairs: int
    """Its target-context pairs, for a model that works pair by pair."""
    amounts: int
    """The pairs of the non-zeros whose amounts count."""


_CPU, _GPU = _Budget(8_000_000, 500_000, 30_000), _Budget(64_000_000, 8_000_000, 100_000)
_FEWEST_STEPS, _FEWEST_ROWS, _MOST_ROWS, _NONZEROS = 6, 512, 2048, 8000
# Every step updates every item, so a batch has a non-zero for so many items.
_ITEMS_A_NONZERO = 3
# A CPU samples so many zeros for each non-zero, if the catalogue is several times as large. Below that, sampling costs
# more than it saves.
_ZEROS, _FEWEST_ZEROS, _WORTH_SAMPLING = 64, 256, 5
# A model that works pair by pair samples at most so many items for its zeros.
_PAIRWISE_ZEROS = 256
# An epoch has n steps on finished rows. These times the root of n are its steps on each other question, and those of
# the n that also learn amounts. Both have less to learn, so they need a smaller share of a large data set.
_OTHER_STEPS, _WITH_AMOUNTS = 2.5, 2.0


def for_training(
    model: Any,
    data: Dataset,
    cells: int | None,
    max_zeros: int | None = None,
    min_batches: int | None = None,
    **options: Any,
) -> GridBatcher:
    """Batches of some rows, or of ``cells`` targets, for each question. Their amounts are sampled."""
    budget, items = _CPU if model.rho.is_cpu else _GPU, len(model.items)
    length = max(1, data.lengths.mean())
    lines = int(np.clip(max(items / _ITEMS_A_NONZERO, _NONZEROS) / length, _FEWEST_ROWS, _MOST_ROWS))
    sample = max(_FEWEST_ZEROS, int(_ZEROS * length))
    columns = min(sample if model.rho.is_cpu and items >= _WORTH_SAMPLING * sample else items, budget.cells // lines)
    columns = min(max_zeros or columns, _PAIRWISE_ZEROS if model.pairwise else items, items)
    steps = min_batches or (1 if cells else _FEWEST_STEPS)
    lines = min(max(1, cells // columns) if cells else lines, -(-len(data) // steps))
    questions = options.pop("questions", [Question.FINISHED, *model.questions.learned])
    return GridBatcher(
        model.rows(data),
        lines=lines,
        pairs=budget.pairs if model.pairwise else None,
        questions=dict.fromkeys(questions, _OTHER_STEPS),
        amounts=(budget.amounts, _WITH_AMOUNTS * model.likelihood.varies),
        max_zeros=columns,
        min_row_items=model.min_row_items,
        counts=None if model.counted is None else model.counted.pairs,
        **options,
    )


def for_scoring(model: Any, data: Dataset, zero_weight: float) -> GridBatcher:
    """Batches with every target and every amount of finished rows."""
    budget, items = _CPU if model.rho.is_cpu else _GPU, len(model.items)
    pairs = budget.pairs if model.pairwise else None
    return GridBatcher(model.rows(data), lines=max(1, budget.cells // 4 // items), pairs=pairs, zero_weight=zero_weight)
