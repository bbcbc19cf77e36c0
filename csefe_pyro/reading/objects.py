"""Frames, matrices and baskets in memory become data sets. ``Dataset`` offers these as its methods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.reading import describing
from csefe_pyro.reading.baskets import basket_entries, sequence_entries
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.formats.matrices import matrix_entries
from csefe_pyro.reading.layouts import entries_of
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, is_frame


def from_frame(frame: Any, **given: Any) -> Dataset:
    """See ``Dataset.from_frame``."""
    if not is_frame(frame):
        raise InputError(f"from_frame takes a frame of pandas, polars or Arrow, not a {type(frame).__name__}.")
    options = Options(**given)
    if options.layout == "ebird":
        raise InputError("`layout='ebird'` is for the file as eBird sent it. Pass its path to read.")
    data = entries_of(Table.of_frame(frame, Source("the frame")), options).dataset(options).prepare()
    data.reading = _remembered(given)
    return data


def of_matrix(matrix: Any, rows: Any, items: Any) -> Dataset:
    """What ``Dataset(matrix, rows, items)`` holds. Unlike the others, it may be empty."""
    return matrix_entries(matrix, rows, items, Source("the matrix")).settled(Options(duplicates="sum"))


def from_sparse(matrix: Any, rows: Any, items: Any, **rules: Any) -> Dataset:
    """See ``Dataset.from_sparse``."""
    data = matrix_entries(matrix, rows, items, Source("the matrix")).dataset(Options(**rules)).prepare()
    data.reading = _remembered(rules)
    return data


def from_baskets(baskets: Any, rows: Any, ordered: bool, **rules: Any) -> Dataset:
    """See ``Dataset.from_baskets``."""
    return (sequence_entries if ordered else basket_entries)(baskets, rows).dataset(Options(**rules)).prepare()


def described(data: Dataset, source: Source, given: Mapping[str, Any]) -> Dataset:
    """See ``Dataset.describe``."""
    found = describing.described(Entries.of(data, source), Options(**given)).settled(Options(negative="keep"))
    found.reading = data.reading | _remembered(given)
    return found


def _remembered(given: Mapping[str, Any]) -> dict[str, Any]:
    """What a run must know of the options: how to read the times of a question, and that the values are signed."""
    signed = {"negative": "keep"} if given.get("negative") == "keep" else {}
    return signed | ({"time_format": given["time_format"]} if given.get("time_format") else {})
