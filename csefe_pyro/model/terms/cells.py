"""The term through which the facts of an item in a row, such as its price, move that item and its partners."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from csefe_pyro.batching.cell_sums import OfCells
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.partners import partners_of
from csefe_pyro.data.scales import in_month
from csefe_pyro.model.parts import Change, Part
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.spectral import spectral_vectors
from csefe_pyro.model.terms.features import RowFeatures
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_RANK, _SEASONS = 16, 1.0
# A sensitivity is to this much of a log price, to this share of a change of level, or to twice a number's spread.
_UNITS = {"price": 0.25, "category": 0.5}
# The partners' shares are kept times this, so that their gains take steps so many times as large. A gain has a weak
# gradient and must travel from 0 to about 1, which is also the spread of its prior.
_STRIDE = 4.0


class CellFeatures(Term):
    """An item's lift is the sum of its sensitivities times how far its facts are from its usual ones. The term is the
    target's own lift, plus a part of the lift of each partner that is not in its context.

    That part is the share of the target's rows that it owes to the partner, times a gain that is learned. So a cheap
    hot dog sells buns, until the context shows that it was bought. A fact that is unknown counts as the usual one.

    :param columns: the kind, the column and the levels of each feature of cells. ``cs.fit`` finds them in the data.
    :param by: the scales of the rows' features with which the whole term may grow or shrink.
    :param amounts: whether those respond too, under causes.
    :param partners: the most that an item has.
    :param spread: of the normal prior on an item's own part of a sensitivity, and on its neighbours' part.
    :param seasons: whether the rows have dates, so that a figure may follow the season.
    """

    name = "cell-features"

    def __init__(
        self,
        columns: Sequence[Sequence[Any]],
        by: Sequence[Sequence[Any]] = (),
        amounts: bool = True,
        partners: int = 6,
        spread: float = 0.15,
        seasons: bool = False,
    ) -> None:
        super().__init__()
        built = [Column(*column) for column in columns]
        self.columns: Any = nn.ModuleList(built)
        widths = [column.width for column in built]
        self.presence = Sensitivities(widths, spread)
        self.amounts = Sensitivities(widths, spread / 3, of_presence=False) if amounts else None
        self.seasons = Seasons(sum(widths), _SEASONS) if seasons else None
        self.by_row = RowFeatures(by) if by else None
        self.direction, self.partner, self.owed = (
            PerItem(n).requires_grad_(False) for n in (_RANK, partners, partners)
        )
        self.gain, self.shared_gain = PerItem(partners, scale=1 / _STRIDE), nn.Parameter(torch.zeros(()))

    @property
    def roles(self) -> dict[str, str]:
        return {column.scale.column: "cell" for column in self.columns}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        found = {column.scale: facts.facts.cell_features.get(column.scale.column) for column in self.columns}
        return {scale: np.where(each.any_known, scale.column, "") for scale, each in found.items() if each}

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        for column in self.columns:
            column.measure(data)
        if self.seasons is not None:
            self.seasons.measure(data, self.columns)
        moved = np.flatnonzero(np.any([column.moved for column in self.columns], 0))
        partner, owed = partners_of(data, moved, self.gain.table.shape[1])
        self.partner.table.copy_(torch.from_numpy(partner))
        self.owed.table.copy_(torch.from_numpy(_STRIDE * owed))
        # A direction counts for what it has beyond the weakest, which stands for noise.
        strengths = (vectors := spectral_vectors(data.matrix, _RANK)).norm(dim=0)
        self.direction.table.copy_(pad(normalize(vectors * (strengths - strengths[-1:])), (0, _RANK - len(strengths))))

    def forward(self, batch: Contexts) -> Tensor:
        season = self.gain.table.new_zeros(()) if self.seasons is None else self.seasons(batch)
        if (lift := self._lift(batch, self.presence)) is None:
            return season
        term = batch.of_cells(lift, (self.partner.table.long(), self.owed.table * (self.gain.table + self.shared_gain)))
        return season + (term if self.by_row is None else term.addcmul(term, self.by_row(batch)))

    def amount_shift(self, batch: Contexts) -> Tensor | None:
        lift = None if self.amounts is None else self._lift(batch, self.amounts)
        return None if lift is None else batch.of_cells(lift)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield (_STRIDE * self.shared_gain).square() * -0.5

    def changes(self) -> dict[Tensor, Change]:
        return {self.gain.table: Change(Change().precision * _STRIDE**2)}

    @property
    def partners(self) -> np.ndarray:
        """(items, partners): positions, which mean nothing where ``owed`` is zero."""
        return self.partner.table.long().cpu().numpy()

    def _lift(self, batch: Contexts, sensitivities: Sensitivities) -> OfCells | None:
        """The lifts of any cells of the batch's data set, or None if it has none of the features."""
        if batch.facts is None:
            return None
        known = [
            (column, figures, slopes)
            for column, slopes in zip(self.columns, sensitivities(self.direction.table), strict=True)
            if (figures := batch.facts.cells(column.scale))
        ]

        def lift(rows: Tensor, items: Tensor) -> Tensor:
            first, *rest = (column(figures(rows, items), items, slopes) for column, figures, slopes in known)
            return sum(rest, first)

        return lift if known else None


class Sensitivities(Part):
    """Each is the sum of a part that all items share, a part that neighbours share, and the item's own.

    Where items have features, their categories share in the last.
    """

    def __init__(self, widths: Sequence[int], spread: float, of_presence: bool = True) -> None:
        super().__init__()
        self._widths, self._precision, self.bears_on_presence = list(widths), spread**-2, of_presence
        self.shared, self.own = nn.Parameter(torch.zeros(sum(widths))), PerItem(sum(widths), scale=spread)
        self.of_direction = nn.Parameter(torch.zeros(_RANK, sum(widths)))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        self.own.table.zero_()

    def forward(self, directions: Tensor) -> tuple[Tensor, ...]:
        """(items, width) for each feature, from the items' (items, rank) directions."""
        return (self.own.table + self.shared).addmm(directions, self.of_direction).split(self._widths, 1)

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield self.of_direction.square().sum() * (-0.5 * self._precision) - self.shared.dot(self.shared) / 2

    def changes(self) -> dict[Tensor, Change]:
        return dict.fromkeys((self.own.table, self.of_direction), Change(4 * self._precision))


class Seasons(Part):
    """Prices fall in the months when demand rises. So an item's mean figure in each month has an effect of its own,
    and its sensitivity is learned from how the figure varies within a month (Mundlak 1978)."""

    def __init__(self, width: int, spread: float) -> None:
        super().__init__()
        self.by_month, self.effect = PerItem(width * 12).requires_grad_(False), PerItem(width, scale=spread)

    def measure(self, data: Dataset, columns: Sequence[Column]) -> None:
        """Takes each month's distance from the usual figures, in units."""
        if data.facts.time is not None:
            months = in_month(data.facts.time).T
            found = [
                (np.stack([each.means(data, month) for month in months], 2) - each.means(data)[..., None]) / each.grain
                for each in columns
            ]
            self.by_month.table.copy_(torch.from_numpy(np.nan_to_num(np.hstack(found)).round() / 10).flatten(1))
        self.effect.table.zero_()

    def forward(self, batch: Contexts) -> Tensor:
        if batch.facts is None or (months := batch.facts.months()) is None:
            return self.effect.table.new_zeros(())
        table = (self.by_month.table.unflatten(1, (-1, 12)) * self.effect.table[..., None]).sum(1)
        return batch.inner(table, months.index_select(0, batch.row))


class Column(Part):
    """What the training rows showed of one feature of cells, for each item. Numbers are kept to a tenth of the
    ``unit``, since an item's lowest or only price may be one person's."""

    def __init__(self, kind: str, column: str, levels: Sequence[str] = ()) -> None:
        super().__init__()
        self.scale, self.width = CellScale(kind, column, tuple(levels)), max(1, len(levels))
        self.usual = PerItem(self.width).requires_grad_(False)
        """The mean figure, or the share of each level."""
        self.seen = PerItem(3).requires_grad_(False)
        """The lowest figure, the highest, and 1 if there was any."""
        self.unit = nn.Buffer(torch.tensor(_UNITS.get(kind, 1.0)))

    @property
    def moved(self) -> np.ndarray:
        """(items,): which had more than one value."""
        return ~self.seen.table[:, 0].isclose(self.seen.table[:, 1], atol=1e-6).cpu().numpy()

    @property
    def grain(self) -> float:
        """The step to which numbers are kept."""
        return float(self.unit) / 10

    def measure(self, data: Dataset) -> None:
        """Takes its figures from the training rows."""
        seen, (item, figure, rows) = np.zeros(self.seen.table.shape), self._figures(data)
        ends = pd.Series(figure).groupby(item).agg(["min", "max"]).assign(any=1)
        seen[ends.index], usual = ends, np.nan_to_num(self.means(data))
        moved = ~np.isclose(seen[:, 0], seen[:, 1])
        if self.scale.kind == "number" and (of := moved[item]).any():
            self.unit.fill_(2 * np.average((figure - usual[item, 0])[of] ** 2, weights=rows[of]) ** 0.5)
        if self.scale.kind != "category":
            usual, low, high = (np.round(usual / self.grain) * self.grain, *(seen[:, :2].T / self.grain))
            inside = np.ceil(low) < np.floor(high)
            ends = np.where(inside, [np.ceil(low), np.floor(high)], [np.floor(low), np.ceil(high)]) * self.grain
            seen[:, :2] = np.where(moved[:, None], np.transpose(ends), usual)
        self.seen.table.copy_(torch.from_numpy(seen))
        self.usual.table.copy_(torch.from_numpy(usual))

    def means(self, data: Dataset, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(items, width): ``usual`` in some rows, or NaN for an item that has no figure there."""
        (item, figure, rows), sums = self._figures(data, among), np.zeros(self.usual.table.shape)
        if self.scale.kind == "category":
            np.add.at(sums, (item, figure.astype(np.int64)), rows)
        else:
            sums[:, 0] = np.bincount(item, rows * figure, len(sums))
        counts = np.bincount(item, rows, len(sums))[:, None]
        return sums / np.where(counts > 0, counts, np.nan)

    def _figures(self, data: Dataset, among: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        """The (n,) items and figures that some rows have, and how many rows have each."""
        if (feature := data.facts.cell_features.get(self.scale.column)) is None:
            return [np.zeros(0, int)] * 3
        item, codes, rows = feature.on(data.items).entries(among)
        figure = self.scale.encode(feature.values)[codes]
        return [each[~np.isnan(figure)] for each in (item, figure, rows)]

    def forward(self, figures: Tensor, items: Tensor, slopes: Tensor) -> Tensor:
        """The lifts of cells with these figures and items, which broadcast, from (items, width) sensitivities."""
        slopes, usual = slopes * (self.seen.table[:, 2:] / self.unit), self.usual.table
        if self.scale.kind != "category":
            return (figures - usual.take(items)).nan_to_num_() * slopes[:, 0].index_select(0, items.flatten()).view_as(
                items
            )
        lifts = pad(slopes - (slopes * usual).sum(1, keepdim=True), (0, 1))
        places = figures.nan_to_num(self.width).long().add_(items * (self.width + 1))
        return lifts.flatten().index_select(0, places.flatten()).view_as(figures)
