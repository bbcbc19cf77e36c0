"""The sizes of the causes model's batches: large enough to hide Pyro's cost a step, and many enough to learn from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.knobs import K

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class _Budget(NamedTuple):
    cells: int
    """The targets of a batch."""
    pairs: int
    """Its target-context pairs, for a model that works pair by pair."""
    amounts: int
    """The pairs of the non-zeros whose amounts count."""


_CPU, _GPU = _Budget(2_000_000, 500_000, 30_000), _Budget(50_000_000, 8_000_000, 100_000)
_FEWEST_STEPS, _FEWEST_ROWS, _MOST_ROWS = 6, 512, 1024
# A model that works pair by pair samples at most so many items for its zeros.
_PAIRWISE_ZEROS = 256


def for_training(
    model: Any, data: Dataset, cells: int | None, max_zeros: int | None = None, min_batches: int | None = None, **options: Any
) -> GridBatcher:
    """Batches of some rows, or of ``cells`` targets, for each question. Their amounts are sampled."""
    budget, items = _CPU if model.rho.is_cpu else _GPU, len(model.items)
    # Every step updates every item, so a batch should have as many non-zeros.
    lines = int(np.clip(K["nz"] * items / max(1, data.lengths.mean()), K["lines"], max(K["lines"], _MOST_ROWS)))
    columns = min(max_zeros or (K["cols"] if model.rho.is_cpu or K.get("force") else budget.cells) // lines, _PAIRWISE_ZEROS if model.pairwise else items, items)
    steps = min_batches or (1 if cells else _FEWEST_STEPS)
    lines = min(max(1, cells // columns) if cells else lines, -(-len(data) // steps))
    return GridBatcher(
        model.rows(data),
        lines=lines,
        pairs=budget.pairs if model.pairwise else None,
        questions={q: [1, K["part"], K["nothing"]][q] for q in options.pop('questions', [Question.FINISHED, *model.questions.learned])},
        amounts=(budget.amounts, K["amt"] * model.likelihood.varies),
        max_zeros=columns,
        min_row_items=model.min_row_items,
        counts=None if model.counted is None else model.counted.pairs,
        **options,
    )


def for_scoring(model: Any, data: Dataset, zero_weight: float) -> GridBatcher:
    """Batches with every target and every amount of finished rows."""
    budget, items = _CPU if model.rho.is_cpu else _GPU, len(model.items)
    pairs = budget.pairs if model.pairwise else None
    return GridBatcher(model.rows(data), lines=max(1, budget.cells // items), pairs=pairs, zero_weight=zero_weight)
