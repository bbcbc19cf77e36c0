"""What the fused CPU loops are made of: Numba's settings, and a type for sixteen floats in registers.

Numba does not vectorize loops as short as a hidden layer. LLVM turns the operations on lanes into whatever
vector instructions the processor has. Offsets are into the flattened array, and are not checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model
from torch import Tensor

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("contract", "nsz")
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic
inline: Callable[[Any], Any] = numba.njit(inline="always")
# Everything that lets sums vectorize, but not the promise that there are no infinities.
_FAST = {"reassoc", "contract", "nsz", "arcp"}


def kernel(signature: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compiles a loop at import, and keeps the result on disk."""
    options: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": _FAST, "error_model": "numpy"}

    def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(signature, **options)(loop)
        except Exception:
            # A damaged cache is a damaged pickle, which can raise anything. This empties it.
            numba.njit(**options)(loop).recompile()
            return numba.njit(signature, **options)(loop)

    return compiled


def array(tensor: Tensor) -> np.ndarray:
    """A contiguous array for a loop to read."""
    return tensor.detach().contiguous().numpy()


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), picks))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), args[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(types.float32), emit


@intrinsic
def gate(_: Any, value: Any, by: Any) -> Any:
    """``value`` in the lanes where ``by`` is positive, and zero elsewhere. ``gate(x, x)`` is the ReLU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(_VECTOR, None)
        return builder.select(builder.fcmp_ordered(">", args[1], zero), args[0], zero)

    return _lanes(_lanes, _lanes), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for distance in (8, 4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [lane ^ distance for lane in range(LANES)]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_lanes), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=_FLAGS)

        return _lanes(_lanes, _lanes), emit

    @overload(operation, strict=False)
    def implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


for _operation, _instruction in [(operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")]:
    _define(_operation, _instruction)


@inline
def add(array: np.ndarray, offset: int, value: Any) -> None:
    """``store``, on top of what is there."""
    store(array, offset, load(array, offset) + value)
