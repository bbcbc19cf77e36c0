"""The two guides that learn nothing: the prior as a control, and the exact posterior."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from csefe_pyro.distributions.subsets import EnumeratedSubsets, SubsetDistribution, over_subsets
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide
from csefe_pyro.guide.evidence import Evidence

MAX_EXACT_CONTEXT = 12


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
        return EnumeratedSubsets(log_joint(evidence).T, evidence.batch.mask)


@torch.no_grad()
def log_joint(evidence: Evidence, log_likelihood: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """(subsets, targets): log p(selection, value) for each of ``all_subsets``.

    ``log_likelihood`` is a function of the predictor, to condition on something other than the value.
    """
    of_predictor = log_likelihood or evidence.log_likelihood

    def joint(subsets: Tensor) -> Tensor:
        return evidence.prior.log_prob(subsets) + of_predictor(evidence.predictor(subsets))

    return over_subsets(joint, evidence.batch.mask)
