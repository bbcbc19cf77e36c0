"""The guide as a part, and the Pyro program that it becomes once it is bound to a model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pyro
import torch
from pyro.infer.autoguide import AutoGuide, AutoNormal
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.runtime import _PYRO_STACK
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.subsets import EitherSubsets, SubsetDistribution
from csefe_pyro.distributions.supports import NON_EMPTY, WHOLE_CONTEXT, Subsets
from csefe_pyro.errors import InputError
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.guide.latents import Latents, latent_guide
from csefe_pyro.model import sites
from csefe_pyro.model.base import Model
from csefe_pyro.model.latents import SharedGlobals, drawn_so_far
from csefe_pyro.model.parts import Part
from csefe_pyro.model.per_item import allocate
from csefe_pyro.model.traced import conditional_given


class Guide(Part):
    """An approximate posterior over selections. Write ``forward``.

    ``support`` is the ``Subsets`` that it gives mass, as a prior's is; ``None`` means that it follows the
    prior's. ``max_context`` is the longest context that it takes.
    """

    support: Subsets | None = NON_EMPTY
    max_context: int | None = None
    depends_on_order = False
    """Whether its law may change with the order of the context's slots, as an autoregressive one's does."""
    trained = False
    """Whether ``cs.fit`` has trained it, or it came from a saved run."""

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        """The distribution of the selections: batch shape (targets,), event shape (width,)."""
        raise NotImplementedError

    def __call__(self, evidence: Evidence, *args: Any, **kwargs: Any) -> Any:
        if isinstance(evidence, Batch):
            raise InputError("A guide must be bound to its model first: give Pyro guide.bind(model).")
        return super().__call__(evidence, *args, **kwargs)

    def vectors(self, model: Model, batch: Batch) -> tuple[Tensor, Tensor]:
        """The (items, dim) ``rho`` and ``alpha``. A guide over a model's latent vectors may sample them here."""
        return model.rho, model.alpha

    @property
    def samples_vectors(self) -> bool:
        """Whether it has a ``vectors`` of its own."""
        return type(self).vectors is not Guide.vectors

    def bind(self, model: Model, latents: Latents | None = None) -> BoundGuide:
        """The Pyro guide for this model, to hand to ``SVI``.

        ``latents`` infers the model's global latents: an autoguide's class, such as ``AutoNormal``, or one that is
        built on those sites. Beside a guide that samples the vectors, it is ``AutoNormal`` by default.
        """
        if not (isinstance(self.support, Subsets | None) and isinstance(model.prior.support, Subsets)):
            raise InputError(
                "The support of a prior or a guide is a cs.Subsets, such as cs.Subsets(1, 1) for one item."
            )
        if self.support not in (None, model.prior.support) and model.prior.support != WHOLE_CONTEXT:
            raise InputError(
                f"The {self.name} guide selects {self.support}, but the {model.prior.name} prior selects "
                f"{model.prior.support}, so the ELBO would not be finite or would miss some selections. "
                "Use the prior or exact guide, or the marginal objective, which needs none."
            )
        allocate(self, len(model.items), torch.Generator().manual_seed(0))
        sampled = ("rho", "alpha") * self.samples_vectors
        if latents is None and sampled and model.latent_vectors is True:
            latents = AutoNormal
        return BoundGuide(self.to(model.rho), model, None if latents is None else latent_guide(model, latents, sampled))


class BoundGuide:
    """A Pyro guide: call it with what the model is called with.

    ``part`` is the ``Guide`` inside, and ``latents`` the autoguide over the global latents, if it has one. It can
    itself be the last part of an ``AutoGuideList``, or be called by a function that has sampled the global sites.
    """

    def __init__(self, guide: Guide, model: Model, latents: AutoGuide | None = None) -> None:
        self.part, self.model, self.latents = guide, model, latents

    def __call__(self, batch: Batch, observe: bool = True) -> Any:
        part, batch = sites.register("csefe_guide", self.part), batch.on(self.model.intercept.device)
        values = self.sample_globals(batch, part)
        with torch.no_grad():
            conditional = conditional_given(self.model, batch, values)
            selecting = conditional.selecting if observe else conditional.of_every_target
        if selecting is None:
            return None
        evidence = Evidence.of(selecting)
        evidence.enumerated = any(isinstance(handler, EnumMessenger) for handler in _PYRO_STACK)
        posterior = self.posterior(evidence, part)
        if selecting is not conditional and not observe:
            # An absent target says nothing of what would have called it.
            posterior = EitherSubsets(batch.value > 0, posterior, selecting.prior)
        for_baseline: Any = {"evidence": evidence}
        with sites.plate(selecting.plate, selecting.batch, declare=False):
            selection: Any = pyro.sample("selection", posterior, infer=for_baseline)
        selection.keys = tuple  # AutoGuideList merges its parts' results as dicts. This one then adds nothing.
        return selection

    def sample_globals(self, batch: Batch, part: Guide | None = None) -> dict[str, Tensor]:
        """Samples the global latents, and returns them with any that an enclosing guide has sampled."""
        part = part or self.part
        with SharedGlobals():
            values = {} if self.latents is None else dict(self.latents(batch))
            if part.samples_vectors:
                values |= dict(zip(("rho", "alpha"), part.vectors(self.model, batch), strict=True))
        values = drawn_so_far() | values
        if part.samples_vectors and not self.model.latent_vectors and "rho" in drawn_so_far():
            raise InputError(
                f"The {part.name} guide samples the vectors, and the model holds them fixed. "
                "Build the model with latent_vectors=True."
            )
        return values

    def posterior(self, evidence: Evidence, part: Guide | None = None) -> SubsetDistribution:
        """The guide's distribution. Where the prior always takes the whole context, there is nothing to infer."""
        return evidence.prior if self.model.prior.support == WHOLE_CONTEXT else (part or self.part)(evidence)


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
