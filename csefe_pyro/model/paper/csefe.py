"""Exponential family embeddings with context selection, as a Pyro model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
from pyro.distributions import TorchDistribution
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.batching.lists import SHARED_WIDTH, ListBatcher, summing_batcher
from csefe_pyro.model import sites
from csefe_pyro.model.base import Model
from csefe_pyro.model.categorical import Categorical, SelectedChoice
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.paper.intercepts import best_intercepts
from csefe_pyro.model.paper.likelihoods import Poisson
from csefe_pyro.model.paper.priors import ConstrainedBernoulliPrior
from csefe_pyro.model.prior import Prior
from csefe_pyro.model.recipe import Recipe
from csefe_pyro.model.scores import Pooling, Scorer, Scores
from csefe_pyro.model.terms.size import Size
from csefe_pyro.model.terms.term import Term
from csefe_pyro.model.values import check_zero

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# For each kind of device: the fewest steps wanted in an epoch, and the most pairs in a batch.
_BUDGETS = {"cpu": (64, 150_000), "cuda": (32, 8_000_000)}


class CSEFE(Model):
    """The paper's model: a target depends on the mean score of a selection of its context. Call it with a ``Batch``.

    :param items: the labels of the items, as in ``Dataset.items``.
    :param dim: the length of ``rho`` and ``alpha``.
    :param likelihood: Poisson by default, or with a ``window`` categorical.
    :param prior: over selections; the constrained Bernoulli prior with beta 5 by default.
    :param penalty: the precision of the normal prior on each entry of the vectors.
    :param vector_prior: any distribution, over an entry or over a vector, in place of that normal.
    :param pooling: the selected scores' sum is divided by their number to this power. Or else a ``Pooling``.
    :param size_effect: adds a learned multiple of the log context size to each item's intercept.
    :param context_values: what multiplies a context item's score: ``raw``, ``log`` or ``presence``.
    :param seed: for the starting vectors.
    :param terms: more terms of the predictor.
    :param scorer: in place of the inner product.
    :param latent_vectors: makes ``rho``, ``alpha``, the intercepts and every other table of items global latents, for a
        guide to infer, and not point estimates.
    :param window: for ordered rows, how many items before and after a position are its context.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "sugar", "milk"]])
    >>> trace = pyro.poutine.trace(cs.CSEFE(data.items, dim=2)).get_trace(next(data.batches(0)))
    >>> trace.stochastic_nodes[-1], trace.observation_nodes
    ('selection', ['parameter_prior', 'value'])
    """

    name = "csefe"
    recipe = Recipe()

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int = 50,
        likelihood: Likelihood | None = None,
        prior: Prior | None = None,
        *,
        penalty: float = 1.0,
        vector_prior: TorchDistribution | None = None,
        pooling: float | Pooling = 1.0,
        size_effect: bool = False,
        context_values: str = "raw",
        seed: int = 0,
        terms: Sequence[Term] = (),
        scorer: Scorer | None = None,
        latent_vectors: bool = False,
        window: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            items,
            dim,
            likelihood or (Poisson() if window is None else Categorical()),
            prior or ConstrainedBernoulliPrior(),
            penalty=penalty,
            vector_prior=vector_prior,
            pooling=pooling,
            context_values=context_values,
            terms=terms,
            scorer=scorer,
            latent_vectors=latent_vectors,
            size=Size() if size_effect else None,
            window=window,
        )
        self._allocate(seed, spread=0.02)

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """The generative story of each target. With ``observe=False`` its value is drawn, for ``Predictive``."""
        conditional = self.drawn(batch).conditional(batch)
        for_objectives: Any = {"conditional": conditional}
        with sites.plate("targets", batch):
            selection = pyro.sample("selection", conditional.prior, infer=for_objectives)
            if observe:
                return pyro.sample("value", conditional.value(selection), obs=batch.value)
            return pyro.sample("value", conditional.at_true_odds(conditional.value(selection), self.zero_weight))

    def conditional(self, batch: Batch) -> Conditional:
        batch = batch.on(self.intercept.device)
        if self.likelihood.chooses:
            return SelectedChoice(self, batch)
        batch = self.likelihood.as_context(batch)
        intercepts = self.intercepts(batch.contexts)
        if not batch.empty:
            scores, size_law = self.scores(batch.contexts, self.rho, self.alpha), self.prior.size_log_prob
            return Conditional(batch, self.prior(batch), intercepts, scores, self.likelihood, size_law)
        # With nothing to select, one slot that scores zero leaves the terms as the whole predictor.
        batch = batch.with_first_slot
        nothing = Scores.of(batch.contexts, intercepts.new_zeros(len(batch), 1))
        return Conditional(batch, self.prior(batch), intercepts, nothing, self.likelihood)

    def _batcher(self, data: Dataset, batch_pairs: int | None, linear: bool, **options: Any) -> Batcher:
        min_batches, pairs = _BUDGETS.get(self.rho.device.type, _BUDGETS["cpu"])
        if batch_pairs:
            min_batches, pairs = 1, batch_pairs
        options = {"min_batches": min_batches, "min_row_items": self.min_row_items} | options
        return ListBatcher(self.rows(data), pairs=pairs, max_width=SHARED_WIDTH if linear else None, **options)

    def _scoring_batcher(self, data: Dataset, zero_weight: float, linear: bool) -> Batcher:
        return summing_batcher(self.rows(data), linear, zero_weight=zero_weight, all_zeros=True)

    def initialize(self, data: Dataset, zero_weight: float) -> None:
        check_zero(self)
        super().initialize(data, zero_weight)

    def prepare(self, data: Dataset) -> None:
        if self.size_effect is not None:
            self.size_effect.centre.fill_(np.average(np.log(data.lengths.clip(1)), weights=data.lengths))

    def _first_intercepts(self, data: Dataset, zero_weight: float) -> Tensor:
        return best_intercepts(self, data, zero_weight)
