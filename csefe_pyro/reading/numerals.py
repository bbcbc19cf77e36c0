"""Values as people write them: decimal commas, grouped thousands, TRUE, NA and eBird's X."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.entries import check_choice

_WORDS = {
    **dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null", "none"], math.nan),
    **dict.fromkeys(["inf", "+inf", "infinity"], math.inf),
    **dict.fromkeys(["-inf", "-infinity"], -math.inf),
    "true": 1.0,
    "false": 0.0,
}
_GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}
_NUMBER = {
    mark: re.compile(rf"[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, group in _GROUPING.items()
}


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def is_value(text: str) -> bool:
    """Whether ``text`` could stand in a column of values, rather than at its head."""
    return is_number(text) or text.casefold() in _WORDS or text.casefold() == "x"


def rising(texts: Sequence[str]) -> bool:
    """Whether these are whole numbers, each above the one before, as labels often are."""
    return all(map(str.isdecimal, texts)) and all(a < b for a, b in pairwise(map(int, texts)))


@dataclass(frozen=True)
class Numerals:
    """How to turn the texts of values into numbers."""

    decimal: str | None = None
    """The decimal mark. When it is not given, the values must show which it is."""
    uncounted: float | None = None
    """The value of an X, which means present but not counted."""
    semicolons: bool = False
    """Whether the values stood between semicolons, where a comma is a decimal mark by custom."""

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, [None, ".", ","])
        if self.uncounted is not None and not 0 <= self.uncounted < math.inf:
            raise InputError(f"`uncounted=` must be 0 or more, not {self.uncounted}.")

    def parse(
        self, texts: Sequence[str], codes: np.ndarray, locate: Callable[[int], str]
    ) -> tuple[np.ndarray, list[str]]:
        """The numbers of ``texts[codes]``, NaN where one is missing, and notes on them.

        ``texts`` are distinct and in order of first use. ``locate`` describes a position in ``codes``.
        """

        def first_use(code: int) -> str:
            return locate(int((codes == code).argmax()))

        typed, texts = texts, [text.strip().replace("\u2212", "-").casefold() for text in texts]
        mark = self.decimal or self._decimal_mark(texts, first_use)
        plain = str.maketrans(mark, ".", _GROUPING[mark])
        numbers = np.empty(len(texts))
        for code, text in enumerate(texts):
            if _NUMBER[mark].fullmatch(text):
                numbers[code] = float(text.translate(plain))
            elif text in _WORDS:
                numbers[code] = _WORDS[text]
            elif text == "x" and self.uncounted is not None:
                numbers[code] = self.uncounted
            else:
                raise InputError(_not_a_number(typed[code].strip(), first_use(code), mark))
        notes = []
        if mark == "," and any("," in text for text in texts):
            notes.append("Read commas in values as decimal marks.")
        if "x" in texts:
            count = int(np.array([text == "x" for text in texts])[codes].sum())
            notes.append(f"Took {counted(count, 'uncounted value')} (X) as {self.uncounted:g}.")
        return numbers[codes], notes

    def _decimal_mark(self, texts: Sequence[str], first_use: Callable[[int], str]) -> str:
        """The mark that the first telling value shows. 1,234 and 1.234 alone tell nothing."""
        doubtful = None
        against_custom = "." if self.semicolons else ","
        for code, text in enumerate(texts):
            if "." in text or "," in text:
                marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
                if len(marks) == 1:
                    return marks[0]
                if marks and doubtful is None and against_custom in text:
                    doubtful = code
        if doubtful is not None:
            text = texts[doubtful]
            raise InputError(
                f"The value {shown(text)} at {first_use(doubtful)} could be "
                f"{text.replace(against_custom, '')} "
                f"or {text.replace(',', '.')}. Name the decimal mark with `decimal='.'` or `decimal=','`."
            )
        return "," if self.semicolons else "."


def _not_a_number(text: str, place: str, mark: str) -> str:
    if text.casefold() == "x":
        return (
            f"The value at {place} is 'X': present, but not counted. "
            "Give such entries a value with `uncounted=1`, or leave them out with `uncounted=0`."
        )
    if is_number(text):
        return (
            f"The value {shown(text)} at {place} does not have the decimal mark {mark!r}. "
            "Write all values with one mark, and name it with `decimal=` if need be."
        )
    return (
        f"The value {shown(text)} at {place} is not a number. "
        "Correct it, or check `layout=` and `value=`. In the wide layout, "
        "name each column of text with `row=` or `drop_columns=`."
    )
