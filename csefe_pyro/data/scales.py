"""Turns a feature of rows into levels: a category is at one, and a number or a date lies between two."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from csefe_pyro.data.facts import Facts
from csefe_pyro.data.spelling import TRUTHS, matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

_KNOTS, _MONTHS, _YEAR = 12, 12, 365.2425
_LARGEST_SHARE = 8


class Scale(NamedTuple):
    """One feature as a model knows it."""

    kind: str
    """``category``, ``number``, ``season`` or ``trend``."""
    column: str
    levels: tuple[Any, ...]
    """Texts, or rising numbers. Beyond the first and the last number, nothing changes any more."""

    @property
    def is_ordered(self) -> bool:
        """Whether a level should be like the one before it."""
        return self.kind in ("number", "trend")

    @property
    def of_time(self) -> bool:
        """Whether it comes from the time, and not from a feature's column."""
        return self.kind in ("season", "trend")

    def values(self, facts: Facts) -> np.ndarray | None:
        """(rows,), if the facts have this feature."""
        return facts.time if self.of_time else facts.features.get(self.column)

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two (rows, n) tables: levels, and their weights. These add up to 1, or to 0 for a gap or a new category."""
        count = len(self.levels)
        if self.kind == "category":
            found = matched(values, self.levels)
            place = np.where(found < 0, np.nan, found)
        elif self.kind == "season":
            place, count = (values / _YEAR * _MONTHS - 0.5) % _MONTHS, _MONTHS
        else:
            numbers = values if self.of_time else self._numbers(values)
            place = np.where(np.isnan(numbers), np.nan, np.interp(numbers, self.levels, np.arange(count)))
        known = ~np.isnan(place)
        share, below = np.modf(np.nan_to_num(place))
        levels = (below.astype(np.int64)[:, None] + [0, 1]) % count
        weights = np.stack([1 - share, share], 1)
        if self.kind == "season":
            # A migration comes gradually and a holiday at once, so half of a season is smooth and half is its month.
            month = dates_of(np.nan_to_num(values)).month.to_numpy() - 1
            levels, weights = np.c_[levels, _MONTHS + month], np.c_[weights, np.ones(len(month))] / 2
        return levels, weights * known[:, None]

    def labels(self, values: np.ndarray) -> np.ndarray:
        """(rows,): what an explanation calls this feature of each row, or '' where it says nothing."""
        known = self.encode(values)[1].any(1)
        if self.kind == "season":
            labels = "season=" + dates_of(np.nan_to_num(values)).month_name().to_numpy(object)
        else:
            labels = np.full(len(values), "trend", object) if self.of_time else f"{self.column}=" + values
        return np.where(known, labels, "")

    def note_on_new(self, values: np.ndarray) -> str | None:
        """A sentence on the categories that training did not have, if there are any."""
        if self.kind != "category":
            return None
        new = values[(values != "") & ~self.encode(values)[1].any(1)]
        where = f"{shown(self.column)} has a category that the model has not seen in {counted(len(new), 'row')}"
        return f"{where}: {listed(pd.unique(new))}. It counts as missing." if len(new) else None

    def note_on_range(self, values: np.ndarray) -> str | None:
        """A sentence on the numbers that lie outside the range of the training rows, if there are any."""
        if self.kind != "number":
            return None
        numbers, least, most = self._numbers(values), self.levels[0], self.levels[-1]
        outside = int(((numbers < least) | (numbers > most)).sum())
        where = f"{shown(self.column)} is outside its training range, {least:g} to {most:g},"
        return f"{where} in {counted(outside, 'row')}. It counts as the nearer end of that range." if outside else None

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        numbers = numbers_of(values)
        for text in pd.unique(values[np.isnan(numbers) & (values != "")]):
            if text.casefold() not in TRUTHS:
                raise InputError(f"{shown(self.column)} was a number in training, but here it is {shown(text)}.")
            numbers[values == text] = float(TRUTHS[text.casefold()])
        return numbers


def dates_of(days: np.ndarray) -> pd.DatetimeIndex:
    """Days since 1970 as dates, to the second."""
    return pd.to_datetime(np.round(days * 86_400), unit="s")


def numbers_of(values: np.ndarray) -> np.ndarray:
    """Texts as finite numbers, or else NaN."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def scales_of(facts: Facts) -> list[Scale]:
    """The features that vary among some training rows. One whose every value is a number is taken as a number."""
    scales = []
    for name, values in facts.features.items():
        filled = values[values != ""]
        numbers = numbers_of(filled)
        if name in facts.categories or np.isnan(numbers).any():
            scales.append(Scale("category", name, tuple(sorted(set(filled)))))
        else:
            scales.append(Scale("number", name, _knots(numbers)))
    if facts.time is not None:
        knots = _knots(facts.time[~np.isnan(facts.time)])
        if (dates_of(facts.time).day_of_year > 1).any():  # Times that are years alone have no season.
            scales.append(Scale("season", facts.columns["time"], tuple(range(2 * _MONTHS))))
        scales.append(Scale("trend", facts.columns["time"], knots))
    return [scale for scale in scales if scale.levels]


def spread_out(numbers: np.ndarray) -> np.ndarray:
    """The numbers, sorted, with none so often that it takes up the quantiles, as 0 would those of rain."""
    distinct, counts = np.unique(numbers, return_counts=True)
    while counts.max(initial=0) > (most := max(1, counts.sum() // _LARGEST_SHARE)):
        counts = np.minimum(counts, most)
    return np.repeat(distinct, counts)


def _knots(numbers: np.ndarray) -> tuple[float, ...]:
    distinct = np.unique(numbers)
    if len(distinct) > _KNOTS:
        distinct = np.unique(np.quantile(spread_out(numbers), np.linspace(0, 1, _KNOTS), method="nearest"))
    return tuple(distinct.tolist())
