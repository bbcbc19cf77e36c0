"""The themes of listed targets, as fused CPU loops. ``Themes.plain`` is their twin.

Each target has themes of its own, because it leaves itself out of its row. The loops never store them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.simd import array, kernel

# Each pool's sum of evidence, then the evidence, the effects and the thresholds.
_TABLES = "Tuple((f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1]))"
# For each target: its pool, its item, the item that it leaves out or else -1, and its context's share.
_TARGETS = "Tuple((i8[::1], i8[::1], i8[::1], f4[::1]))"


@kernel(f"void({_TABLES}, {_TARGETS}, f4[::1])")
def _forward(tables: Any, targets: Any, out: np.ndarray) -> None:
    sums, evidence, effect, threshold = tables
    for i in range(len(out)):
        pool, item, left, share = targets[0][i], targets[1][i], targets[2][i], targets[3][i]
        total, leaves, left = np.float32(0), np.float32(left >= 0), max(left, 0)
        for k in range(len(threshold)):
            level = (sums[pool, k] - leaves * evidence[left, k]) * share + threshold[k]
            total += (level if level > 0 else np.float32(0)) * effect[item, k]
        out[i] = total


@kernel(f"void({_TABLES}, {_TARGETS}, f4[::1], {_TABLES})")
def _backward(tables: Any, targets: Any, grad: np.ndarray, into: Any) -> None:
    sums, evidence, effect, threshold = tables
    d_sums, d_evidence, d_effect, d_threshold = into
    slope = np.empty_like(threshold)
    for i in range(len(grad)):
        pool, item, left, share = targets[0][i], targets[1][i], targets[2][i], targets[3][i]
        upstream, leaves, left = grad[i], np.float32(left >= 0), max(left, 0)
        for k in range(len(threshold)):
            level = (sums[pool, k] - leaves * evidence[left, k]) * share + threshold[k]
            active = upstream * np.float32(level > 0)
            slope[k] = active * effect[item, k]
            d_effect[item, k] += active * level
        for k in range(len(threshold)):
            d_threshold[k] += slope[k]
            d_sums[pool, k] += slope[k] * share
            d_evidence[left, k] -= slope[k] * share * leaves


class _Themes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: tuple[np.ndarray, ...], *tables: Tensor) -> Tensor:
        ctx.targets = targets
        ctx.save_for_backward(*tables)
        out = tables[0].new_empty(len(targets[0]))
        _forward(tuple(map(array, tables)), targets, out.numpy())
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        into = [table.new_zeros(table.shape) for table in ctx.saved_tensors]
        _backward(tuple(map(array, ctx.saved_tensors)), ctx.targets, array(grad), tuple(map(array, into)))
        return None, *into


def themes(batch: Batch, share: Tensor, *tables: Tensor) -> Tensor:
    """(targets,), from each target's ``share`` and the four tables above."""
    left = torch.where(batch.left_out >= 0, batch.pool_items[batch.pool, batch.left_out], -1)
    return _Themes.apply(tuple(map(array, (batch.pool, batch.item, left, share))), *tables)
