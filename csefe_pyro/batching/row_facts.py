"""A data set's facts as tensors, in which a batch's pools find theirs by ``batch.row``."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.cell_sums import OfCells
from csefe_pyro.batching.histories import Histories
from csefe_pyro.batching.layout import find
from csefe_pyro.data.catalogue import moved, texts
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.facts import Described, Past
from csefe_pyro.data.scales import Scale, in_month

# A feature of cells is laid out whole, for speed, if that takes at most this many numbers.
_MOST_CELLS = 2**24


class RowFacts:
    """Each method gives None for a fact that the rows lack, or that is withheld."""

    def __init__(self, data: Described, device: torch.device, dtype: torch.dtype) -> None:
        self.facts, self._data, self._device, self._dtype = data.facts, data, device, dtype
        self._tensors: dict[Hashable, Any] = {}
        self._withheld: Hashable = None

    def on(self, device: torch.device) -> RowFacts:
        """The same facts on any device."""
        return self if device == self._device else self._once(device, lambda: RowFacts(self._data, device, self._dtype))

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
        feature = self.facts.cell_features[scale.column]
        used, line = np.unique(feature.lines, return_inverse=True)
        codes = moved(feature.table[used], feature.items, self._data.items)
        return self._table(codes, line, scale.encode(feature.values))

    @property
    def looked(self) -> OfCells | None:
        """What gives 1 for the cells that were looked for, and 0 for the others."""
        facts = self.facts
        return self._once("looked", self._looked) if facts.unobserved or facts.unobserved_items else None

    def _looked(self) -> OfCells:
        facts, items = self.facts, self._data.items
        ever = self._tensor(1.0 - texts(items).isin(facts.unobserved_items))
        if facts.unobserved is None:
            return lambda _, items: ever.take(items)
        used, line = np.unique(facts.unobserved.lines, return_inverse=True)
        missed = moved(facts.unobserved.table[used], facts.unobserved.items, items).astype(bool)
        table = self._table(missed, line, np.array([1.0, 0.0]))
        return lambda rows, items: table(rows, items) * ever.take(items)

    def _table(self, codes: sparse.csr_array, line: np.ndarray, figures: np.ndarray) -> OfCells:
        """From a (groups, items) table of positions in ``figures``, and the (rows,) line of it that each row has."""
        lines, width = self._tensor(line), codes.shape[1]
        if codes.shape[0] * width <= _MOST_CELLS:
            whole = self._tensor(figures[codes.toarray().astype(np.int64)])
            return lambda rows, items: whole.take(lines.take(rows) * width + items)
        cells = codes.sorted_indices().tocoo()
        keys = self._tensor(np.append(-1, cells.row.astype(np.int64) * width + cells.col))
        known = self._tensor(figures[np.append(0, cells.data).astype(np.int64)])

        def of_cells(rows: Tensor, items: Tensor) -> Tensor:
            place, found = find(keys, lines.take(rows) * width + items)
            return known.take(place * found)

        return of_cells

    def days(self) -> Tensor | None:
        """(rows,): the time in whole days since 1970, and NaN where it is missing."""
        time = self.facts.time
        return None if time is None else self._once("days", lambda: self._tensor(np.floor(time)))

    def months(self) -> Tensor | None:
        """(rows, 12): a one at each row's month of the year, where its time is known."""
        time = self.facts.time
        return None if time is None else self._once("months", lambda: self._tensor(1.0 * in_month(time)))

    def log_exposure(self) -> Tensor | None:
        """(rows,), and NaN where it is missing."""
        exposure = self.facts.exposure
        if exposure is None or self._withheld == "exposure":
            return None
        return self._once("exposure", lambda: self._tensor(np.log(exposure)))

    def guests(self) -> Tensor | None:
        """(rows,): 1 where the owner's column is blank, and otherwise 0."""
        owner = self.facts.owner
        return None if owner is None else self._once("guests", lambda: self._tensor(1.0 * (owner == "")))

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
        return Histories(facts.owner, now, past, self._data.items, self._device) if past and now is not None else None

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._tensors:
            self._tensors[key] = make()
        return self._tensors[key]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype if array.dtype.kind == "f" else torch.int64)
