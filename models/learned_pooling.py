"""A pooling that learns how far the highest score should lead, and how much a larger selection should count."""

import torch
from torch import Tensor, nn

import csefe_pyro as cs


class LearnedPooling(cs.Pooling):
    """The selected scores' mean, weighted by ``exp(focus * score)``, times their number to the power ``growth``.

    Both start at zero, which is the paper's mean. A high ``focus`` gives the maximum, and a ``growth`` of 1 the sum.
    """

    def __init__(self) -> None:
        super().__init__()
        self.focus, self.growth = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def forward(self, scores: Tensor, selection: Tensor, batch: cs.Contexts) -> Tensor:
        weights = selection * (self.focus * scores).clamp(-15, 15).exp()
        return (weights * scores).sum(-1) / weights.sum(-1) * selection.sum(-1) ** self.growth
