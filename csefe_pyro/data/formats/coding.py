"""Collects a column of a file as small integers, so that each distinct text is held once."""

from __future__ import annotations

from array import array

import numpy as np
import pandas as pd

from csefe_pyro.data.phrases import shown
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError


class Column(dict[str, int]):
    """Maps each text to its code, in order of first use. Append ``column[text]`` to ``column.codes``."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name, self.codes = name, array("i")

    def __missing__(self, text: str) -> int:
        self[text] = code = len(self)
        return code

    def series(self, source: Source) -> pd.Series:
        """The column as a categorical. ``source`` has the line of each of its codes."""
        codes = np.asarray(self.codes)
        broken = next((text for text in self if "\n" in text), None)
        if broken is not None:
            raise InputError(
                f"The field {shown(broken)} at {source.place(int((codes == self[broken]).argmax()))} "
                "runs over "
                "several lines. Close its quote, or take the line break out."
            )
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(list(self), dtype=object)), name=self.name)
