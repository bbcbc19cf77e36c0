"""The long layout: one line for each row and item, with or without a value."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import text_of
from csefe_pyro.data.facts import Facts
from csefe_pyro.data.scales import numbers_of
from csefe_pyro.data.value_kinds import names_counts
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing.columns import parsed
from csefe_pyro.reading.describing.joins import Joined
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import item_codes, row_codes
from csefe_pyro.reading.layouts.baskets import joining_mark
from csefe_pyro.reading.numerals import is_value, is_zero
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import NoSuchColumnError, Table, folded, matches, names_rows
from csefe_pyro.reading.times import LEAST_UNIX_TIME

_ABSENT = r"(?i)absent$|not[ _]?detected$"
_EBIRD = ("All Obs Reported", "ALL SPECIES REPORTED")


def entries(table: Table, free: list[int], options: Options) -> tuple[Entries, Joined]:
    """An entry for each line, and the lines as they describe the rows. ``free`` has the columns with no other role."""
    header, source = table.header, table.source
    try:
        *keys, of_item = map(table.find, [*row_keys(table, options), _item_key(table, options)])
    except NoSuchColumnError as error:
        raise InputError(
            f"{error} Name the columns with `row=`, `item=` and `value=`, or pass `layout='wide'` if each column is "
            "an item, or `layout='baskets'` if each line lists items."
        ) from None
    title = None if options.name is None else table.find(options.name)
    spare = [at for at in free if at not in (*keys, of_item, title) and header[at] != ""]
    statuses = [at for at in spare if folded(header[at]).endswith("status")]
    value = _value_column(table, spare, options)
    if len({*keys, of_item, value}) < len(keys) + 2:
        raise InputError("`row=`, `item=` and `value=` must each name a different column.")

    item, items = item_codes(table.column(of_item), source)
    row, rows = row_codes(table, keys)
    values = "each line counts 1" if value is None else f"values from {shown(header[value])}"
    used = f"Rows from {listed(header[at] for at in keys)}; items from {shown(header[of_item])}; {values}."
    found = Entries(row, item, np.ones(len(item)), rows, items, source, [*table.notes, used])
    if value is None and options.value is None:
        _check_lines_are_presences(table, found, [at for at in spare if at not in statuses], header[of_item])
    if options.position is not None:
        if table.find(options.position) in (*keys, of_item, value):
            raise InputError("`position=` must name another column than `row=`, `item=` and `value=`.")
        found = replace(found, position=_positions(table, table.find(options.position), options))
    if title is not None:
        found = replace(found, names=_commonest_names(found, table.texts(title)))
    if any(matches(header, name) for name in _EBIRD):
        found = found.noting("This is eBird data. `layout='ebird'` keeps only species, on complete checklists.")
    cells = pd.Series(found.value) if value is None else table.column(value)
    for at in statuses:
        if (absent := pd.Series(table.texts(at)).str.contains(_ABSENT).to_numpy(bool)).any():
            cells = cells.astype(object).mask(absent, 0)
            found = found.noting(f"Took {counted(int(absent.sum()), 'line')} whose {header[at]} is absent as zero.")
    found = replace(found, facts=Facts(heading="count" if value is None else str(header[value]) * table.headed))
    own = Joined(table, row, np.arange(len(rows)), keys, {of_item, value, title}, item, header[of_item]).trimmed()
    return found.with_values(cells, options, table.semicolons), own


def row_keys(table: Table, options: Options) -> list[Any]:
    """The names of the columns that identify a row."""
    return options.row or ["row" if table.headed else 1]


def _positions(table: Table, at: int, options: Options) -> np.ndarray:
    """(lines,): numbers or times, and NaN where one is missing."""
    texts = pd.Series(table.texts(at))
    # Ranks keep apart whole numbers that a float could not.
    numbers = pd.to_numeric(texts, errors="coerce").rank(method="dense").to_numpy(float)
    return numbers if 2 * np.isnan(numbers).sum() < len(texts) else parsed("time", table, [at], options, [])


def _item_key(table: Table, options: Options) -> Any:
    return ("item" if table.headed else 2) if options.item is None else options.item


def _value_column(table: Table, spare: list[int], options: Options) -> int | None:
    """Without a header it is the third. A fourth is passed over only if it is a time, as in MovieLens."""
    names, top = [table.header[at] for at in spare], table.take(np.arange(min(1000, len(table.frame))))
    if options.value is not None:
        return None if options.value == NO_COLUMN else table.find(options.value)
    if table.headed:
        if not matches(names, "value") and names and not options.row and options.item is None:
            raise InputError(
                f"No column of {table.source.name} is called 'value', but it has {listed(names)}. Name the column "
                f"of values with `value=`, or count each line as 1 with `value={NO_COLUMN!r}`."
            )
        return table.find("value") if matches(names, "value") else None
    spare = [at for at in spare if (top.texts(at) != "").any()]
    if spare == [2, 3] and (pd.to_numeric(top.texts(3), errors="coerce") >= LEAST_UNIX_TIME).all():
        return 2
    if spare not in ([], [2]) and len(table.header) > 3:
        raise InputError(
            f"There is no header to say what the columns hold at {table.source.place(0)}: {listed(top.frame.iloc[0])}. "
            f"Name them by number, such as `row=1`, `item=2` and `value={spare[-1] + 1}` (or `value={NO_COLUMN!r}`), "
            "or pass `layout='wide'` or `layout='baskets'`."
        )
    return 2 if spare == [2] else None


def _check_lines_are_presences(table: Table, found: Entries, spare: list[int], item: Any) -> None:
    """Refuses lines with no value that may each be a whole basket, or an absence."""
    otherwise = f"Pass `value={NO_COLUMN!r}` if each line is one item that is present"
    if len(found.rows) == len(found.row) > 1 and joining_mark(found.items.tolist()):
        raise InputError(
            f"Each row of {table.source.name} has one line, which may list items: {listed(found.items, 3)}. "
            f"{otherwise}, or else `layout='baskets'` with `item={item!r}`."
        )
    for at in (at for at in spare if not (names_rows(str(table.header[at])) or table.holds_lists(at))):
        name, (codes, cells) = table.header[at], pd.factorize(table.texts(at))
        are_values = 2 * sum(map(is_value, cells[:1000])) > len(cells[:1000])
        if are_values and (zeros := [code for code, cell in enumerate(cells) if is_zero(cell)]):
            # Under another name, a column that has one value in each row describes the rows, as an hour does.
            varies = len(pd.unique(found.row * len(cells) + codes)) > len(found.rows)
            are_whole = not (numbers_of(cells) % 1 > 0).any()
            if names_counts(str(name)) or "absent" in map(str.casefold, cells) or (varies and are_whole):
                found_at = f"{shown(cells[zeros[0]])} at {table.source.place(int((codes == zeros[0]).argmax()))}"
                raise InputError(
                    f"{shown(name)} is {found_at}, so that item may be absent. {otherwise}, or else `value={name!r}`."
                )


def _commonest_names(found: Entries, titles: np.ndarray) -> dict[str, str]:
    """Each item's most frequent title, the earliest among equals."""
    pairs = pd.DataFrame({"item": found.item, "title": titles})
    counts = pairs[(pairs["item"] >= 0) & (pairs["title"] != "")].groupby(["item", "title"], sort=False).size()
    labels = found.items.tolist()
    return {text_of(labels[at]): title for at, title in counts.sort_values(ascending=False, kind="stable").index[::-1]}
