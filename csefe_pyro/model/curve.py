"""Learned functions of how many items a context shows."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.model.parts import Part

KNOTS = 2 ** torch.arange(9)
STRIDE = 3.0
"""Every target of a batch informs a curve's few numbers, so they take steps this many times those of an item's."""
# The precision of the prior on the differences between neighbouring knots.
_SMOOTHNESS = 4.0


class Curve(Part):
    """It is linear in the log of the size between the ``KNOTS``, and level past the last.

    :param shrinkage: the precision of the prior on its change at each knot.
    """

    bears_on_presence = False

    def __init__(self, knots: int = len(KNOTS), shrinkage: float = 0.1) -> None:
        super().__init__()
        self.start, self.change = nn.Buffer(torch.zeros(knots)), nn.Parameter(torch.zeros(knots))
        self._shrinkage = shrinkage

    def forward(self, batch: Contexts) -> Tensor:
        """(pools,)."""
        knots = torch.arange(len(self.start), device=self.start.device)
        shares = (1 - (batch.pool_size.clamp(min=1).log2().clamp(max=len(KNOTS) - 1)[:, None] - knots).abs()).relu()
        return shares @ self.start.add(self.change, alpha=STRIDE)

    def roughness(self) -> Tensor:
        """Minus its log prior."""
        change = STRIDE * self.change
        return (_SMOOTHNESS * change.diff().square().sum() + self._shrinkage * change.square().sum()) / 2


class Gain(Curve):
    """What multiplies a sum over a part of fewer than 8 items, which says more for its size than a whole row does.

    Longer parts have none. On the rows that the vectors were fitted to, it would learn to undo their prior.
    """

    def __init__(self) -> None:
        super().__init__(knots=3)

    def forward(self, batch: Contexts) -> Any:
        """(pools,), or 1 if the contexts are not parts of rows."""
        return super().forward(batch).exp() if batch.question == Question.PART else 1.0
