"""The two guides that learn nothing: the prior as a control, and the exact posterior."""

from __future__ import annotations

import torch

from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.model.conditional import MAX_EXACT_CONTEXT


class PriorGuide(Guide):
    """The prior itself, which shows what a fit achieves with no inference."""

    name = "prior"
    support = None

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        return evidence.prior


class ExactGuide(Guide):
    """The true posterior, by listing every subset. For rows of at most 12 items."""

    name = "exact"
    support = None
    max_context = MAX_EXACT_CONTEXT

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        if evidence.batch.width > MAX_EXACT_CONTEXT + 1:
            raise InputError(
                f"The exact guide lists every subset, so it takes contexts of at most {MAX_EXACT_CONTEXT} "
                f"items, and this batch has rows of {evidence.batch.width}. Use the binning or tilted guide."
            )
        with torch.no_grad():
            return evidence.conditional.exact_posterior()
