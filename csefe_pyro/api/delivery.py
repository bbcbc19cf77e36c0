"""Gives an answer in the user's labels: as a frame, or piece by piece into a file."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.data.catalogue import texts
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn
from csefe_pyro.storage.files import as_path
from csefe_pyro.storage.tables import check_table, write_table

Out = str | os.PathLike[str] | None
_TITLES = {"query": "query_name", "target": "target_name", "item": "name", "other": "other_name"}
_POSITIONS = ("row", *_TITLES)
# Seconds before progress is first shown, and between two showings: on a screen, and in a log.
_WATCHED, _LOGGED = (1, 0.1), (10, 10)
_PARTS_BETWEEN_TRIMS = 16


@dataclass
class Answer:
    """Work that has not been done yet: each of ``parts`` gives some lines, in which items and rows are positions."""

    record: Record
    parts: list[Any]
    work: Callable[[Any], Columns]
    levels: list[str]
    """The columns that label a line. The last is ranked within the others."""
    rows: pd.Index | None = None
    hidden: tuple[str, ...] = ()
    """Levels that a frame leaves out, because the question had only one value for them."""
    counts: dict[str, int] = field(default_factory=dict)
    if_empty: str | None = None
    """The warning to give if there is no line."""
    further: list[str] = field(default_factory=list)
    """The labels of the positions past the model's items."""
    one_ranking: bool = False
    """Whether all the lines are ranked against each other."""

    def deliver(self, out: Out = None, overwrite: bool = False) -> pd.DataFrame:
        """The answer as a frame. With ``out`` it goes to that file, and the frame is one line that counts it."""
        if out is None:
            pieces = list(self._pieces())
            frame = self._frame({name: _joined([each[name] for each in pieces]) for name in pieces[0]})
            lines = len(frame)
        else:
            path = as_path(out)
            check_table(path, overwrite)
            lines = write_table(path, map(self._tidy, self._pieces()), overwrite)
            frame = pd.DataFrame([{"out": str(out), "lines": lines, **self.counts}])
        if self.if_empty and not lines:
            warn(self.if_empty)
        return frame

    def _pieces(self) -> Iterator[Columns]:
        if len(self.parts) == 1:
            yield self.work(self.parts[0])
            return
        delay, between = _WATCHED if sys.stderr.isatty() or "ipykernel" in sys.modules else _LOGGED
        parts = tqdm(self.parts, "Answering", leave=False, delay=delay, mininterval=between, unit="part")
        for done, part in enumerate(parts, 1):
            # A part's few lines lie among its freed tables, whose room the next part can use only once they have moved.
            yield {name: lines.copy() for name, lines in self.work(part).items()}
            # Other small blocks can pin that room too, and glibc keeps it until it is told to hand it back.
            if done % _PARTS_BETWEEN_TRIMS == 0 and platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)

    def _labels(self, level: str) -> pd.Index:
        if level == "row" and self.rows is not None:
            return self.rows
        items = self.record.model.items
        return items.append(pd.Index(self.further)) if self.further and level == "item" else items

    def _figures(self, columns: Columns, titled: list[str]) -> dict[str, Any]:
        """The titles of some levels, if the run has titles, and then every column that is no position."""
        names, found = self.record.names, {}
        for level in titled if names else ():
            code, distinct = _coded(columns[level])
            labels = texts(self._labels(level)).to_numpy()[distinct]
            found[_TITLES[level]] = pd.array([names.get(label, label) for label in labels], dtype=str).take(code)
        return found | {name: column for name, column in columns.items() if name not in _POSITIONS}

    def _frame(self, columns: Columns) -> pd.DataFrame:
        shown = [level for level in self.levels if level not in self.hidden]
        names = ["basket" if level == "row" else level for level in shown]
        index: pd.Index
        if len(shown) == 1:
            index = self._labels(shown[0]).take(columns[shown[0]])
            index.name = names[0]
        else:
            codes, used = zip(*(_coded(columns[level]) for level in shown), strict=True)
            levels = [self._labels(level).take(some) for level, some in zip(shown, used, strict=True)]
            index = pd.MultiIndex(levels, codes, names=names, verify_integrity=False)
        figures = self._figures(columns, [level for level in shown if level in ("item", "other")])
        return pd.DataFrame(figures, index=index, copy=False)

    def _tidy(self, columns: Columns) -> pd.DataFrame:
        *outer, last = self.levels
        labels = {level: self._labels(level).take(columns[level]) for level in self.levels}
        if "row" in labels and labels["row"].inferred_type == "mixed":
            labels["row"] = labels["row"].map(lambda row: " / ".join(map(str, row)) if isinstance(row, tuple) else row)
        groups = [columns[name] for name in (*outer, "present", "position") if name in columns]
        lines = pd.Series(columns[last])
        rank = (lines.index if self.one_ranking else lines.groupby(groups).cumcount()).to_numpy() + 1
        ends = {level: labels[level] for level in outer} | {"rank": rank, last: labels[last]}
        return pd.DataFrame(ends | self._figures(columns, [level for level in self.levels if level in _TITLES]))


def _coded(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each position's rank among the distinct ones, and those."""
    used = np.bincount(places) > 0
    return (used.cumsum() - 1)[places], np.flatnonzero(used)


def _joined(columns: list[Any]) -> Any:
    if len(columns) == 1:
        return columns[0]
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else pd.concat(map(pd.Series, columns)).array
