"""Turns the baskets in a question into positions and values, and stacks the answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data import limits
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError

Label = str | int
Baskets = Label | Iterable[Any] | Mapping[Any, Any] | Dataset
"""One basket (an item, a list of items, or a dict from item to value), or a list, dict or Dataset of them."""
_Finder = Callable[[list[Any]], np.ndarray]


@dataclass(frozen=True)
class Basket:
    """Positions among the model's items in rising order, so that no answer depends on the order typed."""

    items: np.ndarray
    values: np.ndarray


def for_each(find: _Finder, baskets: Baskets, answer: Callable[[Basket], pd.DataFrame]) -> pd.DataFrame:
    """The answer for one basket, or those for many under an outer index level, ``basket``.

    ``find`` gives the positions of some labels among the model's items.
    """
    many: Mapping[Hashable, Any]
    if isinstance(baskets, Dataset):
        cells = np.split(np.arange(baskets.matrix.nnz), baskets.matrix.indptr[1:-1])
        labels, values = baskets.items[baskets.matrix.indices], baskets.matrix.data
        many = {
            row: dict(zip(labels[at], values[at], strict=True)) for row, at in zip(baskets.rows, cells, strict=False)
        }
    elif not _is_collection(baskets):
        return answer(_parse(find, [baskets]))
    else:
        keyed = isinstance(baskets, Mapping | pd.Series)
        many = dict(baskets.items() if keyed else enumerate(baskets))  # type: ignore[union-attr, arg-type]
        if not any(map(_is_collection, many.values())):
            valued = keyed and all(isinstance(value, Real) for value in many.values())
            return answer(_parse(find, many if valued or isinstance(baskets, Mapping) else list(many.values())))
    if not many:
        raise InputError("There are no baskets in the question.")
    answers = [answer(_parse(find, basket if _is_collection(basket) else [basket])) for basket in many.values()]
    return pd.concat(answers, keys=pd.Index(list(many), tupleize_cols=False), names=["basket"])


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _parse(find: _Finder, basket: Any) -> Basket:
    values = (
        dict(basket.items())
        if isinstance(basket, Mapping | pd.Series)
        else Counter(item if isinstance(item, Real) else str(item) for item in basket)
    )
    for label, value in values.items():
        if not (isinstance(value, Real) and 0 <= float(value) <= limits.MAX_VALUE):
            raise InputError(
                f"The value of {label!r} is {value!r}. It must be a number from 0 to {limits.MAX_VALUE:,}."
            )
    totals = pd.Series(list(values.values()), dtype=float).groupby(find(list(values))).sum()
    totals = totals[totals > 0]
    if totals.empty:
        raise InputError("A basket needs at least one item.")
    return Basket(totals.index.to_numpy(np.int64, copy=True), totals.to_numpy(copy=True))
