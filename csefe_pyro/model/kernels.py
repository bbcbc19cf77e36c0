"""Fused CPU loops for the scores and their pooling. ``Scores`` holds their plain twins."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.distributions.simd import LANES, add, array, kernel, load, splat, store, total

# Products with this many context items run together, to share the target's vector.
_BLOCK = 4


@kernel("void(f4[:, ::1], i8[::1], f4[:, :, ::1], i8[::1], f4[:, ::1])")
def _scores(rho: np.ndarray, item: np.ndarray, alpha: np.ndarray, pool: np.ndarray, out: np.ndarray) -> None:
    width, dim = alpha.shape[1:]
    last = width - 1
    for i in range(len(out)):
        start = pool[i] * width
        for k in range(0, width, _BLOCK):
            k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            a = b = c = d = splat(0)
            for at in range(0, dim, LANES):
                vector = load(rho, item[i] * dim + at)
                a = a + vector * load(alpha, (start + k) * dim + at)
                b = b + vector * load(alpha, (start + k1) * dim + at)
                c = c + vector * load(alpha, (start + k2) * dim + at)
                d = d + vector * load(alpha, (start + k3) * dim + at)
            out[i, k], out[i, k1], out[i, k2], out[i, k3] = total(a), total(b), total(c), total(d)


@kernel("void(f4[:, ::1], i8[::1], f4[:, :, ::1], i8[::1], f4[:, ::1], f4[:, ::1], f4[:, :, ::1])")
def _scores_gradient(
    rho: np.ndarray,
    item: np.ndarray,
    alpha: np.ndarray,
    pool: np.ndarray,
    grad: np.ndarray,
    d_rho: np.ndarray,
    d_alpha: np.ndarray,
) -> None:
    width, dim = alpha.shape[1:]
    used = np.empty(width, np.int64)
    for i in range(len(grad)):
        # A slot that no particle selected has no gradient.
        count = 0
        for k in range(width):
            used[count] = k
            count += grad[i, k] != 0
        for at in range(0, dim, LANES):
            vector, sums = load(rho, item[i] * dim + at), load(d_rho, item[i] * dim + at)
            for nth in range(count):
                upstream, cell = splat(grad[i, used[nth]]), (pool[i] * width + used[nth]) * dim + at
                sums = sums + upstream * load(alpha, cell)
                add(d_alpha, cell, upstream * vector)
            store(d_rho, item[i] * dim + at, sums)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        _, item, alpha, _ = inputs
        out = alpha.new_empty(len(item), alpha.shape[1])
        _scores(*map(array, inputs), out.numpy())
        ctx.save_for_backward(*inputs)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rho, _, alpha, _ = ctx.saved_tensors
        d_rho, d_alpha = rho.new_zeros(rho.shape), alpha.new_zeros(alpha.shape)
        _scores_gradient(*map(array, (*ctx.saved_tensors, grad, d_rho, d_alpha)))
        return d_rho, None, d_alpha, None


def scores(rho: Tensor, item: Tensor, alpha: Tensor, pool: Tensor) -> Tensor:
    """(targets, width): ``<rho[item], alpha[pool]>``, for ``rho`` (n, dim) and ``alpha`` (pools, width, dim)."""
    padding = 0, -rho.shape[1] % LANES
    return _Scores.apply(pad(rho, padding), item, pad(alpha, padding), pool)


@kernel("void(f4[:, :, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1])")
def _selected(selection: np.ndarray, scores: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    draws, n, width = selection.shape
    for draw in range(draws):
        for i in range(n):
            score, size = np.float32(0), np.float32(0)
            for k in range(width):
                score += selection[draw, i, k] * scores[i, k]
                size += selection[draw, i, k]
            sums[draw, i], sizes[draw, i] = score, size


@kernel("void(f4[:, :, ::1], f4[:, ::1], f4[:, ::1])")
def _selected_gradient(selection: np.ndarray, grad: np.ndarray, out: np.ndarray) -> None:
    draws, n, width = selection.shape
    for draw in range(draws):
        for i in range(n):
            upstream = grad[draw, i]
            for k in range(width):
                out[i, k] += upstream * selection[draw, i, k]


class _Selected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, selection: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        sums, sizes = scores.new_empty(selection.shape[:2]), scores.new_empty(selection.shape[:2])
        _selected(array(selection), array(scores), sums.numpy(), sizes.numpy())
        ctx.save_for_backward(selection)
        ctx.mark_non_differentiable(sizes)
        return sums, sizes

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[None, Tensor]:
        (selection,) = ctx.saved_tensors
        out = grad.new_zeros(selection.shape[1:])
        _selected_gradient(array(selection), array(grad), out.numpy())
        return None, out


def selected(selection: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The sum and the number of the selected (targets, width) scores, for selections (..., targets, width)."""
    sums, sizes = _Selected.apply(selection.reshape(-1, *scores.shape), scores)
    return sums.view(selection.shape[:-1]), sizes.view(selection.shape[:-1])
