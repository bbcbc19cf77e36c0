"""A data set's facts as tensors, in which a batch's pools find theirs by ``batch.row``."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.histories import Histories
from csefe_pyro.data.facts import Described, Past
from csefe_pyro.data.scales import Scale


class Recalled(NamedTuple):
    """The histories of some pools, as the cells of a (lines, items) table. Pools of one row share a line."""

    line: Tensor
    """(pools,)."""
    cells: Tensor
    """(n,), rising."""
    counts: Tensor
    """(n, half-lives): the earlier rows that held the item."""
    totals: Tensor
    """(lines, half-lives): all the earlier rows."""


class RowFacts:
    """Each method gives None for a fact that the rows lack, or that is set aside."""

    def __init__(self, data: Described, device: torch.device, dtype: torch.dtype) -> None:
        self.facts, self._data, self._device, self._dtype = data.facts, data, device, dtype
        self._tensors: dict[Hashable, Any] = {}
        self._aside: Hashable = None
        self._latest: tuple[Tensor, tuple[float, ...], Recalled] | None = None

    def without(self, fact: Hashable) -> RowFacts:
        """The facts with a ``Scale``, the ``exposure`` or the ``history`` set aside, as if it were missing."""
        fewer = copy.copy(self)
        fewer._aside = fact
        return fewer

    def levels(self, scale: Scale) -> tuple[Tensor, Tensor] | None:
        """``Scale.encode`` of every row."""
        values = scale.values(self.facts)
        if values is None or self._aside == scale:
            return None
        return self._once(scale, lambda: tuple(map(self._tensor, scale.encode(values))))

    def log_exposure(self) -> Tensor | None:
        """(rows,), and NaN where it is missing."""
        exposure = self.facts.exposure
        if exposure is None or self._aside == "exposure":
            return None
        return self._once("exposure", lambda: self._tensor(np.log(exposure)))

    @cached_property
    def histories(self) -> Histories | None:
        """Of the rows' owners, among the rows themselves and the facts' past."""
        facts, own, items = self.facts, Past.of(self._data), self._data.items
        if facts.owner is not None and "owner" not in facts.columns:
            return Histories(facts.owner, np.zeros(len(facts.owner)), facts.past, items)
        return None if own is None else Histories(own.owner, own.time, [own, *facts.past], items)

    def recalled(self, row: Tensor, half_lives: tuple[float, ...]) -> Recalled | None:
        """The histories of (pools,) rows. A step asks for the same ones several times, so the latest are kept."""
        if self.histories is None or self._aside == "history":
            return None
        latest = self._latest
        if latest is None or latest[0] is not row or latest[1] != half_lives:
            distinct, line = np.unique(row.cpu().numpy(), return_inverse=True)
            found = Recalled(*map(self._tensor, (line, *self.histories.of(distinct, half_lives))))
            latest = self._latest = row, half_lives, found
        return latest[2]

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._tensors:
            self._tensors[key] = make()
        return self._tensors[key]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype if array.dtype.kind == "f" else torch.int64)
