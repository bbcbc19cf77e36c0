"""The large products, exponentials and sums of a step, by the fastest of torch's kernels for a CPU.

Its usual ones are MKL's, which on an AMD processor took 2.5 times as long for a product, and 6 times for ``exp``.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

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
        linear = torch.ops.mkldnn._linear_pointwise
        blocks = [linear(*pair, None, "none", [], "") for pair in zip(left, right, strict=True)]
        blocks = [each.T for each in blocks] if flipped else blocks
        return torch.stack(blocks) if flipped or len(blocks) > 1 else blocks[0].unsqueeze_(0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (first, second), (of_first, of_second) = ctx.saved_tensors, ctx.needs_input_grad
        return product(grad, second.mT) if of_first else None, product(grad.mT, first).mT if of_second else None


def bag_sums(table: Tensor, places: Tensor, starts: Tensor, bag: Tensor, weights: Tensor) -> Tensor:
    """(bags, dim): the weighted sums of some lines of a table. The (n,) ``places`` lie bag after bag.

    On a CPU the table's gradient is another such sum, which is faster than ``embedding_bag``'s own.
    """
    if table.is_cpu and table.requires_grad and not weights.requires_grad:
        return _BagSums.apply(table, places, starts, bag, weights)
    return embedding_bag(places, table, starts, mode="sum", per_sample_weights=weights)


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, places: Tensor, starts: Tensor, bag: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(places, bag, weights)
        ctx.lines = len(table)
        return bag_sums(table.detach(), places, starts, bag, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        places, bag, weights = ctx.saved_tensors
        counts = bag.new_zeros(ctx.lines).index_add_(0, places, torch.ones_like(bag))
        order = places.int().argsort(stable=True)
        places, bag, weights = (each.index_select(0, order) for each in (places, bag, weights))
        return bag_sums(grad.contiguous(), bag, counts.cumsum(0) - counts, places, weights), None, None, None, None
