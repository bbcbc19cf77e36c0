"""A table, from a file or a frame alike, becomes entries. Each layout has a file."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing import described
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import row_codes
from csefe_pyro.reading.layouts import baskets, long, wide
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches

SPLIT_IT = "For a column of a table, use cs.Dataset.from_baskets(column.str.split(), ordered=True)."


def entries_of(table: Table, options: Options) -> Entries:
    """The entries of the lines that ``where`` keeps, with the facts that the options name."""
    layout = {"wide": wide, "baskets": baskets}.get(options.layout or "", long)
    if options.transpose and layout is not wide:
        raise InputError("`transpose=True` is for a wide table or a matrix. Pass `layout='wide'`, or leave it out.")
    if options.layout == "text":
        raise InputError(f"`layout='text'` is for a file of plain text. {SPLIT_IT}")
    if options.position is not None and layout is not long:
        raise InputError(
            "`position=` names a column of the long layout. For lines of items in order, use `layout='text'`."
        )
    table = table.flat() if layout is long else table
    # The columns that describe the rows may be in a side table. Those that are here hold no items or values.
    by_number = options.row_table is None and not options.transpose
    facts = [key for key in options.describing if matches(table.header, key) or (by_number and str(key).isdecimal())]
    levels = [name for name in table.frame.index.names if name is not None]
    reserved = {table.find(key) for key in [*options.drop_columns, *options.where, *facts] if not matches(levels, key)}
    reserved |= set() if options.position is None else {table.find(options.position)}
    free = [at for at in range(len(table.header)) if at not in reserved]
    entries, own = layout.entries(_chosen(table, options, layout is long), free, options)
    return described(entries, options, own)


def _chosen(table: Table, options: Options, is_long: bool) -> Table:
    """The lines that have one of the wanted values in each column of ``where``. The value * is any."""
    flat, kept, notes = table.flat(), np.ones(len(table.frame), bool), list(table.notes)
    for key, wanted in ((key, wanted) for key, wanted in options.where.items() if wanted != ["*"]):
        cells = flat.texts(flat.find(key))
        if is_long and "" not in wanted and (cells == "").any():
            cells = _spread(cells, row_codes(table, [table.find(part) for part in long.row_keys(table, options)])[0])
        known = np.array(list(dict.fromkeys(cells)), object)
        found = matched(np.array(wanted, object), known, notes, refuse=True)
        for text in [text for text, at in zip(wanted, found, strict=True) if at < 0 and text not in known][:1]:
            raise InputError(
                f"No line of {table.source.name} has {shown(text)} under {shown(key)}; they have {listed(known)}. "
                "Check `where=`."
            )
        before, kept = int(kept.sum()), kept & pd.Series(cells).isin([*wanted, *known[found[found >= 0]]]).to_numpy()
        notes.append(f"Kept {kept.sum():,} of {counted(before, 'line')}, by {shown(key)}.")
    return replace(table.take(kept), notes=notes) if options.where else table


def _spread(cells: np.ndarray, row: np.ndarray) -> np.ndarray:
    """An export may write what holds for a whole order on one line: the first, the last, or any in every order."""
    held, rows = cells != "", pd.Series(row)
    at_an_end = any(not rows.duplicated(end)[held].any() for end in ("first", "last"))
    if rows[held].is_unique and (at_an_end or held.sum() == rows.nunique()):
        return rows.map(pd.Series(cells[held], row[held])).fillna("").to_numpy(object)
    return cells
