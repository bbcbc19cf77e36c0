"""A caller for the causes model that is no single item, but several that act together."""

from torch import Tensor

import csefe_pyro as cs


class ThemeCaller(cs.Caller):
    """Each of ``count`` themes is on as far as the context's evidence passes a threshold, and then calls its items."""

    def __init__(self, count: int = 8) -> None:
        super().__init__()
        self.evidence, self.appeal = cs.PerItem(count), cs.PerItem(count, around=-3.0)

    def call_rate(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        themes = (batch.context_sum(self.evidence.table) - 2).sigmoid()  # (pools, count)
        return (batch.spread(themes) * self.appeal.of_targets(batch).exp()).sum(-1)
