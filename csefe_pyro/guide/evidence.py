"""What a guide may look at."""

from __future__ import annotations

import copy
from functools import cached_property

import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.scores import Pooling
from csefe_pyro.model.substitution import Module, replaced
from csefe_pyro.model.traced import conditional_given


class Evidence:
    """All that the posterior over a batch's selections depends on. No gradient flows from it to the model.

    Under causes, its ``batch`` is that of the non-zeros, with the background as the first slot of each context.
    """

    batch: Batch
    prior: SubsetDistribution
    """The prior's distribution over the selections."""
    conditional: Conditional
    enumerated = False
    """Whether the loss lists the selections, so that a guide should add no noise of its own."""

    @torch.no_grad()
    def __init__(self, model: Model, batch: Batch) -> None:
        tables = {name: model.get_parameter(name) for name in model.latent_tables}
        if (selecting := conditional_given(model, batch, tables).selecting) is None:
            raise InputError("No target of this batch makes a selection.")
        self._hold(selecting)

    @classmethod
    def of(cls, conditional: Conditional) -> Evidence:
        """The evidence in a conditional that was made without gradients."""
        return object.__new__(cls)._hold(conditional)

    def _hold(self, conditional: Conditional) -> Evidence:
        self.conditional, self.batch, self.prior = conditional, conditional.batch, conditional.prior
        return self

    @cached_property
    @torch.no_grad()
    def scores(self) -> Tensor:
        """(targets, width): zero outside ``batch.mask``."""
        return masked(self.conditional.scores.dense, self.batch.mask)

    @cached_property
    @torch.no_grad()
    def signals(self) -> Tensor:
        """(targets, width), zero outside ``batch.mask``: the one number for each slot that says most of the selection.

        That is its score, or under causes how well it alone would explain the value.
        """
        signals = self.conditional.signals
        return self.scores if signals is None else signals.contiguous()

    @cached_property
    def mean_score(self) -> Tensor:
        """(targets,): over the context."""
        return self.scores.sum(-1) / self.batch.context_size

    @property
    def intercepts(self) -> Tensor:
        """(targets,): the sum of the terms that no selection changes."""
        return self.conditional.intercepts.detach()

    @cached_property
    @torch.no_grad()
    def prior_logits(self) -> Tensor:
        """(targets, width) or (targets, 1): the logits of a ``ConstrainedBernoulli`` that is, or is near, the prior."""
        if isinstance(self.prior, ConstrainedBernoulli):
            return self.prior.logits
        return self.prior.sample((64,)).mean(0).logit(eps=1e-2)

    @cached_property
    def mean_prior_logit(self) -> Tensor:
        """(targets,): over the context."""
        if self.prior_logits.shape[-1] == 1:
            return self.prior_logits[..., 0].expand(len(self.batch))
        return (self.prior_logits * self.batch.mask).sum(-1) / self.batch.context_size

    @cached_property
    def typical_size(self) -> Tensor:
        """(targets,): about how many items the prior selects."""
        return (self.mean_prior_logit.sigmoid() * self.batch.context_size).clamp(min=1)

    @cached_property
    def typical_predictor(self) -> Tensor:
        """(targets,): the predictor of a selection of typical size and mean score."""
        power = self.conditional.scores.pooling
        if isinstance(power, Pooling):
            return self.predictor(self.batch.mask.to(self.scores.dtype))
        return self.intercepts + self.mean_score * self.typical_size ** (1 - power)

    @cached_property
    @torch.no_grad()
    def slope(self) -> Tensor:
        """(targets,): how the log-likelihood changes with the predictor, around its typical value."""
        around = torch.stack([self.typical_predictor - 0.25, self.typical_predictor + 0.25])
        below, above = self.log_likelihood(around)
        return 2 * (above - below)

    def predictor(self, selection: Tensor) -> Tensor:
        """(..., targets), for a selection (..., targets, width)."""
        scores = copy.copy(self.conditional.scores)
        scores.dense = self.scores
        if isinstance(scores.pooling, Pooling):
            scores.pooling = _frozen(scores.pooling)
        return self.intercepts + scores.pool(selection)

    def log_likelihood(self, predictor: Tensor) -> Tensor:
        """(..., targets): of the observed values, at a (..., targets) predictor."""
        return _frozen(self.conditional.likelihood)(predictor, self.batch).log_prob(self.batch.value)


def _frozen(part: Module) -> Module:
    """The part with no gradient for its own parameters or its drawn latents."""
    if not torch.is_grad_enabled():
        return part
    tensors = {
        f"{path}.{name}".lstrip("."): value.detach()
        for path, child in part.named_modules()
        for name, value in (vars(child) | child._parameters).items()
        if isinstance(value, Tensor)
    }
    return replaced(part, tensors)
