"""The large matrix products and exponentials of a step, by the kernels that are fast on every CPU.

Torch's usual ones are MKL's, which takes about 2.5 times as long for a product on AMD's processors, and 6 times for
``exp``.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

# The multiplications in one block. oneDNN compiles a kernel for each new shape, which a smaller one would not repay.
_LARGE = 4_000_000
_LOG2_E = 1 / math.log(2)


def product(first: Tensor, second: Tensor) -> Tensor:
    """``first.bmm(second)``."""
    suits = first.is_cpu and first.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    is_large = math.prod(first.shape[1:]) * second.shape[2] >= _LARGE
    return _Product.apply(first, second) if suits and is_large else first.bmm(second)


def capped_exp_(logs: Tensor, largest: float) -> Tensor:
    """``logs.clamp_(max=largest).exp_()``, with no gradient."""
    return logs.clamp_(max=largest).mul_(_LOG2_E).exp2_()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        ctx.save_for_backward(first, second)
        # The left factor is copied if it lies transposed. To transpose the result may cost less.
        flipped = not first.is_contiguous() and second.shape[2] < first.shape[2]
        left, right = (second.mT, first) if flipped else (first, second.mT)
        right = right if right.mT.is_contiguous() else right.contiguous()
        blocks = [torch.ops.mkldnn._linear_pointwise(*pair, None, "none", [], "") for pair in zip(left, right, strict=True)]
        blocks = [each.T for each in blocks] if flipped else blocks
        return torch.stack(blocks) if flipped or len(blocks) > 1 else blocks[0].unsqueeze_(0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (first, second), (of_first, of_second) = ctx.saved_tensors, ctx.needs_input_grad
        return product(grad, second.mT) if of_first else None, product(grad.mT, first).mT if of_second else None
