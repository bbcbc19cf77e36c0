"""Links for the causes model under which an item's amount changes how strongly it calls."""

import torch
from torch import Tensor, nn

import csefe_pyro as cs


class BulkCallers(cs.Callers):
    """Each link is multiplied by the caller's amount to a learned ``power``, which starts at zero."""

    def __init__(self, rank: int = 32) -> None:
        super().__init__(rank)
        self.power = nn.Parameter(torch.zeros(()))

    def links(self, batch: cs.Contexts) -> Tensor:
        amounts = torch.where(batch.mask, batch.context_values, 1.0)  # (targets, width)
        return super().links(batch) + self.power * amounts.log()
