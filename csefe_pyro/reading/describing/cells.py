"""The facts of an item in a row: from a cell table, from the sales lines, and from a table of unobserved cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.cells import CellFeature, Cells
from csefe_pyro.data.scales import numbers_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing.columns import is_category, parsed
from csefe_pyro.reading.describing.items import side_items
from csefe_pyro.reading.describing.joins import Joined, Key, key_column, open_side, unjoined
from csefe_pyro.reading.describing.rows import RowColumns
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.labels import matched
from csefe_pyro.reading.numerals import numbers
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches

_FOLDS = 4
_MOST_FIGURES = 2**25
"""Of one feature from the sales lines. Days are taken several at a time where there would be more."""


def with_cell_table(entries: Entries, key: Key, rows: RowColumns, options: Options, notes: list[str]) -> Entries:
    """The entries with the features of a cell table, and with the items that were not on offer unobserved."""
    keys = [each for each in rows.join_keys() if not matches(options.cell_feature, each.name)]
    side = open_side("cell_table", options.cell_table, options.cell_columns, [key, *keys], options)
    if not side.headed:
        example = ["item", *(str(each.name or "row") for each in rows.labels[-1:] * (len(side.header) > 2)), "price"]
        raise InputError(
            f"{side.source.name} has no header. Name its columns in turn, as in `cell_columns={example}`, where one "
            f"is 'item', and each other key has the name of one of the row's columns: {listed(k.name for k in keys)}."
        )
    if (found := key_column(side, key)) is None:
        raise unjoined(side, "cell", [key], "item")
    if (lines := rows.join(side, keys, found[1])) is None:
        raise unjoined(replace(side, frame=side.frame.drop(columns=side.header[found[1]])), "cell", keys, "row")
    table, (item, items) = lines.table, side_items(lines.table, found[1], key, "cell", notes)
    cell, cells = pd.factorize(np.where(item < 0, np.nan, lines.line * len(items) + item))
    by_cell, (line, item) = (
        Joined.of(table, cell, np.arange(len(cells)), lines.keys),
        np.divmod(cells.astype(np.int64), len(items)),
    )
    table, offered = by_cell.table, None if options.offered is None else table.find(options.offered)
    # The data's own column of values, in a table that is its own cell table, would give each cell away.
    own = [] if rows.own is None else [rows.own.table.header[at] for at in rows.own.taken if at is not None]
    chosen = [table.find(name) for name in options.cell_feature if matches(table.header, name)]
    chosen = chosen or [at for at in lines.spare if at != offered and table.header[at] not in own]
    features = {}
    for at in sorted(chosen, key=lambda at: str(table.header[at])):
        values, first, second = by_cell.agreed(_values(table, at, options))
        if len(second):
            raise InputError(
                f"{by_cell.disagreement(at, first[0], second[0], 'the cell')} Keep one line for each, or give the "
                "column that sets them apart the name that it has in the data, with `cell_columns=`."
            )
        known = values != "" if values.dtype == object else ~np.isnan(values)
        feature = features[str(table.header[at])] = CellFeature.of(
            line[known], item[known], values[known], items, lines.group
        )
        _check_gives_nothing_away(feature, entries, key, side.source.name, table.header[at])
        kind = "a category" if feature.is_category else "a number"
        notes.append(f"Took {shown(table.header[at])} as {kind} of each cell.")
    entries = replace(entries, facts=replace(entries.facts, cell_features={**entries.facts.cell_features, **features}))
    if offered is None:
        return entries
    off = by_cell.line[~(numbers(table.column(offered), table.source.place, options, table.semicolons)[0] > 0)]
    return entries.observed(_cells(line[off], item[off], items, lines, f"{side.source.name}, as not on offer", notes))


def with_unobserved(entries: Entries, key: Key, rows: RowColumns, options: Options, notes: list[str]) -> Entries:
    """The entries less the cells that a table lists, as pairs of a row and an item or as a grid of 0 and 1."""
    keys = rows.join_keys()
    side = open_side("unobserved", options.unobserved, None, [*keys, key], options)
    heads = np.array(list(map(str, side.header)), object)
    place = matched(heads, key.texts)
    is_grid = (
        side.headed and 2 * (place >= 0).sum() >= (heads != "").sum() and not matches(side.header, key.name or "item")
    )
    found = None if is_grid else key_column(side, key, len(rows.labels))
    if not is_grid and found is None:
        raise unjoined(side, "unobserved", [key], "item")
    labels = replace(side, frame=side.frame.iloc[:, place < 0]) if is_grid else side
    if (
        lines := rows.join(
            replace(labels, frame=labels.frame.set_axis(range(len(side.frame)))), keys, found and found[1]
        )
    ) is None:
        raise unjoined(side, "unobserved", keys, "row")
    side = side.take(lines.table.frame.index.to_numpy())
    if found is None:
        grid, items = side.frame.iloc[:, place >= 0].to_numpy(object), pd.Index(key.texts, dtype=object)
        marks = numbers(pd.Series(grid.ravel()), lambda at: side.source.place(at // grid.shape[1]), options)[0]
        line, column = np.nonzero(marks.reshape(grid.shape) > 0)
        item = place[place >= 0][column]
    else:
        item, items = side_items(side, found[1], key, "unobserved", notes)
        line, item = np.flatnonzero(item >= 0), item[item >= 0]
        if len(unknown := items[~items.isin(key.texts)]):
            notes.append(
                f"{side.source.name} names {counted(len(unknown), 'item')} that no row holds: {listed(unknown)}."
            )
    return entries.observed(_cells(lines.line[line], item, items, lines, side.source.name, notes))


def of_sales_lines(
    own: Joined, at: int, key: Key, time: np.ndarray | None, labels: np.ndarray, options: Options, notes: list[str]
) -> CellFeature:
    """A column of the data's own lines, which has a figure only where the item is present.

    A row's own figure would give that away. So the rows are dealt into folds by their ``labels``, and a row takes the
    median of the other folds' lines on its day; or else on the latest day before, or the first day after.
    """
    name = own.table.header[at]
    if own.item is None or time is None:
        raise InputError(
            f"{shown(name)} varies by item within a row. If it is known only where the item is present, as the price "
            "paid is, each row must take it from other rows of its day: read the long layout with `time=`. If it is "
            "known for absent items too, pass a table of it, which may be this one, as `cell_table=`."
        )
    values, levels = _values(own.table, at, options), None
    if values.dtype == object:
        codes, levels = pd.factorize(np.where(values == "", np.nan, values), sort=True)
        values = np.where(codes < 0, np.nan, codes)
    day = pd.factorize(np.floor(time), sort=True)[0]
    step = -(-(day.max() + 2) * _FOLDS * len(key.texts) // _MOST_FIGURES)
    period, fold = day // step, (pd.util.hash_array(labels) % _FOLDS).astype(np.int64)
    lines = pd.DataFrame({"period": period[own.line], "item": own.item, "value": values})
    lines, periods = (
        lines.assign(fold=fold[own.line])[(lines["period"] >= 0) & (own.item >= 0)].dropna(),
        period.max() + 1,
    )
    figures = np.full((_FOLDS, periods, len(key.texts)), np.nan)
    for each in range(_FOLDS):
        others = lines[lines["fold"] != each].groupby(["period", "item"])["value"]
        medians = others.median() if levels is None else others.quantile(0.5, interpolation="lower")
        figures[each, *map(medians.index.get_level_values, (0, 1))] = medians
        figures[each] = pd.DataFrame(figures[each]).ffill().bfill()
    figures = figures.reshape(-1, len(key.texts))
    line, item = np.nonzero(~np.isnan(figures))
    values = figures[line, item] if levels is None else levels[figures[line, item].astype(np.int64)]
    span = "its day" if step == 1 else f"its period of {step} days with sales"
    notes.append(
        f"{shown(name)} varies by item, so each row takes it from other rows' lines of {span}, or of the latest before."
    )
    return CellFeature.of(
        line,
        item,
        values,
        pd.Index(key.texts, dtype=object),
        np.where(period < 0, len(figures), fold * periods + period),
    )


def _values(table: Table, at: int, options: Options) -> np.ndarray:
    """(lines,): numbers if the column holds nothing else, and otherwise texts."""
    codes, texts = pd.factorize(parsed("feature", table, [at], options, []))
    found = numbers_of(texts)
    return (texts if is_category(table, at, options) or np.isnan(found[texts != ""]).any() else found)[codes]


def _cells(line: np.ndarray, item: np.ndarray, items: pd.Index, lines: Joined, name: str, notes: list[str]) -> Cells:
    table = sparse.csr_array((np.ones(len(line), bool), (line, item)), (lines.group.max() + 1, len(items)))
    notes.append(f"By {name}, {counted(int(np.diff(table.indptr)[lines.group].sum()), 'cell')} went unobserved.")
    return Cells(table, items, lines.group)


def _check_gives_nothing_away(feature: CellFeature, entries: Entries, key: Key, source: str, name: object) -> None:
    """Refuses a feature that is known almost only where the item is present, since it would predict itself."""
    feature, held = feature.on(pd.Index(key.texts)), (entries.value > 0) & (entries.row >= 0) & (entries.item >= 0)
    known = feature.entries()[2].sum()
    is_sparse = 20 <= known <= min(held.sum() / 0.9, 0.9 * len(entries.rows) * len(key.texts))
    if is_sparse and np.count_nonzero(feature.codes(entries.row[held], entries.item[held])) >= 0.9 * known:
        raise InputError(
            f"{source} has {shown(name)} almost only where the item is present, which would give each presence away. "
            f"If it is a column of the sales lines, leave out `cell_table=`, and pass `cell_feature={name!r}`."
        )
