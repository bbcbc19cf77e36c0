"""The wide layout: one line for each row and one column for each item, or the other way round."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import as_index, item_index
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing.joins import Joined
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import TOTALS, check_digits, row_codes
from csefe_pyro.reading.numerals import is_value, rising
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, names_items, names_rows

_ROW_FACTS = {"year", "month", "day", "visit", "lat", "latitude", "lon", "longitude", "elevation", "label", "group"}
_ZEROS = ["0", "0.0", "0,0", "", "False", "FALSE", "false"]
_FEW_LINES, _CELLS_AT_ONCE = 5, 2_000_000


def entries(table: Table, free: list[int], options: Options) -> tuple[Entries, Joined | None]:
    """An entry for each cell that is not zero, and the lines as they describe the rows. An empty text is zero."""
    table = table if options.transpose else _one_level(table)
    header, source, transpose = table.header, table.source, options.transpose
    if (options.item is not None and not transpose) or options.value is not None or options.name is not None:
        raise InputError("In the wide layout each column is an item. Leave out `item=`, `value=` and `name=`.")
    keys = [table.find(key) for key in (options.row if options.item is None else [options.item]) if key != NO_COLUMN]
    if transpose and len(keys) > 1:
        raise InputError("One column labels the items. Name it with `item=`, and others with `drop_columns=`.")
    keys = keys if keys or options.row else _label_column(table, free, transpose)
    others = [at for at in free if at not in keys and _is_named(table, at)]
    heads = table.frame.columns[others]
    _check_items(heads, source.name, options)

    line, labels = row_codes(table, keys) if keys else (np.arange(len(table.frame)), as_index(table.frame.index, "row"))
    check_digits(labels.to_series(), labels.tolist(), source)
    index = "the lines' numbers" if source.unit == "line" else "the index"
    origin = listed(header[at] or f"column {at + 1}" for at in keys) or index
    lines, column = ("Items", "a row") if transpose else ("Rows", "an item")
    record, across, cells, blanks = _cells(table.frame, others)
    notes = [*table.notes, f"{lines} from {origin}; each other column is {column}."]
    notes += [f"Took {counted(blanks, 'empty cell')} as zero."] if blanks else []
    found = Entries(line[record], across, np.ones(len(cells)), labels, heads, source.take(record), notes, True)
    found = found.transposed() if transpose else found
    found = _without_totals(found.with_values(pd.Series(cells, dtype=cells.dtype), options, table.semicolons))
    found = replace(found, items=item_index(found.items.tolist()))
    line = np.where(line < len(found.rows), line, -1)
    return found, None if transpose else Joined(table, line, np.arange(len(found.rows)), keys, others).trimmed()


def _one_level(table: Table) -> Table:
    """A pivot that was not told its values puts their name above the items."""
    heads = table.frame.columns
    if heads.nlevels > 1 and heads.droplevel(-1).nunique() > 1:
        raise InputError(
            f"The columns of {table.source.name} have {heads.nlevels} levels, as in {shown(heads[-1])}. Keep the level "
            "of the items alone, as a pivot does when it is given one column of values and keeps its index."
        )
    return replace(table, frame=table.frame.set_axis(heads.get_level_values(-1), axis=1))


def _check_items(heads: pd.Index, name: str, options: Options) -> None:
    """Refuses items that sound like facts of the rows, unless the row's columns were named."""
    if heads.empty:
        raise InputError(f"No column of {name} is left to be an item. Check `sep=`, `row=` and `layout=`.")
    if not heads.is_unique:
        raise InputError(
            f"The header of {name} has a name twice: {listed(heads[heads.duplicated()].unique())}. "
            "Merge or rename those columns, or pass `header=False` if the line holds values."
        )
    # No count table has an item called numOtus, which mothur writes before the counts.
    facts = [head for head in map(str, heads) if names_rows(head) or head.casefold() in _ROW_FACTS or head == "numOtus"]
    if (facts and not options.row) or ("numOtus" in facts and options.row != [NO_COLUMN]):
        raise InputError(
            f"The header of {name} has {listed(facts)}, which may describe the rows or be items. Name each "
            f"column that is not an item with `row=` or `drop_columns=`, or pass `row={NO_COLUMN!r}`."
        )


def _cells(frame: pd.DataFrame, chosen: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The line, the column and the content of each cell that is not zero, and the number of empty cells."""
    numeric = all(dtype.kind in "buif" for dtype in frame.dtypes.iloc[chosen])
    parts, blanks, step = [], 0, max(1, _CELLS_AT_ONCE // len(chosen))
    for start in range(0, len(frame) + 1, step):
        part = frame.iloc[start : start + step, chosen]
        block = part.to_numpy(float, na_value=np.nan) if numeric else part.to_numpy(object)
        flat = pd.Series(block.ravel(), dtype=block.dtype)
        blanks += 0 if numeric else int(flat.isin([""]).sum())
        zero = flat.eq(0) if numeric else flat.isin([0, *_ZEROS])
        line, column = np.nonzero(~zero.to_numpy().reshape(block.shape))
        parts.append((line + start, column, block[line, column]))
    lines, columns, cells = map(np.concatenate, zip(*parts, strict=True))
    return lines, columns, cells, blanks


def _is_named(table: Table, at: int) -> bool:
    """Whether a column has a name. One without must be empty, unless it is the first, which numbers the lines."""
    if table.header[at] != "":
        return True
    for line in np.flatnonzero(table.texts(at) != "")[:1] if at else ():
        raise InputError(
            f"Column {at + 1} has a value at {table.source.place(line)}, but no name. "
            f"Name its item, or leave it out with `drop_columns=[{at + 1}]`."
        )
    return False


def _label_column(table: Table, candidates: list[int], transpose: bool) -> list[int]:
    """The column that labels the lines, if one does. Numbers in the first could as well be an item's."""
    frame = table.frame
    own_labels = frame.index.names != [None] or frame.index.dtype.kind not in "iu"
    if own_labels or not candidates or frame.columns.dtype.kind in "iu":
        return []
    first, name = candidates[0], str(table.header[candidates[0]])
    if names_items(name) and not transpose:
        raise InputError(
            f"The first column of {table.source.name} is called {shown(name)}, so its lines may be items. "
            f"Pass `transpose=True` if they are, or `row={name!r}` if they are rows."
        )
    if names_rows(name) or names_items(name) or frame.empty:
        return [first]
    top = frame.iloc[:20, candidates].to_numpy(object, na_value="")
    values = {cell for cell in pd.unique(top.ravel()) if is_value(str(cell))}
    for at, column in zip(candidates, top.T.tolist(), strict=True):
        filled = [cell for cell in column if cell != ""]
        if 2 * sum(cell in values for cell in filled) < len(filled) and 2 * len(filled) > len(top):
            return [at]
    cells = pd.Series(table.texts(first))
    zeros = cells.isin(_ZEROS)
    one_hot = (zeros | cells.isin(["1", "True", "TRUE", "true"])).all()
    if one_hot or zeros.sum() > 1 or (len(cells) < _FEW_LINES and zeros.iloc[1:].any()):
        return []
    if len(cells) >= _FEW_LINES and rising(cells.tolist()):
        return [first]
    raise InputError(
        f"The first column, {shown(name)}, holds numbers from {table.source.place(0)} on. Pass "
        f"`row={name!r}` if they label the lines, or `row={NO_COLUMN!r}` if they are values."
    )


def _last(labels: pd.Index) -> str:
    label = labels[-1] if len(labels) else ""
    return str(label[0] if isinstance(label, tuple) else label).casefold()


def _without_totals(found: Entries) -> Entries:
    """Leaves out a last item or row that is called a total and sums the others, and a cross table's margins."""
    name = _last(found.items)
    sums = {kind: _sums_the_others(found, kind) for kind in ("item", "row")}
    summing = all(sums.values()) and min(len(found.items), len(found.rows)) > 2 and not is_value(name)
    margins = name == _last(found.rows) and (name in TOTALS or summing)
    for kind, labels in [("item", found.items), ("row", found.rows)]:
        if len(labels) > 1 and (margins or (sums[kind] and _last(labels) in TOTALS)):
            rest = found.take((found.item if kind == "item" else found.row) != len(labels) - 1)
            found = replace(rest, items=labels[:-1]) if kind == "item" else replace(rest, rows=labels[:-1])
            found = found.noting(f"Left out the {kind} {shown(labels[-1])}, which sums up the others.")
    return found


def _sums_the_others(found: Entries, kind: str) -> bool:
    own, across = (found.item, found.row) if kind == "item" else (found.row, found.item)
    last, values = own == len(found.items if kind == "item" else found.rows) - 1, np.nan_to_num(found.value)
    return np.allclose(np.bincount(across + 1, values * last), np.bincount(across + 1, values * ~last), rtol=1e-3)
