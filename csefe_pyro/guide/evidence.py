"""What a guide may look at."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor
from torch.func import functional_call

from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.model.csefe import CSEFE


class Evidence:
    """All that the posterior over a batch's selections depends on. No gradient flows from it to the model."""

    batch: Batch
    prior: SubsetDistribution
    """The prior's distribution over the selections."""

    @torch.no_grad()
    def __init__(self, model: CSEFE, batch: Batch, vectors: tuple[Tensor, Tensor] | None = None) -> None:
        self.batch, self.prior, self._model = batch, model.prior(batch), model
        self._vectors = [table.detach() for table in vectors or (model.rho, model.alpha)]

    @cached_property
    @torch.no_grad()
    def scores(self) -> Tensor:
        """(targets, width): zero outside ``batch.mask``."""
        return masked(self._model.scores(self.batch, *self._vectors).dense, self.batch.mask)

    @cached_property
    def mean_score(self) -> Tensor:
        """(targets,): over the context."""
        return self.scores.sum(-1) / self.batch.context_size

    @cached_property
    @torch.no_grad()
    def intercepts(self) -> Tensor:
        """(targets,): with the size effect, if the model has one."""
        return self._model.intercepts(self.batch)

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
        return self.intercepts + self.mean_score * self.typical_size ** (1 - self._model.pooling)

    @cached_property
    @torch.no_grad()
    def slope(self) -> Tensor:
        """(targets,): how the log-likelihood changes with the predictor, around its typical value."""
        around = torch.stack([self.typical_predictor - 0.25, self.typical_predictor + 0.25])
        below, above = self.log_likelihood(around)
        return 2 * (above - below)

    def predictor(self, selection: Tensor) -> Tensor:
        """(..., targets), for a selection (..., targets, width)."""
        total = torch.einsum("...tw,tw->...t", selection.to(self.scores.dtype), self.scores)
        return self.intercepts + total / selection.sum(-1) ** self._model.pooling

    def log_likelihood(self, predictor: Tensor) -> Tensor:
        """(..., targets): of the observed values, at a (..., targets) predictor."""
        likelihood = _LogLikelihood(self._model.likelihood)
        if not torch.is_grad_enabled():
            return likelihood(predictor, self.batch)
        frozen = {name: parameter.detach() for name, parameter in likelihood.named_parameters()}
        return functional_call(likelihood, frozen, (predictor, self.batch))


class _LogLikelihood(torch.nn.Module):
    """Takes ``log_prob`` inside the call, since a distribution may read its parameters as late as that."""

    def __init__(self, likelihood: torch.nn.Module) -> None:
        super().__init__()
        self.likelihood = likelihood

    def forward(self, predictor: Tensor, batch: Batch) -> Tensor:
        return self.likelihood(predictor, batch).log_prob(batch.value)
