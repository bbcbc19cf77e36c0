"""The causes model: a target is present because one of its context's items, or the background, called it up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import torch
from pyro.distributions import Bernoulli, TorchDistribution
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.amounts import IfPresent
from csefe_pyro.errors import InputError
from csefe_pyro.model import open_rows, sites, ties
from csefe_pyro.model.amounts import AmountLikelihood, Counts
from csefe_pyro.model.callers import Callers
from csefe_pyro.model.calls import Calls, Rates
from csefe_pyro.model.csefe import CONTEXT_VALUES, CSEFE, overrides
from csefe_pyro.model.features import RowTerm
from csefe_pyro.model.history import History
from csefe_pyro.model.item_features import ItemFeatures
from csefe_pyro.model.parts import PerItem
from csefe_pyro.model.profiles import profile_map
from csefe_pyro.model.terms import Pooling, Scorer, Term, terms_of
from csefe_pyro.model.themes import Themes

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_SPREAD = 0.05
# Contexts of up to this many items each have a level of their own.
_SHORT = 6
# Profiles are found from so many rows and of the commonest items: on a grid, and where targets must be listed.
_PROFILED, _PROFILED_IN_A_LIST, _LONGEST_PROFILED = 2000, 150, 300


class Causes(CSEFE):
    """Each context item calls the target up at a rate of its own, and so does a background. The target is present
    if any of them fires, and the selection is those that did.

    The paper's predictor, with the whole context selected, is the log of a scale on all those rates. The other
    arguments shape it, as they do in ``CSEFE``.

    :param likelihood: of the value where the target is present: ``Counts`` by default.
    :param prior: the ``Callers``, which hold the links.
    :param themes: how many ``Themes`` add to the log scale, or 0.
    :param feedback: lets the values teach the rates, as the exact gradient does. By default presence alone does,
        since only a sample of a batch's values is looked at.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "sugar", "milk"]])
    >>> trace = pyro.poutine.trace(cs.Causes(data.items, dim=2)).get_trace(next(data.batches(0)))
    >>> [name for name in trace.nodes if name in ("present", "selection", "value")]
    ['present', 'selection', 'value']
    """

    name = "causes"
    exact_presence = True
    prior: Callers
    likelihood: AmountLikelihood

    def __init__(
        self,
        items: Iterable[str | int],
        dim: int = 64,
        likelihood: AmountLikelihood | None = None,
        prior: Callers | None = None,
        *,
        penalty: float = 15.0,
        vector_prior: TorchDistribution | None = None,
        pooling: float | Pooling = 0.42,
        size_effect: bool = True,
        context_values: str = "presence",
        seed: int = 0,
        terms: Sequence[Term] = (),
        scorer: Scorer | None = None,
        latent_vectors: bool = False,
        themes: int = 32,
        feedback: bool = False,
    ) -> None:
        if not (isinstance(likelihood, AmountLikelihood | None) and isinstance(prior, Callers | None)):
            raise InputError(
                "The causes model takes a cs.AmountLikelihood, such as cs.Counts(), and cs.Callers as its prior. "
                "The other likelihoods and priors are for cs.CSEFE."
            )
        super().__init__(
            items,
            dim,
            likelihood or Counts(),
            prior or Callers(),
            penalty=penalty,
            vector_prior=vector_prior,
            pooling=pooling,
            size_effect=size_effect,
            context_values=context_values,
            seed=seed,
            terms=terms,
            scorer=scorer,
            latent_vectors=latent_vectors,
        )
        self.feedback, self.leak = feedback, PerItem(scale=0.3)
        self.size_levels = nn.Parameter(torch.zeros(_SHORT)) if size_effect else None
        if self.size_slope is not None:
            self.size_slope.scale = 0.14
        self.themes = Themes(themes) if themes else None
        self._allocate(torch.Generator().manual_seed(seed))
        with torch.no_grad():
            for table in (self.rho, self.alpha):
                table.mul_(_SPREAD / 0.02)
        self.profile_map = nn.Buffer(torch.zeros(self._target_tables().shape[1], dim))
        of_features = {id(each) for term in terms_of(self, ItemFeatures) for each in term.parameters()}
        of_presence = {
            name: table
            for name, table in self.named_parameters()
            if table.requires_grad and not name.startswith("likelihood.") and id(table) not in of_features
        }
        self.open_rows = open_rows.OpenRows(dict(of_presence), bool(terms_of(self, RowTerm)))

    def forward(self, batch: Batch, observe: bool = True) -> Tensor:
        """The generative story of each target. With ``observe=False`` it is drawn, for ``Predictive``."""
        calls = self.drawn(batch).conditional(batch)
        if calls.zeros is not None:
            pyro.factor("absent", -batch.scale * (calls.zeros.rate * calls.zeros.batch.weight).sum())
        with sites.plate("targets", batch):
            seen = (batch.value > 0).to(batch.value.dtype) if observe else None
            present = pyro.sample("present", Bernoulli(logits=calls.presence_logit()), obs=seen)
        called = calls.selecting if observe else calls.imagined
        if called is None:
            return batch.value
        with sites.plate(called.plate, called.batch, declare=observe):
            amount = called.value(pyro.sample("selection", called.prior))
            if observe:
                pyro.sample("value", amount, obs=called.batch.value)
            return batch.value if observe else pyro.sample("value", IfPresent(present, amount))

    def conditional(self, batch: Batch) -> Calls:
        model = self
        if batch.open:
            model = sites.replaced(self, self.open_rows.parameters_from(dict(self.named_parameters())))
            model.pooling = self.pooling if isinstance(self.pooling, Pooling) else open_rows.POOLING
        return Calls(batch, model._rates, model.prior, self.likelihood, self.feedback)

    @property
    def answers_open_rows(self) -> bool:  # type: ignore[override]
        return bool(self.open_rows.trained)

    def _rates(self, batch: Batch, with_own: Tensor | None) -> Rates:
        """``with_own`` is each target's pooled score of its whole pool, its own slot too, where a grid has that."""
        size = batch.context_size.clamp(min=1)
        if with_own is None:
            pooled = self.scores(batch, self.rho, self.alpha).whole()
        else:
            assert batch.zeros is not None and not isinstance(self.pooling, Pooling)
            items = batch.zeros.item[0]
            own = (batch.lookup(self.rho, items) * batch.lookup(self.alpha, items)).sum(-1)
            values = CONTEXT_VALUES[self.context_values](batch.pool_values[batch.pool, batch.left_out.clamp(min=0)])
            own = own[torch.searchsorted(items, batch.item)] * values * (batch.left_out >= 0)
            pooled = (with_own * batch.pool_size[batch.pool] ** self.pooling - own) / size**self.pooling
        intercepts, log_background = self.intercepts(batch), self.leak.of_targets(batch) - 1
        if self.size_levels is not None:
            intercepts = intercepts + pad(self.size_levels, (1, 1))[batch.context_size.long().clamp(max=_SHORT + 1)]
        if self.themes is not None:
            intercepts = intercepts + self.themes(batch)
        opening = self.open_rows
        log_scale = intercepts + (pooled + opening.log_scale(batch) if batch.open else pooled)
        recalled = next((term.rate(batch, log_scale) for term in terms_of(self, History)), None)
        if not batch.open:
            return Rates(log_scale, pooled, log_background, -0.5 * size.log(), None, recalled)
        return Rates(log_scale, pooled, log_background, -opening.power * size.log(), opening.saturated, recalled)

    def log_priors(self, batch: Batch) -> Iterator[Tensor]:
        return self.open_rows.log_priors() if batch.open else super().log_priors(batch)

    def _table_priors(self, batch: Batch) -> Iterator[Tensor]:
        yield from super()._table_priors(batch)
        yield self.prior.log_tie(batch)
        if self.size_levels is not None:
            yield self.size_levels.square().sum() * -0.5
        if self.vector_prior is None and not self.latent_vectors:
            yield ties.log_tie(batch, self.rho, self.alpha, self.penalty)

    def item_vectors(self, name: str) -> Tensor:
        """Also gives the ``profile``, once ``cs.fit`` has found it."""
        return self._target_tables() @ self.profile_map if name == "profile" else super().item_vectors(name)

    @property
    def vector_names(self) -> tuple[str, ...]:
        """The vectors that answers can show, with the default first."""
        return ("profile",) * bool(self.profile_map.any()) + ("rho", "alpha")

    def _target_tables(self) -> Tensor:
        """(items, features), centred: all that says how a context bears on an item."""
        tables = torch.cat([self.rho, self.prior.seeks.table, *([self.themes.effect.table] if self.themes else [])], 1)
        return tables - tables.mean(0)

    def pair_scores(self, singles: Batch) -> Tensor:
        """The log rate at which each item calls each target, before the rest of a row scales it."""
        if self.prior.takes_grids:
            links = self.prior.summed(singles).clamp(min=1e-37).log()
        else:
            links = self.prior.links(singles.listed()).view(len(singles.pool_items), -1)
        return links + singles.lookup(self.intercept, singles.item)

    @property
    def takes_grids(self) -> bool:  # type: ignore[override]
        own = overrides(self, "intercepts") or overrides(self, "conditional")
        terms = all(term.broadcasts for term in self.terms.modules() if isinstance(term, Term))
        return self.scores_are_inner_products and self.prior.takes_grids and terms and not own

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"beta": self.prior.beta}

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        lengths = data.lengths[data.lengths > 0]
        centre = np.log(lengths).mean()
        if self.size_slope is not None:
            assert self.size_slope.shared is not None
            self.size_centre.fill_(centre)
            self.size_slope.shared.fill_(0.4)
        if not self.intercept.any():
            shares = (np.bincount(data.matrix.indices, minlength=len(self.items)) + 0.5) / (len(lengths) + 1)
            self.intercept.copy_(torch.from_numpy(np.log(-np.log1p(-shares)) + 1 - np.log1p(np.exp(centre / 2))))

    @torch.no_grad()
    def conclude(self, data: Dataset) -> None:
        super().conclude(data)
        rows, most = self.rows(data), _PROFILED if self.takes_grids else _PROFILED_IN_A_LIST
        usable = np.flatnonzero((data.lengths > 1) & (data.lengths <= max(_LONGEST_PROFILED, np.median(data.lengths))))
        usable = usable if len(usable) else np.flatnonzero(data.lengths > 1)
        some = usable[:: -(-len(usable) // most)]
        if terms_of(self, ItemFeatures):
            self._expect_unseen(data, rows.pools(some[:: -(-len(some) // 300)]))
        common = np.argsort(-np.bincount(data.matrix.indices, minlength=len(self.items)), kind="stable")[:most]
        grid = rows.pools(some).crossed(rows.tensor(np.sort(common)))
        log_rates = self.conditional(grid if self.takes_grids else grid.listed()).rate.clamp(1e-30, 1e30).log()
        tables = self._target_tables()[grid.item[0]]
        found = profile_map(
            log_rates.view(len(some), -1), grid.pool_size.log(), tables - tables.mean(0), self.rho.shape[1]
        )
        self.profile_map.copy_(found)

        some = some[:: -(-len(some) // 300)]
        everyone, slot = torch.arange(len(some), device=rows.device), np.arange(len(some)) % data.lengths[some]
        item = rows.tensor(data.matrix.indices[data.matrix.indptr[some] + slot]).long()
        batch = rows.pools_without(some, slot).with_targets(everyone, item, depth=1)
        selected = self.conditional(batch).prior.mean[:, 1:].sum(-1)
        self.prior.selected_share.copy_((selected / batch.context_size).mean())

    def _expect_unseen(self, data: Dataset, pools: Batch) -> None:
        """Gives open rows a share to start from for each item that no row holds. It is to the item's mean chance in
        some rows as the shares of known items are to theirs."""
        expected = self.open_rows.expected_shares.zero_()
        counts = np.bincount(data.matrix.indices, minlength=len(self.items))

        def mean_chance(items: Tensor) -> Tensor:
            rate = self.conditional(pools.crossed(items) if self.takes_grids else pools.crossed(items).listed()).rate
            return -(-rate.view(-1, len(items))).expm1().mean(0)

        known, unseen = np.flatnonzero(counts)[:_PROFILED], np.flatnonzero(counts == 0)
        if len(unseen):
            factor = counts[known].sum() / len(data) / mean_chance(torch.from_numpy(known).to(expected.device)).sum()
            for items in torch.from_numpy(unseen).to(expected.device).split(_PROFILED):
                expected[items] = (factor * mean_chance(items)).clamp(max=1)
