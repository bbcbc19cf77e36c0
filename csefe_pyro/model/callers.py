"""How strongly each context item calls up each target."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.grids import MOST_LINKS
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.model import ties
from csefe_pyro.model.parts import PerItem
from csefe_pyro.model.priors import Prior

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_LARGEST_LOG_LINK = 30.0


class Callers(Prior):
    """The causes model's prior over selections. For other links, write ``links``.

    The log link from context item k to target j is ``<u_j, v_k> + salience_k - 1``, where ``u`` and ``v`` have
    ``rank`` entries. Each of them has a normal prior of precision ``penalty``, and their difference a tighter one,
    since an item that calls another is usually called by it.
    """

    name = "callers"
    beta = math.inf
    """Nothing caps how many items are selected."""

    def __init__(self, rank: int = 64, penalty: float = 1.25) -> None:
        super().__init__()
        if rank < 1 or not 0 < penalty < math.inf:
            raise InputError(f"The links need a rank from 1 up and a penalty above 0, not {rank} and {penalty}.")
        self.seeks, self.offers = (PerItem(rank, scale=penalty**-0.5) for _ in range(2))
        self.salience = PerItem(scale=0.3)
        self.selected_share = nn.Buffer(torch.tensor(math.nan))

    @property
    def pi(self) -> float:
        """The share of its context that an item of a training row selects, on average over a sample of rows."""
        return float(self.selected_share)

    def forward(self, batch: Batch, log_rates: Tensor | None = None) -> SubsetDistribution:
        """Each slot fires with probability ``1 - exp(-rate)``, given that one does, from (targets, width) log rates."""
        if log_rates is None:
            raise InputError("Under causes the prior depends on the whole model: use model.conditional(batch).prior.")
        return ConstrainedBernoulli(fired_logit(log_rates.clamp(-50, 10).exp()), batch.mask)

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.offers.table.copy_(self.seeks.table)

    def log_tie(self, batch: Batch) -> Tensor:
        """A batch's part of the log prior on the difference between ``u`` and ``v``."""
        return ties.log_tie(batch, self.seeks.table, self.offers.table, 2.4 * self.seeks.scale**-2)

    def links(self, batch: Batch) -> Tensor:
        """(targets, width): the log link from each slot. Slots outside ``batch.mask`` mean nothing."""
        offered = self._offered(batch, batch.pool_items)
        return batch.dot(self._sought(batch, batch.item), offered).clamp(max=_LARGEST_LOG_LINK)

    @property
    def takes_grids(self) -> bool:
        """Whether the links are still the low-rank ones, which ``summed`` relies on."""
        return type(self).links is Callers.links

    def summed(self, grid: Batch) -> Tensor:
        """(pools, n): for a grid, the sum of the links from a pool's items, but for the target itself.

        It forms each link between the batch's distinct context items and the grid's items once.
        """
        cells, starts = grid.filled
        callers, which = grid.pool_items.reshape(-1)[cells].unique(return_inverse=True)
        offered, items = self._offered(grid, callers), grid.item[0]
        sums = [
            _SummedLinks.apply(offered, self._sought(grid, some), callers, some, which, starts, cells // grid.width)
            for some in items.split(max(1, 2 * MOST_LINKS // max(1, len(callers))))
        ]
        return sums[0] if len(sums) == 1 else torch.cat(sums, 1)

    def _offered(self, batch: Batch, items: Tensor) -> Tensor:
        return torch.cat([self.offers.at(batch, items), self.salience.at(batch, items)[..., None] - 1], -1)

    def _sought(self, batch: Batch, items: Tensor) -> Tensor:
        return pad(self.seeks.at(batch, items), (0, 1), value=1.0)


def fired_logit(rate: Tensor) -> Tensor:
    """The log odds of ``1 - exp(-rate)``."""
    rate = rate.clamp(min=1e-30)
    return rate + (-(-rate).expm1()).log()


class _SummedLinks(torch.autograd.Function):
    """``Callers.summed`` as sparse sums both ways. Autograd would keep three tables of links."""

    @staticmethod
    def forward(ctx: Any, offered: Tensor, sought: Tensor, *places: Tensor) -> Tensor:
        callers, items, which, starts, pool = places
        links = (offered @ sought.T).clamp_(max=_LARGEST_LOG_LINK).exp_()
        own = torch.searchsorted(items, callers).clamp_(max=len(items) - 1)[:, None]
        links.scatter_(1, own, links.gather(1, own) * (items[own] != callers[:, None]))
        ctx.save_for_backward(offered, sought, links, which, pool)
        return embedding_bag(which, links, starts, mode="sum")

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        offered, sought, links, which, pool = ctx.saved_tensors
        which, order = which.sort(stable=True)
        starts = torch.searchsorted(which, torch.arange(len(links), device=which.device))
        of_links = embedding_bag(pool[order], grad.contiguous(), starts, mode="sum").mul_(links)
        return of_links @ sought, (offered.T @ of_links).T, *[None] * 5
