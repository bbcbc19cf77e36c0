"""What may leave the data for a saved run or a page: nothing that only one row or one person holds."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from csefe_pyro.data.facts import Facts

FEWEST_ROWS = 5
"""A level of a feature is kept only if so many rows hold it, and they are not all one person's."""
_FEWEST_LINES = 8
names_people = re.compile(
    r"(?i)(user|cust(omer)?|client|household|member|patient|person|shopper|buyer|account|observer)"
    r"[ _.]?(id|no|number|key)?"
).fullmatch
"""Whether a heading is a usual name for a column that says whose a row is."""
_PERSONAL = re.compile(
    r"(first|last|middle|given|family|full|sur|fore|user|nick) ?name|e ?mail( address)?$|(tele)?phone( number| no)?$"
    r"|address( line)?( ?\d)?$|street|birth ?da(y|te)|date of birth|\b(dob|ssn|iban|passport|ip)\b"
)
_NUMBERING = re.compile(r"\b(name|u?u?id|key|no|number|code|card|mobile|tel)$")


def holders(facts: Facts, rows: int) -> np.ndarray:
    """(rows,): a number for each person. A row that is nobody's has one of its own."""
    people = facts.person if facts.owner is None else facts.owner
    return (
        np.arange(rows) if people is None else np.where(people == "", np.arange(rows), rows + pd.factorize(people)[0])
    )


def widely_held(values: np.ndarray, holder: np.ndarray) -> np.ndarray:
    """The sorted values, of (rows,), that enough rows and several holders have."""
    held = pd.Series(holder).groupby(values).agg(["size", "nunique"])
    return held.index[(held["size"] >= FEWEST_ROWS) & (held["nunique"] > 1)].to_numpy()


def identifies(heading: str, texts: np.ndarray, are_numbers: bool) -> bool:
    """Whether a column of a table tells its lines or their people apart, by its heading or by its (lines,) texts."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", heading).casefold()
    filled = pd.Series(texts[texts != ""], dtype=object)
    if filled.nunique() > 2 and (_PERSONAL.search(words) or filled.str.contains(r"\S@\S+\.").any()):
        return True
    like_labels = not are_numbers or (filled.str.fullmatch(r"\d{7,}").all() and filled.str.len().nunique() == 1)
    is_likely = _NUMBERING.search(words) or (like_labels and len(filled) >= _FEWEST_LINES)
    return bool(is_likely) and 2 * filled.nunique() > len(filled)
