"""A term for either model, under which some items come with a trip for stocking up, and others with a quick one."""

from torch import Tensor

import csefe_pyro as cs


class StockingUp(cs.Term):
    """Each item has a slope in the log of the mean amount in its context."""

    def __init__(self) -> None:
        super().__init__()
        self.slope = cs.PerItem(scale=0.3)

    def forward(self, batch: cs.Contexts) -> Tensor:
        mean_amount = (1 + batch.pool_values.sum(-1)) / (1 + batch.pool_size)  # (pools,)
        return batch.inner(self.slope.table, mean_amount.log())
