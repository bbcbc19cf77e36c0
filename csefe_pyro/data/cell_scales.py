"""Turns a feature of cells into figures: the log of a price, any other number as it is, or a category's level."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from csefe_pyro.data.cells import CellFeature
from csefe_pyro.data.privacy import FEWEST_ROWS
from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import shown

_MOST_LEVELS = 32
# A price may be zero in this share of the cells, as that of free goods is.
_MOST_ZEROS = 0.05
_names_price = re.compile(r"(?i)(unit|shelf|list|retail|sell(ing)?)?[ _.]?price").fullmatch


class CellScale(NamedTuple):
    """One feature of cells as a model knows it."""

    kind: str
    """``price``, which acts through its log; ``number``; or ``category``."""
    column: str
    levels: tuple[str, ...] = ()
    """A category's texts, the commonest first."""

    @classmethod
    def of(cls, column: str, feature: CellFeature, holder: np.ndarray) -> CellScale:
        """From the training rows and their (rows,) holders. A level that few rows or one holder have is unknown.

        A number is a price if it is called one, or is above zero in nearly every cell.
        """
        _, codes, rows = feature.entries()
        counts, values = np.bincount(codes, rows, len(feature.values))[1:], feature.values[1:]
        if feature.is_category:
            lines = pd.Series(holder).groupby(feature.lines).agg(["size", "min", "max"])
            cells = pd.DataFrame({"line": (table := feature.table.tocoo()).row, "level": table.data - 1})
            held = cells.drop_duplicates().join(lines, on="line").groupby("level")
            held = held.agg({"size": "sum", "min": "min", "max": "max"})
            counts[held.index[(held["size"] < FEWEST_ROWS) | (held["min"] == held["max"])]] = 0
            commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(counts))]
            return cls("category", column, tuple(values[commonest]))
        positive = counts[values > 0]
        is_like_one = _names_price(column) or positive.sum() >= (1 - _MOST_ZEROS) * counts.sum()
        is_price = np.count_nonzero(positive) > 1 and is_like_one
        return cls("price" if is_price else "number", column)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The figures of some values. That of an unknown value, a new level or a price of zero or less is NaN."""
        if (values.dtype == object) != (self.kind == "category"):
            was = "a category, as `category=` reads it," if self.kind == "category" else "a number"
            raise InputError(f"{shown(self.column)} was {was} in training, and is not one here.")
        if self.kind == "category":
            found = matched(values, self.levels)
            return np.where(found < 0, np.nan, found)
        return np.log(np.where(values > 0, values, np.nan)) if self.kind == "price" else values

    def decode(self, figures: np.ndarray) -> np.ndarray:
        """The inverse of ``encode``, for figures that are known."""
        if self.kind == "category":
            return np.array(self.levels, object)[figures.astype(np.int64)]
        return np.exp(figures) if self.kind == "price" else figures
