"""What every file and frame is turned into, before any column has a role."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from csefe_pyro.data.source import Source


@dataclass(frozen=True, eq=False)
class Table:
    """A pandas frame that knows where each of its lines came from. A text file's cells are all str."""

    frame: pd.DataFrame
    source: Source
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    """Whether the columns have names of their own, rather than the numbers '1', '2'..."""
    semicolons: bool = False
    """Whether the cells stood between semicolons, where a comma is a decimal mark by custom."""

    @classmethod
    def of_frame(cls, frame: Any, source: Source) -> Table:
        """The table of a frame of pandas, polars or Arrow. The frame itself is only ever read."""
        if not isinstance(frame, pd.DataFrame):
            frame = (frame if hasattr(frame, "to_pandas") else pa.table(frame)).to_pandas(integer_object_nulls=True)
        return cls(frame, replace(source, lines=np.arange(len(frame)), unit="position"))

    @property
    def header(self) -> list[Any]:
        """The names of the columns."""
        return list(self.frame.columns)

    def column(self, at: int) -> pd.Series:
        """The column at a position. Names may repeat."""
        return self.frame.iloc[:, at]

    def take(self, kept: np.ndarray, note: str) -> Table:
        """The lines where a mask is true, with a note on the others."""
        return replace(self, frame=self.frame[kept], source=self.source.take(kept), notes=[*self.notes, note])

    def flat(self) -> Table:
        """The table with the named levels of its index as columns."""
        levels = [name for name in self.frame.index.names if name is not None and name not in self.frame.columns]
        return replace(self, frame=self.frame.reset_index(levels)) if levels else self


def is_frame(value: object) -> bool:
    """Whether this is a table of pandas, polars or Arrow, or of another library that speaks Arrow."""
    return hasattr(value, "columns") and (isinstance(value, pd.DataFrame) or hasattr(value, "__arrow_c_stream__"))
