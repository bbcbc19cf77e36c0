"""The scores of a batch, and how a selection pools them."""

from __future__ import annotations

from functools import cached_property

import torch
from pyro.ops.provenance import track_provenance
from torch import Tensor

from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.base import untrack
from csefe_pyro.distributions.lanes import serves
from csefe_pyro.distributions.shared import SharedSelections
from csefe_pyro.model import kernels


class Scores:
    """``x_k * <rho_j, alpha_k>`` for each target j and slot k, computed only if someone needs them all.

    :param rho: (items, dim).
    :param alpha: (pools, width, dim), already multiplied by the context values.
    """

    def __init__(self, batch: Batch, rho: Tensor, alpha: Tensor, pooling: float) -> None:
        self._batch, self._rho, self._alpha, self._pooling = batch, rho, alpha, pooling

    @cached_property
    def dense(self) -> Tensor:
        """(targets, width). Slots outside ``batch.mask`` mean nothing."""
        batch, rho, item = self._batch, self._rho, self._batch.item
        if not serves(rho, self._alpha):
            return batch.dot(batch.lookup(rho, item), self._alpha)
        if batch.touched is not None or len(rho) > len(batch):
            rho, item = batch.lookup(rho, item), torch.arange(len(batch))
        elif not 0 <= int(item.min()) <= int(item.max()) < len(rho):
            raise IndexError("The batch has items that the model lacks. Use data.align(model.items)[0].")
        return kernels.scores(rho, item, self._alpha, batch.pool)

    def pool(self, selection: Tensor | SharedSelections) -> Tensor:
        """(..., targets): ``sum_k b_k s_k / B ** pooling`` for a selection (..., targets, width)."""
        if isinstance(selection, SharedSelections):
            return selection.pool(self._batch.lookup(self._rho, self._batch.item), self._alpha, self._pooling)
        selection, provenance = untrack(selection)
        if serves(selection, self.dense) and selection.shape[-2:] == self.dense.shape and not selection.requires_grad:
            total, size = kernels.selected(selection, self.dense)
        else:
            total, size = (selection * self.dense).sum(-1), selection.sum(-1)
        return track_provenance(total / (size if self._pooling == 1 else size**self._pooling), provenance)
