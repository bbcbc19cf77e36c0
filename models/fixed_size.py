"""A prior that picks ``size`` context items, all alike, or the whole context if it has no more."""

import torch
from torch import Tensor

import csefe_pyro as cs


class UniformSubsets(cs.SubsetDistribution):
    def __init__(self, size: int, context: Tensor) -> None:
        self.size = context.sum(-1).clamp(max=size)
        super().__init__(context)

    def draw(self, shape: torch.Size) -> Tensor:
        keys = torch.rand(shape, device=self.context.device).masked_fill(~self.context, 2)
        return (keys.argsort(-1).argsort(-1) < self.size[:, None]).to(keys.dtype)

    def log_mass(self, value: Tensor) -> Tensor:
        rest = self.context.sum(-1) - self.size
        log_ways = (self.size + rest + 1).lgamma() - (self.size + 1).lgamma() - (rest + 1).lgamma()
        return torch.where(value.sum(-1) == self.size, -log_ways, -torch.inf)


class FixedSizePrior(cs.Prior):
    def __init__(self, size: int = 2) -> None:
        super().__init__()
        self.size, self.support = size, cs.Subsets(size, size)

    def forward(self, batch: cs.Contexts) -> cs.SubsetDistribution:
        return UniformSubsets(self.size, batch.mask)
