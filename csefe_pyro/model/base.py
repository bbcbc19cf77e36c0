"""What both models share: the items' vectors, the terms of the predictor, the priors, and the start of a step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.distributions import Normal, TorchDistribution
from pyro.nn import PyroSample
from scipy import sparse
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.batching.choices import ChoiceBatcher
from csefe_pyro.batching.contexts import Contexts, Question, Weight
from csefe_pyro.batching.layout import NO_WINDOW, Window
from csefe_pyro.batching.rows import Rows
from csefe_pyro.batching.windows import Windows
from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.sequences import Sequences
from csefe_pyro.data.support import Support
from csefe_pyro.distributions.base import OneDraw
from csefe_pyro.errors import InputError
from csefe_pyro.model import categorical, normal, sites
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.latents import SharedGlobals, with_latents_drawn
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.memory import check_vectors
from csefe_pyro.model.parts import Part, Tuned, stated_priors
from csefe_pyro.model.per_item import allocate, normal_prior, per_item_modules
from csefe_pyro.model.per_offset import PerOffset
from csefe_pyro.model.prior import Prior
from csefe_pyro.model.recipe import Recipe
from csefe_pyro.model.scores import Pooling, Scorer, Scores
from csefe_pyro.model.substitution import replaced
from csefe_pyro.model.terms.item_features import ItemFeatures
from csefe_pyro.model.terms.order import GatedScores, Order
from csefe_pyro.model.terms.size import Size
from csefe_pyro.model.terms.term import Term
from csefe_pyro.phrases import listed, shown

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

CONTEXT_VALUES: dict[str, Weight] = {"raw": torch.clone, "log": torch.log1p, "presence": None}
VECTORS_ALONE = "vectors alone"
"""The value of ``latent_vectors`` in a run from before that made every table latent."""
# The spread of the prior on latent intercepts, which leaves them to the data.
_WIDE = 10.0
_DEALING: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()
_DRAWN = ContextVar("drawn", default=False)


class Model(Part):
    """What ``Causes`` and ``CSEFE`` share. Each is a Pyro model over a ``Batch``. ``CSEFE`` documents the arguments."""

    recipe: Recipe
    window: Window | None
    """How far the context of a position reaches, in a model of ordered rows."""
    terms: Any
    """The terms that it was given, as a list."""
    exact_presence = False
    """Whether presence is a site of its own, whose probability needs no draws. Only a present target then selects."""
    questions: Any
    """What differs in rows that are not finished, or None if it is asked of finished rows alone."""
    tuned_penalty = False
    """Whether the data sets the scale of the prior on ``rho`` and ``alpha``."""
    fewest_last_steps = 0
    """Once the validation rows have joined the others, training takes at least so many steps."""
    zero_weight: float
    """The weight that zeros had in training, which probabilities must undo. The first gradient sets it."""
    earlier_rows: Callable[[Model], Tensor] | None = None
    """Adds to the log prior. In a refresh it stands for the rows that the model has already learned from."""
    started: bool
    """Whether the weights have left their constructor's values. ``cs.fit`` trains such a model on from where it is."""

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int,
        likelihood: Likelihood,
        prior: Prior,
        *,
        penalty: float,
        vector_prior: TorchDistribution | None,
        pooling: float | Pooling,
        context_values: str,
        terms: Sequence[Term],
        scorer: Scorer | None,
        latent_vectors: bool | str,
        size: Size | None,
        window: Sequence[int] | None = None,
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
        self.window = None if window is None else _checked_window(window, likelihood)
        if likelihood.chooses and isinstance(pooling, Pooling):
            raise InputError("The categorical likelihood takes a number as its `pooling=`, and no part.")
        if likelihood.is_real and context_values != "raw":
            raise InputError(
                f"Signed values enter a context as they are, so `context_values=` cannot be {context_values!r}."
            )
        if likelihood.chooses or likelihood.is_real:
            self.recipe = categorical.RECIPE if likelihood.chooses else normal.RECIPE
        self.order = None if window is None else Order(dim, decays=pooling != 1)
        self.items = items if isinstance(items, pd.Index) else pd.Index(list(items))
        self.likelihood, self.prior, self.size_effect, self.terms = likelihood, prior, size, nn.ModuleList(terms)
        self.penalty, self.vector_prior, self._latent_vectors = penalty, vector_prior, latent_vectors
        self.pooling, self.context_values, self.scorer = pooling, context_values, scorer
        self.started, self.zero_weight, self.questions = False, self.recipe.settings.get("zero_weight", 0.1), None
        check_vectors(len(self.items), dim)
        self.rho, self.alpha = (nn.Parameter(torch.zeros(len(self.items), dim)) for _ in range(2))
        self.intercept = nn.Parameter(torch.zeros(len(self.items)))

    @torch.no_grad()
    def _allocate(self, seed: int, spread: float) -> None:
        """Ends a constructor: sizes the per-item tables, and gives any item features a part in them."""
        generator = torch.Generator().manual_seed(seed)
        for table in (self.rho, self.alpha):
            table.copy_(spread * torch.randn(table.shape, generator=generator))
        allocate(self, len(self.items), generator)
        for part in self.modules():
            if isinstance(part, PerOffset) and self.window is not None:
                part.allocate(self.window)
        if self.item_features is not None:
            of_amounts = per_item_modules(self.likelihood).values()
            others = {
                name: (part.table, part.scale**-2)
                for name, part in per_item_modules(self).items()
                if part.is_estimated and part not in of_amounts
            }
            vectors = {name: (getattr(self, name), self.penalty) for name in ("rho", "alpha")}
            self.item_features.attach(vectors | others | {"intercept": (self.intercept, 4.0)})
        self.latent_vectors = self._latent_vectors

    @property
    def latent_vectors(self) -> bool | str:
        """Whether every learned table with a line for each item is a global latent."""
        return self._latent_vectors

    @latent_vectors.setter
    def latent_vectors(self, latent: bool | str) -> None:
        self._latent_vectors = latent
        for part in per_item_modules(self).values():
            part.latent = isinstance(part.scale, PyroSample) or (latent is True and part.table.requires_grad)

    def conditional(self, batch: Batch) -> Conditional:
        """All that the model believes about a batch's targets, given their contexts."""
        raise NotImplementedError

    def intercepts(self, batch: Contexts) -> Tensor:
        """(targets,): the part of the predictor that no selection changes."""
        own = batch.of_items(lambda items: batch.lookup(self.intercept, items))
        return sum((term(batch) for term in self.all_terms), own)

    def scores(self, batch: Contexts, rho: Tensor, alpha: Tensor) -> Scores:
        """Each target's score for each item of its context, from (items, dim) vectors."""
        labels = batch.labels
        if labels is not None and labels is not self.items and not texts(labels).equals(texts(self.items)):
            raise InputError("The batch's items are not the model's. Take batches of data.align(model.items)[0].")
        if any(batch.window) and self.order is None:
            raise InputError("The batch is of ordered rows, so the model needs a `window=`.")
        if self.order is None:
            scores = Scores(batch, rho, alpha, self.pooling, CONTEXT_VALUES[self.context_values])
        else:
            scores = GatedScores(batch, rho, alpha, self.pooling, self.order)
        if self.scorer is not None:
            scores.dense = self.scorer(batch, batch.lookup(rho, batch.item), scores.of_pools())
        return scores

    @property
    def all_terms(self) -> list[Any]:
        """The model's own terms, and those that it was given."""
        return [*filter(None, [self.size_effect, self.order]), *self.terms]

    @property
    def item_features(self) -> ItemFeatures | None:
        """The term through which items share their vectors, if there is one."""
        return next((term for term in self.terms if isinstance(term, ItemFeatures)), None)

    @property
    def has_own_parts(self) -> bool:
        """Whether the model or any of its parts is a researcher's."""
        return not all(type(part).__module__.startswith(("csefe_pyro.", "torch.nn.")) for part in self.modules())

    @property
    def pairwise(self) -> bool:
        """Whether presence costs a number for each target and slot, so that work must be cut by pairs."""
        return True

    @property
    def of_presence(self) -> bool:
        """Whether each item is present or absent on its own, as most questions take it to be."""
        return not (self.likelihood.chooses or self.likelihood.is_real)

    @property
    def never_repeats(self) -> bool:
        """Whether it is of ordered rows, and none of those held an item twice."""
        return self.order is not None and not self.order.repeats

    @property
    def answers_open_rows(self) -> bool:
        """Whether it has been trained on parts of rows."""
        return self.questions is not None and self.questions.trained

    @property
    def vector_names(self) -> tuple[str, ...]:
        """What ``item_vectors`` takes, the default first."""
        return ("profile",) * (self.order is not None) + ("rho", "alpha")

    def item_vectors(self, name: str) -> Tensor:
        """(items, dim): the vectors that answers show."""
        if name == "profile" and self.order is not None:
            links = [each.table for each in per_item_modules(self.prior).values() if each.table.dim() == 2]
            return self.order.profiles(self.rho, self.alpha, self.intercept, links)
        return getattr(self, name)

    @property
    def options(self) -> dict[str, Any]:
        """What describes the model, by the names that ``fit`` takes. Those that it lacks are left out."""
        options = {
            "dim": self.rho.shape[1],
            "likelihood": self.likelihood.name,
            "trials": self.likelihood.settings.get("trials"),
            "prior": self.prior.name,
            "beta": self.prior.settings.get("beta", getattr(self.prior, "beta", None)),
            "penalty": float(f"{self.penalty * self.tightness[0]:.3g}") if self.tuned_penalty else self.penalty,
            "pooling": self.pooling.name if isinstance(self.pooling, Pooling) else self.pooling,
            "size_effect": self.size_effect is not None,
            "context_values": self.context_values,
            "window": self.window and tuple(self.window),
        }
        return {name: value for name, value in options.items() if value is not None}

    def rows(self, data: Dataset) -> Rows:
        """Rows that are on the model's items, ready to be made into batches on its device."""
        if self.likelihood.chooses:
            return self.windows(data)
        return Rows.of(data, device=self.intercept.device, dtype=self.intercept.dtype)

    def windows(self, data: Dataset) -> Windows:
        """The same where one item of many is chosen."""
        return Windows.around(data, self.window or NO_WINDOW, device=self.intercept.device, dtype=self.intercept.dtype)

    def probe(self, rows: int = 1) -> Batch:
        """A tiny batch: in each row the first two items, both of value 1, are the targets."""
        width = min(2, len(self.items))
        line, slot = np.divmod(np.arange(rows * width), width)
        if self.likelihood.chooses:
            windows = self.windows(Sequences.of(slot, np.full(rows, width), pd.RangeIndex(rows), self.items, False))
            return windows.at(windows.tensor(np.arange(len(line))))
        matrix = sparse.csr_array((np.ones(len(line)), (line, slot)), (rows, len(self.items)))
        lines = Rows(matrix, device=self.intercept.device, dtype=self.intercept.dtype).lines(np.arange(rows))
        return lines.with_targets(line, slot, np.ones(len(line)), left_out=slot)

    def batcher(
        self, data: Dataset, *, batch_pairs: int | None = None, linear: bool = False, **options: Any
    ) -> Batcher:
        """Deals out the batches that train this model best. The ``options`` are those of ``Batcher``. With ``linear``,
        a target's cost will be free of its context's size."""
        if self.order is not None:
            self.order.regularise(data)
        if self.likelihood.chooses:
            return ChoiceBatcher(self.windows(data), cells=batch_pairs, **options)
        return self._batcher(self.likelihood.as_rows(data), batch_pairs, linear, **options)

    def scoring_batcher(self, data: Dataset, zero_weight: float, linear: bool) -> Batcher:
        """Deals out every target of some rows, once."""
        if self.likelihood.chooses:
            return ChoiceBatcher(self.windows(data), exact=True)
        return self._scoring_batcher(self.likelihood.as_rows(data), zero_weight, linear)

    def _batcher(self, data: Dataset, batch_pairs: int | None, linear: bool, **options: Any) -> Batcher:
        raise NotImplementedError

    def _scoring_batcher(self, data: Dataset, zero_weight: float, linear: bool) -> Batcher:
        raise NotImplementedError

    def batches(self, data: Dataset, seed: int | None = None, **options: Any) -> Iterator[Batch]:
        """One epoch of the batches that ``cs.fit`` would use, for a loop of your own. Pass another ``seed`` each epoch.

        A new model first takes its starting values from the data. The ``options`` are ``zero_weight``, ``max_zeros``
        and ``batch_pairs``, as in ``cs.fit``.
        """
        given, (data, unknown) = data, data.align(self.items)
        if len(unknown):
            raise InputError(f"The model lacks {listed(unknown.index)}. Give it data.align(model.items)[0].")
        options = {"zero_weight": self.zero_weight, "max_zeros": self.recipe.settings.get("max_zeros", 200)} | options
        if not self.started:
            self.initialize(data, options["zero_weight"])
        # A recorded step reads the facts where they lie, so the epochs of one data set must share them.
        key = id(given), self.rho.device, self.rho.dtype, options
        if _DEALING.get(self, [None])[0] != key:
            _DEALING[self] = key, given, self.batcher(data, **options)
        return _DEALING[self][-1].epoch(seed)

    @property
    def rows_dealt(self) -> Dataset | None:
        """Those that ``batches`` was last given."""
        return _DEALING.get(self, [None, None])[1]

    @property
    def min_row_items(self) -> int:
        """The length at which the training rows were cut, if the model could learn it. See ``Batcher``."""
        return 1 if self.size_effect is None else int(self.size_effect.min_row_items)

    @torch.no_grad()
    def initialize(self, data: Dataset, zero_weight: float) -> None:
        """Prepares each part for the training rows, and sets the intercepts unless they were set by hand."""
        self.check_rows(data)
        for part in self.modules():
            if isinstance(part, Part):
                part.prepare(data)
        if self.likelihood.chooses and not self.intercept.any():
            counts = np.bincount(data.entries, minlength=len(self.items)) + 0.5
            self.intercept.copy_(torch.from_numpy(np.log(counts / counts.mean())))
        elif not (self.intercept.any() or self.likelihood.is_real):
            self.intercept.copy_(self._first_intercepts(data, zero_weight))
        self.started, self.zero_weight = True, zero_weight

    def check_rows(self, data: Dataset) -> None:
        """Refuses rows of another kind than the model's: unordered, ordered, or each a single choice."""
        if data.ordered and self.window is None:
            raise InputError(
                "These rows are ordered, and the model is not for such rows. Read them without `position=` or "
                "`layout='text'`, or train a model with cs.Categorical() and a `window=`."
            )
        if self.window is not None and not data.ordered:
            raise InputError("The model has a `window=`, so it needs ordered rows: `position=` or `layout='text'`.")
        if self.likelihood.chooses and not data.ordered and data.lengths.max(initial=0) > 1:
            row, count = shown(data.rows[data.lengths.argmax()]), data.lengths.max()
            raise InputError(
                f"The categorical likelihood chooses one item of many, but row {row} holds {count:,}. Give one choice "
                "in each row, or their order with `position=`."
            )

    def _first_intercepts(self, data: Dataset, zero_weight: float) -> Tensor:
        raise NotImplementedError

    def log_shares(self) -> list[Tensor]:
        """The (items,) parameters that follow the log of how many rows hold each item."""
        return [] if self.likelihood.is_real else [self.intercept]

    def renew_questions(self, data: Dataset) -> None:
        """Forgets what it has learned of rows that are not finished, and starts those again from the training rows."""

    def recount(self, data: Dataset, add: bool = False) -> None:
        """Called when the training rows change, for a model that keeps counts of them. ``add`` keeps the old ones."""
        if self.order is not None and data.matrix.data.max(initial=0) > 1:
            self.order.repeats.fill_(1)

    def recognise(self, data: Dataset) -> None:
        """Called with rows that such counts hold already. A run that was loaded has forgotten which those are."""

    def conclude(self, data: Dataset, support: Support) -> None:
        """Called once training has kept its best weights. In a refresh, ``support`` counts the earlier rows too."""
        if self.item_features is not None:
            self.item_features.place(self, support.items == 0)

    def __call__(self, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        batch = batch.on(self.intercept.device)
        with SharedGlobals():
            model = self.drawn(batch)
            with as_it_stands():
                return nn.Module.__call__(model, batch, *args, **kwargs)

    def drawn(self, batch: Batch) -> Self:
        """The model for one run of its Pyro program: its parameters registered, its global latents sampled, and the
        priors on its point estimates counted. Inside ``forward`` that is ``self`` already."""
        if _DRAWN.get():
            return self
        model = sites.register("csefe_model", self).with_globals()
        total = model.log_prior(batch)
        known = self.started and (batch.open or self.zero_weight == batch.zero_weight)
        if self.intercept.requires_grad and not known:
            # A mere trace of the program trains nothing, so only a gradient counts as training.
            mark = total.new_zeros((), requires_grad=True)
            mark.register_hook(lambda _: vars(self).update(started=True, zero_weight=batch.zero_weight))
            total = total + mark
        pyro.factor("parameter_prior", total)
        return model if model.item_features is None else replaced(model, model.item_features.for_one_step(model))

    def vectors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """``rho`` and ``alpha``, each (items, dim), for a ``forward`` of your own."""
        model = self.drawn(batch)
        return model.rho, model.alpha

    @property
    def latent_tables(self) -> list[str]:
        """The parameters that are global latents. Each holds its guide's centre once training has ended."""
        own = ["rho", "alpha", "intercept"][: 3 if self.latent_vectors is True else 2 * bool(self.latent_vectors)]
        return own + [name for name, part in per_item_modules(self).items() if part.latent]

    @property
    def counted_tables(self) -> dict[str, Tensor]:
        """For each buffer that is a sum over training rows, by name: how many rows are behind each of its entries."""
        return {}

    def with_globals(self) -> Self:
        """The model with each global latent sampled."""
        model = with_latents_drawn(self)
        priors = {name: part.prior() for name, part in per_item_modules(model).items() if part.latent}
        if self.latent_vectors:
            prior = model.vector_prior or Normal(self.rho.new_zeros(()), self.rho.new_full((), self.penalty**-0.5))
            priors = dict.fromkeys(("rho", "alpha"), prior.expand(self.rho.shape[: 2 - prior.event_dim])) | priors
        if self.latent_vectors is True:
            priors["intercept"] = Normal(torch.zeros_like(self.intercept), _WIDE)
        return replaced(model, {name: pyro.sample(name, OneDraw(prior)) for name, prior in priors.items()})

    def log_prior(self, batch: Batch) -> Tensor:
        """The batch's part of all the log priors. Each question's batches count those of its own parameters."""
        total = torch.stack([*self.questions.log_priors(self, batch)]).sum() if batch.open else self.log_prior_of(batch)
        total = total if batch.share == 1 else total / batch.share
        return total if self.earlier_rows is None else total + self.earlier_rows(self)

    def log_priors_of_all(self) -> Tensor:
        """The log priors of every question."""
        asked, probe = [Question.FINISHED, *(self.questions.learned if self.questions else ())], self.probe()
        alone = replaced(self, {"earlier_rows": None})
        return torch.stack([alone.log_prior(replace(probe, question=each)) for each in asked]).sum()

    def tuned_priors(self) -> list[Tuned]:
        """The priors whose scale the data is to set."""
        return []

    def log_prior_of(self, batch: Batch, paths: Sequence[str] | None = None) -> Tensor:
        """Of all its parts, or of those at some paths. The priors on items' tables leave out what features give."""
        own: Any = self if self.item_features is None else replaced(self, self.item_features.own_parts(self))
        terms = []
        for (name, part), without_features in zip(self.named_modules(), own.modules(), strict=True):
            if isinstance(part, Part) and (paths is None or f"{name}.".startswith(tuple(f"{at}." for at in paths))):
                found = [*without_features.item_priors(), *(term.sum() for term in stated_priors(part, batch))]
                owner = self.get_submodule(".".join(name.split(".")[: 1 + name.startswith("terms.")]))
                if found and (tightness := getattr(owner, "tightness", None)) is not None:
                    found = [tightness[batch.question] * torch.stack(found).sum()]
                terms += found
        return torch.stack(terms).sum() if terms else self.intercept.new_zeros(())

    def item_priors(self) -> Iterator[Tensor]:
        if self.item_features is not None:
            yield normal_prior(1.0, self.intercept)
        spreads = None if self.order is None else self.order.spreads
        for table in [] if self.latent_vectors else [self.rho, self.alpha]:
            if self.vector_prior is None:
                yield normal_prior(self.penalty, table if spreads is None else table / spreads)
            else:
                yield self.vector_prior.log_prob(table).sum()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.zero_weight, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.started, self.zero_weight = True, float(state)


def _checked_window(window: Any, likelihood: Likelihood) -> Window:
    sides = list(window) if isinstance(window, Sequence) else []
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and side >= 0 for side in sides) or not any(sides):
        raise InputError(f"`window=` takes how many items to see before and after, such as (5, 5), not {window!r}.")
    if not likelihood.chooses:
        raise InputError("A position holds one item of many, so a `window=` needs `likelihood='categorical'`.")
    return Window(*map(int, sides))


@contextmanager
def as_it_stands() -> Iterator[None]:
    """Inside this, ``Model.drawn`` leaves the parameter store alone, counts no priors, and samples nothing."""
    token = _DRAWN.set(True)
    try:
        yield
    finally:
        _DRAWN.reset(token)
