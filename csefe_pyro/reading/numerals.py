"""Values as people write them: decimal commas, grouped thousands, TRUE, NA and eBird's X."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Number

import numpy as np
import pandas as pd

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import distinct

_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
GAPS = frozenset(["NA", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null", "<NA>", *_ERRORS])
"""How programs and spreadsheets write a missing value."""
_WORDS = {
    **dict.fromkeys(["", "none", *map(str.casefold, GAPS - {"NaT"})], math.nan),
    **dict.fromkeys(["inf", "+inf", "infinity"], math.inf),
    **dict.fromkeys(["-inf", "-infinity"], -math.inf),
    "true": 1.0,
    **dict.fromkeys(["false", "absent", "notdetected", "not detected"], 0.0),
}
_ANSWERS = {"yes": 1.0, "present": 1.0, "detected": 1.0, "no": 0.0}
"""These are values only where there are no counts. Beside counts they are more likely a fact of the row."""
_GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}
_NUMBER = {
    mark: re.compile(rf"[+\u2212-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, group in _GROUPING.items()
}


def is_number(text: str) -> bool:
    """Whether ``text`` is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def is_value(text: str) -> bool:
    """Whether ``text`` could stand in a column of values, rather than at its head."""
    return is_number(text) or text.casefold() in (*_WORDS, *_ANSWERS, "x")


def is_zero(text: str) -> bool:
    """Whether ``text`` is a value that stands for absence."""
    return (_WORDS | _ANSWERS).get(text.casefold()) == 0 or bool(re.fullmatch(r"0([.,]0*)?", text))


def rising(texts: Sequence[str]) -> bool:
    """Whether these are whole numbers, each above the one before, as labels often are."""
    return all(map(str.isdecimal, texts)) and all(a < b for a, b in pairwise(map(int, texts)))


def numbers(
    column: pd.Series, locate: Callable[[int], str], options: Options, semicolons: bool = False
) -> tuple[np.ndarray, list[str]]:
    """The numbers in a column, with NaN for a gap, and notes on them. A cell that has a number's type is that number.

    ``locate`` describes a position in the column.
    """
    if column.dtype.kind in "buif":
        return column.to_numpy(float, na_value=np.nan), []
    codes, cells = distinct(column)

    def place(code: int) -> str:
        return locate(int((codes == code).argmax()))

    texts = {at: str(cell).strip().casefold() for at, cell in enumerate(cells) if not isinstance(cell, Number)}
    mark = _decimal_mark(texts, options.decimal, semicolons, place)
    plain = str.maketrans(mark + "\u2212", ".-", _GROUPING[mark])
    words = _WORDS if options.uncounted is None else _WORDS | {"x": options.uncounted}
    if not any(cell and is_number(str(cell)) for cell in cells):
        words = words | _ANSWERS
    for at, text in texts.items():
        if text not in words and not _NUMBER[mark].fullmatch(text):
            raise InputError(f"The value {shown(str(cells[at]).strip())} at {place(at)} {_complaint(text, mark)}")
        cells[at] = words[text] if text in words else float(text.translate(plain))
    notes = ["Read commas in values as decimal marks."] * (mark == "," and any("," in text for text in texts.values()))
    if uncounted := int(np.isin(codes, [at for at, text in texts.items() if text == "x"]).sum()):
        notes.append(f"Took {counted(uncounted, 'uncounted value')} (X) as {options.uncounted:g}.")
    return np.array([*cells, np.nan], float)[codes], notes


def _decimal_mark(texts: dict[int, str], given: str | None, semicolons: bool, place: Callable[[int], str]) -> str:
    """The ``given`` mark if a value has it, or else the one that the first telling value shows. 1,234 tells nothing."""
    marked = {at: text for at, text in texts.items() if ("." in text or "," in text) and is_number(text)}
    if given and any(given in text for text in marked.values()):
        return given
    for text in marked.values():
        if len(marks := [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]) == 1:
            return marks[0]
    usual, other = (",", ".") if semicolons else (".", ",")
    for at in [at for at, text in marked.items() if other in text and not given][:1]:
        raise InputError(
            f"The value {shown(texts[at])} at {place(at)} could be {texts[at].replace(other, '')} or "
            f"{texts[at].replace(',', '.')}. Name the decimal mark with `decimal='.'` or `decimal=','`."
        )
    return given or usual


def _complaint(text: str, mark: str) -> str:
    if text == "x":
        return "means present, but not counted. Give such entries a value with `uncounted=1`, or with `uncounted=0`."
    if is_number(text):
        return f"does not have the decimal mark {mark!r}, which other values have. Write them all with one mark."
    return (
        "is not a number. Correct it, or check `layout=` and `value=`. In the wide layout, "
        "name each column of text with `row=` or `drop_columns=`."
    )
