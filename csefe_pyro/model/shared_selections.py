"""Selections that all the targets of a line share, for priors that treat context items alike."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from csefe_pyro.batching.layout import Layout

# Draws read one permutation from this many evenly spaced starts, which evens out how often each
# item is selected, and saves sorting.
_TURNS = 8


class SharedSelections:
    """``draws`` selections for every target, at a cost linear in the line's length.

    A draw is a random order of the line and a size B. A target selects the first B items, passing
    over its own slot, with B from the law for its own context size. Each target's draw then has the
    prior's distribution exactly, if the prior is exchangeable.

    :param size_log_prob: (lines, 2, width): the law of B for targets that leave no slot out, and one.
    """

    def __init__(self, layout: Layout, size_log_prob: Tensor, draws: int) -> None:
        self._layout, self._size_log_prob, self._draws = layout, size_log_prob, draws
        width, device, lengths = layout.width, layout.device, layout.lengths
        self._line, _, self._left_out = layout.targets()
        # Lines from one row take the same random numbers, so that their noise leaves their differences.
        rows, source = (layout.row, slice(None)) if layout.bounds else layout.row.unique(return_inverse=True)
        with torch.no_grad():
            cumulative = size_log_prob.exp().cumsum(-1)
            strata = torch.randperm(draws, device=device) + torch.rand(len(rows), 1, draws, device=device)[source]
            level = (1 - strata / draws).clamp(min=1e-7) * cumulative[..., -1:]
            sizes = torch.searchsorted(cumulative, level) + 1
            most = torch.stack([lengths, lengths - 1], 1).clamp(min=1)
            self._sizes = torch.minimum(sizes, most[..., None])

        padding = (layout.padded[1] == 0)[:, None]
        orders = (torch.rand(len(rows), -(-draws // _TURNS), width, device=device)[source] + 2 * padding).argsort(-1)
        n = lengths[:, None, None, None]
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
        return weights.index_select(0, 2 * self._line + (self._left_out >= 0)).T

    def pool(self, rho: Tensor, contexts: Callable[[Tensor, Tensor], Tensor], exponent: float) -> Tensor:
        """(draws, targets): the selected scores' sum over ``B ** exponent``.

        ``rho`` is (targets, dim). ``contexts`` gives the vectors of any context items, from their items and values.
        """
        by_line, places, alpha = self._layout.by_line, self._places, contexts(*self._layout.padded)
        sizes = self._sizes[..., None].to(alpha.dtype)
        shares = sizes**-exponent
        rho = by_line.table(rho)
        # The places are whole numbers, so a clamp compares them, and makes floats with no pass over booleans.
        pooled = rho.bmm((sizes[:, 0] - places).clamp_(0, 1).mul_(shares[:, 0]).bmm(alpha).mT)
        if by_line.leaving_out:
            # A target that is among the first B gives its place to the next item in the order.
            slots = by_line.table(self._left_out)[:, : by_line.leaving_out, None]
            front, slot = rho[:, : by_line.leaving_out], slots.clamp(min=0)
            ahead = sizes[:, 1] - places
            first, following = ahead.clamp(0, 1), (1 - ahead.abs_()).clamp_(min=0)
            own = (front * alpha.gather(1, slot.expand_as(front))).sum(-1, keepdim=True)
            displaced = first.mT.gather(1, slot.expand(-1, -1, self._draws))
            total = front.bmm(first.bmm(alpha).mT).addcmul(displaced, front.bmm(following.bmm(alpha).mT) - own)
            head, tail = pooled.split([front.shape[1], by_line.depth - front.shape[1]], 1)
            pooled = torch.cat([torch.where(slots >= 0, total * shares[:, 1].mT, head), tail], 1)
        return by_line.flat(pooled).T
