"""The binning network as the paper writes it: every pair's histogram, formed in full."""

from __future__ import annotations

import torch
from torch import Tensor

import csefe_pyro as cs


class DenseBinningGuide(cs.BinningGuide):
    """The same network and weights as ``BinningGuide``, by the paper's equation 11, with no table and no sampling."""

    def forward(self, evidence: cs.Evidence) -> cs.SubsetDistribution:
        batch, scores = evidence.batch, evidence.scores
        bins, spacing, width = (self.settings[name] for name in ("bins", "spacing", "width"))
        centres = (torch.arange(bins, device=scores.device) - (bins - 1) / 2) * spacing
        # The floor on the exponent only keeps slow denormal numbers out.
        heights: Tensor = (-((scores[..., None] - centres) / width).square()).clamp(min=-30).exp() * batch.mask[
            ..., None
        ]
        others = (heights.sum(1, keepdim=True) - heights) / batch.context_size[:, None, None]
        of_target = self.from_target(self.target_features(evidence))[:, None]
        hidden = (self.from_histogram(others) + of_target + scores[..., None] * self.from_score).relu()
        return cs.ConstrainedBernoulli(evidence.prior_logits + self.rest(hidden)[..., 0], batch.mask)
