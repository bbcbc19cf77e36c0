"""NEON's breeding bird surveys, standing in for the paper's eBird-PA."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from experiments.recipes.files import PathLike, find, provenance, require

SOURCE = (
    "data_bird.rda is in the data folder of the R package neonDivData 0.1.2. "
    "It is NEON's data product DP1.10003.001, under CC0."
)
MD5 = "52ca098b37dd746896e4687204bfe1ab"
MIN_SURVEYS = 20


def load(path: PathLike, *, min_surveys: int = MIN_SURVEYS) -> Dataset:
    """Birds counted by species, for each survey of each plot. Short rows are kept.

    ``path`` is ``data_bird.rda`` or its folder. Subspecies are merged, birds not known to species are
    dropped, and so are species found on fewer than ``min_surveys`` surveys. Rows are (plot, survey):
    plots are revisited, so split with ``by="plot"``.
    """
    file = find(path, "data_bird.rda", SOURCE)
    seen = _table(file)
    require(seen.columns, ["plotID", "unique_sample_id", "taxon_name", "taxon_rank", "value"], file, SOURCE)
    seen = seen[seen["taxon_rank"].isin(["species", "subspecies"])]
    species = seen["taxon_name"].str.split().str[:2].str.join(" ")
    counts = pd.DataFrame(
        {"plot": seen["plotID"], "survey": seen["unique_sample_id"], "item": species, "value": seen["value"]}
    )
    data = Dataset.from_frame(counts.sort_values(["plot", "survey", "item"]), row=["plot", "survey"])
    data = data.prepare(min_item_rows=min_surveys, min_row_items=1)
    data.notes.append(provenance(file, MD5))
    return data


def _table(file: Path) -> pd.DataFrame:
    try:
        import pyreadr
    except ImportError as error:
        raise InputError("Reading an .rda file needs pyreadr: pip install pyreadr.") from error
    try:
        tables = pyreadr.read_r(str(file))
    except (pyreadr.PyreadrError, pyreadr.LibrdataError) as error:
        raise InputError(f"Cannot read {file} as an R data file: {error}. {SOURCE}") from error
    if "data_bird" not in tables:
        raise InputError(f"{file} holds no table called data_bird. {SOURCE}")
    return tables["data_bird"]
