"""The batches that a model deals out for some settings."""

from __future__ import annotations

from typing import Any

from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.settings import Settings

_DENSE_ITEMS_ON_A_GPU = 500_000


def training_batcher(ensemble: Ensemble, data: Dataset, settings: Settings, may_be_sparse: bool) -> Batcher:
    """With sparse updates where those are possible and faster."""
    model = ensemble.model
    # Features, latent tables and the prior of a refresh each give every item a gradient in every step.
    independent = not (model.item_features or model.latent_tables or model.earlier_rows)
    large = len(model.items) > (_DENSE_ITEMS_ON_A_GPU if model.rho.is_cuda else model.recipe.dense_items)
    linear = settings.objective == "marginal" and ensemble.shares_draws
    return model.batcher(data, linear=linear, sparse_updates=may_be_sparse and independent and large, **_of(settings))


def validation_batcher(ensemble: Ensemble, data: Dataset, settings: Settings) -> Batcher:
    """A few large batches, with the training's sample of zeros and of amounts."""
    return ensemble.model.batcher(data, linear=ensemble.shares_draws, min_batches=3, **_of(settings))


def _of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in ("zero_weight", "max_zeros", "batch_pairs")}
