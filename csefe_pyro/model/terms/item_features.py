"""Lets items that share a category or a word share their vectors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class ItemFeatures(Term):
    """Each of an item's vectors and numbers is its own part plus the weighted sum of its features'.

    The model's tables hold the whole, so answers need not know of features, and this adds nothing to the predictor.
    The priors are on the own parts. In each step a share of the items go without theirs, so that the features learn
    to stand ``alone``, as they must for an item that no row holds.

    :param tokens: the names of the features.
    :param cells: (2, n) rising items and their features, with (n,) ``weights``.
    """

    name = "item-features"
    bears_on_presence = False

    def __init__(self, tokens: Sequence[str], cells: Tensor, weights: Tensor, alone: float = 0.2) -> None:
        super().__init__()
        self.tokens, self.alone = list(tokens), alone
        self.cells, self.weights = nn.Buffer(cells, persistent=False), nn.Buffer(weights, persistent=False)
        self.tables, self.level = nn.ParameterDict(), nn.Parameter(torch.zeros(()))
        self._precisions: dict[str, float] = {}

    @classmethod
    def of(cls, tokens: Sequence[str], held: sparse.csr_array) -> Self:
        """From the (items, features) weights."""
        cells = held.tocoo()
        places = torch.stack([torch.from_numpy(cells.row), torch.from_numpy(cells.col)]).long()
        return cls(tokens, places, torch.from_numpy(cells.data).float())

    def with_items(self, held: sparse.csr_array, first: int) -> Self:
        """A new term with these features, which the items from ``first`` on have too, by (items, features) weights."""
        more = self.of(self.tokens, held)
        new = more.cells[0] >= first
        cells = torch.cat([self.cells.cpu(), more.cells[:, new]], 1)
        return type(self)(self.tokens, cells, torch.cat([self.weights.to(more.weights), more.weights[new]]), self.alone)

    def forward(self, batch: Contexts) -> Tensor:
        return self.level.new_zeros(())

    def attach(self, tables: Mapping[str, tuple[Tensor, float]]) -> None:
        """Gives the features a part in each of a model's (items, ...) tables, with the precision of its prior."""
        for name, (table, precision) in tables.items():
            self.tables[name.replace(".", "/")] = nn.Parameter(table.new_zeros(len(self.tokens), *table.shape[1:]))
            self._precisions[name] = precision

    def own_parts(self, model: nn.Module) -> dict[str, Tensor]:
        """Each table less what the features give."""
        return {name: whole - borrowed for name, whole, borrowed in self._both(model)}

    def for_one_step(self, model: nn.Module) -> dict[str, Tensor]:
        """The tables for a step of training, in which some items go without their own parts and direct links."""
        tables = self._both(model)
        if not (torch.is_grad_enabled() and self.level.requires_grad):
            return {}
        alone = torch.rand(len(tables[0][1]), device=self.level.device) < self.alone
        found = {name: torch.where(_by_line(alone, whole), borrowed, whole) for name, whole, borrowed in tables}
        direct = getattr(model, "direct", None)
        return found if direct is None else found | {"direct.spread.information": direct.information_without(alone)}

    @torch.no_grad()
    def place(self, model: nn.Module, unseen: np.ndarray) -> None:
        """Leaves the (items,) that no training row holds with just what their features give."""
        for _, whole, borrowed in self._both(model):
            whole.copy_(torch.where(_by_line(torch.from_numpy(unseen).to(whole.device), whole), borrowed, whole))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.level.fill_(np.log((data.matrix.nnz + 1) / len(data) / len(data.items)) - 1)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        for name, precision in self._precisions.items():
            yield self.tables[name.replace(".", "/")].square().sum() * -0.5 * precision

    def _both(self, model: nn.Module) -> list[tuple[str, Tensor, Tensor]]:
        """The name of each of a model's tables, the table, and what the features give to it."""
        wholes = [attrgetter(name)(model) for name in self._precisions]
        (item, token), items = self.cells, torch.arange(len(wholes[0]), device=self.cells.device)
        tables = [table if table.dim() > 1 else table[:, None] for table in self.tables.values()]
        joined, starts = torch.cat(tables, 1), torch.searchsorted(item, items)
        sums = embedding_bag(token, joined, starts, mode="sum", per_sample_weights=self.weights.to(joined))
        sums = sums.split([table.shape[1] for table in tables], 1)
        return [
            (name, whole, part.reshape(whole.shape) + self.level if name == "intercept" else part.reshape(whole.shape))
            for name, whole, part in zip(self._precisions, wholes, sums, strict=True)
        ]


def _by_line(mask: Tensor, table: Tensor) -> Tensor:
    return mask if table.dim() == 1 else mask[:, None]
