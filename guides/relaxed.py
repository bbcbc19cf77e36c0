"""Two estimators of the ELBO's gradient that differentiate through a relaxed selection. Pass one as ``loss=``.

They take a guide and a prior that both give a ``cs.ConstrainedBernoulli``, whose KL is then exact.
"""

from typing import Any

from pyro import poutine
from torch import Tensor
from torch.distributions import kl_divergence

import csefe_pyro as cs


class Gumbel:
    """The likelihood's gradient at a relaxed selection (Jang, Gu and Poole 2017). It is biased."""

    def __init__(self, particles: int = 4, temperature: float = 0.5) -> None:
        self.particles, self.temperature = particles, temperature

    def __call__(self, model: cs.Model, guide: cs.BoundGuide, batch: cs.Batch) -> Tensor:
        drawn: Any = poutine.trace(guide).get_trace(batch)
        # The model learns from one exact draw.
        elbo: Any = poutine.trace(poutine.replay(model, drawn)).get_trace(batch).log_prob_sum()
        if "selection" not in drawn:
            return -elbo
        site = drawn.nodes["selection"]
        q, evidence = site["fn"], site["infer"]["evidence"]
        of_guide = site["scale"] @ (self.likelihood(q, evidence).mean(0) - kl_divergence(q, evidence.prior))
        return -(elbo - drawn.log_prob_sum().detach() + of_guide - of_guide.detach())

    def likelihood(self, q: cs.ConstrainedBernoulli, evidence: cs.Evidence) -> Tensor:
        """(particles, targets), whose gradient estimates that of the expected log-likelihood."""
        return evidence.log_likelihood(evidence.predictor(q.relaxed(self.temperature, (self.particles,))[1]))


class Rebar(Gumbel):
    """The score function, with the relaxed likelihood as its control variate (Tucker et al. 2017). It is unbiased."""

    def likelihood(self, q: cs.ConstrainedBernoulli, evidence: cs.Evidence) -> Tensor:
        exact, relaxed = q.relaxed(self.temperature, (self.particles,))
        again = q.relaxed(self.temperature, given=exact)[1]
        at_exact, at_relaxed, at_again = (
            evidence.log_likelihood(evidence.predictor(each)) for each in (exact, relaxed, again)
        )
        return (at_exact - at_again).detach() * q.log_prob(exact) + at_relaxed - at_again
