"""Changes to values, and filters on rows and items, between reading and training."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from csefe_pyro.data.catalogue import Catalogue, positions, several, text_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed

_VALUE_STEPS = ["min_value", "shift", "cap", "presence"]


@dataclass(frozen=True)
class Preparation:
    """The options of ``Dataset.prepare``."""

    min_value: float | None = None
    shift: float | None = None
    cap: float | None = None
    presence: bool = False
    min_item_rows: int | None = None
    min_row_items: int | None = None
    drop_items: Any = None
    max_row_items: int | None = None

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            flag = f"`{name}=`"
            if name not in ("presence", "drop_items") and not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"{flag} must be a finite number, not {value!r}.")
            if name in ("min_item_rows", "min_row_items", "max_row_items") and value < 0:
                raise InputError(f"{flag} must be 0 or more, not {value}.")
        if self.cap is not None and self.cap <= 0:
            raise InputError(f"`cap=` must be above 0, not {self.cap}.")

    @property
    def given(self) -> dict[str, Any]:
        """The options that were set, as plain Python values."""
        plain = {name: np.asarray(value).item() for name, value in vars(self).items() if name != "drop_items"}
        plain["drop_items"] = list(map(text_of, several(self.drop_items))) or None
        return {name: value for name, value in plain.items() if value is not None and value is not False}

    def added_to(self, reading: dict[str, Any]) -> dict[str, Any]:
        """The options that read a sibling file as ``reading`` does, and then prepare it like this."""
        given = self.given
        given.pop("min_item_rows", None)
        done = [step for step in _VALUE_STEPS if step in reading]
        asked = [step for step in _VALUE_STEPS if step in given]
        if done and asked and _VALUE_STEPS.index(asked[0]) <= _VALUE_STEPS.index(done[-1]):
            raise InputError(
                f"This data was already prepared with {done[-1]}, and {asked[0]} after that could not be "
                "repeated on another file. Read the file again, and give all the options at once."
            )
        if "min_row_items" in given:
            given["min_row_items"] = max(given["min_row_items"], reading.get("min_row_items", 0))
        if "max_row_items" in given:
            given["max_row_items"] = min(given["max_row_items"], reading.get("max_row_items", math.inf))
        if "drop_items" in given:
            given["drop_items"] = list(dict.fromkeys(reading.get("drop_items", []) + given["drop_items"]))
        return reading | given

    def change(self, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The new values, zero where a cell is dropped, and notes on what was done."""
        notes = []
        if self.shift is not None and values.min(initial=0) < 0:
            raise InputError("With negative values a zero is a value too, which `shift=` would not move. Leave it out.")
        kept = np.ones(len(values), dtype=bool)
        if self.min_value is not None:
            kept = values >= self.min_value
            notes.append(f"Dropped {counted(int((~kept).sum()), 'value')} below {self.min_value:g}.")
        if self.shift is not None:
            values = values + self.shift
            lost = int((kept & (values <= 0)).sum())
            kept &= values > 0
            dropped = f", and dropped {lost:,} that fell to 0 or below" if lost else ""
            notes.append(f"Shifted the non-zero values by {self.shift:+g}{dropped}.")
        values = np.where(kept, values, 0.0)
        if self.cap is not None:
            notes.append(f"Capped {counted(int((values > self.cap).sum()), 'value')} at {self.cap:g}.")
            values = np.minimum(values, self.cap)
        if self.presence:
            notes.append("Kept presence only: every value is 1.")
            values = kept.astype(float)
        return values, notes

    def survivors(self, matrix: sparse.csr_array, known: Catalogue) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Masks of the rows and items that are left, and notes. The two least counts hold together."""
        rows, items = (np.ones(size, dtype=bool) for size in matrix.shape)
        present = (matrix != 0).astype(np.int32)
        notes = []
        unwanted = self.given.get("drop_items", [])
        if unwanted:
            # A sibling file, read with the same options, need not hold every one of them.
            found = [text for text in unwanted if text in known]
            absent = [text for text in unwanted if text not in known]
            items[positions(known.items, found, known.names)] = False
            notes += [f"Dropped {counted(len(found), 'named item')}: {listed(found)}."] if found else []
            notes += [f"Found no item to drop called {listed(absent)}."] if absent else []
        if self.max_row_items is not None:
            rows = present @ items <= self.max_row_items
            notes.append(f"Dropped {counted(int((~rows).sum()), 'row')} with more than {self.max_row_items:,} items.")
        rows_before, items_before = int(rows.sum()), int(items.sum())
        while True:
            items &= rows @ present >= (self.min_item_rows or 0)
            short = rows & (present @ items < (self.min_row_items or 0))
            if not short.any():
                break
            rows &= ~short
        if self.min_item_rows:
            gone = counted(items_before - int(items.sum()), "item")
            notes.append(f"Dropped {gone} found in fewer than {counted(self.min_item_rows, 'row')}.")
        if self.min_row_items:
            gone = counted(rows_before - int(rows.sum()), "row")
            few = "no items" if self.min_row_items == 1 else f"fewer than {self.min_row_items:,} items"
            notes.append(f"Dropped {gone} with {few}.")
        return rows, items, notes
