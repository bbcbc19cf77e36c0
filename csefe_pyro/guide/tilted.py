"""A guide with one small network for each target, and none for each pair."""

from __future__ import annotations

from collections.abc import Sequence

from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.guide.base import Guide, network, squashed
from csefe_pyro.guide.evidence import Evidence


class TiltedGuide(Guide):
    """Adds ``a + c * z + d * |z|`` to the prior's logits, where ``z`` are the standardised scores.

    A network with ``hidden`` units gives each target its ``a``, ``c`` and ``d``.
    """

    name = "tilted"

    def __init__(self, hidden: Sequence[int] = (32, 32)) -> None:
        super().__init__()
        self.network = network([8, *hidden, 3])

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        batch = evidence.batch
        centred = masked(evidence.signals - (evidence.signals.sum(-1) / batch.context_size)[:, None], batch.mask)
        spread = (centred.square().sum(-1) / batch.context_size + 1e-8).sqrt()
        features = [
            evidence.slope,
            evidence.slope * spread,
            batch.value,
            evidence.typical_predictor,
            evidence.mean_score,
            spread,
            evidence.mean_prior_logit,
            batch.context_size.log(),
        ]
        a, c, d = self.network(squashed(features)).split(1, -1)
        z = centred / spread[:, None]
        return ConstrainedBernoulli(evidence.prior_logits + a + c * z + d * z.abs(), batch.mask)
