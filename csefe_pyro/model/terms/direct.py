"""The term through which one item raises or lowers another directly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.data.partners import surprising_partners
from csefe_pyro.model.curve import STRIDE, Gain
from csefe_pyro.model.parts import Change, Part
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_FIRST_SPREAD, _SPREAD_ALONE = 0.7, 2.0
# The table is kept in units of so many spreads, so its steps are large where the links are.
_UNIT = 4.0
# A pair's own table of counts overstates what the rows say of its link, where every other pair has one too.
_BESIDE_ALL_PAIRS = 0.4
# A link makes its item a caller from about this size up.
_MARGIN, _SHARP = 1.0, 5.0
_PARTNERS, _MOST_FOR_ALL_PAIRS = 8, 64
_KEPT: ContextVar[int | None] = ContextVar("partners", default=None)


def usual_partners(items: int) -> int:
    """How many partners the items of a catalogue have by default."""
    kept = _KEPT.get()
    return kept if kept is not None else items - 1 if items <= _MOST_FOR_ALL_PAIRS else _PARTNERS


@contextmanager
def partners_as_in(weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Inside this, a model that is built to take some weights has as many partners as those, whatever its class."""
    token = _KEPT.set(next((each.shape[1] for name, each in weights.items() if name.endswith("direct.partner")), 0))
    try:
        yield
    finally:
        _KEPT.reset(token)


class DirectLinks(Term):
    """Each item of the context adds a signed number to the predictor of each of its ``partners``: the items that it
    clearly meets more or less often than by chance. Two items that are each other's partners share one number.

    The numbers have a normal prior, whose spread is learned. Where every item is a partner, so is its mean.
    """

    name = "direct links"

    def __init__(self, items: int, partners: int) -> None:
        super().__init__()
        self.link, self.spread, self.gain = PerItem(partners, scale=1 / _UNIT), _Spread(items, partners), Gain()
        self.link.doubt = 0.7  # A context adds up many links.
        self.mean, self.shares = nn.Parameter(torch.zeros(())), nn.Buffer(torch.full((items,), 0.5))
        self.complete = nn.Buffer(torch.tensor(float(partners >= items - 1)))
        """1 if every pair had a link when it was built, and otherwise 0."""
        self.partner, self.mirror = (nn.Buffer(torch.zeros(items, partners, dtype=torch.int32)) for _ in range(2))
        """The second has the flat place of each pair the other way round, or else its own."""

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        partner, information = surprising_partners(data, self.partner.shape[1])
        information *= _BESIDE_ALL_PAIRS if self.complete else 1
        item, own = np.arange(len(partner))[:, None, None], np.arange(partner.size).reshape(partner.shape)
        back = (partner[partner] == item) & (information[partner] > 0)
        mirror = np.where(back.any(2), partner * partner.shape[1] + back.argmax(2), own)
        for table, found in (self.partner, partner), (self.mirror, mirror), (self.spread.information, information):
            table.copy_(torch.from_numpy(found))
        counts = np.bincount(data.matrix.indices, minlength=len(partner))
        self.shares.copy_(torch.from_numpy((counts + 0.5) / (len(data) + 1)))
        self.link.table.zero_()

    def links(self) -> Tensor:
        """(items, partners)."""
        own = self.link.table + self.link.table.view(-1).index_select(0, self.mirror.view(-1)).view_as(self.mirror)
        links = own * (_UNIT / 2 * self.spread()) + STRIDE * self.complete * self.mean
        return links * self.spread.information.sign()

    def information_without(self, items: Tensor) -> Tensor:
        """(items, partners): each link's information if no row held the (items,) of a mask, whose links then vanish."""
        gone = items[:, None] | items.index_select(0, self.partner.view(-1)).view_as(self.partner)
        return self.spread.information * ~gone

    def by_target(self) -> Tensor:
        """(items, partners + 1): the links to each item, in the column of their source. Sources may share one."""
        (items, count), links = self.partner.shape, self.links()
        cells = self.partner * (count + 1) + torch.arange(items, device=links.device)[:, None] % (count + 1)
        return links.new_zeros(items * (count + 1)).index_add(0, cells.view(-1), links.view(-1)).view(items, -1)

    def credited(self, rates: Tensor, batch: Contexts) -> Tensor:
        """``credited`` by how far each slot's link is from the typical one."""
        table = self.links()
        partners, links = (batch.lookup(each, batch.context_items) for each in (self.partner, table))
        typical = batch.lookup(self._usual(table) / self.shares.sum(), batch.item)[:, None]
        links = ((links * (partners == batch.item[:, None, None])).sum(-1) - typical) * batch.mask
        return credited(rates, links)

    def forward(self, batch: Contexts) -> Tensor:
        if batch.empty:
            return self.mean.new_zeros(())
        sums = batch.partner_sum(self.partner.long(), links := self.links())
        if batch.open:
            return batch.combined(torch.mul, sums, self.gain(batch))
        # Centred on the usual row, the links need not wait for the intercepts to follow them.
        usual = self._usual(links)
        return sums - batch.of_items(lambda items: batch.lookup(usual, items))

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield (STRIDE * self.mean).square() * -0.5
        # Alone, items would be more alike than they are. So a rare one is more likely held back by the others.
        alone = self.shares.logit(1e-9) - self._usual(self.links())
        yield ((alone - alone.mean()) / _SPREAD_ALONE).square().sum() * self.complete * -0.5

    def _usual(self, links: Tensor) -> Tensor:
        """(items,): the mean of the term over the training rows."""
        given = (links * self.shares[:, None]).view(-1)
        return torch.zeros_like(self.shares).index_add(0, self.partner.view(-1), given)

    def changes(self) -> dict[Tensor, Change]:
        return {self.link.table: Change(8 * _UNIT**2, share=0.5), self.mean: Change(inherits=False)}


def credited(rates: Tensor, links: Tensor) -> Tensor:
    """(targets, 1 + width) rates by slot, with the same sums, given what each slot adds to the log of that sum.

    An item that lowers it leaves that share of its calls to the first slot. Those that stand out then take the share of
    the whole that they add.
    """
    kept, raised = rates[:, 1:] * links.clamp(max=0).exp(), links.relu() * (_SHARP * (links - _MARGIN)).sigmoid()
    total = raised.sum(-1, keepdim=True) + 1e-12
    rest = torch.cat([rates[:, :1] + (rates[:, 1:] - kept).sum(-1, keepdim=True), kept], 1)
    return rest * (-total).exp() - pad(raised, (1, 0)) * ((-total).expm1() / total * rates.sum(-1, keepdim=True))


class _Spread(Part):
    """The spread of the links' prior. Its own log prior has what the links' uncertainty takes from the evidence in a
    Laplace approximation (MacKay 1992), so training maximises that evidence."""

    bears_on_presence, is_scale = False, True

    def __init__(self, items: int, partners: int) -> None:
        super().__init__()
        self.change, self.information = nn.Parameter(torch.zeros(())), nn.Buffer(torch.zeros(items, partners))

    def forward(self) -> Tensor:
        return _FIRST_SPREAD * (STRIDE * self.change).exp()

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield ((self.information * self().square()).log1p().sum() + (STRIDE * self.change).square()) * -0.5
