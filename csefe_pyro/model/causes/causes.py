"""The causes model: a target is present because one of its context's items, or the background, called it up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.data.privacy import holders
from csefe_pyro.data.support import Support
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.present import Present
from csefe_pyro.errors import InputError
from csefe_pyro.model import sites
from csefe_pyro.model.base import Model
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.categorical import Categorical
from csefe_pyro.model.causes import batches, summaries
from csefe_pyro.model.causes.amounts import AmountLikelihood, Counts
from csefe_pyro.model.causes.callers import Background, Callers
from csefe_pyro.model.causes.calls import Calls
from csefe_pyro.model.causes.counted import CountedLinks
from csefe_pyro.model.causes.profiles import Profiles
from csefe_pyro.model.causes.questions import Questions
from csefe_pyro.model.causes.shares import Shares
from csefe_pyro.model.causes.winners import Winner
from csefe_pyro.model.curve import Curve, Gain
from csefe_pyro.model.latents import at_medians
from csefe_pyro.model.parts import Change, Tuned, overrides
from csefe_pyro.model.per_item import normal_prior, per_item_modules
from csefe_pyro.model.recipe import Recipe
from csefe_pyro.model.scores import Pooling, Scorer
from csefe_pyro.model.spectral import SpectralStart
from csefe_pyro.model.terms.direct import DirectLinks, usual_partners
from csefe_pyro.model.terms.size import Size
from csefe_pyro.model.terms.term import Term
from csefe_pyro.model.terms.themes import Themes

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# Where every pair has a direct link, the priors on the vectors start this many times as tight, unless those must
# place new items. The themes are freer, since they fit what no sum over pairs can. With a still wider prior they would
# take credit from the callers.
_BESIDE_ALL_PAIRS, _THEMES_BESIDE_ALL_PAIRS = 3.0, 1.5
# The links and the themes' effects then carry most of the fit and of its misfit, so a refit moves their priors further.
_DOUBTS_BESIDE_ALL_PAIRS = 0.9, 0.55
# Such links take this many steps to settle, which few validation rows cannot tell.
_STEPS_OF_ALL_PAIRS = 120
# The precision of the vectors and the links where one item of many is chosen. The data cannot set it, since the gates
# would make up for any.
_OF_CHOICES = 4.0
# Training may stop at this faster pace of gains, unless there are terms. A feature's rare levels need the later steps.
_STEPS_AN_ERROR = 100


class Causes(Model):
    """Each context item calls the target up at a rate of its own, and so does a background. The target is present
    if any of them fires, and the selection is those that did.

    The paper's predictor, with the whole context selected, is the log of a scale on all those rates. The other
    arguments shape it, as they do in ``CSEFE``.

    :param likelihood: of the value where the target is present: ``Counts`` by default. With ``Categorical``
        the rates are normalised, and one caller wins. It then has no themes, partners, size effect or open rows.
    :param prior: the ``Callers``, which hold the links.
    :param penalty: the precision of the normal prior on ``rho`` and ``alpha``. By default ``cs.fit`` sets it from the
        data, from a start of at most 15. With ``Categorical`` it is 4.
    :param callers: more sources of calls, each a ``Caller``.
    :param themes: how many ``Themes`` add to the log scale, or 0.
    :param partners: how many items each has ``DirectLinks`` to, or 0. By default 8, or all of up to 64 items.
    :param learned_callers: only so many of the commonest items have learned links, and the others ``CountedLinks``.
        By default all are learned. ``cs.fit`` sets it for more than 2,000 items.
    :param feedback: lets the values teach the rates, as the exact gradient does. By default presence alone does,
        since only a sample of a batch's values is looked at.
    :param window: for ordered rows, how many items before and after a position are its context.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "sugar", "milk"]])
    >>> model = cs.Causes(data.items, dim=2)
    >>> trace = pyro.poutine.trace(model).get_trace(next(model.batches(data, seed=0)))
    >>> [name for name in trace.nodes if name in ("present", "selection", "value")]
    ['present', 'selection', 'value']
    """

    def log_scale(self, batch: Contexts) -> Tensor:
        """(targets,): the intercept, every term, and the pooled score."""
        lean = self.questions.shift(batch) if batch.question == Question.PART else 0
        return self.intercepts(batch) + lean + self.scores(batch, self.rho, self.alpha).whole(self.gain(batch))

    def rate(self, batch: Contexts) -> Tensor:
        """(targets,): the scale, times the sum of the background, the links and any other callers."""
        log_scale = self.log_scale(batch)
        calls = sum(caller.call_rate(batch, log_scale) for caller in self.all_callers)
        return self.saturated(log_scale.clamp(max=30).exp() * calls, batch)

    def log_rate(self, batch: Contexts) -> Tensor:
        """(targets,): the same where one item of many is chosen, before the rates are normalised."""
        log_scale = self.log_scale(batch)
        calls: Any = sum(caller.call_rate(batch, log_scale) for caller in self.all_callers)
        return log_scale + calls.log()

    def saturated(self, rate: Tensor, batch: Contexts) -> Tensor:
        """(targets,): minus the log probability of absence, over a gamma distribution of the row's own scale."""
        level, frailty = self.questions.scale(batch) if batch.open else (0, self.frailty(batch))
        return batch.combined(lambda r, a, b: (r * a).log1p() * b, rate, (level + frailty).exp(), (-frailty).exp())

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """The generative story of each target. With ``observe=False`` it is drawn, for ``Predictive``."""
        calls = self.drawn(batch).conditional(batch)
        if isinstance(calls, Winner):
            with sites.plate("targets", batch):
                return pyro.sample("value", calls.chosen, obs=batch.value if observe else None)
        if not observe:
            return calls.predict(self.zero_weight)
        with sites.plate("targets", batch):
            pyro.sample("present", Present(calls.rate), obs=batch.present)
        if called := calls.selecting:
            with sites.plate("nonzeros", called.batch):
                selection = pyro.sample("selection", called.prior)
                pyro.sample("value", called.value(selection), obs=called.batch.value)
        return batch.value

    name = "causes"
    exact_presence = True
    recipe = Recipe(
        settings={"zero_weight": 1.0, "learning_rate": 0.025, "max_zeros": None, "patience": 2},
        untuned=("beta", "zero_weight"),
        momentum=0.75,
        memory=0.1,  # A fit has few steps, and the first gradients are far larger than the rest.
        likelihood_rates=(3.0, 0.6),  # A step sees a sample of the amounts, with few of any one item.
        running_mean=True,
        min_gain=0.0,
        errors=2.0,
        fewest_steps=80,  # The links take about this long to form.
        extra_halvings=0,
    )
    prior: Callers
    likelihood: Any

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int = 64,
        likelihood: AmountLikelihood | Categorical | None = None,
        prior: Callers | None = None,
        *,
        penalty: float | None = None,
        vector_prior: TorchDistribution | None = None,
        pooling: float | Pooling = 0.42,
        size_effect: bool = True,
        context_values: str = "presence",
        seed: int = 0,
        terms: Sequence[Term] = (),
        callers: Sequence[Caller] = (),
        scorer: Scorer | None = None,
        latent_vectors: bool = False,
        themes: int = 32,
        partners: int | None = None,
        feedback: bool = False,
        learned_callers: int | None = None,
        window: Sequence[int] | None = None,
    ) -> None:
        likelihood = likelihood or (Counts() if window is None else Categorical())
        if not (isinstance(likelihood, AmountLikelihood | Categorical) and isinstance(prior, Callers | None)):
            raise InputError(
                "The causes model takes a cs.AmountLikelihood, such as cs.Counts(), or cs.Categorical(), and "
                "cs.Callers as its prior. The other likelihoods and priors are for cs.CSEFE."
            )
        if learned_callers is not None and learned_callers < 1:
            raise InputError(f"`learned_callers=` must be 1 or more, not {learned_callers}.")
        if not all(isinstance(caller, Caller) for caller in callers):
            raise InputError("Each of `callers=` must be a built cs.Caller. To give one by name, pass it to cs.fit.")
        labels = items if isinstance(items, pd.Index) else pd.Index(list(items))
        if likelihood.chooses:
            themes, partners, size_effect, learned_callers = 0, 0, False, None
            prior, penalty = prior or Callers(32, _OF_CHOICES), _OF_CHOICES if penalty is None else penalty
        partners = usual_partners(len(labels)) if partners is None else partners
        direct = DirectLinks(len(labels), partners) if partners else None
        super().__init__(
            labels,
            dim,
            likelihood,
            prior or Callers(),
            penalty=15.0 if penalty is None else penalty,
            vector_prior=vector_prior,
            pooling=pooling,
            context_values=context_values,
            terms=terms,
            scorer=scorer,
            latent_vectors=latent_vectors,
            size=Size(levels=6, scale=0.14, slope=0.0 if direct and direct.complete else 0.4) if size_effect else None,
            window=window,
        )
        self.feedback, self.background, self.callers = feedback, Background(), nn.ModuleList(callers)
        self.themes, self.direct = Themes(themes) if themes else None, direct
        if self.of_presence and not self.terms:
            self.recipe = replace(self.recipe, steps_an_error=_STEPS_AN_ERROR)
        self.fewest_last_steps = _STEPS_OF_ALL_PAIRS if direct and direct.complete else 0
        if direct and direct.complete and self.themes:
            direct.link.doubt, self.themes.effect.doubt = _DOUBTS_BESIDE_ALL_PAIRS
        self.counted = None if learned_callers is None else CountedLinks(len(self.items), learned_callers, bool(direct))
        self.prior.among = None if self.counted is None else self.counted.pairs.common
        self.tuned_penalty = penalty is None and vector_prior is None and not overrides(self, "log_priors")
        self.frailty = Curve(shrinkage=30.0)
        self.gain, self.tightness = Gain(), nn.Buffer(torch.ones(len(Question)))
        self.shares = Shares()
        self._allocate(seed, spread=0.05)
        self._start = SpectralStart([(self.rho, 0.5), (self.alpha, 0.5), (self.prior.seeks.table, 1.0)])
        self.profiles = Profiles(self._target_tables().shape, dim, of_any_item=self.has_own_parts)
        self.questions = None if likelihood.chooses else Questions(self)

    @property
    def all_terms(self) -> list[Any]:
        return [*filter(None, [self.themes, self.direct, self.counted]), *super().all_terms]

    @property
    def all_callers(self) -> list[Any]:
        """The background first, then the links, the callers that were given, and any term that is a caller too."""
        terms = (term for term in [self.counted, *self.terms] if isinstance(term, Caller))
        return [self.background, self.prior, *self.callers, *terms]

    @property
    def counted_tables(self) -> dict[str, Tensor]:
        return {} if self.counted is None else {"counted.pairs.weight": self.counted.pairs.rows}

    def conditional(self, batch: Batch) -> Calls | Winner:
        batch = batch.on(self.intercept.device)
        return Winner(self, batch) if self.likelihood.chooses else Calls(*self.questions.asked(self, batch))

    def item_priors(self) -> Iterator[Tensor]:
        yield from super().item_priors()
        if self.vector_prior is None and not self.latent_vectors:
            tie = self.penalty * (1 + (self.order.scarcity if self.order else 0))
            yield normal_prior(tie, self.rho, around=self.alpha)

    def log_prior_of(self, batch: Batch, paths: Sequence[str] | None = None) -> Tensor:
        total = super().log_prior_of(batch, paths)
        if paths is not None:
            return total
        return total - self.frailty.roughness() + (self.shares(self.intercept) if self.item_features is None else 0)

    def changes(self) -> dict[Tensor, Change]:
        return {
            self.rho: Change(15.0),
            self.alpha: Change(15.0, share=0.5),
            self.intercept: Change(0.0, inherits=False),
        }

    def tuned_priors(self) -> list[Tuned]:
        if self.latent_tables or not self.intercept.requires_grad:
            return []
        found = [Tuned(Question.FINISHED, part.tightness[0], each, each) for part, each in self._tuned_tables().items()]
        return [*found, *(self.questions.tuned_priors(self) if self.questions else ())]

    def _tuned_tables(self) -> dict[Any, list[Any]]:
        """Of each part whose prior's scale the data sets."""
        owners: dict[Any, list[Any]] = {self: [self.rho, self.alpha]} if self.tuned_penalty else {}
        for part in [self.prior, *self.all_terms]:
            is_given = part.settings.get("penalty") is not None or overrides(part, "log_priors")
            if hasattr(part, "tightness") and not is_given:
                owners[part] = [each.table for each in per_item_modules(part).values()]
        return {part: tables for part, tables in owners.items() if all(each.requires_grad for each in tables)}

    @cached_property
    def pairwise(self) -> bool:
        if self.likelihood.chooses or not self.has_own_parts:
            return False
        grid = self.probe().crossed(np.arange(1)).contexts
        with sites.unrecorded(), plain_torch(), torch.no_grad():
            at_medians(self).rate(grid)
        return grid.slots_were_read

    def _batcher(self, data: Dataset, batch_pairs: int | None, linear: bool, **options: Any) -> GridBatcher:
        return batches.for_training(self, data, batch_pairs, **options)

    def _scoring_batcher(self, data: Dataset, zero_weight: float, linear: bool) -> GridBatcher:
        return batches.for_scoring(self, data, zero_weight)

    def prepare(self, data: Dataset) -> None:
        if self.likelihood.chooses:
            return
        if self.size_effect is not None:
            self.size_effect.centre.fill_(_mean_log_length(data))
        if self.tuned_penalty:
            # On few rows the full penalty would shrink the vectors to zero.
            self.tightness.fill_(np.clip(np.sqrt(data.matrix.nnz / 60_000), 1 / 15, 1))
        if self.direct is not None and self.direct.complete and self.item_features is None:
            for part in (each for each in self._tuned_tables() if each in (self, self.prior, self.themes)):
                part.tightness.fill_(_THEMES_BESIDE_ALL_PAIRS if part is self.themes else _BESIDE_ALL_PAIRS)
        self._start.apply(data.matrix)
        self.questions.start(data, self.shares.count(data))

    def log_shares(self) -> list[Tensor]:
        named = self.questions.named_parameters() if self.questions else ()
        return [self.intercept, *(each for name, each in named if name.partition(".")[2] == "intercept")]

    def renew_questions(self, data: Dataset) -> None:
        self.questions = None
        self.questions = Questions(self).to(self.rho)
        self.questions.start(data, self.shares.count(data))

    def recount(self, data: Dataset, add: bool = False) -> None:
        super().recount(data, add)
        if self.counted is not None:
            self.counted.pairs.count(data.matrix, holders(data.facts, len(data)), add)

    def recognise(self, data: Dataset) -> None:
        if self.counted is not None:
            self.counted.pairs.recognise(data.matrix)

    def _first_intercepts(self, data: Dataset, zero_weight: float) -> Tensor:
        shares = self.shares.count(data).double().cpu().numpy() / ((data.lengths > 0).sum() + 1)
        return torch.from_numpy(np.log(-np.log1p(-shares)) + 1 - np.log1p(np.exp(_mean_log_length(data) / 2)))

    @torch.no_grad()
    def conclude(self, data: Dataset, support: Support) -> None:
        super().conclude(data, support)
        if self.likelihood.chooses:
            return
        sample = summaries.Sample(self, data, support)
        if len(data) >= min(len(sample.commonest), support.rows) or not self.profiles.found:
            self.profiles.find(sample, self._target_tables())
        self.prior.selected_share.copy_(sample.selected_share())
        if self.item_features is not None:
            self.questions.place(sample.shares_of_unseen_items())

    @property
    def vector_names(self) -> tuple[str, ...]:
        return ("profile",) * self.profiles.found + super().vector_names

    def item_vectors(self, name: str) -> Tensor:
        return (
            self.profiles(self._target_tables())
            if name == "profile" and self.profiles.found
            else super().item_vectors(name)
        )

    def _target_tables(self) -> Tensor:
        """(items, features), centred: all that says how a context bears on an item."""
        tables = torch.cat([self.rho, self.prior.seeks.table, *([self.themes.effect.table] if self.themes else [])], 1)
        tables = tables if self.direct is None else torch.cat([tables, self.direct.by_target()], 1)
        return tables - tables.mean(0)


def _mean_log_length(data: Dataset) -> float:
    return float(np.log(data.lengths[data.lengths > 0]).mean())
