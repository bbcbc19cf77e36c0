"""Reads a file into a Dataset."""

from __future__ import annotations

import os
from typing import Any

import pandas as pd

from csefe_pyro.data.dataset import Dataset


def read(path: str | os.PathLike[str], **options: Any) -> Dataset:
    """Reads a file headed row,item,value."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    steps = ["min_value", "shift", "cap", "presence", "min_item_rows", "min_row_items"]
    return Dataset.from_frame(frame).prepare(**{name: options[name] for name in steps if name in options})
