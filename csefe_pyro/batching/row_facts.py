"""A data set's facts as tensors, in which a batch's pools find theirs by ``batch.row``."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.cell_sums import OfCells
from csefe_pyro.batching.histories import Histories
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.facts import Described, Past
from csefe_pyro.data.scales import Scale

# A feature of cells is laid out whole, for speed, if that takes at most this many numbers.
_MOST_CELLS = 2**24


class RowFacts:
    """Each method gives None for a fact that the rows lack, or that is withheld."""

    def __init__(self, data: Described, device: torch.device, dtype: torch.dtype) -> None:
        self.facts, self._data, self._device, self._dtype = data.facts, data, device, dtype
        self._tensors: dict[Hashable, Any] = {}
        self._withheld: Hashable = None

    def without(self, fact: Hashable) -> RowFacts:
        """The facts with a scale, the ``exposure`` or the ``history`` withheld, as if it were missing."""
        fewer = copy.copy(self)
        fewer._withheld = fact
        return fewer

    def levels(self, scale: Scale) -> tuple[Tensor, Tensor] | None:
        """``Scale.encode`` of every row."""
        values = scale.values(self.facts)
        if values is None or self._withheld == scale:
            return None
        return self._once(scale, lambda: tuple(map(self._tensor, scale.encode(values))))

    def cells(self, scale: CellScale) -> OfCells | None:
        """What gives ``CellScale.encode`` of any cells."""
        if scale.column not in self.facts.cell_features or self._withheld == scale:
            return None
        return self._once(scale, lambda: self._cells(scale))

    def _cells(self, scale: CellScale) -> OfCells:
        feature, everything = self.facts.cell_features[scale.column].on(self._data.items), len(self._data.items)
        figures, (_, first, line) = scale.encode(feature.values), np.unique(feature.lines, True, True)
        if len(first) * everything > _MOST_CELLS:
            return lambda rows, items: self._tensor(figures[feature.codes(rows, items)])
        table = self._tensor(figures[feature.codes(first[:, None], np.arange(everything))])

        def of_cells(rows: np.ndarray, items: np.ndarray) -> Tensor:
            if rows.ndim == 1:
                return table.take(self._tensor(line[rows] * everything + items))
            lines = table.index_select(0, self._tensor(line[rows[:, 0]]))
            return lines if np.array_equal(items, np.arange(everything)) else lines[:, self._tensor(items)]

        return of_cells

    def log_exposure(self) -> Tensor | None:
        """(rows,), and NaN where it is missing."""
        exposure = self.facts.exposure
        if exposure is None or self._withheld == "exposure":
            return None
        return self._once("exposure", lambda: self._tensor(np.log(exposure)))

    @property
    def histories(self) -> Histories | None:
        """Of the rows' owners, among the rows themselves and the facts' past."""
        return None if self._withheld == "history" else self._once("history", self._histories)

    def _histories(self) -> Histories | None:
        facts, own = self.facts, Past.of(self._data)
        if facts.owner is None:
            return None
        made_up = "owner" not in facts.columns
        now = np.zeros(len(facts.owner)) if made_up else facts.time
        past = facts.past if made_up or own is None else (own, *facts.past)
        return Histories(facts.owner, now, past, self._data.items) if past and now is not None else None

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._tensors:
            self._tensors[key] = make()
        return self._tensors[key]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype if array.dtype.kind == "f" else torch.int64)
