"""Fused CPU loops for ``ConstrainedBernoulli``. Each has a plain twin there, which other devices use."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.distributions.simd import array, kernel


@kernel("f8(u8, i8)")
def _uniform(seed: np.uint64, position: int) -> float:
    """The SplitMix64 stream at a position, on (0, 1). Having no state, it vectorizes."""
    z = seed + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64(z >> np.uint64(12))) + 0.5) * 2.0**-52


@kernel("void(f4[:, ::1], u8, f4[:, :, ::1])")
def _sample(probs: np.ndarray, seed: np.uint64, out: np.ndarray) -> None:
    draws, n, width = out.shape
    flat_probs, flat_out = probs.reshape(n * width), out.reshape(draws, n * width)
    for draw in range(draws):
        for cell in range(n * width):
            flat_out[draw, cell] = _uniform(seed, draw * n * width + cell) < flat_probs[cell]
    any_yet = np.empty(width)
    for i in range(n):
        total = 0.0
        for k in range(width):
            total += (1.0 - total) * probs[i, k]
            any_yet[k] = total
        for draw in range(draws):
            level = total * _uniform(seed, (draws * width + draw) * n + i)
            first = 0
            while any_yet[first] < level:
                out[draw, i, first] = 0.0
                first += 1
            out[draw, i, first] = 1.0


def sample_nonempty(probs: Tensor, draws: int) -> Tensor:
    """(draws, n, width) selections from (n, width) probabilities. Torch's generator gives the seed."""
    out = torch.empty(draws, *probs.shape, dtype=torch.float32)
    _sample(array(probs), np.uint64(int(torch.randint(2**62, ()))), out.numpy())
    return out


@kernel("void(f4[:, ::1], f4[:, ::1], b1[:, ::1], f4[:, :, ::1], f4[:, ::1], f4[::1])")
def _log_prob(
    logits: np.ndarray,
    ties: np.ndarray,
    context: np.ndarray,
    value: np.ndarray,
    out: np.ndarray,
    empty: np.ndarray,
) -> None:
    """``ties`` is softplus(-|logits|). Also gives, in ``empty``, minus the log mass of no free bit being on."""
    draws, n, width = value.shape
    shared = logits.shape[1] == 1
    zero, one = np.float32(0), np.float32(1)
    for i in range(n):
        unlikely, rise, size = zero, zero, zero
        if shared:
            for k in range(width):
                size += context[i, k]
            unlikely, rise = size * ties[i, 0], size * max(logits[i, 0], zero)
        else:
            for k in range(width):
                unlikely += ties[i, k] * context[i, k]
                rise += max(logits[i, k], zero)
        empty[i] = unlikely + rise
        offset = -unlikely - np.log(-np.expm1(-empty[i]))
        for draw in range(draws):
            chosen, inside, flips = zero, zero, zero
            if shared:
                for k in range(width):
                    chosen += value[draw, i, k]
                    inside += value[draw, i, k] * context[i, k]
                flips = (chosen - (size if logits[i, 0] > 0 else zero)) * logits[i, 0]
            else:
                for k in range(width):
                    chosen += value[draw, i, k]
                    inside += value[draw, i, k] * context[i, k]
                    flips += (value[draw, i, k] - (one if logits[i, k] > 0 else zero)) * logits[i, k]
            out[draw, i] = flips + offset if chosen == inside and chosen > 0 else -np.inf


@kernel("void(f4[:, ::1], b1[:, ::1], f4[:, :, ::1], f4[::1], f4[:, ::1], f4[:, ::1])")
def _log_prob_gradient(
    probs: np.ndarray,
    context: np.ndarray,
    value: np.ndarray,
    nonempty: np.ndarray,
    grad: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient of the log probability in a logit is the bit less its mean."""
    draws, n, width = value.shape
    for i in range(n):
        weight = np.float32(0)
        for draw in range(draws):
            weight += grad[draw, i]
        weight /= nonempty[i]
        if probs.shape[1] == 1:
            total, size = np.float32(0), np.float32(0)
            for k in range(width):
                size += context[i, k]
            for draw in range(draws):
                for k in range(width):
                    total += grad[draw, i] * value[draw, i, k]
            out[i, 0] = total - weight * probs[i, 0] * size
        else:
            for k in range(width):
                out[i, k] = -weight * probs[i, k] * context[i, k]
            for draw in range(draws):
                for k in range(width):
                    out[i, k] += grad[draw, i] * value[draw, i, k]


class _NonEmptyLogProb(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, context: Tensor, value: Tensor) -> Tensor:
        out, empty = value.new_empty(value.shape[:2]), value.new_empty(len(logits))
        ties = logits.abs().neg_().exp_().log1p_()
        _log_prob(array(logits), array(ties), array(context), array(value), out.numpy(), empty.numpy())
        ctx.save_for_backward(logits, context, value, empty)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        logits, context, value, empty = ctx.saved_tensors
        out = logits.new_empty(logits.shape)
        inputs = logits.sigmoid(), context, value, -(-empty).expm1(), grad
        _log_prob_gradient(*map(array, inputs), out.numpy())
        return out, None, None


def nonempty_log_prob(logits: Tensor, context: Tensor, value: Tensor) -> Tensor:
    """(..., n) log probabilities of (..., n, width) selections.

    ``logits`` is (n, 1), or (n, width) with zeros on padding.
    """
    return _NonEmptyLogProb.apply(logits, context, value.reshape(-1, *context.shape)).view(value.shape[:-1])
