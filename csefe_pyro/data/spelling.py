"""The one rule by which the labels of two sources are compared."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown

_TRIMMINGS = re.compile(r"^x?0*(?=\d)|(?<=\d)\.0+$|[ t]00:00(:00(\.0+)?)?z?$")
_MARKS = re.compile(r"([^\w+#<>-]|_|(?<=.)-(?=.))+")
_ROUND_NUMBER = re.compile(r"\d(\.\d+)?e\+\d\d")
_GROUPED = re.compile(r"[1-9]\d{0,2}([, ']\d{3})+")
TRUTHS = {"true": "1", "false": "0"}


def matched(texts: Any, own: Any, notes: list[str] | None = None, refuse: bool = False) -> np.ndarray:
    """Where each of ``texts`` is among the distinct texts ``own``, or -1. A gap is found nowhere.

    A label may be there in another spelling, such as 0071 for 71, 1001.0 for 1001, TRUE for 1 or Parus.major for Parus
    major, and ``notes`` then says so. It gets -2 if ``texts`` has the exact one too, or if it fits several, unless
    that is to be refused.
    """
    own = own if isinstance(own, pd.Index) else pd.Index(own, dtype=object)
    codes, theirs = pd.factorize(np.asarray(texts, object))
    place = np.where(theirs == "", -1, own.get_indexer(pd.Index(theirs, dtype=object)))
    lost, spellings = np.flatnonzero((place < 0) & (theirs != "")), defaultdict(list)
    if not len(lost):
        return place[codes]
    for at, text in enumerate(own.tolist()):
        spellings[plain(text)].append(at)
    near = {at: found for at in lost.tolist() if (found := spellings.get(plain(theirs[at])))}
    exact = set(place.tolist())
    for at, found in near.items():
        left = [each for each in found if each not in exact]
        if len(left) > 1 and refuse:
            raise InputError(
                f"{shown(theirs[at])} could stand for any of {listed(own[left])}. Write it as one of them."
            )
        place[at] = left[0] if len(left) == 1 else -2
    for verb, is_kept in [("Matched", True), ("Left out", False)][: 1 + refuse]:
        if notes is not None and (some := [at for at in near if (place[at] >= 0) == is_kept]):
            pair = f"{shown(theirs[some[0]])} for {shown(own[near[some[0]][0]])}"
            notes.append(f"{verb} {counted(len(some), 'label')} in another spelling, such as {pair}.")
    return place[codes]


def respelled(texts: np.ndarray, like: np.ndarray, notes: list[str] | None = None) -> np.ndarray:
    """The texts, each as it is spelled among those ``like`` it, if it is there."""
    own = pd.unique(like)
    place = matched(texts, own, notes)
    return np.where(place >= 0, np.append(own, "")[place.clip(-1)], texts)


@lru_cache(2**16)
def plain(text: str) -> str:
    """What the spellings of one label have in common."""
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    text = re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text
    text = repr(float(text)) if _ROUND_NUMBER.fullmatch(text) else TRUTHS.get(text, text)  # R writes 1e+05.
    return _MARKS.sub(" ", _TRIMMINGS.sub("", text)).rstrip() or text
