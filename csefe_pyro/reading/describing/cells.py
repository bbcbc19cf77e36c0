"""The facts of an item in a row: from a cell table, from the sales lines, and from a table of unobserved cells."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from csefe_pyro.data.catalogue import several
from csefe_pyro.data.cells import CellFeature, Cells
from csefe_pyro.data.scales import numbers_of
from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed, shown
from csefe_pyro.reading.describing.columns import is_category, parsed
from csefe_pyro.reading.describing.items import side_items
from csefe_pyro.reading.describing.joins import Joined, Key, joined, open_side, unjoined
from csefe_pyro.reading.describing.rows import RowColumns
from csefe_pyro.reading.entries import Entries
from csefe_pyro.reading.numerals import numbers
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, matches

_FOLDS = 4
# With fewer rows of one item each, and no line for an item that was passed over, they may be baskets.
_FEWEST_CHOICES = 20
_MOST_UNLISTED = 200_000_000
_MOST_FIGURES = 2**24
"""Of one feature from the sales lines. Days are taken several at a time where there would be more."""


def with_cell_table(entries: Entries, key: Key, rows: RowColumns, options: Options, notes: list[str]) -> Entries:
    """The entries with the features of a cell table, and with the items that were not on offer unobserved."""
    keys = rows.join_keys()
    keys = [each for each in keys if each in rows.labels or not matches(options.cell_feature, each.name)]
    side = open_side("cell_table", options.cell_columns, [key, *keys], options)
    if not side.headed:
        raise InputError(
            f"{side.source.name} has no header. Name its columns in turn, as in "
            f"`cell_columns={['item', str(rows.labels[-1].name or 'row'), 'price']}`. One is 'item', and each other "
            f"key is called as one of the row's columns is: {listed(each.name or 'row' for each in keys)}."
        )
    lines, items = _joined(side, "cell_table", key, keys, rows, notes)
    table, features = lines.table, dict(entries.facts.cell_features)
    cell, cells = pd.factorize(lines.line * len(items) + lines.item)
    by_cell, offered = Joined(table, cell, np.arange(len(cells)), lines.keys), several(options.offered)
    # The data's own values, in a table that is its own cell table, would give each cell away.
    taken = [] if rows.own is None else [rows.own.table.header[at] for at in rows.own.taken if at is not None]
    others = [at for at in lines.spare if at not in map(table.find, offered) and table.header[at] not in taken]
    chosen = [table.find(name) for name in options.cell_feature if matches(table.header, name)] or others
    for name, at in sorted((str(table.header[at]), at) for at in chosen):
        values, first, second = by_cell.agreed(_values(table, at, options))
        if len(second):
            raise InputError(
                f"{by_cell.disagreement(at, first[0], second[0], 'the cell')} Keep one line for each, or give the "
                "column that sets them apart the name that it has in the data, with `cell_columns=`."
            )
        features[name] = CellFeature.of(cells // len(items), cells % len(items), values, items, lines.group)
        _check_gives_nothing_away(features[name].on(pd.Index(key.texts)), entries, side.source.name, name)
        notes.append(f"Took {shown(name)} as a {'category' if values.dtype == object else 'number'} of each cell.")
    entries = replace(entries, facts=replace(entries.facts, cell_features=features))
    for at in map(table.find, offered):
        is_offered = numbers(table.column(at), table.source.place, options, table.semicolons)[0] > 0
        entries = entries.observed(_cells(lines.take(~is_offered), items, notes))
    return _among_listed(entries, lines, items, key, notes)


def _among_listed(entries: Entries, lines: Joined, items: pd.Index, key: Key, notes: list[str]) -> Entries:
    """Where each row chooses one of the items that have a line for it, the others were not on offer."""
    chosen = (entries.value > 0) & (entries.row >= 0) & (entries.item >= 0)
    if np.bincount(entries.row[chosen], minlength=1).max() != 1 or (chosen.all() and len(chosen) < _FEWEST_CHOICES):
        return entries
    shape = max(lines.group.max(), lines.line.max(initial=0)) + 1, len(items)
    listed = sparse.csr_array((np.ones(len(lines.line), bool), (lines.line, lines.item)), shape)
    place = items.get_indexer(key.texts)[entries.item[chosen]]
    if (place < 0).any() or not listed[lines.group[entries.row[chosen]], place].all():
        return entries
    used, group = np.unique(lines.group, return_inverse=True)
    if not (lacking := len(used) * len(items) - listed[used].nnz):
        return entries
    if lacking > _MOST_UNLISTED:
        raise InputError(
            f"The cell table leaves out {lacking:,} alternatives that were not on offer, and at most "
            f"{_MOST_UNLISTED:,} can be held. Give fewer rows or items."
        )
    notes.append("Each row chose among the items that the cell table lists for it, so the others were not on offer.")
    return entries.observed(Cells(sparse.csr_array(~listed[used].toarray()), items, group))


def with_unobserved(entries: Entries, key: Key, rows: RowColumns, options: Options, notes: list[str]) -> Entries:
    """The entries less the cells that a table lists, as pairs of a row and an item or as a grid of 0 and 1."""
    keys = rows.join_keys()
    side = open_side("unobserved", None, [*keys, key], options)
    heads = np.array(list(map(str, side.header)), object)
    are_items = matched(heads, key.texts) >= 0
    if side.headed and 2 * are_items.sum() >= (heads != "").sum() and not matches(side.header, key.name or "item"):
        grid, place = side.frame.iloc[:, are_items].to_numpy(object), side.source.place
        marks = numbers(pd.Series(grid.ravel()), lambda at: place(at // grid.shape[1]), options)[0]
        line, column = np.nonzero(marks.reshape(grid.shape) > 0)
        side = replace(side, frame=side.frame.iloc[:, ~are_items]).take(line)
        side = replace(side, frame=side.frame.assign(item=heads[are_items][column]))
    if side.frame.empty:
        return entries
    lines, items = _joined(side, "unobserved", key, keys, rows, notes)
    if len(unknown := items[~items.isin(key.texts)]):
        notes.append(f"{side.source.name} names {counted(len(unknown), 'item')} that no row holds: {listed(unknown)}.")
    return entries.observed(_cells(lines, items, notes))


def of_sales_lines(
    own: Joined, at: int, key: Key, time: np.ndarray | None, labels: np.ndarray, options: Options, notes: list[str]
) -> CellFeature:
    """A column of the data's own lines, which has a figure only where the item is present.

    A row's own figure would give that away. So the rows are dealt into folds by their ``labels``, and a row takes the
    median of the other folds' lines on its day; or else on the latest day before, or the first day after.
    """
    name = own.table.header[at]
    if own.item is None or time is None or np.isnan(time).all():
        raise InputError(
            f"{shown(name)} varies by item within a row. If it is known only where the item is present, as the price "
            "paid is, each row must take it from other rows of its day: read the long layout with `time=`. If it is "
            "known for absent items too, pass a table of it, which may be this one, as `cell_table=`."
        )
    values, levels = _values(own.table, at, options), None
    if values.dtype == object:
        codes, levels = pd.factorize(np.where(values == "", np.nan, values), sort=True)
        values = np.where(codes < 0, np.nan, codes)
    day, items = pd.factorize(np.floor(time), sort=True)[0], pd.Index(key.texts, dtype=object)
    step = math.ceil((day.max() + 1) * _FOLDS * len(items) / _MOST_FIGURES)
    period, fold = day // step, (pd.util.hash_array(labels) % _FOLDS).astype(np.int64)
    lines = pd.DataFrame({"fold": fold[own.line], "period": period[own.line], "item": own.item, "value": values})
    lines = lines[(lines["period"] >= 0) & (lines["item"] >= 0)].dropna()
    figures = np.full((_FOLDS, period.max() + 1, len(items)), np.nan)
    for each in range(_FOLDS):
        others = lines[lines["fold"] != each].groupby(["period", "item"])["value"]
        medians = others.median() if levels is None else others.quantile(0.5, interpolation="lower")
        figures[each, *map(medians.index.get_level_values, (0, 1))] = medians
        figures[each] = pd.DataFrame(figures[each]).ffill().bfill()
    group = np.where(period < 0, _FOLDS * figures.shape[1], fold * figures.shape[1] + period)
    known = np.flatnonzero(~np.isnan(figures))
    values = figures.flat[known] if levels is None else levels[figures.flat[known].astype(np.int64)]
    span = "its day" if step == 1 else f"its period of {step} days with sales"
    notes.append(f"{shown(name)} varies by item, so each row takes it from other rows' lines of {span}.")
    return CellFeature.of(known // len(items), known % len(items), values, items, group)


def _joined(
    side: Table, option: str, key: Key, keys: list[Key], rows: RowColumns, notes: list[str]
) -> tuple[Joined, pd.Index]:
    """The lines of a side table that are about a row and an item, and its items."""
    column, item, items = side_items(side, key, option, notes, len(rows.labels))
    if (lines := joined(side, keys, notes, column)) is None:
        raise unjoined(side, option, keys)
    return replace(lines, item=item).take((lines.line >= 0) & (item >= 0)), items


def _values(table: Table, at: int, options: Options) -> np.ndarray:
    """(lines,): numbers if the column holds nothing else, and otherwise texts."""
    codes, texts = pd.factorize(parsed("feature", table, [at], options, []))
    found = numbers_of(texts)
    return (texts if is_category(table, at, options) or np.isnan(found[texts != ""]).any() else found)[codes]


def _cells(lines: Joined, items: pd.Index, notes: list[str]) -> Cells:
    """The cells that some lines are about."""
    shape = lines.group.max() + 1, len(items)
    table = sparse.csr_array((np.ones(len(lines.line), bool), (lines.line, lines.item)), shape)
    table.sum_duplicates()
    count = int(np.diff(table.indptr)[lines.group].sum())
    notes.append(f"By {lines.table.source.name}, {counted(count, 'cell')} went unobserved.")
    return Cells(table, items, lines.group)


def _check_gives_nothing_away(feature: CellFeature, entries: Entries, source: str, name: str) -> None:
    """Refuses a feature that is known almost only where the item is present, since it would predict itself."""
    held = (entries.value > 0) & (entries.row >= 0) & (entries.item >= 0)
    known = feature.entries()[2].sum()
    is_sparse = 20 <= known <= min(held.sum() / 0.9, 0.9 * len(entries.rows) * len(entries.items))
    if is_sparse and np.count_nonzero(feature.codes(entries.row[held], entries.item[held])) >= 0.9 * known:
        raise InputError(
            f"{source} has {shown(name)} almost only where the item is present, which would give each presence away. "
            f"If it is a column of the sales lines, leave out `cell_table=`, and pass `cell_feature={name!r}`."
        )
