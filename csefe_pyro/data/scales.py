"""Turns a feature of rows into levels: a category is at one, and a number or a date lies between two."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from csefe_pyro.data.facts import Facts
from csefe_pyro.data.privacy import holders, widely_held
from csefe_pyro.data.spelling import TRUTHS, matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

_KNOTS, _MONTHS, _YEAR = 12, 12, 365.2425
_LARGEST_SHARE, _FEWEST_TO_TRIM = 8, 10
# A number is far outside a range once it is beyond an end by this share of that range.
_FAR = 0.1
RARE = "(rare)"
"""The last level of a category, if it has one for all those that few hold."""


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
            place = np.where(found >= 0, found, np.where((values != "") & (self.levels[-1] == RARE), count - 1, np.nan))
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
        new = values[(values != "") & (matched(values, self.levels) < 0)]
        seen, taken = ("not seen, or only seldom,", RARE) if self.levels[-1] == RARE else ("not seen", "missing")
        where = f"{shown(self.column)} has a category that the model has {seen} in {counted(len(new), 'row')}"
        return f"{where}: {listed(pd.unique(new))}. It counts as {taken}." if len(new) else None

    def note_on_range(self, values: np.ndarray) -> str | None:
        """A sentence on the numbers that lie far outside the range of the training rows, if there are any."""
        if self.kind != "number":
            return None
        numbers, least, most = self._numbers(values), self.levels[0], self.levels[-1]
        outside = int((abs(numbers - numbers.clip(least, most)) > _FAR * (most - least)).sum())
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


def in_month(days: np.ndarray) -> np.ndarray:
    """(n, 12): whether each of some days since 1970 is in each month of the year."""
    month = np.where(np.isnan(days), 0, dates_of(np.nan_to_num(days)).month)
    return month[:, None] == np.arange(1, _MONTHS + 1)


def numbers_of(values: np.ndarray) -> np.ndarray:
    """Texts as finite numbers, or else NaN."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def scales_of(facts: Facts, private: bool = False) -> list[Scale]:
    """The features that vary among some training rows. One whose every value is a number is taken as a number.

    If the rows are to stay ``private``, no level is a value that few rows or one person hold.
    """
    scales = []

    def levels(values: np.ndarray, known: np.ndarray) -> tuple[Any, ...]:
        holder = holders(facts, len(known))[known] if private else None
        return (_categories if values.dtype == object else _knots)(values[known], holder)

    for name, values in facts.features.items():
        numbers, known = numbers_of(values), values != ""
        if name in facts.categories or np.isnan(numbers[known]).any():
            scales.append(Scale("category", name, levels(values, known)))
        else:
            scales.append(Scale("number", name, levels(numbers, known)))
    if facts.time is not None:
        if (dates_of(facts.time).day_of_year > 1).any():  # Times that are years alone have no season.
            scales.append(Scale("season", facts.columns["time"], tuple(range(2 * _MONTHS))))
        scales.append(Scale("trend", facts.columns["time"], levels(facts.time, ~np.isnan(facts.time))))
    return [scale for scale in scales if scale.levels]


def spread_out(numbers: np.ndarray) -> np.ndarray:
    """The numbers, sorted, with none so often that it takes up the quantiles, as 0 would those of rain."""
    distinct, counts = np.unique(numbers, return_counts=True)
    while counts.max(initial=0) > (most := max(1, counts.sum() // _LARGEST_SHARE)):
        counts = np.minimum(counts, most)
    return np.repeat(distinct, counts)


def _categories(texts: np.ndarray, holder: np.ndarray | None) -> tuple[str, ...]:
    every = set(texts)
    kept = sorted(every if holder is None else widely_held(texts, holder))
    return (*kept, *[RARE] * (0 < len(kept) < len(every) and RARE not in kept))


def _knots(numbers: np.ndarray, holder: np.ndarray | None) -> tuple[float, ...]:
    within = numbers
    if holder is not None and len(ends := pd.Series(numbers).groupby(holder).agg(["min", "max"])) >= _FEWEST_TO_TRIM:
        within = numbers.clip(np.sort(ends["min"])[1], np.sort(ends["max"])[-2])
    knots = np.unique(within)
    if len(knots) > _KNOTS:
        knots = np.unique(np.quantile(spread_out(within), np.linspace(0, 1, _KNOTS), method="nearest"))
    return (
        tuple(knots.tolist()) if holder is None else _rounded(knots, set(numbers) - set(widely_held(numbers, holder)))
    )


def _rounded(knots: np.ndarray, secret: set[float]) -> tuple[float, ...]:
    """Rising knots, with a round number that nobody holds for each ``secret`` one. The two ends move outward."""
    found, gaps = knots.tolist(), np.pad(np.diff(knots), 1, constant_values=np.inf)
    for at in (at for at, knot in enumerate(knots) if knot in secret):
        if len(knots) == 1:
            return ()
        digits, way = -math.floor(math.log10(min(gaps[at : at + 2]) / 5)), 1 if at else -1
        step = way * 10.0**-digits
        found[at] = round(math.ceil(knots[at] / step) * step, digits)
        while found[at] in secret and found[at] + (step := step / 2) != found[at]:
            found[at] += step
    return tuple(found)
