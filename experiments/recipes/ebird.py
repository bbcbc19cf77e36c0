"""The eBird Basic Dataset, cut down as the paper describes its eBird-PA."""

from __future__ import annotations

import csv
from pathlib import Path

import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.formats.text import DAMAGED
from csefe_pyro.data.phrases import counted, shown
from csefe_pyro.errors import InputError
from experiments.recipes.files import PathLike, find, require

SOURCE = (
    "Request the eBird Basic Dataset at https://ebird.org/data/download (Cornell Lab of Ornithology). "
    "Its terms allow non-commercial research, and no redistribution."
)
DAYS, YEARS = (180, 210), (2002, 2014)
# The paper gives neither its rectangle nor where outliers begin. This is the box around Pennsylvania,
# and its counts are said to run "from zero to hundreds".
LATITUDES, LONGITUDES = (39.72, 42.27), (-80.52, -74.69)
MAX_COUNT = 999

_COLUMNS = {
    "SAMPLING EVENT IDENTIFIER": "row",
    "COMMON NAME": "item",
    "OBSERVATION COUNT": "count",
    "SCIENTIFIC NAME": "latin",
    "CATEGORY": "category",
    "GROUP IDENTIFIER": "group",
    "ALL SPECIES REPORTED": "complete",
    "OBSERVATION DATE": "date",
    "LATITUDE": "latitude",
    "LONGITUDE": "longitude",
}


def load(path: PathLike, *, paper_filters: bool = True, max_count: int = MAX_COUNT) -> Dataset:
    """Birds counted by species, for each complete checklist. ``path`` is the ebd text file, or its .gz.

    A shared checklist counts once, and subspecies are merged. A count above ``max_count`` becomes the
    rounded mean of the species' other counts, and so does an X. ``paper_filters`` keeps only the paper's
    area, days and years.
    """
    file = find(path, "ebd.txt", SOURCE)
    seen = _observations(file, paper_filters)
    if seen.empty:
        where = " in Pennsylvania on days 180 to 210 of 2002 to 2014. Pass --no-paper-filters to keep all."
        raise InputError(f"{file} has no complete checklist{where if paper_filters else '.'}")
    checklists = seen["row"].nunique()
    seen = _shared_once(seen)
    by_cell = seen.groupby(["row", "item"])["count"]
    cells = pd.DataFrame({"value": by_cell.sum(), "uncounted": by_cell.count() < by_cell.size()})
    outlying = cells["value"] > max_count
    ordinary = cells["value"].where(~outlying & ~cells["uncounted"] & (cells["value"] > 0))
    mean = ordinary.groupby("item").transform("mean").round().fillna(1)
    # A species with an X beside a counted subspecies has at least the birds that were counted.
    value = cells["value"].mask(cells["uncounted"], cells["value"].clip(lower=mean)).mask(outlying, mean)
    data = Dataset.from_frame(value.reset_index())
    data.notes = [
        f"Kept {counted(checklists, 'complete checklist')}, less {checklists - len(data):,} copies of shared ones.",
        f"Gave the species' mean to {counted(int(cells['uncounted'].sum()), 'uncounted value')} (X) "
        f"and {counted(int(outlying.sum()), 'count')} above {max_count}.",
    ]
    return data


def _observations(file: Path, paper_filters: bool) -> pd.DataFrame:
    """The wanted lines, read a part at a time since the whole may be far larger than memory."""
    options = {"sep": "\t", "quoting": csv.QUOTE_NONE, "dtype": str, "na_filter": False, "index_col": False}
    try:
        require(pd.read_csv(file, nrows=0, **options).columns, _COLUMNS, file, SOURCE)
        with pd.read_csv(file, usecols=list(_COLUMNS), chunksize=200_000, **options) as parts:
            return pd.concat(_wanted(part.rename(columns=_COLUMNS), file, paper_filters) for part in parts)
    except (*DAMAGED, UnicodeError, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"Cannot read {file} as tab-separated text: {error}. {SOURCE}") from error


def _wanted(lines: pd.DataFrame, file: Path, paper_filters: bool) -> pd.DataFrame:
    # Subspecies and forms carry their species' names. Hybrids, slashes and "sp." have no such name.
    species = lines["latin"].str.fullmatch(r"[A-Z][a-z]+ [a-z]+")
    species &= ~lines["category"].isin(["hybrid", "slash", "spuh"])
    lines = lines[species & (lines["complete"] == "1")]
    parsed = {
        "count": pd.to_numeric(lines["count"], errors="coerce"),
        "date": pd.to_datetime(lines["date"], format="%Y-%m-%d", errors="coerce"),
        "latitude": pd.to_numeric(lines["latitude"], errors="coerce"),
        "longitude": pd.to_numeric(lines["longitude"], errors="coerce"),
    }
    for name, column in parsed.items():
        bad = lines[name][column.isna() & (lines[name] != "X")]
        if len(bad):
            raise InputError(
                f"Cannot read the {name} {shown(bad.iloc[0])} on line {bad.index[0] + 2} of {file}. "
                "Use the file as eBird sent it, not as a spreadsheet saved it."
            )
    lines = lines.assign(**parsed)
    if paper_filters:
        when = lines["date"].dt.day_of_year.between(*DAYS) & lines["date"].dt.year.between(*YEARS)
        lines = lines[when & lines["latitude"].between(*LATITUDES) & lines["longitude"].between(*LONGITUDES)]
    return lines[["row", "group", "item", "count"]]


def _shared_once(seen: pd.DataFrame) -> pd.DataFrame:
    """Of the copies that a party's members hold of one checklist, keeps the one with the lowest number."""
    shared = seen.loc[seen["group"] != "", ["group", "row"]].drop_duplicates()
    shared = shared.assign(digits=shared["row"].str.len()).sort_values(["digits", "row"])
    return seen[~seen["row"].isin(shared.loc[shared["group"].duplicated(), "row"])]
