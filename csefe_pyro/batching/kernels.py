"""Fused CPU loops for sums over contexts. Their callers hold the plain twins."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from csefe_pyro.distributions.simd import array, kernel

# Each line's sum, the table that was summed, the targets' vectors, and the thresholds.
_TABLES = "Tuple((f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[::1]))"
# For each target: its line, its item, the item that it leaves out, that one's weight or 0, and its context's share.
_TARGETS = "Tuple((i8[::1], i8[::1], i8[::1], f4[::1], f4[::1]))"


@kernel(f"void({_TABLES}, {_TARGETS}, f4, f4[::1])")
def _forward(tables: Any, targets: Any, floor: Any, out: np.ndarray) -> None:
    sums, table, vectors, threshold = tables
    for i in range(len(out)):
        line, item, own, weight, share = targets[0][i], targets[1][i], targets[2][i], targets[3][i], targets[4][i]
        total = np.float32(0)
        for k in range(len(threshold)):
            level = (sums[line, k] - weight * table[own, k]) * share + threshold[k]
            total += (level if level > floor else np.float32(0)) * vectors[item, k]
        out[i] = total


@kernel(f"void({_TABLES}, {_TARGETS}, f4, f4[::1], {_TABLES})")
def _backward(tables: Any, targets: Any, floor: Any, grad: np.ndarray, into: Any) -> None:
    sums, table, vectors, threshold = tables
    d_sums, d_table, d_vectors, d_threshold = into
    slope = np.empty_like(threshold)
    for i in range(len(grad)):
        line, item, own, weight, share = targets[0][i], targets[1][i], targets[2][i], targets[3][i], targets[4][i]
        upstream = grad[i]
        for k in range(len(threshold)):
            level = (sums[line, k] - weight * table[own, k]) * share + threshold[k]
            active = upstream * np.float32(level > floor)
            slope[k] = active * vectors[item, k]
            d_vectors[item, k] += active * level
        for k in range(len(threshold)):
            d_threshold[k] += slope[k]
            d_sums[line, k] += slope[k] * share
            d_table[own, k] -= slope[k] * share * weight


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: tuple[np.ndarray, ...], floor: np.float32, *tables: Tensor) -> Tensor:
        ctx.targets, ctx.floor = targets, floor
        ctx.save_for_backward(*tables)
        out = tables[0].new_empty(len(targets[0]))
        _forward(tuple(map(array, tables)), targets, floor, out.numpy())
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        into = [table.new_zeros(table.shape) for table in ctx.saved_tensors]
        _backward(tuple(map(array, ctx.saved_tensors)), ctx.targets, ctx.floor, array(grad), tuple(map(array, into)))
        return None, None, *into


def pooled(
    targets: tuple[np.ndarray, ...], sums: Tensor, table: Tensor, vectors: Tensor, threshold: Tensor | None
) -> Tensor:
    """``Contexts.pooled`` for (listed,) targets, from the arrays above. With no ``threshold``, nothing is cut off.

    Each target has a sum of its own, because it leaves itself out of its line. The loops never store those.
    """
    if threshold is None:
        return _Pooled.apply(targets, np.float32(-1e38), sums, table, vectors, sums.new_zeros(sums.shape[1]))
    return _Pooled.apply(targets, np.float32(0), sums, table, vectors, threshold)


@kernel("void(i8[::1], i8[::1], f4[::1], f4[:, ::1], f4[:, ::1])")
def _scatter(items: np.ndarray, starts: np.ndarray, weights: np.ndarray, grad: np.ndarray, into: np.ndarray) -> None:
    for bag in range(len(starts)):
        for entry in range(starts[bag], starts[bag + 1] if bag + 1 < len(starts) else len(items)):
            item, weight = items[entry], weights[entry]
            for k in range(grad.shape[1]):
                into[item, k] += weight * grad[bag, k]


class BagSums(torch.autograd.Function):
    """``embedding_bag``, whose own gradient sorts the items first and takes several times as long."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, items: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
        ctx.shape, ctx.bags = table.shape, (items, starts, table.new_ones(len(items)) if weights is None else weights)
        return embedding_bag(items, table.detach(), starts, mode="sum", per_sample_weights=weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        into = grad.new_zeros(ctx.shape)
        _scatter(*map(array, ctx.bags), array(grad), into.numpy())
        return into, None, None, None
