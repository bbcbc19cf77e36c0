"""The scores of a batch, and how a selection pools them."""

from __future__ import annotations

from functools import cached_property, partial

import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor

from csefe_pyro.batching.contexts import Contexts, Weight
from csefe_pyro.distributions.base import masked, untrack
from csefe_pyro.model.parts import Part
from csefe_pyro.model.shared_selections import SharedSelections


class Scorer(Part):
    """Scores each context item for each target, in place of the inner product. Write ``forward``."""

    def forward(self, batch: Contexts, rho: Tensor, alpha: Tensor) -> Tensor:
        """(targets, width), from the targets' (targets, dim) ``rho`` and the pools' (pools, width, dim) ``alpha``.

        ``alpha`` is already multiplied by the context values, and ``batch.dot(rho, alpha)`` is the paper's score.
        """
        raise NotImplementedError


class Pooling(Part):
    """Turns the selected scores into one number, in place of their sum over a power of their count.

    Write ``forward``.
    """

    def forward(self, scores: Tensor, selection: Tensor, batch: Contexts) -> Tensor:
        """(..., targets), from (targets, width) scores and a (..., targets, width) selection of zeros and ones."""
        raise NotImplementedError


class Scores:
    """``weight(x_k) * <rho_j, alpha_k>`` for each target j and slot k, computed only if someone needs them all.

    Set ``dense`` to change them. Everything that pools them then starts from it.

    :param rho: (items, dim), as is ``alpha``.
    :param pooling: the power of the number selected that divides their sum, or a ``Pooling``.
    """

    def __init__(
        self, batch: Contexts, rho: Tensor, alpha: Tensor, pooling: float | Pooling, weight: Weight = None
    ) -> None:
        self._batch, self._alpha, self.pooling, self._weight = batch, alpha, pooling, weight
        self._rho, self._of_targets = rho, partial(batch.lookup, rho)

    @classmethod
    def of(cls, batch: Contexts, dense: Tensor, pooling: float | Pooling = 1.0) -> Scores:
        """Any (targets, width) scores."""
        scores = cls(batch, dense, dense, pooling)
        scores.dense = dense
        return scores

    @property
    def dim(self) -> int:
        """The length of the vectors."""
        return self._rho.shape[1]

    @property
    def linear(self) -> bool:
        """Whether a selection's pooled score is still an inner product with a sum of vectors, as shortcuts need."""
        return type(self) is Scores and "dense" not in vars(self) and not isinstance(self.pooling, Pooling)

    def of_contexts(self, items: Tensor, values: Tensor) -> Tensor:
        """(..., dim): the ``alpha`` of any context items, times the weights of their values."""
        vectors = self._batch.lookup(self._alpha, items)
        return vectors if self._weight is None else vectors * self._weight(values)[..., None]

    def of_pools(self) -> Tensor:
        """(pools, width, dim): the vectors that the targets' are multiplied with."""
        return self.of_contexts(self._batch.pool_items, self._batch.pool_values)

    @cached_property
    def dense(self) -> Tensor:
        """(targets, width). Slots outside ``batch.mask`` mean nothing."""
        return self._batch.pair_products(self._of_targets, partial(self._batch.lookup, self._alpha), self._weight)

    def pool(self, selection: Tensor | SharedSelections) -> Tensor:
        """(..., targets): ``sum_k b_k s_k / B ** pooling`` for a selection (..., targets, width)."""
        if isinstance(selection, SharedSelections):
            assert not isinstance(self.pooling, Pooling)
            return selection.pool(self._batch.of_items(self._of_targets), self.of_contexts, self.pooling)
        selection, provenance = untrack(selection)
        scores = self.dense
        if isinstance(self.pooling, Pooling):
            selection = selection.to(scores.dtype).expand(*selection.shape[:-2], *scores.shape)
            return track_provenance(self.pooling(scores, selection, self._batch), provenance)
        total, size = torch.einsum("...tw,tw->...t", selection.to(scores.dtype), scores), selection.sum(-1)
        return track_provenance(total / (size if self.pooling == 1 else size**self.pooling), provenance)

    def whole(self, gain: Tensor | float = 1.0) -> Tensor:
        """(targets,): ``pool`` with every context item selected, times any (pools,) gain. An empty one gives zero."""
        batch = self._batch
        if batch.empty:
            return self._rho.new_zeros(()).expand(len(batch))
        if self.linear and not isinstance(self.pooling, Pooling):
            share = gain * batch.pool_size.clamp(min=1) ** -self.pooling
            return batch.inner(self._rho, batch.context_sum(self._alpha, self._weight) * share[:, None])
        # The first slot of an empty context stands in, so that no pooling divides by zero.
        empty, selection = batch.context_size == 0, masked(torch.ones_like(self.dense), batch.mask)
        selection[:, 0] += empty
        return masked(self.pool(selection), ~empty) * (batch.spread(gain) if isinstance(gain, Tensor) else gain)
