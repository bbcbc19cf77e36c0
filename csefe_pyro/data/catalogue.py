"""Item labels: their types, and finding them by their text or their title."""

from __future__ import annotations

import difflib
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown

_MOST_SUGGESTIONS = 5
_MOST_COMPARED = 20_000
_texts: dict[int, pd.Index] = {}


def as_index(labels: Iterable[Any], what: str) -> pd.Index:
    """Labels as an index, each one present and used once. ``what`` is 'row' or 'item'."""
    if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
        raise InputError(f"The {what} labels must be a list, in order, not a {type(labels).__name__}.")
    whole = isinstance(labels, range | np.ndarray | pd.Series | pd.Index)
    index: pd.Index = labels if isinstance(labels, pd.Index) else pd.Index(labels if whole else list(labels))
    if not isinstance(index, pd.MultiIndex) and index.hasnans:
        raise InputError(f"The {what} label at position {index.isna().argmax()} is missing. Give it one.")
    if not index.is_unique:
        repeated = listed(index[index.duplicated()].unique())
        raise InputError(f"These {what} labels are used more than once: {repeated}. Make them unique.")
    return index


def item_index(labels: Iterable[Any]) -> pd.Index:
    """Item labels as an index of str and int; a label of any other type becomes its text."""
    items = as_index(labels, "item")
    if items.inferred_type in ("string", "integer"):
        return items
    plain = [_plain(label) for label in items]
    texts = pd.Index([str(label) for label in plain], dtype=object)
    if not texts.is_unique:
        raise InputError(
            f"Different item labels have the same text: {listed(texts[texts.duplicated()].unique())}. "
            "Items are matched by their text, so give all labels one type, or rename these."
        )
    return pd.Index(plain, name=items.name)


def texts(items: pd.Index) -> pd.Index:
    """The text of each label. It is kept, with its hash table, for as long as ``items`` lives."""
    key = id(items)
    if key not in _texts:
        _texts[key] = pd.Index([str(label) for label in items.tolist()], dtype=object)
        weakref.finalize(items, _texts.pop, key, None)
    return _texts[key]


def row_texts(rows: pd.Index) -> np.ndarray:
    """(rows,): the text of each label. The parts of a compound label stand on lines of their own."""
    return np.array(["\n".join(map(text_of, several(label))) for label in rows.tolist()], dtype=object)


def places(own: pd.Index, items: pd.Index, notes: list[str] | None = None) -> np.ndarray:
    """(own,): the position of each label among ``items``, in any spelling, or -1. No two share a position."""
    if own is items:
        return np.arange(len(items))
    place = matched(texts(own), texts(items), notes)
    return np.where((place < 0) | (np.bincount(place + 2)[place + 2] > 1), -1, place)


def union(parts: Iterable[pd.Index], notes: list[str] | None = None) -> pd.Index:
    """The items of several indexes in order of first use, each under the label that it had there."""
    found = pd.Index([])
    for items in parts:
        found = pd.Index([*found, *items[places(items, found, notes) < 0]])
    return found


def moved(matrix: sparse.csr_array, own: pd.Index, items: pd.Index) -> sparse.csr_array:
    """A matrix whose columns are the items ``own``, with a column for each of ``items`` instead."""
    cells = matrix.tocoo()
    place = places(own, items)[cells.col]
    kept = place >= 0
    shape = cells.shape[0], len(items)
    return sparse.csr_array((cells.data[kept], (cells.row[kept], place[kept])), shape).sorted_indices()


def respellings(own: pd.Index, items: pd.Index) -> dict[str, str]:
    """For each of the labels ``own`` that ``items`` has in another spelling, its text and that spelling."""
    place = places(own, items)
    return {
        old: new for old, new in zip(texts(own)[place >= 0], texts(items)[place[place >= 0]], strict=True) if old != new
    }


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A model's items, found by their text or else by their title."""

    items: pd.Index
    names: Mapping[str, str]

    def __contains__(self, text: object) -> bool:
        return text in texts(self.items) or bool(self._titled(text))

    def text(self, label: object) -> str:
        """The text of the item that ``label`` stands for, or its own text if there is none."""
        text = text_of(label)
        if text in texts(self.items):
            return text
        labels = self._titled(text)
        if len(labels) > 1:
            raise InputError(
                f"{shown(text)} is the title of several items: {listed(labels)}. Give one of those instead."
            )
        return labels[0] if labels else text

    def find(self, labels: Iterable[object]) -> tuple[np.ndarray, list[str]]:
        """The position of each label in any spelling, or of each title, or else -1; and their texts."""
        wanted = list(map(self.text, labels))
        found = np.array([texts(self.items).get_loc(text) if text in texts(self.items) else -1 for text in wanted], int)
        return found if (found >= 0).all() else matched(wanted, texts(self.items)).clip(-1), wanted

    @cached_property
    def _titles(self) -> set[str]:
        return set(self.names.values())

    def _titled(self, text: object) -> list[str]:
        pairs = self.names.items() if text in self._titles else ()
        return [label for label, title in pairs if title == text and label in texts(self.items)]


def is_collection(value: object) -> bool:
    """Whether this holds several labels, rather than being one."""
    return not isinstance(value, str | int | bytes) and isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def several(labels: Any) -> tuple[Any, ...]:
    """One label, several or None, as a tuple."""
    return tuple(labels) if is_collection(labels) else () if labels is None else (labels,)


def text_of(label: object) -> str:
    """The text by which a label is matched. That of 12.0 is '12'."""
    return label if type(label) is str else str(_plain(label))


def positions(items: pd.Index, labels: Any, names: Mapping[str, str] | None = None) -> np.ndarray:
    """Where each label is in ``items``, by its text, or else by its title. A bare string or number is one label."""
    known, names = texts(items), names or {}
    found, wanted = Catalogue(items, names).find(labels if is_collection(labels) else [labels])
    # A word that was typed in the wrong case is a slip, and is answered with the right one.
    slips = (
        at < 0 or (text != known[at] and text.casefold() == known[at].casefold())
        for at, text in zip(found, wanted, strict=True)
    )
    unknown = list(dict.fromkeys(compress(wanted, slips)))
    if unknown:
        choices = [*known, *(title for label, title in names.items() if label in known)]
        sentences = [_unknown(text, choices) for text in unknown[:_MOST_SUGGESTIONS]]
        if len(unknown) > _MOST_SUGGESTIONS:
            sentences.append(f"Also unknown: {listed(unknown[_MOST_SUGGESTIONS:], most=50)}.")
        raise InputError(" ".join(sentences))
    return found


def _plain(label: object) -> str | int:
    """A whole float is an int, since pandas makes floats of a column of ids that has a gap."""
    if getattr(label, "ndim", None) == 0 and not isinstance(label, np.generic):
        label = label.item()  # type: ignore[attr-defined]
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return int(label)
    return int(label) if isinstance(label, int | np.integer) and not isinstance(label, bool) else str(label)


def _unknown(text: str, known: list[str]) -> str:
    """Names an unknown item, with the labels that contain it or are spelled most like it."""
    sought = text.strip().casefold()
    folded = {label.casefold(): label for label in known}
    containing = sorted((label for label in folded if sought in label), key=len)[:3]
    compared = list(folded)
    if len(compared) > _MOST_COMPARED:
        compared = [label for label in compared if label[:2] == sought[:2]][:_MOST_COMPARED]
    nearest = list(dict.fromkeys(containing + difflib.get_close_matches(sought, compared)))[:3]
    if nearest:
        return f"Unknown item {shown(text)}; the nearest are {listed(folded[label] for label in nearest)}."
    return f"Unknown item {shown(text)}; known items include {listed(known[:3])}."
