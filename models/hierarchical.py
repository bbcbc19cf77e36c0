"""The paper's prior with a prior of its own: ``pi`` is a latent variable, and answers average over its posterior."""

from typing import Any

from pyro.distributions import Beta
from pyro.nn import PyroSample

import csefe_pyro as cs


class HierarchicalPrior(cs.Prior):
    """Each item is selected with probability ``pi * min(1, beta / C)``, where ``pi`` follows ``Beta(a, b)``."""

    def __init__(self, beta: float = 5.0, a: float = 2.0, b: float = 2.0) -> None:
        super().__init__()
        self.beta = beta
        self.pi: Any = PyroSample(Beta(float(a), float(b)))  # Inside forward, this is the step's draw.

    def forward(self, batch: cs.Contexts) -> cs.SubsetDistribution:
        probability = self.pi * (self.beta / batch.context_size).clamp(max=1)
        return cs.ConstrainedBernoulli(probability.logit(1e-6)[:, None], batch.mask)
