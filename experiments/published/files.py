"""Reads each benchmark from its original files, in a folder of its name, or else from plain tables."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from experiments.recipes.files import find

_PARTS = ("train", "test")
_WHERE = "docs/recipes.md says where each benchmark comes from."


def sequences(folder: Path, name: str) -> pd.DataFrame:
    """A line for each ``owner``, ``step`` and ``item``, with the owner's ``part``: train, valid or test."""
    for original in (folder / name).glob("*.json"):
        parts = json.loads(original.read_text())
        return _lines(
            (f"{part} {owner}", rows, part.removesuffix("ate"))
            for part, owners in parts.items()
            for owner, rows in owners.items()
        )
    return pd.read_csv(find(folder, f"{name}.csv.gz", _WHERE))


def baskets(folder: Path, name: str) -> list[pd.DataFrame]:
    """The training and the test table, each with a line for each ``row`` and ``item``."""
    if not (folder / name / "train.txt").exists():
        return [table[["row", "item"]] for table in plain(folder, name)]
    parts = ([*map(str.split, (folder / name / f"{part}.txt").read_text().splitlines())] for part in _PARTS)
    return [
        pd.DataFrame([(int(line[0]), int(item)) for line in lines for item in line[1:]], columns=["row", "item"])
        for lines in parts
    ]


def community(folder: Path, name: str) -> list[pd.DataFrame]:
    """The training and the test sites, each with the columns ``x1``... of features and ``sp1``... of species."""
    group = name.removeprefix("norberg-")
    if not (folder / name / f"Yt_1_{group}.csv").exists():
        return [table.set_index("site") for table in plain(folder, name)]

    def columns(start: str, prefix: str) -> pd.DataFrame:
        table = pd.read_csv(folder / name / f"{start}_1_{group}.csv", header=None)
        return table.rename(columns=lambda at: f"{prefix}{at + 1}")

    return [columns(f"X{part}", "x").join(columns(f"Y{part}", "sp")).rename_axis("site") for part in "tv"]


def ordered(folder: Path, name: str) -> pd.DataFrame:
    """A line for each ``row``, ``item`` and ``position``, in order."""
    for original in (folder / name).glob("*.txt"):
        rows = map(str.split, original.read_text().splitlines())
        lines = [(row, item, position) for row, *items in rows for position, item in enumerate(items)]
        return pd.DataFrame(lines, columns=["row", "item", "position"])
    return pd.read_csv(find(folder, f"{name}.csv.gz", _WHERE)).sort_values(["row", "position"])


def plain(folder: Path, name: str) -> list[pd.DataFrame]:
    """The training and the test table, as they are."""
    return [pd.read_csv(find(folder, f"{name}-{part}.csv.gz", _WHERE)) for part in _PARTS]


def _lines(owners: Iterable[tuple[str, list[list[int]], str]]) -> pd.DataFrame:
    lines = [(owner, step, item, part) for owner, rows, part in owners for step, row in enumerate(rows) for item in row]
    return pd.DataFrame(lines, columns=["owner", "step", "item", "part"]).drop_duplicates()
