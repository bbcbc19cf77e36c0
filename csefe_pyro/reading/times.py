"""Dates and times, as days since 1970."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown

_SECOND = 1 / 86_400
_UNITS = {
    "weeks": 7.0,
    "spreadsheet": 1.0,
    "days": 1.0,
    "seconds": _SECOND,
    "milliseconds": _SECOND / 1e3,
    "microseconds": _SECOND / 1e6,
    "nanoseconds": _SECOND / 1e9,
}
_SPREADSHEET_1970 = 25_569
LEAST_UNIX_TIME = 10**8
_START = pd.Timestamp("1970-01-01", tz="UTC").as_unit("us")
_EARLIEST, _LATEST = -98_615, 47_847  # The years 1700 to 2100.
_ISO_START = r"\d{4}(?!\.\d+$)"  # pandas would take the year 2024.5 for May.
_YEAR_LAST = re.compile(r"\d\d?([./-])\d\d?\1(\d{4}|\d\d)( \d\d?:\d\d(:\d\d)?)?")


def days_of(texts: np.ndarray, time_format: str | None, place: Callable[[int], str], notes: list[str]) -> np.ndarray:
    """(lines,): texts as days, with NaN for ''. ISO 8601 is always read; anything else needs a format or a unit."""
    codes, distinct = pd.factorize(texts)
    cells, days = pd.Series(distinct, dtype=object), np.full(len(distinct), np.nan)
    if time_format in _UNITS:
        counts = pd.to_numeric(cells, errors="coerce")
        days = counts.to_numpy(float) * _UNITS[time_format] - _SPREADSHEET_1970 * (time_format == "spreadsheet")
        if counts.min() >= LEAST_UNIX_TIME and np.nanmax(days) < 365:
            days[:] = np.nan  # A unit that is too fine puts every date in 1970.
    elif time_format not in (None, "ISO8601"):
        days = _parsed(cells, str(time_format))
    starts = cells.str.replace(r"^(\d{4}-\d\d[^/]*|\d{4}(?=/\d{4}$))/.+", r"\1", regex=True)
    is_iso = np.isnan(days) & starts.str.match(_ISO_START if time_format in (None, "ISO8601") else r"\d{4}-\d\d-\d\d")
    days[is_iso] = _parsed(starts[is_iso], "ISO8601")
    for at in np.flatnonzero(~((days >= _EARLIEST) & (days < _LATEST)) & (distinct != ""))[:1]:
        where = place(int((codes == at).argmax()))
        raise InputError(f"The time {shown(cells[at])} at {where} {_complaint(cells[at], time_format)}")
    if spans := int((is_iso & (starts != cells)).to_numpy()[codes].sum()):
        notes.append(f"Took the start of the span of time on {counted(spans, 'line')}.")
    years = (is_iso & (starts.str.len() == 4)).to_numpy()
    if years.any() and (~years & (distinct != "")).any():
        days[years] = np.nan
        notes.append(
            f"A year alone has no season, so the time of {counted(int(years[codes].sum()), 'line')} is missing."
        )
    return days[codes]


def _parsed(cells: pd.Series, time_format: str) -> np.ndarray:
    """Times with a zone are read apart, since pandas 2.2 gives one that has none the zone of the line before."""
    if "%" not in time_format and time_format != "ISO8601":
        raise InputError(f"`time_format=` takes a format such as '%d/%m/%Y', or one of the units {', '.join(_UNITS)}.")
    days, zoned = np.full(len(cells), np.nan), cells.str.contains(r":\d\d.*[Z+-]").to_numpy(bool)
    dated = cells.str.contains(r"\d").to_numpy(bool)
    for part in (zoned, dated & ~zoned):
        try:
            times = pd.to_datetime(cells[part], format=time_format, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"`time_format=` is not a format of dates: {error}") from error
        days[part] = (times.dt.as_unit("us") - _START).dt.total_seconds().to_numpy(float) * _SECOND
    return days


def _complaint(text: str, time_format: str | None) -> str:
    is_count = re.fullmatch(r"\d+(\.\d+)?", text) and not _LATEST <= float(text) < LEAST_UNIX_TIME
    if is_count and time_format in (None, *_UNITS):
        unit = next((unit for unit in list(_UNITS)[2:] if float(text) * _UNITS[unit] < _LATEST), "seconds")
        serial = ", or `time_format='spreadsheet'` if it is a spreadsheet's number for a date" * (unit == "days")
        return f"is no likely date. Pass `time_format={unit!r}` if it counts those since 1970{serial}."
    if time_format is None and (found := _YEAR_LAST.fullmatch(text)):
        rest = ("%Y" if len(found[2]) == 4 else "%y") + " %H:%M" * bool(found[3]) + ":%S" * bool(found[4])
        day_first, month_first = (found[1].join([*pair, rest]) for pair in [("%d", "%m"), ("%m", "%d")])
        return (
            "has a day and a month, whose order is never guessed. "
            f"Pass `time_format={day_first!r}` if the day is first, or `time_format={month_first!r}`."
        )
    like = "like 2011-12-09 or 2011-12-09 08:26" if time_format is None else f"as `time_format={time_format!r}`"
    return (
        f"is no date from 1700 to 2100, written {like}. Give its format, as in `time_format='%d %b %Y'`. "
        "If it stands for no date, name it with `gaps=`."
    )
