"""Frames of pandas, polars and Arrow."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa


def is_frame(value: object) -> bool:
    """Whether this is a table of pandas, polars or Arrow, or of another library that speaks Arrow."""
    return hasattr(value, "columns") and (isinstance(value, pd.DataFrame) or hasattr(value, "__arrow_c_stream__"))


def as_frame(frame: Any) -> pd.DataFrame:
    """The same table in pandas."""
    return frame if isinstance(frame, pd.DataFrame) else pa.table(frame).to_pandas(integer_object_nulls=True)
