"""A prior and a model written from the documented pieces."""

import pyro
import torch
from pyro import poutine

import csefe_pyro as cs


class OneSlot(cs.SubsetDistribution):
    def __init__(self, context):
        super().__init__(context=context, validate_args=None)

    def draw(self, shape):
        keys = torch.rand(shape) - 2.0 * ~self.context
        return torch.nn.functional.one_hot(keys.argmax(-1), shape[-1]).to(keys.dtype)

    def log_mass(self, value):
        return torch.where(value.sum(-1) == 1, -self.context.sum(-1).log(), -torch.inf)


class PickOne(cs.Prior):
    """A distribution of its own, a support of its own, and the shortcut."""

    support = cs.Subsets(1, 1)

    def forward(self, batch):
        return OneSlot(batch.mask)

    def size_log_prob(self, context_size, width):
        return (torch.arange(width) == 0).to(context_size.dtype).log().expand(len(context_size), -1)


class Softened(cs.CSEFE):
    """Its own ``forward``, from the documented pieces, with the change made in ``scores``."""

    def __init__(self, items, dim=3, likelihood=None, prior=None):
        super().__init__(items, dim, likelihood, prior)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def scores(self, batch, rho, alpha):
        changed = super().scores(batch, rho, alpha)
        changed.dense = self.gain * changed.dense.asinh()
        return changed

    def forward(self, batch, observe=True):
        dense = self.scores(batch, *self.vectors(batch)).dense
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.weight * batch.scale):
            chosen = pyro.sample("selection", self.prior(batch))
            law = self.likelihood(self.intercepts(batch) + (chosen * dense).sum(-1) / chosen.sum(-1), batch)
            return pyro.sample("value", law, obs=batch.value if observe else None)
