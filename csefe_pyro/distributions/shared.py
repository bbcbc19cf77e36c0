"""Selections that all the targets of a pool share, for priors that treat context items alike."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch

# Draws read one permutation from this many evenly spaced starts, which evens out how often each
# item is selected, and saves sorting.
_TURNS = 8


class SharedSelections:
    """``draws`` selections for every target, at a cost linear in the pool's size.

    A draw is a random order of the pool and a size B. A target selects the first B items, passing
    over its own slot, with B from the law for its own context size. Each target's draw then has the
    prior's distribution exactly, if the prior is exchangeable.

    :param size_log_prob: (pools, 2, width): the law of B for targets that leave no slot out, and one.
    """

    def __init__(self, batch: Batch, size_log_prob: Tensor, draws: int) -> None:
        self._batch, self._size_log_prob, self._draws = batch, size_log_prob, draws
        pools, width, device = len(batch.pool_items), batch.width, batch.item.device
        with torch.no_grad():
            cumulative = size_log_prob.exp().cumsum(-1)
            strata = torch.randperm(draws, device=device) + torch.rand(pools, 1, draws, device=device)
            level = (1 - strata / draws).clamp(min=1e-7) * cumulative[..., -1:]
            sizes = torch.searchsorted(cumulative, level) + 1
            most = torch.stack([batch.pool_size, batch.pool_size - 1], 1).clamp(min=1)
            self._sizes = torch.minimum(sizes, most[..., None])

        padding = (batch.pool_values == 0)[:, None]
        orders = (torch.rand(pools, -(-draws // _TURNS), width, device=device) + 2 * padding).argsort(-1)
        n = batch.pool_size[:, None, None, None]
        starts = torch.arange(_TURNS, device=device)[:, None] * n // _TURNS
        turned, n = orders[:, :, None].float() + starts.float(), n.float()
        places = turned.addcmul_((turned - (n - 1)).clamp_(0, 1), n, value=-1).flatten(1, 2)[:, :draws]
        self._places = places.masked_fill(padding, width + 1)

    def log_weight(self) -> Tensor | float:
        """(draws, targets): equal weights that sum to one, whose gradient is that of the prior."""
        if not self._size_log_prob.requires_grad:
            return -math.log(self._draws)
        log_prob = self._size_log_prob.gather(-1, self._sizes - 1)
        weights = (log_prob - log_prob.detach()).log_softmax(-1).flatten(0, 1)
        return weights.index_select(0, 2 * self._batch.pool + (self._batch.left_out >= 0)).T

    def pool(self, rho: Tensor, alpha: Tensor, exponent: float) -> Tensor:
        """(draws, targets): the selected scores' sum over ``B ** exponent``.

        ``rho`` is (targets, dim), and ``alpha`` is (pools, width, dim).
        """
        batch, places = self._batch, self._places
        sizes = self._sizes[..., None].to(alpha.dtype)
        shares = sizes**-exponent
        rho = batch.to_grid(rho)
        # The places are whole numbers, so a clamp compares them, and makes floats with no pass over booleans.
        pooled = rho.bmm((sizes[:, 0] - places).clamp_(0, 1).mul_(shares[:, 0]).bmm(alpha).mT)
        if batch.leading:
            # A target that is among the first B gives its place to the next item in the order.
            slots = batch.to_grid(batch.left_out)[:, : batch.leading, None]
            front, slot = rho[:, : batch.leading], slots.clamp(min=0)
            ahead = sizes[:, 1] - places
            first, following = ahead.clamp(0, 1), (1 - ahead.abs_()).clamp_(min=0)
            own = (front * alpha.gather(1, slot.expand_as(front))).sum(-1, keepdim=True)
            displaced = first.mT.gather(1, slot.expand(-1, -1, self._draws))
            total = front.bmm(first.bmm(alpha).mT).addcmul(displaced, front.bmm(following.bmm(alpha).mT) - own)
            head, tail = pooled.split([front.shape[1], batch.depth - front.shape[1]], 1)
            pooled = torch.cat([torch.where(slots >= 0, total * shares[:, 1].mT, head), tail], 1)
        return batch.from_grid(pooled).T
