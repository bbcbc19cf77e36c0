"""How an owner's earlier rows bring their items back."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, softplus

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.row_facts import Recalled, RowFacts
from csefe_pyro.model.features import RowTerm
from csefe_pyro.model.parts import PerItem

# In units of the usual gap between an owner's rows.
_HALF_LIVES = (1.0, 5.0, math.inf)
_RANK, _SPREAD = 32, 0.25


class History(RowTerm):
    """The strength of a habit grows with how often and how lately the owner had the item, and falls with the number of
    rows in which they could have. The term is log(1 + strength), less a little for an owner who is well known.

    Under causes the history is a caller too, which says nothing of amounts. Its ``rate`` is a second such strength.

    :param gap: the usual number of days between two rows of an owner.
    """

    name = "history"
    broadcasts = True

    def __init__(self, owner: str, time: str, gap: float) -> None:
        super().__init__()
        self.owner, self.time, self.gap = owner, time, gap
        self.as_term, self.as_caller = _Strength(), _Strength()
        self.familiarity = nn.Parameter(torch.tensor([-0.1, 0.0]))
        self.loyalty = nn.Parameter(torch.zeros(3))
        self.taste, self.appeal = (PerItem(_RANK, scale=_SPREAD) for _ in range(2))
        self.independence = nn.Parameter(torch.tensor(0.3))

    @property
    def roles(self) -> dict[str, str]:
        return {self.owner: "owner", self.time: "time"}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        return {} if facts.histories is None else {"history": np.where(facts.histories.counts > 0, "history", "")}

    def forward(self, batch: Batch) -> Tensor:
        if (recalled := self._recalled(batch)) is None:
            return torch.zeros_like(batch.context_size)
        earlier = recalled.totals[recalled.line, -1]
        known = self.familiarity[0] * earlier.log1p() + self.familiarity[1] * earlier.sign()
        habit = _at_targets(batch, recalled, softplus(self.as_term(batch, recalled)), self._items)
        repeats = _repeats(batch, recalled, self._items)
        of_row = known[batch.pool] + self.loyalty[0] * repeats
        return torch.addcmul(of_row + self._liking(batch, recalled), habit, (self.loyalty[1] * repeats).exp())

    def rate(self, batch: Batch, log_scale: Tensor) -> Tensor | None:
        """The rate at which the history calls each target, as a multiple of the scale on all rates."""
        if (recalled := self._recalled(batch)) is None:
            return None
        rate = _at_targets(batch, recalled, self.as_caller(batch, recalled).exp(), self._items)
        loyal = self.loyalty[2] * _repeats(batch, recalled, self._items)
        return rate * (loyal - self.independence * log_scale.clamp(min=-30)).exp()

    def log_priors(self) -> Iterator[Tensor]:
        yield (self.familiarity.square().sum() + self.loyalty.square().sum()) * -0.5
        for strength in (self.as_term, self.as_caller):
            yield (strength.shape.square().sum() + strength.mix.square().sum()) * -0.5

    def _liking(self, batch: Batch, recalled: Recalled) -> Tensor:
        """The inner product of each target's ``appeal`` with a sum of the ``taste`` of the items in the history."""
        line, item, lines = recalled.cells // self._items, recalled.cells % self._items, len(recalled.totals)
        weights = recalled.counts[:, 1].sqrt()
        weights = weights * (weights.new_ones(lines).index_add(0, line, weights.square()) ** -0.5)[line]
        starts, sparse = torch.searchsorted(line, torch.arange(lines, device=line.device)), batch.touched is not None
        sums = embedding_bag(item, self.taste.table, starts, mode="sum", sparse=sparse, per_sample_weights=weights)
        sums, appeal = sums.index_select(0, recalled.line), self.appeal.of_targets(batch)
        return sums @ appeal[0].T if batch.is_grid else (sums.index_select(0, batch.pool) * appeal).sum(-1)

    @property
    def _items(self) -> int:
        return len(self.as_term.habit.table)

    def _recalled(self, batch: Batch) -> Recalled | None:
        if batch.facts is None or batch.row is None:
            return None
        return batch.facts.recalled(batch.row, tuple(self.gap * each for each in _HALF_LIVES))


class _Strength(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.habit = PerItem(scale=0.3, around=0.0)
        self.mix, self.shape = nn.Parameter(torch.zeros(len(_HALF_LIVES))), nn.Parameter(torch.zeros(2))

    def forward(self, batch: Batch, recalled: Recalled) -> Tensor:
        """(n,): the log strength of each recalled cell. Whatever is learned, a later row counts for more."""
        mix, items = self.mix.softmax(0), len(self.habit.table)
        chances = (recalled.totals[:, -1]).log1p().index_select(0, recalled.cells // items)
        count = (recalled.counts @ mix).log()
        return (
            self.habit.at(batch, recalled.cells % items) + self.shape[0].exp() * count + (self.shape[1] - 0.5) * chances
        )


def _repeats(batch: Batch, recalled: Recalled, items: int) -> Tensor:
    """(targets,), or a grid's (pools, 1): the share of the context that the owner has had before, less a half.

    It is drawn toward zero in a short context, and is zero without a history.
    """
    had = _find(recalled.cells, recalled.line[:, None] * items + batch.pool_items)[1] & (batch.pool_values > 0)
    own = had[batch.pool, batch.left_out.clamp(min=0)] & (batch.left_out >= 0)
    size, any_earlier = batch.context_size, recalled.totals[recalled.line, -1].sign()[batch.pool]
    return 4 * any_earlier * (had.sum(1)[batch.pool] - own.long() - size / 2) / (size + 2)


def _find(cells: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted cell belongs among rising (n,) cells, from 0 to n, and whether it is there."""
    place = torch.searchsorted(cells, wanted)
    return place, torch.cat([cells, cells.new_full((1,), -1)])[place] == wanted


def _at_targets(batch: Batch, recalled: Recalled, of_cells: Tensor, items: int) -> Tensor:
    """(targets,), or a grid's (pools, n): (n,) figures of the recalled cells, and zero at the others."""
    cells = recalled.cells
    if not batch.is_grid:
        place, found = _find(cells, recalled.line[batch.pool] * items + batch.item)
        return torch.cat([of_cells, of_cells.new_zeros(1)]).index_select(0, place) * found
    wanted, which = batch.item[0].unique(return_inverse=True)
    column = cells.new_full((items,), -1).index_copy_(0, wanted, torch.arange(len(wanted), device=cells.device))
    column = column[cells % items]
    table = of_cells.new_zeros(len(recalled.totals) * len(wanted))
    table = table.index_add(0, cells // items * len(wanted) + column.clamp(min=0), of_cells * (column >= 0))
    table = table.view(-1, len(wanted)).index_select(0, recalled.line)
    return table if torch.equal(wanted, batch.item[0]) else table[:, which]
