"""A source of calls, under the causes model."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.parts import Part


class Caller(Part):
    """One more way for a target to be called up under causes. Write ``call_rate``.

    Its calls say nothing of amounts, and ``explain`` gives it a line of its own.

    >>> class Stocking(cs.Caller):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.level = cs.PerItem(around=-2.0)
    ...
    ...     def call_rate(self, batch, log_scale):
    ...         return self.level.of_targets(batch).exp() * (batch.context_size > 10)
    >>> model = cs.Causes(["tea", "milk"], callers=[Stocking()])
    """

    @property
    def calls_by_slot(self) -> bool:
        """Whether its calls come from single items of the context, as its own ``rates_by_slot`` then says."""
        return type(self).rates_by_slot is not Caller.rates_by_slot

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        """(targets,), zero or more: its rate, as a multiple of the scale on all rates, whose log is given."""
        raise NotImplementedError

    def rates_by_slot(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        """(targets, 1 + width): that rate, shared among the background's slot and the context's."""
        return pad(self.call_rate(batch, log_scale).expand_as(log_scale)[:, None], (0, batch.width))
