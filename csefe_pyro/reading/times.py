"""Dates and times, as days since 1970."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import shown

_UNITS = {"seconds": 1 / 86_400, "days": 1.0}
_START = pd.Timestamp(0, tz="UTC")
_YEAR_LAST = re.compile(r"\d\d?([./-])\d\d?\1(\d{4}|\d\d)( \d\d?:\d\d(:\d\d)?)?")


def days_of(cells: pd.Series, time_format: str | None, place: Callable[[int], str]) -> np.ndarray:
    """Dates, or their texts with '' for a gap. Without a format they are ISO 8601, so nothing is ever guessed."""
    days: Any
    if time_format in _UNITS:
        days = pd.to_numeric(cells, errors="coerce") * _UNITS[time_format]
    else:
        try:
            times = pd.to_datetime(cells, format=time_format or "ISO8601", utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"`time_format=` is not a format of dates: {error}") from error
        days = (times - _START).dt.total_seconds() * _UNITS["seconds"]
    days = days.to_numpy(float, na_value=np.nan)
    for at in np.flatnonzero(~np.isfinite(days) & cells.notna() & (cells != ""))[:1]:
        text = str(cells.iloc[at])
        raise InputError(f"The time {shown(text)} at {place(at)} {_complaint(text, time_format)}")
    return days


def _complaint(text: str, time_format: str | None) -> str:
    if time_format is not None:
        return f"does not fit `time_format={time_format!r}`. Correct the one or the other."
    if found := _YEAR_LAST.fullmatch(text):
        mark, year, clock = found[1], "%Y" if len(found[2]) == 4 else "%y", " %H:%M" * bool(found[3])
        day_first, month_first = (mark.join([*pair, year]) + clock + ":%S" * bool(found[4]) for pair in _ORDERS)
        return (
            "has a day and a month, whose order is never guessed. "
            f"Pass `time_format={day_first!r}` if the day is first, or `time_format={month_first!r}`."
        )
    return (
        "is not written like 2011-12-09 or 2011-12-09 08:26. Say how it is with a format such as "
        "`time_format='%d %b %Y'`, or for a number since 1970 with `time_format='seconds'` or `time_format='days'`."
    )


_ORDERS = ("%d", "%m"), ("%m", "%d")
