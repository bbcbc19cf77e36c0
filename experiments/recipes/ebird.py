"""The eBird Basic Dataset, cut down as the paper describes its eBird-PA."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.reading.formats.ebird import check_parsed, is_basic_dataset, read_ebird
from experiments.recipes.files import PathLike, find

SOURCE = (
    "Request the eBird Basic Dataset at https://ebird.org/data/download (Cornell Lab of Ornithology). "
    "Its terms allow non-commercial research, and no redistribution."
)
DAYS, YEARS = (180, 210), (2002, 2014)
# The paper gives neither its rectangle nor where outliers begin. This is the box around Pennsylvania,
# and its counts are said to run "from zero to hundreds".
LATITUDES, LONGITUDES = (39.72, 42.27), (-80.52, -74.69)
MAX_COUNT = 999

_WHEN_AND_WHERE = ["OBSERVATION DATE", "LATITUDE", "LONGITUDE"]


def load(path: PathLike, *, paper_filters: bool = True, max_count: int = MAX_COUNT) -> Dataset:
    """What ``read(path, layout="ebird")`` gives, with counts above ``max_count`` replaced by the species' mean.

    ``paper_filters`` keeps only the paper's area, days and years of the Basic Dataset. A personal export is kept whole.
    """
    file = find(path, "ebd.txt", SOURCE)
    filtered = paper_filters and is_basic_dataset(file)
    also, keep = (_WHEN_AND_WHERE, partial(_in_the_paper, file=file)) if filtered else ([], None)
    try:
        table = read_ebird(file, also, keep=keep, max_count=max_count)
    except InputError as error:
        raise InputError(f"{error} {SOURCE}") from error
    if table.frame.empty:
        where = " in Pennsylvania on days 180 to 210 of 2002 to 2014. Pass --no-paper-filters to keep all."
        raise InputError(f"{file} has no complete checklist{where if filtered else '.'}")
    data = Dataset.from_frame(table.frame)
    data.notes = table.notes
    return data


def _in_the_paper(lines: pd.DataFrame, file: Path) -> pd.Series:
    date, *place = (lines[name] for name in _WHEN_AND_WHERE)
    date = check_parsed(date, pd.to_datetime(date, format="%Y-%m-%d", errors="coerce"), file)
    latitude, longitude = (check_parsed(texts, pd.to_numeric(texts, errors="coerce"), file) for texts in place)
    when = date.dt.day_of_year.between(*DAYS) & date.dt.year.between(*YEARS)
    return when & latitude.between(*LATITUDES) & longitude.between(*LONGITUDES)
