"""The binning network with two hidden layers, as fused CPU loops. ``BinningGuide.plain_offsets`` is its twin.

Both hidden layers are padded with zeros to whole ``LANES``. In the shapes below they have ``first`` and
``second`` units:

- ``of_target`` (targets, first): the first layer's terms from the target's own features, and its bias
- ``from_score`` (first,), and ``table`` (entries, first): the histogram's term for one score
- ``middle`` (first + 1, second): the second layer's weights, then its bias
- ``last`` (second,): the output's weights
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.distributions.simd import LANES, add, array, gate, inline, kernel, load, splat, store, total

_NETWORK = "f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[::1]"
_PAIRS = "f4[:, ::1], f4[:, ::1], b1[:, ::1], f4[::1]"
# Pairs go through the second layer this many at a time, to share its weights and hide latency.
_BLOCK = 4


@inline
def _first_layer(i: int, network: Any, pairs: Any, hidden: np.ndarray) -> None:
    """Fills ``hidden`` (width, first) with target i's activations."""
    of_target, from_score, table = network[:3]
    scores, position, mask, size = pairs
    units, share = table.shape[1], np.float32(1) / size[i]
    for unit in range(0, units, LANES):
        shared = load(of_target, i * units + unit)
        for k in range(scores.shape[1]):
            below, weight = np.int64(position[i, k]), share * mask[i, k]
            high = (position[i, k] - np.float32(below)) * weight
            at = below * units + unit
            own = splat(weight - high) * load(table, at) + splat(high) * load(table, at + units)
            shared = shared + own
            store(hidden, k * units + unit, splat(scores[i, k]) * load(from_score, unit) - own)
        for k in range(scores.shape[1]):
            linear = shared + load(hidden, k * units + unit)
            store(hidden, k * units + unit, gate(linear, linear))


@inline
def _second_layer(hidden: np.ndarray, middle: np.ndarray, out: np.ndarray) -> None:
    """Fills ``out`` (width, second) with the activations that follow ``hidden``."""
    inputs, units = hidden.shape[1], middle.shape[1]
    for unit in range(0, units, LANES):
        for k in range(0, len(hidden), _BLOCK):
            a = b = c = d = load(middle, inputs * units + unit)
            for j in range(inputs):
                weights = load(middle, j * units + unit)
                a = a + splat(hidden[k, j]) * weights
                b = b + splat(hidden[k + 1, j]) * weights
                c = c + splat(hidden[k + 2, j]) * weights
                d = d + splat(hidden[k + 3, j]) * weights
            store(out, k * units + unit, gate(a, a))
            store(out, (k + 1) * units + unit, gate(b, b))
            store(out, (k + 2) * units + unit, gate(c, c))
            store(out, (k + 3) * units + unit, gate(d, d))


@inline
def _scratch(width: int, units: int) -> np.ndarray:
    return np.zeros(((width + _BLOCK - 1) // _BLOCK * _BLOCK, units), np.float32)


@kernel(f"void(Tuple(({_NETWORK})), Tuple(({_PAIRS})), f4[:, ::1])")
def _forward(network: Any, pairs: Any, out: np.ndarray) -> None:
    middle, last = network[3:]
    width, units = out.shape[1], len(last)
    first, second = _scratch(width, len(middle) - 1), _scratch(width, units)
    for i in range(len(out)):
        _first_layer(i, network, pairs, first)
        _second_layer(first, middle, second)
        for k in range(width):
            products = splat(0)
            for unit in range(0, units, LANES):
                products = products + load(second, k * units + unit) * load(last, unit)
            out[i, k] = total(products)


@kernel(f"void(Tuple(({_NETWORK})), Tuple(({_PAIRS})), i8[::1], f4[:, ::1], Tuple(({_NETWORK})))")
def _backward(network: Any, pairs: Any, chosen: np.ndarray, grad: np.ndarray, into: Any) -> None:
    """Adds the gradients from the ``chosen`` targets to ``into``. ``grad`` is zero outside the contexts."""
    middle, last = network[3:]
    scores, position, mask, size = pairs
    d_of_target, d_from_score, d_table, d_middle, d_last = into
    width, inputs, units = grad.shape[1], len(middle) - 1, len(last)
    first, second, backward = _scratch(width, inputs), _scratch(width, units), middle[:inputs].T.copy()
    for i in chosen:
        _first_layer(i, network, pairs, first)
        _second_layer(first, middle, second)
        # Each layer's activations are replaced by the gradients of its linear part.
        for unit in range(0, units, LANES):
            for k in range(width):
                active, upstream = load(second, k * units + unit), splat(grad[i, k])
                add(d_last, unit, upstream * active)
                store(second, k * units + unit, gate(upstream * load(last, unit), active))
                add(d_middle, inputs * units + unit, load(second, k * units + unit))
            for j in range(0, inputs, _BLOCK):
                a = b = c = d = splat(0)
                for k in range(width):
                    slope = load(second, k * units + unit)
                    a = a + splat(first[k, j]) * slope
                    b = b + splat(first[k, j + 1]) * slope
                    c = c + splat(first[k, j + 2]) * slope
                    d = d + splat(first[k, j + 3]) * slope
                add(d_middle, j * units + unit, a)
                add(d_middle, (j + 1) * units + unit, b)
                add(d_middle, (j + 2) * units + unit, c)
                add(d_middle, (j + 3) * units + unit, d)
        for unit in range(0, inputs, LANES):
            for k in range(0, width, _BLOCK):
                a = b = c = d = splat(0)
                for j in range(units):
                    weights = load(backward, j * inputs + unit)
                    a = a + splat(second[k, j]) * weights
                    b = b + splat(second[k + 1, j]) * weights
                    c = c + splat(second[k + 2, j]) * weights
                    d = d + splat(second[k + 3, j]) * weights
                at = k * inputs + unit
                store(first, at, gate(a, load(first, at)))
                store(first, at + inputs, gate(b, load(first, at + inputs)))
                store(first, at + 2 * inputs, gate(c, load(first, at + 2 * inputs)))
                store(first, at + 3 * inputs, gate(d, load(first, at + 3 * inputs)))
            shared = by_score = splat(0)
            for k in range(width):
                slope = load(first, k * inputs + unit)
                shared, by_score = shared + slope, by_score + splat(scores[i, k]) * slope
            add(d_from_score, unit, by_score)
            store(d_of_target, i * inputs + unit, shared)
            for k in range(width):
                below, weight = np.int64(position[i, k]), mask[i, k] / size[i]
                high = (position[i, k] - np.float32(below)) * weight
                others = shared - load(first, k * inputs + unit)
                add(d_table, below * inputs + unit, splat(weight - high) * others)
                add(d_table, (below + 1) * inputs + unit, splat(high) * others)


class _Offsets(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: tuple[Tensor, ...], chosen: Tensor, *network: Tensor) -> Tensor:
        out = pairs[0].new_empty(pairs[0].shape)
        ctx.pairs, ctx.chosen = tuple(map(array, pairs)), array(chosen)
        _forward(tuple(map(array, network)), ctx.pairs, out.numpy())
        ctx.save_for_backward(*network)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        network = ctx.saved_tensors
        into = [tensor.new_zeros(tensor.shape) for tensor in network]
        scaled = array(grad * (len(grad) / len(ctx.chosen)))
        _backward(tuple(map(array, network)), ctx.pairs, ctx.chosen, scaled, tuple(map(array, into)))
        return None, None, *into


def offsets(
    pairs: tuple[Tensor, ...],
    chosen: Tensor,
    first: tuple[Tensor, ...],
    middle: Any,
    last: Any,
) -> Tensor:
    """(targets, width) outputs, whose gradient comes from the (n,) ``chosen`` targets, scaled up.

    ``pairs`` holds the scores, their positions in the table and the mask, each (targets, width), and the
    (targets,) context sizes. ``first`` holds ``of_target``, ``from_score`` and ``table``, unpadded.
    """
    more_inputs, more_units = -middle.in_features % LANES, -middle.out_features % LANES
    weights = torch.cat([pad(middle.weight, (0, more_inputs)).T, middle.bias[None]])
    network = [pad(tensor, (0, more_inputs)) for tensor in first]
    network += [pad(weights, (0, more_units)), pad(last.weight[0], (0, more_units))]
    return _Offsets.apply(pairs, chosen, *network) + last.bias
