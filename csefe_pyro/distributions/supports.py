"""Which selections a prior or a guide gives mass, as a torch constraint; and supports in words, for messages."""

from __future__ import annotations

import math

from torch import Tensor
from torch.distributions import constraints


class Subsets(constraints.Constraint):
    """Selections of ``fewest`` to ``most`` items. A context with fewer than ``fewest`` is selected whole.

    >>> Subsets(2, 2).check(torch.tensor([[1.0, 1.0, 0.0], [1.0, 0.0, 0.0]]), torch.ones(2, 3, dtype=bool))
    tensor([ True, False])
    """

    is_discrete = True
    event_dim = 1

    def __init__(self, fewest: float = 1, most: float = math.inf) -> None:
        self.fewest, self.most = fewest, most

    def check(self, value: Tensor, context: Tensor | None = None) -> Tensor:
        """Which (..., width) selections are among these, within a boolean ``context`` that is all slots by default."""
        inside = value.new_ones(value.shape[-1]) if context is None else context.to(value.dtype)
        size, bits = value.sum(-1), ((value == 0) | ((value == 1) & (inside == 1))).all(-1)
        return bits & (size >= inside.sum(-1).clamp(max=self.fewest)) & (size <= self.most)

    def __repr__(self) -> str:
        if self.most < math.inf:
            sizes = f"{self.most:g}" if self.fewest == self.most else f"{self.fewest:g} to {self.most:g}"
            return f"subsets of size {sizes}"
        named = {1: "any non-empty subset", math.inf: "the whole context"}
        return named.get(self.fewest, f"subsets of size {self.fewest:g} or more")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subsets) and (self.fewest, self.most) == (other.fewest, other.most)

    def __hash__(self) -> int:
        return hash((self.fewest, self.most))


NON_EMPTY = Subsets()
WHOLE_CONTEXT = Subsets(fewest=math.inf)


def in_words(support: constraints.Constraint | None) -> str:
    """The non-zero values that a likelihood's support holds."""
    if support is None:
        return "the values in its distribution's support"
    highest = getattr(support, "upper_bound", None)
    if not support.is_discrete:
        return "positive numbers" if highest is None else f"positive numbers up to {highest:g}"
    return "whole numbers" if highest is None else "ones" if highest == 1 else f"whole numbers up to {highest:g}"
