"""Where cells came from, so that a message can point at one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Source:
    """A file or object called ``name``, and if it has lines, the line of each cell."""

    name: str = "the data"
    lines: np.ndarray | None = None
    unit: str = "line"
    """What ``lines`` counts: a text file has lines, and a frame has positions."""
    summed: np.ndarray | None = None
    """Which cells are the sum of their line and later ones."""
    is_file: bool = False

    def take(self, cells: np.ndarray) -> Source:
        """The source of some of the cells, given as indices or as a mask."""
        lines, summed = (None if column is None else column[cells] for column in (self.lines, self.summed))
        return replace(self, lines=lines, summed=summed)

    def place(self, cell: int) -> str:
        """Such as 'line 12 of sales.csv'."""
        if self.lines is None:
            return self.name
        repeats = ", summed with its repeats" if self.summed is not None and self.summed[cell] else ""
        return f"{self.unit} {self.lines[cell]} of {self.name}{repeats}"
