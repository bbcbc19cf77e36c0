"""How an owner's earlier rows bring their items back."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.batching.products import bag_sums
from csefe_pyro.batching.recalled import Recalled
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term


class History(Term, Caller):
    """The strength of a habit grows with how often and how lately the owner had the item, and falls with the number of
    rows in which they could have. A small network bends it to the item's rhythm. The term is log(1 + strength), plus
    the item's appeal to a taste that the earlier items show, and above all the latest.

    Under causes the history is a caller too, whose rate is a second such strength. A row whose owner is blank is a
    guest's, and has an effect of its own, since it is not like a customer's first.

    :param gap: the usual number of days between two rows of an owner.
    :param half_lives: of an earlier row's weight, in gaps. The last must be infinite.
    :param dilution: the power of the number of earlier rows that divides a strength, before any is learned.
    :param caution: a context's share of repeats is drawn toward a half, as if by this many more items.
    :param tie: an earlier item shows its own ``taste``, plus this much of its ``appeal``.
    :param hidden: the network's units.
    """

    name = "history"

    def __init__(
        self,
        owner: str,
        time: str,
        gap: float,
        half_lives: Sequence[float] = (1.0, 5.0, math.inf),
        rank: int = 32,
        spread: float = 0.18,
        dilution: float = 0.5,
        caution: float = 2.0,
        tie: float = 1.0,
        hidden: int = 16,
    ) -> None:
        super().__init__()
        self.owner, self.time, self.gap, self.caution, self.tie = owner, time, gap, caution, tie
        self._half_lives = tuple(gap * each for each in half_lives)
        self.as_term, self.as_caller = (_Strength(len(half_lives), dilution, hidden) for _ in range(2))
        self.familiarity = nn.Parameter(torch.tensor([-0.1, 0.0]))
        self.loyalty = nn.Parameter(torch.zeros(3))
        self.taste, self.appeal = (PerItem(rank, scale=spread) for _ in range(2))
        self.independence = nn.Parameter(torch.tensor(0.3))
        self.appetite, self.lately = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(rank))
        self.of_guests, self.guest_level = PerItem(scale=0.5), nn.Parameter(torch.zeros(()))
        self.tightness = nn.Buffer(torch.ones(len(Question)))

    @property
    def roles(self) -> dict[str, str]:
        return {self.owner: "owner", self.time: "time"}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        return {} if facts.histories is None else {"history": np.where(facts.histories.counts > 0, "history", "")}

    def forward(self, batch: Contexts) -> Tensor:
        if batch.facts is None or (guests := batch.facts.guests()) is None:
            return self.independence.new_zeros(())
        guest, of_guests = guests.take(batch.row)[:, None], (self.of_guests.table + self.guest_level)[:, None]
        if (recalled := batch.recalled(self._half_lives)) is None:
            return batch.inner(of_guests, guest)
        earlier, repeats = recalled.totals[recalled.history, -1], self._repeats(batch, recalled)
        level = self.familiarity[0] * earlier.log1p() + self.familiarity[1] * earlier.sign() + self.loyalty[0] * repeats
        level = level + self.appetite * recalled.log_size[recalled.history]
        habit = recalled.at_targets(softplus(self.as_term(batch, recalled)), (self.loyalty[1] * repeats).exp())
        taste = torch.cat([self._taste(batch, recalled), guest], 1)
        return batch.inner(torch.cat([self.appeal.table, of_guests], 1), taste, level) + habit

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        if (recalled := batch.recalled(self._half_lives)) is None:
            return log_scale.new_zeros(())
        loyal = (self.loyalty[2] * self._repeats(batch, recalled)).exp()
        apart = (-self.independence * log_scale.index_select(0, recalled.targets).clamp(min=-30)).exp()
        return recalled.at_targets(self.as_caller(batch, recalled).exp(), loyal, apart)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        shared = [each for name, each in self.named_parameters() if not name.endswith(("table", "shared"))]
        yield torch.cat([each.flatten() for each in shared if each is not self.independence]).square().sum() * -0.5

    def _taste(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(pools, rank): weighted sums over the items in the history, with a long memory and with a short one."""
        shown = self.taste.table.add(self.appeal.table, alpha=self.tie)

        def summed(squares: Tensor) -> Tensor:
            squares = squares * recalled.had
            norms = squares.new_ones(len(recalled.totals)).index_add(0, recalled.owner, squares)
            weights = (squares / norms.take(recalled.owner)).sqrt()
            return bag_sums(shown, recalled.item, recalled.starts, recalled.owner, weights)

        sums = summed(recalled.counts[:, 1]).addcmul(self.lately, summed(recalled.counts[:, 0].square()))
        return sums.index_select(0, recalled.history)

    def _repeats(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(pools,), from -2 to 2: how much of the context the owner has had before. It is zero without a history."""
        size, any_earlier = batch.pool_size, recalled.totals[recalled.history, -1].sign()
        return 4 * any_earlier * (recalled.repeats - size / 2) / (size + self.caution)


class _Strength(nn.Module):
    def __init__(self, half_lives: int, dilution: float, hidden: int) -> None:
        super().__init__()
        self.habit, self.dilution = PerItem(scale=0.3, around=0.0), dilution
        self.mix, self.shape = nn.Parameter(torch.zeros(half_lives)), nn.Parameter(torch.zeros(2))
        self.rhythm = None
        if hidden:
            self.rhythm = nn.Sequential(nn.Linear(2 * half_lives + 5, hidden), nn.SiLU(), nn.Linear(hidden, 1, False))
            nn.init.zeros_(self.rhythm.get_parameter("2.weight"))

    def forward(self, batch: Contexts, recalled: Recalled) -> Tensor:
        """(entries,): the log strength of each."""
        count, habit = (recalled.counts @ self.mix.softmax(0)).log(), self.habit.at(batch, recalled.item)
        chances = recalled.totals[:, -1].log1p().index_select(0, recalled.owner)
        strength = habit + self.shape[0].exp() * count + (self.shape[1] - self.dilution) * chances
        if self.rhythm is None:
            return strength
        return strength + self.rhythm(torch.cat([recalled.pattern / 2, habit[:, None]], 1))[:, 0]
