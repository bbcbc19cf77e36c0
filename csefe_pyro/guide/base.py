"""The guide as a part, and the Pyro program that it becomes once it is bound to a model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.parts import Part, allocate, register
from csefe_pyro.model.priors import NON_EMPTY, WHOLE_CONTEXT


class Guide(Part):
    """An approximate posterior over selections. Write ``forward``.

    ``support`` says in words which subsets it gives mass, as a prior's does; ``None`` means that it
    follows the prior's. ``max_context`` is the longest context that it takes.
    """

    support: str | None = NON_EMPTY
    max_context: int | None = None

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        """The distribution of the selections: batch shape (targets,), event shape (width,)."""
        raise NotImplementedError

    def __call__(self, evidence: Evidence, *args: Any, **kwargs: Any) -> Any:
        if isinstance(evidence, Batch):
            raise InputError("A guide must be bound to its model first: give Pyro guide.bind(model).")
        return super().__call__(evidence, *args, **kwargs)

    def vectors(self, model: CSEFE, batch: Batch) -> tuple[Tensor, Tensor]:
        """The (items, dim) ``rho`` and ``alpha`` to score with. A guide over the vectors samples them here."""
        return model.rho, model.alpha

    def bind(self, model: CSEFE) -> BoundGuide:
        """The Pyro guide for this model, to hand to ``SVI``."""
        if self.support not in (None, model.prior.support) and model.prior.support != WHOLE_CONTEXT:
            raise InputError(
                f"The {self.name} guide selects {self.support}, but the {model.prior.name} prior selects "
                f"{model.prior.support}, so the ELBO would not be finite or would miss some selections. "
                "Use the prior or exact guide, or the marginal objective, which needs none."
            )
        allocate(self, len(model.items), torch.Generator().manual_seed(0))
        return BoundGuide(self.to(model.rho), model)


class BoundGuide:
    """A Pyro guide: call it with what the model is called with. ``part`` is the ``Guide`` inside."""

    def __init__(self, guide: Guide, model: CSEFE) -> None:
        self.part, self.model = guide, model

    def __call__(self, batch: Batch, observe: bool = True) -> Tensor:
        register("csefe_guide", self.part)
        evidence = Evidence(self.model, batch, self.part.vectors(self.model, batch))
        for_baseline: Any = {"evidence": evidence}
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.scale * batch.weight):
            return pyro.sample("selection", self.posterior(evidence), infer=for_baseline)

    def posterior(self, evidence: Evidence) -> SubsetDistribution:
        """The guide's distribution. Where the prior always takes the whole context, there is nothing to infer."""
        return evidence.prior if self.model.prior.support == WHOLE_CONTEXT else self.part(evidence)


def network(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers with a ReLU between each two, whose output starts at zero."""
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    nn.init.zeros_(layers[-1].weight)
    nn.init.zeros_(layers[-1].bias)
    return nn.Sequential(*[module for layer in layers for module in (nn.ReLU(inplace=True), layer)][1:])


def squashed(features: Sequence[Tensor]) -> Tensor:
    """(targets, n) inputs for a network, from n (targets,) features, on a scale that is logarithmic far from zero."""
    stacked = torch.stack(list(features))
    return (stacked.abs().log1p() * stacked.sign()).T
