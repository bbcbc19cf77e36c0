"""MovieLens-100K, prepared so that it has the paper's 943 users, 811 movies and 82.2 non-zeros a row."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.reading.files import read
from experiments.recipes.files import PathLike, find, provenance

SOURCE = (
    "MovieLens-100K is ml-100k.zip at https://grouplens.org/datasets/movielens/100k/ (GroupLens; Harper and "
    "Konstan 2015). It is for research use, and may not be redistributed."
)
MD5 = "6e47046882bad158b0efbb84cd5cb987"
# The paper's text says 50, but only 20 gives the sizes that it reports.
MIN_RATINGS = 20
GENRES = 19


def load(path: PathLike, *, min_ratings: int = MIN_RATINGS) -> Dataset:
    """Ratings of 3 to 5 as values 1 to 3, for movies with at least ``min_ratings`` of those.

    ``path`` is ``u.data`` or its folder. Users and movies are labelled by the text of their ids.
    """
    file = find(path, "u.data", SOURCE)
    try:
        ratings = read(file, sep="tab", header=False, duplicates="error")
    except InputError as error:
        raise InputError(f"{file} is not MovieLens's u.data. {error} {SOURCE}") from error
    odd = np.flatnonzero(~np.isin(ratings.matrix.data, [1, 2, 3, 4, 5]))
    if len(odd):
        raise InputError(f"The rating at {ratings.locate(odd[0])} is not 1, 2, 3, 4 or 5. {SOURCE}")
    data = ratings.prepare(min_value=3, shift=-2, min_item_rows=min_ratings, min_row_items=1)
    data.notes.append(provenance(file, MD5))
    return data


def genres(path: PathLike, items: Iterable[str | int]) -> np.ndarray:
    """(items, 19): 1 where a movie has a genre, else 0. ``path`` is the folder, or a file in it."""
    file = find(Path(path).with_name("u.item") if Path(path).is_file() else path, "u.item", SOURCE)
    lines = [line.split("|") for line in file.read_text(encoding="latin-1").split("\n") if line.strip()]
    for number, fields in enumerate(lines, 1):
        if len(fields) != 5 + GENRES or not set(fields[5:]) <= {"0", "1"}:
            raise InputError(f"Line {number} of {file} does not end in {GENRES} genre flags. {SOURCE}")
    flags = np.array([fields[5:] for fields in lines], dtype=float)
    return flags[positions(pd.Index([fields[0] for fields in lines]), items)]
