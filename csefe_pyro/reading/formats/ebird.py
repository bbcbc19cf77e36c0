"""eBird's Basic Dataset and personal export, as a long table of species on complete checklists."""

from __future__ import annotations

import csv
import math
from collections.abc import Callable, Hashable, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.formats.text import open_text, refusing
from csefe_pyro.reading.table import Table, matches

_BASIC = {
    "SAMPLING EVENT IDENTIFIER": "row",
    "COMMON NAME": "item",
    "OBSERVATION COUNT": "count",
    "ALL SPECIES REPORTED": "complete",
}
_PERSONAL = {"Submission ID": "row", "Common Name": "item", "Count": "count", "All Obs Reported": "complete"}
_IF_PRESENT = {
    "SCIENTIFIC NAME": "latin",
    "Scientific Name": "latin",
    "CATEGORY": "category",
    "GROUP IDENTIFIER": "group",
}


def is_basic_dataset(file: Path, encoding: str = "utf-8") -> bool:
    """Whether the file has tabs, as the Basic Dataset does. A personal export has commas."""
    with open_text(file, encoding) as text:
        return "\t" in text.head[0]


def read_ebird(
    file: Path,
    also: Sequence[Hashable] = (),
    *,
    keep: Callable[[pd.DataFrame], pd.Series] | None = None,
    uncounted: float | None = None,
    max_count: float = math.inf,
    encoding: str = "utf-8",
) -> Table:
    """The columns row, item and value, and those of ``also`` that it has. ``keep`` picks lines by the latter.

    A shared checklist counts once, and subspecies are merged. A count above ``max_count`` becomes the rounded
    mean of the species' other counts, and so does an X unless ``uncounted`` gives its value.
    """
    basic = is_basic_dataset(file, encoding)
    options: dict[str, Any] = {"dtype": object, "na_filter": False, "index_col": False}
    options |= {"sep": "\t", "quoting": csv.QUOTE_NONE} if basic else {}
    with open_text(file, encoding) as text, refusing(file, "an eBird file"):
        header = list(pd.read_csv(StringIO(text.head[0]), **options).columns)
        for name in _BASIC if basic else _PERSONAL:
            if name not in header:
                raise InputError(f"{file.name} has no column {shown(name)}. Use the file as eBird sent it.")
        used = {name: role for name, role in (_BASIC | _PERSONAL | _IF_PRESENT).items() if name in header}
        further = list(dict.fromkeys(header[at] for name in also for at in matches(header, name)))
        # The whole file may be far larger than memory.
        with pd.read_csv(text, usecols=list({*used, *further}), chunksize=200_000, **options) as parts:
            renamed = (part[further].assign(**{role: part[name] for name, role in used.items()}) for part in parts)
            seen = pd.concat(_species(part, file, keep) for part in renamed)
    checklists = seen["row"].nunique()
    seen = _shared_once(seen) if "group" in seen else seen
    by_cell = seen.assign(line=seen.index + 2).groupby(["row", "item"])
    cells = by_cell[["line", *further]].first()
    total, unknown = by_cell["count"].sum(), by_cell["count"].count() < by_cell.size()
    outlying = total > max_count
    mean = total.where(~outlying & ~unknown & (total > 0)).groupby("item").transform("mean").round().fillna(1)
    # A species with an X beside a counted subspecies has at least the birds that were counted.
    value = total.mask(unknown, total.clip(lower=mean if uncounted is None else uncounted)).mask(outlying, mean)
    frame = cells[further].assign(value=value).reset_index()
    filled = "the species' mean" if uncounted is None else f"{uncounted:g}"
    notes = [
        f"Kept the species on {counted(checklists, 'complete checklist')}, "
        f"less {checklists - frame['row'].nunique():,} copies of shared ones.",
        f"Took {counted(int(unknown.sum()), 'uncounted value')} (X) as {filled}.",
    ]
    if outlying.any():
        notes.append(f"Took {counted(int(outlying.sum()), 'count')} above {max_count:g} as the species' mean.")
    return Table(frame, Source(file.name, cells["line"].to_numpy(), is_file=True), notes)


def _species(lines: pd.DataFrame, file: Path, keep: Callable[[pd.DataFrame], pd.Series] | None) -> pd.DataFrame:
    """The lines of complete checklists that name one species, under its name and with their counts as numbers."""
    species = lines["item"].str.replace(r"\s*\(.*\)$", "", regex=True)
    vague = species.str.contains(r" sp\.|/| x ") | lines["item"].str.endswith("hybrid)")
    if "latin" in lines:
        vague |= ~lines["latin"].str.match(r"[A-Z][a-z]+ [a-z]+(?! x )(?: |$)").astype(bool)
    if "category" in lines:
        vague |= lines["category"].isin(["hybrid", "slash", "spuh"])
    lines = lines.assign(item=species)[~vague & lines["complete"].str.lower().isin(["1", "1.0", "true"])]
    count = pd.to_numeric(lines["count"], errors="coerce")
    check_parsed(lines["count"].mask(lines["count"] == "X"), count, file)
    lines = lines.assign(count=count)
    return lines if keep is None else lines[keep(lines)]


def check_parsed(texts: pd.Series, parsed: pd.Series, file: Path) -> pd.Series:
    """``parsed``, unless one of the texts that it came from could not be read."""
    bad = texts[parsed.isna() & texts.notna()]
    if len(bad):
        raise InputError(
            f"Cannot read the {str(texts.name).lower()} {shown(bad.iloc[0])} on line {bad.index[0] + 2} of {file}. "
            "Use the file as eBird sent it, not as a spreadsheet saved it."
        )
    return parsed


def _shared_once(seen: pd.DataFrame) -> pd.DataFrame:
    """Of the copies that a party's members hold of one checklist, keeps the one with the lowest number."""
    shared = seen.loc[seen["group"] != "", ["group", "row"]].drop_duplicates()
    shared = shared.assign(digits=shared["row"].str.len()).sort_values(["digits", "row"])
    return seen[~seen["row"].isin(shared.loc[shared["group"].duplicated(), "row"])]
