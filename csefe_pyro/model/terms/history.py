"""How an owner's earlier rows bring their items back."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, softplus

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.recalled import Recalled
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term


class History(Term, Caller):
    """The strength of a habit grows with how often and how lately the owner had the item, and falls with the number of
    rows in which they could have. The term is log(1 + strength), less a little for an owner who is well known.

    Under causes the history is a caller too, whose rate is a second such strength.

    :param gap: the usual number of days between two rows of an owner.
    :param half_lives: of an earlier row's weight, in gaps. The last must be infinite.
    :param dilution: the power of the number of earlier rows that divides a strength, before any is learned.
    :param caution: a context's share of repeats is drawn toward a half, as if by this many more items.
    """

    name = "history"

    def __init__(
        self,
        owner: str,
        time: str,
        gap: float,
        half_lives: Sequence[float] = (1.0, 5.0, math.inf),
        rank: int = 32,
        spread: float = 0.25,
        dilution: float = 0.5,
        caution: float = 2.0,
    ) -> None:
        super().__init__()
        self.owner, self.time, self.gap, self.caution = owner, time, gap, caution
        self._half_lives = tuple(gap * each for each in half_lives)
        self.as_term, self.as_caller = (_Strength(len(half_lives), dilution) for _ in range(2))
        self.familiarity = nn.Parameter(torch.tensor([-0.1, 0.0]))
        self.loyalty = nn.Parameter(torch.zeros(3))
        self.taste, self.appeal = (PerItem(rank, scale=spread) for _ in range(2))
        self.independence = nn.Parameter(torch.tensor(0.3))

    @property
    def roles(self) -> dict[str, str]:
        return {self.owner: "owner", self.time: "time"}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        return {} if facts.histories is None else {"history": np.where(facts.histories.counts > 0, "history", "")}

    def forward(self, batch: Contexts) -> Tensor:
        if (recalled := batch.recalled(self._half_lives)) is None:
            return self.independence.new_zeros(())
        earlier, repeats = recalled.totals[recalled.history, -1], self._repeats(batch, recalled)
        level = self.familiarity[0] * earlier.log1p() + self.familiarity[1] * earlier.sign() + self.loyalty[0] * repeats
        habit = recalled.at_targets(softplus(self.as_term(batch, recalled)), (self.loyalty[1] * repeats).exp())
        return batch.inner(self.appeal.table, self._taste(batch, recalled), level) + habit

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        if (recalled := batch.recalled(self._half_lives)) is None:
            return log_scale.new_zeros(())
        loyal = (self.loyalty[2] * self._repeats(batch, recalled)).exp()
        apart = (-self.independence * log_scale.index_select(0, recalled.targets).clamp(min=-30)).exp()
        return recalled.at_targets(self.as_caller(batch, recalled).exp(), loyal, apart)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        strengths = (each for strength in (self.as_term, self.as_caller) for each in (strength.shape, strength.mix))
        yield torch.cat([self.familiarity, self.loyalty, *strengths]).square().sum() * -0.5

    def _taste(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(pools, rank): a weighted sum of the ``taste`` of the items in the history."""
        squares = recalled.counts[:, 1]
        norms = squares.new_ones(len(recalled.totals)).index_add(0, recalled.owner, squares)
        weights = (squares / norms[recalled.owner]).sqrt()
        sums = embedding_bag(
            recalled.item,
            self.taste.table,
            recalled.starts,
            mode="sum",
            sparse=batch.sparse,
            per_sample_weights=weights,
        )
        return sums.index_select(0, recalled.history)

    def _repeats(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(pools,), from -2 to 2: how much of the context the owner has had before. It is zero without a history."""
        size, any_earlier = batch.pool_size, recalled.totals[recalled.history, -1].sign()
        return 4 * any_earlier * (recalled.repeats - size / 2) / (size + self.caution)


class _Strength(nn.Module):
    def __init__(self, half_lives: int, dilution: float) -> None:
        super().__init__()
        self.habit, self.dilution = PerItem(scale=0.3, around=0.0), dilution
        self.mix, self.shape = nn.Parameter(torch.zeros(half_lives)), nn.Parameter(torch.zeros(2))

    def forward(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(entries,): the log strength of each. Whatever is learned, a later row counts for more."""
        count = (recalled.counts @ self.mix.softmax(0)).log()
        chances = recalled.totals[:, -1].log1p().index_select(0, recalled.owner)
        growth = self.shape[0].exp() * count + (self.shape[1] - self.dilution) * chances
        return self.habit.at(batch, recalled.item) + growth
