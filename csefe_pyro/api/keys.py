"""Matches an argument that has a value for each row of a question, or for each item, to those by key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.spelling import respelled
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed


def holds_items_by_key(argument: Any) -> bool:
    """Whether an argument that takes items has them by key. A dict of amounts or a Series of labels has not."""
    if isinstance(argument, Mapping):
        return any(is_collection(value) or isinstance(value, str) for value in argument.values())
    return isinstance(argument, pd.Series) and any(map(is_collection, argument))


def by_key(name: str, argument: Any, keys: pd.Index, required: bool = False) -> list[Any]:
    """For each of the ``keys``, its value in a dict or Series, or None. Keys are matched by their text."""
    given, wanted = (np.array([_text(key) for key in some], object) for some in (argument.keys(), keys))
    values = dict(zip(respelled(given, wanted), (value for _, value in argument.items()), strict=True))
    if len(values) < len(argument):
        raise InputError(f"`{name}=` has a key twice. Give each key one value.")
    if stray := sorted(values.keys() - set(wanted)):
        raise InputError(f"`{name}=` is matched to the question by key, but the question has no {listed(stray)}.")
    if required and (lacking := [key for key in wanted if key not in values]):
        raise InputError(f"`{name}=` is matched to the question by key, but has nothing for {listed(lacking)}.")
    return [values.get(key) for key in wanted]


def for_each(name: str, argument: Any, keys: pd.Index, required: bool = False) -> list[Any] | None:
    """The value for each key, from a dict, a Series or a list in the keys' order. None if it is one value for all."""
    if isinstance(argument, Mapping | pd.Series):
        return by_key(name, argument, keys, required)
    if not is_collection(argument):
        return None
    if len(values := list(argument)) != len(keys) or isinstance(argument, set | frozenset):
        raise InputError(f"`{name}=` takes one value, or one for each row: in a dict by key, or in a list in order.")
    return values


def _text(key: Any) -> str:
    return " / ".join(map(str, key)) if isinstance(key, tuple) else str(key)
