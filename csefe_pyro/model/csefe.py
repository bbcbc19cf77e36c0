"""Exponential family embeddings with context selection, as a Pyro model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor, nn

from csefe_pyro.data.batch import Batch
from csefe_pyro.data.labels import texts
from csefe_pyro.distributions.base import OneDraw
from csefe_pyro.errors import InputError
from csefe_pyro.model.likelihoods import Likelihood, Poisson
from csefe_pyro.model.parts import Part, PerItem, allocate, per_item_modules, register
from csefe_pyro.model.priors import ConstrainedBernoulliPrior, Prior
from csefe_pyro.model.scores import Scores

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

CONTEXT_VALUES: dict[str, Callable[[Tensor], Tensor]] = {"raw": torch.clone, "log": torch.log1p, "presence": torch.sign}
_START_SPREAD = 0.02
_ANSWERING = ContextVar("answering", default=False)


class CSEFE(Part):
    """The model. Call it with a ``Batch``. With nothing more said, it is the paper's.

    :param items: the labels of the items, as in ``Dataset.items``.
    :param dim: the length of ``rho`` and ``alpha``.
    :param likelihood: Poisson by default.
    :param prior: over selections; the constrained Bernoulli prior with beta 5 by default.
    :param penalty: the precision of the normal prior on each entry of the vectors.
    :param vector_prior: any distribution, over an entry or over a vector, in place of that normal.
    :param pooling: the selected scores' sum is divided by their number to this power.
    :param size_effect: adds a learned multiple of the log context size to each item's intercept.
    :param context_values: what multiplies a context item's score: ``raw``, ``log`` or ``presence``.
    :param seed: for the starting vectors.
    """

    name = "csefe"
    latent_vectors = False
    """Set by a guide that samples the sites ``rho`` and ``alpha``. Otherwise they are point estimates."""

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int = 50,
        likelihood: Likelihood | None = None,
        prior: Prior | None = None,
        *,
        penalty: float = 1.0,
        vector_prior: TorchDistribution | None = None,
        pooling: float = 1.0,
        size_effect: bool = False,
        context_values: str = "raw",
        seed: int = 0,
    ) -> None:
        super().__init__()
        if dim < 1:
            raise InputError(f"The vectors need at least 1 dimension, not {dim}.")
        if not (0 < penalty < math.inf and 0 <= pooling <= 1):
            raise InputError(f"The penalty must be above 0, and pooling from 0 to 1, not {penalty} and {pooling}.")
        if context_values not in CONTEXT_VALUES:
            raise InputError(f"Context values are one of {', '.join(CONTEXT_VALUES)}, not {context_values!r}.")
        for part, base in [(likelihood, Likelihood), (prior, Prior)]:
            if not isinstance(part, base | None):
                raise InputError(
                    f"Expected a built cs.{base.__name__}, such as cs.Poisson() or cs.NoSelection(), not {part!r}. "
                    "To give a part by name, pass it to cs.fit."
                )
        self.items = items if isinstance(items, pd.Index) else pd.Index(list(items))
        self.likelihood = likelihood or Poisson()
        self.prior = prior or ConstrainedBernoulliPrior()
        self.penalty, self.vector_prior = penalty, vector_prior
        self.pooling, self.context_values = pooling, context_values

        generator = torch.Generator().manual_seed(seed)
        self.rho = nn.Parameter(_START_SPREAD * torch.randn(len(self.items), dim, generator=generator))
        self.alpha = nn.Parameter(_START_SPREAD * torch.randn(len(self.items), dim, generator=generator))
        self.intercept = nn.Parameter(torch.zeros(len(self.items)))
        self.size_slope = PerItem(around=0.0, scale=0.5) if size_effect else None
        if size_effect:
            self.size_centre = nn.Buffer(torch.zeros(()))
        allocate(self, len(self.items), generator)

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """The generative story of each target. With ``observe=False`` its value is drawn, for ``Predictive``."""
        scores = self.scores(batch, *self.vectors(batch))
        shortcut: Any = {"size_law": self.prior.size_log_prob}  # Lets a row's targets share draws from the prior.
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.scale * batch.weight):
            selection = pyro.sample("selection", self.prior(batch), infer=shortcut)
            predictor = self.intercepts(batch) + scores.pool(selection)
            return pyro.sample("value", self.likelihood(predictor, batch), obs=batch.value if observe else None)

    def vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Registers the parameters, counts their priors, and returns ``rho`` and ``alpha``, each (items, dim)."""
        if _ANSWERING.get():
            return self.rho, self.alpha
        register("csefe_model", self)
        terms = [batch.prior_term(part.table, torch.square) * (-0.5 / part.scale**2) for part in per_item_modules(self)]
        rho: Tensor = self.rho
        alpha: Tensor = self.alpha
        if self.latent_vectors:
            prior = self.vector_prior or Normal(rho.new_zeros(()), rho.new_full((), self.penalty**-0.5))
            table = OneDraw(prior.expand(rho.shape[: 2 - prior.event_dim]))
            rho, alpha = pyro.sample("rho", table), pyro.sample("alpha", table)
        elif self.vector_prior is not None:
            terms += [batch.prior_term(table, self.vector_prior.log_prob) for table in (rho, alpha)]
        else:
            terms += [batch.prior_term(table, torch.square) * (-0.5 * self.penalty) for table in (rho, alpha)]
        if terms:
            pyro.factor("parameter_prior", torch.stack(terms).sum())
        return rho, alpha

    def scores(self, batch: Batch, rho: Tensor, alpha: Tensor) -> Scores:
        """Each target's score for each item of its context, from (items, dim) vectors."""
        if batch.labels is not None and not texts(batch.labels).equals(texts(self.items)):
            raise InputError("The batch's items are not the model's. Take batches of data.align(model.items)[0].")
        values = CONTEXT_VALUES[self.context_values](batch.pool_values)
        contexts = batch.lookup(alpha, batch.pool_items) * values[..., None]
        return Scores(batch, rho, contexts, self.pooling)

    def intercepts(self, batch: Batch) -> Tensor:
        """(targets,): the part of the predictor that no selection changes."""
        intercepts = batch.lookup(self.intercept, batch.item)
        if self.size_slope is None:
            return intercepts
        return intercepts + self.size_slope.of_targets(batch) * (batch.context_size.log() - self.size_centre)

    @staticmethod
    @contextmanager
    def answering() -> Iterator[None]:
        """Inside this, the model only answers: it leaves the parameter store alone, skips the priors on
        its parameters, and holds latent vectors at their means."""
        token = _ANSWERING.set(True)
        try:
            yield
        finally:
            _ANSWERING.reset(token)

    def prepare(self, data: Dataset) -> None:
        if self.size_slope is not None:
            lengths = np.diff(data.matrix.indptr)
            self.size_centre.fill_(np.average(np.log(lengths.clip(1)), weights=lengths))
