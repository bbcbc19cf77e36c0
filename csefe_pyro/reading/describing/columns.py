"""Reads a column that describes rows, items or cells: texts, numbers or times, each with its gaps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.facts import ROLES, Facts
from csefe_pyro.data.scales import numbers_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import listed, shown
from csefe_pyro.reading.labels import check_digits
from csefe_pyro.reading.numerals import GAPS, is_number, numbers
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, cell_text, distinct, matches
from csefe_pyro.reading.times import days_of

AND = " + "
"""Stands between the names of a date's and a clock's columns, in the name of their time."""
_SIGNS = re.compile("[$€£¥%]")


def parsed(role: str, table: Table, columns: Sequence[int], options: Options, notes: list[str]) -> np.ndarray:
    """(lines,): a column as ``Facts`` holds it. A time may have several; a ``number`` or an exposure gives floats."""
    name = table.header[columns[0]]
    codes, cells, texts = _cells(table, columns[0], options)

    def place(line: int) -> str:
        return f"{table.source.place(line)}, under {shown(name)},"

    def first_use(code: int) -> str:
        return place(int((codes == code).argmax()))

    if role == "time":
        stamps = texts[codes]
        for codes, _, texts in (_cells(table, at, options) for at in columns[1:]):
            stamps = np.where((stamps == "") | (texts == "")[codes], stamps, stamps + " " + texts[codes])
        return days_of(stamps, options.time_format, place, notes)
    if role in ("owner", "category") or (role == "feature" and is_category(table, columns[0], options)):
        check_digits(table.column(columns[0]), cells, table.source)
        return texts[codes]
    if role == "feature" and not mostly_numbers(texts):
        return texts[codes]
    unsigned = [_SIGNS.sub("", text).strip() or text for text in texts]
    words = [code for code, text in enumerate(unsigned) if text and not is_number(text)]
    as_labels = f" If the column holds labels, pass `category={name!r}`." if role == "feature" else ""
    if words:
        raise InputError(
            f"The value {shown(texts[words[0]])} at {first_use(words[0])} is not a number. If it means missing, pass "
            f"`gaps={ {str(name): texts[words[0]]} }`.{as_labels}"
        )
    if len(signs := sorted(set(_SIGNS.findall("".join(texts))))) > 1:
        raise InputError(f"{shown(name)} of {table.source.name} mixes {listed(signs)}. Use one unit.{as_labels}")
    typed = [cell if text and isinstance(cell, float) else text for cell, text in zip(cells, unsigned, strict=True)]
    values = numbers(pd.Series(typed, dtype=object), first_use, options, table.semicolons)[0]
    for code in np.flatnonzero(np.isinf(values) | ((values <= 0) & (role == "exposure")))[:1]:
        must = "finite and above 0" if role == "exposure" else "finite"
        raise InputError(f"The value at {first_use(code)} is {values[code]:g}. It must be {must}, or be left empty.")
    if role != "feature":
        return values[codes]
    respelled = np.flatnonzero((numbers_of(texts) != values) & (texts != ""))
    texts[respelled] = list(map(cell_text, values[respelled]))
    return texts[codes]


def mostly_numbers(texts: np.ndarray) -> bool:
    """Whether most of a column's distinct texts are numbers, with or without a sign such as $."""
    filled = set(texts) - {""}
    return 2 * sum(is_number(_SIGNS.sub("", text).strip()) for text in filled) > len(filled)


def is_category(table: Table, at: int, options: Options) -> bool:
    """Whether a column was declared to hold labels, by the options or by its type."""
    declared = any(matches([table.header[at]], key) for key in options.category)
    return declared or (table.source.unit != "line" and isinstance(table.column(at).dtype, pd.CategoricalDtype))


def given_gaps(name: Any, options: Options) -> list[str] | None:
    """The texts that ``gaps`` has for a column, if it names it."""
    return next((texts for key, texts in options.gaps.items() if matches([name], key)), None)


def facts_of(role: str, name: str, column: np.ndarray) -> Facts:
    """The facts that one (rows,) column gives."""
    if role in ROLES:
        held: dict[str, Any] = {role: column}
        return Facts(columns={role: name}, **held)
    return Facts({name: column}, categories=frozenset([name] * (role == "category")))


def _cells(table: Table, at: int, options: Options) -> tuple[np.ndarray, list[Any], np.ndarray]:
    """Each line's position among a column's distinct cells, those cells, and their texts, with '' for a gap."""
    codes, cells = distinct(table.column(at))
    # A column of whole numbers with a gap is often written as 17850.0.
    texts = [re.sub(r"^(-?\d+)\.0$", r"\1", cell_text(cell)) for cell in cells]
    given = set(given_gaps(table.header[at], options) or ())
    # Among codes of two capitals, NA is Namibia or North America.
    are_codes = {"NA"} < set(texts) - {""} and all(re.fullmatch("([A-Z]{2})?", text) for text in texts)
    gaps = given if "" in given or are_codes else given | GAPS
    texts = ["" if text in gaps else text for text in texts]
    return np.where(codes < 0, len(cells), codes), [*cells, ""], np.array([*texts, ""], object)
