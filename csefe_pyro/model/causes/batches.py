"""The sizes of the causes model's batches: large enough to hide Pyro's cost a step, and many enough to learn from."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.model.base import Model

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_FEWEST_STEPS, _MOST_ROWS, _SCORED_CELLS = 6, 512, 2_000_000
# A model that works pair by pair samples at most so many items for its zeros.
_PAIRWISE_ZEROS = 256
# With counted links a grid has about so many cells, and is wide enough for an item to be on so many in an epoch.
# An item that is seldom a zero overfits the rows that hold it.
_SAMPLED_CELLS, _VISITS = 400_000, 6
# Where many rows are so short that a batch would have fewer non-zeros than there are items, it is mostly zeros and
# noise. It then takes three times the rows, and beside its own items a sixth of the catalogue.
_MANY_ROWS, _FEWEST_OTHERS = 30_000, 256
# On a CPU and on a GPU: the pairs of the non-zeros whose amounts count, and those of a step that works pair by pair.
_CPU_PAIRS, _GPU_PAIRS = (30_000, 500_000), (1_000_000, 8_000_000)


def for_training(
    model: Model, data: Dataset, cells: int | None, max_zeros: int | None = None, **options: Any
) -> GridBatcher:
    """Batches of some rows, or of ``cells`` targets, whose amounts are sampled."""
    amount_pairs, pairs = _GPU_PAIRS if model.rho.is_cuda else _CPU_PAIRS
    columns, rows = (
        min(max_zeros or len(model.items), _PAIRWISE_ZEROS if model.pairwise else len(model.items)),
        _MOST_ROWS,
    )
    if options.get("counts") and max_zeros:
        columns = min(columns, math.isqrt(_SAMPLED_CELLS * _VISITS * len(model.items) // max(1, len(data))))
        rows = min(2 * _MOST_ROWS, _SAMPLED_CELLS // columns + 1)
    elif not options.get("counts") and len(data) > _MANY_ROWS and rows * data.lengths.mean() < len(model.items):
        columns, rows = min(columns, max(_FEWEST_OTHERS, len(model.items) // 6)), 3 * rows
    options.setdefault("min_batches", 1 if cells else _FEWEST_STEPS)
    return GridBatcher(
        model.rows(data),
        cells=cells or rows * columns,
        pairs=pairs if model.pairwise else None,
        amount_pairs=amount_pairs * model.likelihood.varies,
        thin_amounts=True,
        max_zeros=columns,
        min_row_items=model.min_row_items,
        **options,
    )


def for_scoring(model: Model, data: Dataset, zero_weight: float) -> GridBatcher:
    """Batches with every target and every amount."""
    pairs = (_GPU_PAIRS if model.rho.is_cuda else _CPU_PAIRS)[1] if model.pairwise else None
    return GridBatcher(model.rows(data), cells=_SCORED_CELLS, min_batches=8, pairs=pairs, zero_weight=zero_weight)
