"""The scores of a batch, and how a selection pools them."""

from __future__ import annotations

from functools import cached_property

import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.base import masked, untrack
from csefe_pyro.distributions.shared import SharedSelections
from csefe_pyro.model.terms import Pooling


class Scores:
    """``x_k * <rho_j, alpha_k>`` for each target j and slot k, computed only if someone needs them all.

    Set ``dense`` to change them. Everything that pools them then starts from it.

    :param rho: (items, dim).
    :param alpha: (pools, width, dim), already multiplied by the context values. Or else (items, dim), with those
        ``values`` given as (pools, width).
    :param pooling: the power of the number selected that divides their sum, or a ``Pooling``.
    """

    def __init__(
        self, batch: Batch, rho: Tensor, alpha: Tensor, pooling: float | Pooling, values: Tensor | None = None
    ) -> None:
        self._batch, self._rho, self._alpha, self.pooling, self._values = batch, rho, alpha, pooling, values

    @classmethod
    def of(cls, batch: Batch, dense: Tensor, pooling: float | Pooling = 1.0) -> Scores:
        """Any (targets, width) scores."""
        scores = cls(batch, dense, dense, pooling)
        scores.dense = dense
        return scores

    @property
    def linear(self) -> bool:
        """Whether a selection's pooled score is still an inner product with a sum of vectors, as shortcuts need."""
        return type(self) is Scores and "dense" not in vars(self) and not isinstance(self.pooling, Pooling)

    @cached_property
    def contexts(self) -> Tensor:
        """(pools, width, dim): each slot's ``alpha``, times its value."""
        if self._values is None:
            return self._alpha
        return self._batch.lookup(self._alpha, self._batch.pool_items) * self._values[..., None]

    @cached_property
    def dense(self) -> Tensor:
        """(targets, width). Slots outside ``batch.mask`` mean nothing."""
        batch = self._batch
        return batch.dot(batch.lookup(self._rho, batch.item), self.contexts)

    def pool(self, selection: Tensor | SharedSelections) -> Tensor:
        """(..., targets): ``sum_k b_k s_k / B ** pooling`` for a selection (..., targets, width)."""
        if isinstance(selection, SharedSelections):
            assert not isinstance(self.pooling, Pooling)
            return selection.pool(self._batch.lookup(self._rho, self._batch.item), self.contexts, self.pooling)
        selection, provenance = untrack(selection)
        scores = self.dense
        if isinstance(self.pooling, Pooling):
            selection = selection.to(scores.dtype).expand(*selection.shape[:-2], *scores.shape)
            return track_provenance(self.pooling(scores, selection, self._batch), provenance)
        total, size = torch.einsum("...tw,tw->...t", selection.to(scores.dtype), scores), selection.sum(-1)
        return track_provenance(total / (size if self.pooling == 1 else size**self.pooling), provenance)

    def whole(self) -> Tensor:
        """(targets,), or a grid's (pools, n): ``pool`` with every context item selected."""
        batch = self._batch
        if isinstance(self.pooling, Pooling) or not self.linear or self._values is None:
            # An empty context pools to zero. Its first slot stands in, so that no pooling divides by zero.
            empty = batch.context_size == 0
            selection = masked(torch.ones_like(self.dense), batch.mask)
            selection[:, 0] += empty
            return masked(self.pool(selection), ~empty)
        cells, starts = batch.filled
        items, values = batch.pool_items.reshape(-1)[cells], self._values.reshape(-1)[cells]
        sums = embedding_bag(
            items, self._alpha, starts, mode="sum", sparse=batch.touched is not None, per_sample_weights=values
        )
        share = batch.context_size.clamp(min=1) ** -self.pooling
        if batch.is_grid:
            return (sums * share) @ batch.lookup(self._rho, batch.item[0]).T
        slot = batch.pool, batch.left_out.clamp(min=0)
        own = batch.lookup(self._alpha, batch.pool_items[slot]) * (self._values[slot] * (batch.left_out >= 0))[:, None]
        return ((sums.index_select(0, batch.pool) - own) * batch.lookup(self._rho, batch.item)).sum(-1) * share
