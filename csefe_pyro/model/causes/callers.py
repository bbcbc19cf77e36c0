"""The callers that every causes model has: the background, and the items of the context."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.batching.link_sums import Among
from csefe_pyro.errors import InputError
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.curve import Gain
from csefe_pyro.model.parts import Change, overrides
from csefe_pyro.model.per_item import PerItem, normal_prior
from csefe_pyro.model.per_offset import PerOffset
from csefe_pyro.model.prior import Prior

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_LARGEST_LOG_LINK = 30.0
_COMMON = 64


class Background(Caller):
    """Each item comes by itself, at ``exp(leak_j + offset)``."""

    name = "background"

    def __init__(self, offset: float = -1.0) -> None:
        super().__init__()
        self.leak, self.offset = PerItem(scale=0.3), nn.Buffer(torch.tensor(offset))

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        return batch.of_items(lambda items: (self.leak.at(batch, items) + self.offset).exp())

    def changes(self) -> dict[Tensor, Change]:
        return {self.leak.table: Change(3.0, inherits=False)}


class Callers(Prior, Caller):
    """The items of the context as callers, and so the causes model's prior over selections. For other links, write
    ``links``.

    The log link from context item k to target j is ``<u_j, v_k> + salience_k + offset``. The item calls at that link
    over ``C ** power``. ``u`` and ``v`` have ``rank`` entries. Each has a normal prior of precision ``penalty``, and
    their difference a tighter one, since an item that calls another is usually called by it. By default
    ``cs.fit`` sets that precision from the data, from a start of 1.25. In ordered rows, each offset adds a
    learned number to the log link.

    Only a link that stands out makes its item the caller. The item has half of its calls where its log link is
    ``margin`` above the median of the commonest items' links to that target, and the background has the rest. That
    shapes the selection, and no probability of presence.
    """

    name = "callers"
    beta = math.inf
    """Nothing caps how many items are selected."""
    among: Callable[[], Among] | None = None
    """Gives the items that have these links, where the model counts those of the others."""

    def __init__(
        self,
        rank: int = 64,
        penalty: float | None = None,
        power: float = 0.5,
        offset: float = -1.0,
        margin: float = 1.5,
    ) -> None:
        super().__init__()
        penalty = 1.25 if penalty is None else penalty
        if rank < 1 or not 0 < penalty < math.inf:
            raise InputError(f"The links need a rank from 1 up and a penalty above 0, not {rank} and {penalty}.")
        self.seeks, self.offers = (PerItem(rank, scale=penalty**-0.5) for _ in range(2))
        self.salience, self._tie = PerItem(scale=0.3), 2.4 * penalty
        # Buffers are saved with a subclass too, and the underscores leave these names to it.
        self._power, self._offset = nn.Buffer(torch.tensor(float(power))), nn.Buffer(torch.tensor(float(offset)))
        self._margin, self._common = nn.Buffer(torch.tensor(float(margin))), nn.Buffer(torch.arange(_COMMON))
        self.selected_share = nn.Buffer(torch.tensor(math.nan))
        self.gain, self.tightness = Gain(), nn.Buffer(torch.ones(len(Question)))
        self.by_offset = PerOffset(stride=3.0)

    def links(self, batch: Contexts) -> Tensor:
        """(targets, width): the log link from each slot. Slots outside ``batch.mask`` mean nothing."""
        return batch.pair_products(*self._vectors(batch)).clamp(max=_LARGEST_LOG_LINK) + self.by_offset.of_slots(batch)

    def rates_by_slot(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        links = torch.where(batch.mask_of(self.among and self.among()), self.links(batch), -math.inf).clamp(
            max=_LARGEST_LOG_LINK
        )
        rates, lead = (
            links.exp() * batch.spread(self._share(batch))[:, None],
            links.clamp(min=-_LARGEST_LOG_LINK) - self._usual(batch),
        )
        own = (2 * (lead - self._margin)).sigmoid()
        return torch.cat([(rates * (1 - own)).sum(-1, keepdim=True), rates * own], 1)

    def call_rate(self, batch: Contexts, log_scale: Tensor) -> Tensor:
        if batch.empty:
            return log_scale.new_zeros(())
        if overrides(self, "links"):
            return self.rates_by_slot(batch, log_scale).sum(-1)
        if any(batch.window):
            sums = batch.window_link_sum(*self._vectors(batch), _LARGEST_LOG_LINK, self.by_offset(batch))
        else:
            sums = batch.link_sum(*self._vectors(batch), _LARGEST_LOG_LINK, self.among and self.among())
        return batch.combined(torch.mul, sums, self._share(batch))

    @property
    def pi(self) -> float:
        """The share of its context that an item of a training row selects, on average over a sample of rows."""
        return float(self.selected_share)

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.offers.table.copy_(self.seeks.table)
        commonest = np.argsort(-np.bincount(data.matrix.indices), kind="stable")
        self._common.copy_(torch.from_numpy(np.resize(commonest, _COMMON)))

    def item_priors(self) -> Iterator[Tensor]:
        yield normal_prior(self._tie, self.seeks.table, around=self.offers.table)

    def changes(self) -> dict[Tensor, Change]:
        return {self.salience.table: Change(3.0, inherits=False), self.offers.table: Change(share=0.7)}

    def _usual(self, batch: Contexts) -> Tensor:
        """(targets, 1): the median log link from the commonest items."""
        common = self._common % len(self.offers.table)
        offered, level = self.offers.table[common].T, self.salience.table[common] + self._offset
        return batch.of_items(lambda items: (self.seeks.at(batch, items) @ offered + level).median(-1).values)[:, None]

    def _share(self, batch: Contexts) -> Tensor:
        """(pools,)."""
        return self.gain(batch) * batch.pool_size.clamp(min=1) ** -self._power

    def _vectors(self, batch: Contexts) -> tuple[partial[Tensor], partial[Tensor]]:
        return partial(self._sought, batch), partial(self._offered, batch)

    def _sought(self, batch: Contexts, items: Tensor) -> Tensor:
        return pad(self.seeks.at(batch, items), (0, 1), value=1.0)

    def _offered(self, batch: Contexts, items: Tensor) -> Tensor:
        return torch.cat([self.offers.at(batch, items), self.salience.at(batch, items)[..., None] + self._offset], -1)
