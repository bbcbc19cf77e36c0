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
    """The targets of a batch. Past them, it samples the items whose zeros it scores. An item that is seldom a zero
    overfits the rows that hold it."""
    pairs: int
    """Its target-context pairs, for a model that works pair by pair."""
    amounts: int
    """The pairs of the non-zeros whose amounts count."""


_CPU, _GPU = _Budget(8_000_000, 500_000, 30_000), _Budget(50_000_000, 8_000_000, 100_000)
_FEWEST_STEPS, _FEWEST_ROWS, _MOST_ROWS = 6, 512, 1024
# A model that works pair by pair samples at most so many items for its zeros.
_PAIRWISE_ZEROS = 256
# For each step on finished rows: the steps on each question, and the steps that also learn amounts.
_STEPS, _WITH_AMOUNTS = {Question.FINISHED: 1.0, Question.PART: 0.5, Question.NOTHING: 0.5}, 0.5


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
    # Every step updates every item, so a batch should have as many non-zeros.
    lines = int(np.clip(items / max(1, data.lengths.mean()), _FEWEST_ROWS, _MOST_ROWS))
    columns = min(max_zeros or budget.cells // lines, _PAIRWISE_ZEROS if model.pairwise else items, items)
    steps = min_batches or (1 if cells else _FEWEST_STEPS)
    lines = min(max(1, cells // columns) if cells else lines, -(-len(data) // steps))
    questions = options.pop("questions", [Question.FINISHED, *model.questions.learned])
    return GridBatcher(
        model.rows(data),
        lines=lines,
        pairs=budget.pairs if model.pairwise else None,
        questions={question: _STEPS[question] for question in questions},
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
