"""Figures for pairs of items that no rotation of the vectors changes, so that draws and fits can be compared."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, softplus

from csefe_pyro.analysis.answers.completion import presence_logits
from csefe_pyro.analysis.answers.neighbours import scores_of, singles
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.base import Model

_TYPICAL = 300
_PAIRS_AT_ONCE = 512


def pair_effects(ensemble: Ensemble, items: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, n): the mean and the standard deviation over draws of how much two of (n,) items raise each other's log rate.

    Each is alone in the other's context, and is set against the commonest items there, weighted by their ``counts``.
    If items are independent, it makes no difference which one is there, and every effect is zero.
    """
    typical = np.argsort(-counts, kind="stable")[:_TYPICAL]
    sources = np.union1d(items, typical)
    weights = (np.isin(sources, typical) * counts[sources])[:, None] * (sources[:, None] != items)
    (targets, column), place = np.unique(items, return_inverse=True), np.searchsorted(sources, items)
    moments = np.zeros((2, len(items), len(items)))
    with ensemble.answering(presence_only=True):
        alone = singles(ensemble.model, sources).lines(np.arange(len(sources)))
        for member in ensemble.members():
            # Log odds would not do: near certainty they grow as fast as the rate, and one draw would swamp the rest.
            rates = softplus(presence_logits(member, alone, targets, 1).double())
            log_rates = rates.clamp(min=1e-300).log().cpu().numpy()[:, column]
            effects = log_rates[place] - np.average(log_rates, 0, weights)
            both_ways = (effects + effects.T) / 2
            moments += both_ways, both_ways**2
    mean, square = moments / len(ensemble)
    return mean, np.sqrt((square - mean**2).clip(min=0))


def of_pairs(model: Model, item: Tensor, other: Tensor) -> np.ndarray:
    """(2, n): the similarity of each of (n,) items to its ``other``, and the score with which that calls it."""
    vectors = model.item_vectors(model.vector_names[0])
    pieces = zip(other.split(_PAIRS_AT_ONCE), item.split(_PAIRS_AT_ONCE), strict=True)
    scores = [scores_of(model, sources, targets).diagonal() for sources, targets in pieces]
    return torch.stack([cosine_similarity(vectors[item], vectors[other], eps=1e-30), torch.cat(scores)]).cpu().numpy()
