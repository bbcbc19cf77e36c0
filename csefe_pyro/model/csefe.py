"""Exponential family embeddings with context selection, as a Pyro model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.catalogue import texts
from csefe_pyro.distributions.base import OneDraw
from csefe_pyro.errors import InputError
from csefe_pyro.model import penalties, sites
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.item_features import ItemFeatures
from csefe_pyro.model.likelihoods import Likelihood, Poisson
from csefe_pyro.model.memory import check_vectors
from csefe_pyro.model.parts import Part, PerItem, allocate
from csefe_pyro.model.priors import ConstrainedBernoulliPrior, Prior
from csefe_pyro.model.scores import Scores
from csefe_pyro.model.terms import Pooling, Scorer, Term, terms_of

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
    :param pooling: the selected scores' sum is divided by their number to this power. Or else a ``Pooling``.
    :param size_effect: adds a learned multiple of the log context size to each item's intercept.
    :param context_values: what multiplies a context item's score: ``raw``, ``log`` or ``presence``.
    :param seed: for the starting vectors.
    :param terms: more terms of the predictor.
    :param scorer: in place of the inner product.
    :param latent_vectors: makes ``rho`` and ``alpha`` global latents, for a guide to infer, and not point estimates.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "sugar", "milk"]])
    >>> trace = pyro.poutine.trace(cs.CSEFE(data.items, dim=2)).get_trace(next(data.batches(0)))
    >>> trace.stochastic_nodes[-1], trace.observation_nodes
    ('selection', ['parameter_prior', 'value'])
    """

    name = "csefe"
    takes_grids = False
    """Whether ``conditional`` takes a grid of targets, and a batch that has one for its zeros."""
    exact_presence = False
    """Whether the probability of presence needs no draws."""
    answers_open_rows = False
    started: bool
    """Whether the weights have left their constructor's values, by ``cs.fit``, a gradient or ``load_state_dict``.
    ``cs.fit`` prepares the parts of a model that has not, and trains any other on from where it is."""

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
    ) -> None:
        super().__init__()
        if dim < 1:
            raise InputError(f"The vectors need at least 1 dimension, not {dim}.")
        if not (0 < penalty < math.inf and (isinstance(pooling, Pooling) or 0 <= pooling <= 1)):
            raise InputError(f"The penalty must be above 0, and pooling from 0 to 1, not {penalty} and {pooling}.")
        if context_values not in CONTEXT_VALUES:
            raise InputError(f"Context values are one of {', '.join(CONTEXT_VALUES)}, not {context_values!r}.")
        for part, base in [(likelihood, Likelihood), (prior, Prior), (scorer, Scorer), *((t, Term) for t in terms)]:
            if not isinstance(part, base | None):
                raise InputError(
                    f"Expected a built cs.{base.__name__}, such as cs.Poisson() or cs.NoSelection(), not {part!r}. "
                    "To give a part by name, pass it to cs.fit."
                )
        self.items = items if isinstance(items, pd.Index) else pd.Index(list(items))
        self.likelihood = likelihood or Poisson()
        self.prior = prior or ConstrainedBernoulliPrior()
        self.penalty, self.vector_prior, self.latent_vectors = penalty, vector_prior, latent_vectors
        self.pooling, self.context_values, self.scorer = pooling, context_values, scorer
        self.started = False

        check_vectors(len(self.items), dim)
        generator = torch.Generator().manual_seed(seed)
        self.rho = nn.Parameter(_START_SPREAD * torch.randn(len(self.items), dim, generator=generator))
        self.alpha = nn.Parameter(_START_SPREAD * torch.randn(len(self.items), dim, generator=generator))
        self.intercept = nn.Parameter(torch.zeros(len(self.items)))
        self.size_slope = PerItem(around=0.0, scale=0.5) if size_effect else None
        if size_effect:
            self.size_centre = nn.Buffer(torch.zeros(()))
        self.terms = nn.ModuleList(terms)
        self._allocate(generator)

    def _allocate(self, generator: torch.Generator) -> None:
        """Sizes the per-item tables, and gives any item features a part in those that bear on presence."""
        allocate(self, len(self.items), generator)
        for features in terms_of(self, ItemFeatures):
            vectors = {name: (getattr(self, name), self.penalty) for name in ("rho", "alpha")}
            others = {
                f"{name}.table": (part.table, part.scale**-2)
                for name, part in self.named_modules()
                if isinstance(part, PerItem) and part.table.requires_grad and not name.startswith("likelihood.")
            }
            features.attach(vectors | others | {"intercept": (self.intercept, 4.0)})

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """The generative story of each target. With ``observe=False`` its value is drawn, for ``Predictive``."""
        conditional = self.drawn(batch).conditional(batch)
        for_objectives: Any = {"conditional": conditional}
        with sites.plate("targets", batch):
            selection = pyro.sample("selection", conditional.prior, infer=for_objectives)
            return pyro.sample("value", conditional.value(selection), obs=batch.value if observe else None)

    def conditional(self, batch: Batch) -> Conditional:
        """All that the model believes about a batch's targets, given their contexts."""
        if batch.bare:
            # With nothing to select, one slot that scores zero leaves the terms as the whole predictor.
            batch = replace(batch, pool_values=torch.ones_like(batch.pool_values))
            nothing = Scores.of(batch, torch.zeros_like(batch.pool_values[batch.pool]))
            return Conditional(batch, self.prior(batch), self.intercepts(batch), nothing, self.likelihood)
        scores, prior = self.scores(batch, self.rho, self.alpha), self.prior(batch)
        return Conditional(batch, prior, self.intercepts(batch), scores, self.likelihood, self.prior.size_log_prob)

    def scores(self, batch: Batch, rho: Tensor, alpha: Tensor) -> Scores:
        """Each target's score for each item of its context, from (items, dim) vectors."""
        if (
            batch.labels is not None
            and batch.labels is not self.items
            and not texts(batch.labels).equals(texts(self.items))
        ):
            raise InputError("The batch's items are not the model's. Take batches of data.align(model.items)[0].")
        scores = Scores(batch, rho, alpha, self.pooling, CONTEXT_VALUES[self.context_values](batch.pool_values))
        if self.scorer is not None:
            scores.dense = self.scorer(batch, batch.lookup(rho, batch.item), scores.contexts)
        return scores

    def intercepts(self, batch: Batch) -> Tensor:
        """(targets,): the part of the predictor that no selection changes."""
        total = batch.lookup(self.intercept, batch.item)
        if self.size_slope is not None:
            log_size = batch.context_size.clamp(min=1).log() - self.size_centre
            total = torch.addcmul(total, self.size_slope.of_targets(batch), log_size)
        return sum((term(batch) for term in self.terms), total)

    def pair_scores(self, singles: Batch) -> Tensor:
        """(pools, n): for a grid whose pools each hold one item of value 1, that item's score for each target."""
        pools, unit = len(singles.pool_items), CONTEXT_VALUES[self.context_values](torch.ones(())).item()
        if self.scores_are_inner_products:
            return self.scores(singles, self.rho, self.alpha).whole() / unit
        return self.scores(singles.listed(), self.rho, self.alpha).dense.view(pools, -1) / unit

    @property
    def scores_are_inner_products(self) -> bool:
        """Whether nothing has replaced the scorer or the pooling, so that ``scores`` takes a grid."""
        return not (overrides(self, "scores") or self.scorer is not None or isinstance(self.pooling, Pooling))

    @property
    def vector_names(self) -> tuple[str, ...]:
        """What ``item_vectors`` takes, the default first."""
        return "rho", "alpha"

    def item_vectors(self, name: str) -> Tensor:
        """(items, dim): ``rho`` or ``alpha``, as answers show them."""
        return getattr(self, name)

    @property
    def options(self) -> dict[str, Any]:
        """What describes the model, by the names that ``fit`` takes. Those that it lacks are left out."""
        options = {
            "dim": self.rho.shape[1],
            "likelihood": self.likelihood.name,
            "trials": self.likelihood.settings.get("trials"),
            "prior": self.prior.name,
            "beta": self.prior.settings.get("beta"),
            "penalty": self.penalty,
            "pooling": self.pooling.name if isinstance(self.pooling, Pooling) else self.pooling,
            "size_effect": self.size_slope is not None,
            "context_values": self.context_values,
        }
        return {name: value for name, value in options.items() if value is not None}

    def rows(self, data: Dataset) -> Rows:
        """Rows that are on the model's items, laid out on its device to be made into batches."""
        return Rows.of(
            data, device=self.intercept.device, dtype=self.intercept.dtype, opens_bare=self.answers_open_rows
        )

    def drawn(self, batch: Batch) -> Self:
        """The model for one run of its Pyro program: its parameters registered, its global latents sampled, and the
        priors on its point estimates counted. Inside ``forward`` that is ``self`` already."""
        if _ANSWERING.get():
            return self
        model = sites.register("csefe_model", self).with_globals()
        terms = list(model.log_priors(batch))
        for features in [] if batch.open else terms_of(model, ItemFeatures):
            model = sites.replaced(model, features.for_one_step(model))
        if terms:
            total = torch.stack(terms).sum()
            if total.requires_grad and not self.started:
                total.register_hook(lambda _: setattr(self, "started", True))
            pyro.factor("parameter_prior", total)
        return model

    def with_globals(self) -> Self:
        """The model with each global latent sampled."""
        model = sites.with_latents_drawn(self)
        if not self.latent_vectors:
            return model
        prior = model.vector_prior or Normal(self.rho.new_zeros(()), self.rho.new_full((), self.penalty**-0.5))
        table = OneDraw(prior.expand(self.rho.shape[: 2 - prior.event_dim]))
        return sites.replaced(model, {name: pyro.sample(name, table) for name in ("rho", "alpha")})

    def log_priors(self, batch: Batch) -> Iterator[Tensor]:
        """This batch's part of each log prior on point estimates. Those on items' tables are on their own parts."""
        own = self
        for features in terms_of(self, ItemFeatures):
            own = sites.replaced(own, features.own_parts(own))
            yield penalties.normal(batch, own.intercept, 1.0)
        yield from own._table_priors(batch)
        for term in terms_of(self, Term):
            yield from term.log_priors()

    def _table_priors(self, batch: Batch) -> Iterator[Tensor]:
        yield from penalties.of_per_item_tables(batch, self)
        for table in [] if self.latent_vectors else [self.rho, self.alpha]:
            if self.vector_prior is None:
                yield penalties.normal(batch, table, self.penalty)
            else:
                yield penalties.log_prior(batch, table, self.vector_prior.log_prob)

    def vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """``rho`` and ``alpha``, each (items, dim), for a ``forward`` of your own."""
        model = self.drawn(batch)
        return model.rho, model.alpha

    def __call__(self, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        with sites.SharedGlobals():
            model = self.drawn(batch)
            with self.answering():
                return nn.Module.__call__(model, batch, *args, **kwargs)

    @staticmethod
    @contextmanager
    def answering() -> Iterator[None]:
        """Inside this, the model is taken as it stands: it leaves the parameter store alone, skips the priors on
        its parameters, and does not sample its vectors."""
        token = _ANSWERING.set(True)
        try:
            yield
        finally:
            _ANSWERING.reset(token)

    def conclude(self, data: Dataset) -> None:
        """Called with the training rows once ``cs.fit`` has kept its best epoch."""
        for features in terms_of(self, ItemFeatures):
            features.place(self, np.bincount(data.matrix.indices, minlength=len(self.items)) == 0)

    def prepare(self, data: Dataset) -> None:
        if self.size_slope is not None:
            lengths = np.diff(data.matrix.indptr)
            self.size_centre.fill_(np.average(np.log(lengths.clip(1)), weights=lengths))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.started = True
        super()._load_from_state_dict(*args, **kwargs)


def overrides(model: Part, method: str) -> bool:
    """Whether a model's or a part's method is the researcher's and not the library's."""
    owner = next(each for each in type(model).__mro__ if method in vars(each))
    return method in vars(model) or not owner.__module__.startswith("csefe_pyro.")
