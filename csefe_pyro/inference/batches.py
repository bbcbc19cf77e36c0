"""Which batches suit a model and a device: large enough to hide Pyro's cost a step, and many enough to learn from."""

from __future__ import annotations

from typing import Any

from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.lists import Batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.item_features import ItemFeatures
from csefe_pyro.model.terms import terms_of

# With shared draws, a target costs about as much as one with a context of this size.
SHARED_WIDTH = 8
# For each kind of device: the fewest steps wanted in an epoch, and the most pairs in a batch.
_BUDGETS = {"cpu": (64, 150_000), "cuda": (32, 8_000_000)}
# The same for grids: the fewest steps, the most rows, and the pairs of the non-zeros whose values count.
_GRID_BUDGETS = {"cpu": (6, 512, 30_000), "cuda": (6, 512, 1_000_000)}
# Above this many items, updating the touched vectors alone is faster than updating them all.
_DENSE_ITEMS = {"cpu": 4_000, "cuda": 500_000}
_GRID_CELLS = 2_000_000


def training_batcher(
    ensemble: Ensemble, data: Dataset, settings: Settings, may_be_sparse: bool
) -> Batcher | GridBatcher:
    """Batches on the model's device."""
    model = ensemble.model
    rows = model.rows(data)
    options: dict[str, Any] = {"zero_weight": settings.zero_weight, "max_zeros": settings.max_zeros}
    kind = rows.device.type
    # Through its features, each item's step moves the others.
    may_be_sparse = may_be_sparse and not terms_of(model, ItemFeatures)
    if model.takes_grids:
        min_batches, most_rows, valued_pairs = _GRID_BUDGETS[kind]
        width = min(rows.items, settings.max_zeros or rows.items)
        return GridBatcher(
            rows,
            cells=settings.batch_pairs or most_rows * width,
            min_batches=1 if settings.batch_pairs else min_batches,
            valued_pairs=valued_pairs if model.likelihood.varies else 1,
            valued_every=2,
            sparse_updates=may_be_sparse and rows.items > 4 * _DENSE_ITEMS[kind],
            **options,
        )
    min_batches, pairs = (1, settings.batch_pairs) if settings.batch_pairs else _BUDGETS[kind]
    return Batcher(
        rows,
        pairs=pairs,
        min_batches=min_batches,
        max_width=SHARED_WIDTH if settings.objective == "marginal" and ensemble.shares_draws else None,
        sparse_updates=may_be_sparse and rows.items > _DENSE_ITEMS[kind],
        **options,
    )


def part_batcher(model: CSEFE, data: Dataset, settings: Settings) -> GridBatcher:
    """For random parts of rows, whose zeros always count in full."""
    rows = model.rows(data)
    cells = _GRID_BUDGETS[rows.device.type][1] * min(rows.items, settings.max_zeros or rows.items)
    return GridBatcher(rows, cells=cells, max_zeros=settings.max_zeros)


def validation_batcher(ensemble: Ensemble, data: Dataset, settings: Settings) -> Batcher | GridBatcher:
    """Batches with the training's sample of zeros, and of values."""
    if ensemble.model.takes_grids:
        return training_batcher(ensemble, data, settings, may_be_sparse=False)
    return listed_batcher(ensemble, data, zero_weight=settings.zero_weight, max_zeros=settings.max_zeros)


def scoring_batcher(ensemble: Ensemble, data: Dataset, zero_weight: float) -> Batcher | GridBatcher:
    """Batches with every target."""
    if ensemble.model.takes_grids:
        return GridBatcher(ensemble.model.rows(data), cells=_GRID_CELLS, min_batches=8, zero_weight=zero_weight)
    return listed_batcher(ensemble, data, zero_weight=zero_weight, all_zeros=True)


def listed_batcher(ensemble: Ensemble, data: Dataset, **options: Any) -> Batcher:
    """Lists of targets, of a size that suits summing the selection out."""
    rows = ensemble.model.rows(data)
    pairs = 100_000 if rows.device.type == "cpu" else 4_000_000
    return Batcher(rows, pairs=pairs, max_width=SHARED_WIDTH if ensemble.shares_draws else None, **options)
