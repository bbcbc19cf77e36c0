"""Turns a table of items' categories, numbers and names into features that items share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import texts
from csefe_pyro.data.scales import numbers_of, spread_out

_WORD = re.compile(r"\w+")
_BANDS = 8


def tokens_of(
    table: pd.DataFrame, items: pd.Index, known: Sequence[str] | None = None
) -> tuple[list[str], sparse.csr_array]:
    """The features that two or more items share, or else the ``known`` ones, and their (items, features) weights.

    A text gives itself, each of its words, and each of its tags if bars part it.
    A number gives itself and its band. Each column has the same say.
    """
    table = table.reindex(texts(items), fill_value="")
    columns = [_of_column(str(name), table[name].to_numpy(object)) for name in table.columns]
    counts = Counter(token for column in columns for cell in column for token in cell)
    tokens = sorted(token for token, count in counts.items() if count > 1) if known is None else list(known)
    place, entries = {token: at for at, token in enumerate(tokens)}, []
    for column in columns:
        for item, cell in enumerate(column):
            found = [place[token] for token in cell if token in place]
            entries += [(item, at, len(found) ** -0.5) for at in found]
    item, token, weight = np.array(entries).reshape(-1, 3).T
    return tokens, sparse.csr_array((weight, (item.astype(int), token.astype(int))), (len(items), len(tokens)))


def _of_column(name: str, cells: np.ndarray) -> list[list[str]]:
    numbers, filled = numbers_of(cells), cells != ""
    if filled.any() and not np.isnan(numbers[filled]).any():
        edges = np.quantile(spread_out(numbers[filled]), np.arange(_BANDS) / _BANDS, method="lower")
        parts = [[f"from {edge:g}"] for edge in edges[np.searchsorted(edges, numbers, side="right") - 1]]
    else:
        parts = [sorted(set(_WORD.findall(cell.casefold()))) for cell in cells]
    return [
        [f"{name}={tag}" for tag in dict.fromkeys([cell, *cell.split("|")]) if tag]
        + [f"{name}: {part}" for part in some if cell and part != cell.casefold()]
        for cell, some in zip(cells, parts, strict=True)
    ]
