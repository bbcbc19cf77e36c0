"""The categories, numbers, names and tags of items, from an item table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from csefe_pyro.data.scales import numbers_of
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted
from csefe_pyro.reading.describing.columns import parsed
from csefe_pyro.reading.describing.joins import Joined, Key, item_column, open_side, unjoined
from csefe_pyro.reading.labels import TOTALS, matched
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, folded

_NAMING = {"feature", "attribute", "trait", "variable"}


def side_items(side: Table, at: int, key: Key, option: str, notes: list[str]) -> tuple[np.ndarray, pd.Index]:
    """Each line's item or -1, and the sorted items of a side table's column, spelled as the data spells them."""
    place, texts = matched(side.texts(at), key.texts, notes), parsed("owner", side, [at], Options(), notes)
    if (place < 0).all() and option != "unobserved":
        raise unjoined(side, option, [key])
    texts = np.where(place >= 0, key.texts[np.maximum(place, 0)], np.where(place == -1, texts, ""))
    item, items = pd.factorize(np.where(texts == "", np.nan, texts), sort=True)
    return item, pd.Index(items, dtype=object)


def item_table(key: Key, options: Options, notes: list[str]) -> pd.DataFrame:
    """The texts of each feature, by item. Several texts of one item are its tags, and stand between bars."""
    side = open_side("item_table", options.item_columns, [key], options)
    column = item_column(side, key, "item_table")
    item, items = side_items(side, column, key, "item_table", notes)
    lines, features = Joined(side, item, np.arange(len(items)), [column]).trimmed(), {}
    for name, part, at in _features(lines):
        cells = parsed("feature", part.table, [at], options, notes)
        features[name], first, second = part.agreed(cells)
        if len(second) and not np.isnan(numbers_of(cells[cells != ""])).any():
            raise InputError(
                f"{part.disagreement(at, first[0], second[0], 'item')} Keep one number for each item, or give a price "
                "that changes in `cell_table=`."
            )
        several = np.isin(part.line, part.line[second]) & (cells != "")
        tags = pd.Series(cells[several]).groupby(part.line[several]).agg(lambda some: "|".join(sorted(set(some))))
        features[name][tags.index] = tags.to_numpy(object)
    if not features:
        raise InputError(f"{side.source.name} has only the items' labels. Add a column that describes them.")
    table, held = pd.DataFrame(dict(sorted(features.items())), items, dtype=object), items.isin(key.texts)
    notes.append(f"{side.source.name} describes {held.sum():,} of the {counted(len(key.texts), 'item')}.")
    # An item that no row holds is placed by its features, so it must have one. A line of totals is no item.
    return table[held | (table.ne("").any(axis=1) & ~items.str.casefold().isin(TOTALS))]


def _features(lines: Joined) -> Iterator[tuple[str, Joined, int]]:
    """Each feature's name, its lines with one value on each, and its column. A line may hold a name and a value."""
    table, spare = lines.table, {folded(lines.table.header[at]): at for at in lines.spare}
    every = np.arange(len(table.frame))
    parts = [(str(table.header[at]), every, table.find(table.header[at])) for at in lines.spare]
    if len(spare) == 2 and "value" in spare and (naming := _NAMING & set(spare)):
        groups = pd.Series(every).groupby(table.texts(spare[naming.pop()])).indices
        parts = [(str(name), some, spare["value"]) for name, some in groups.items()]
    for name, some, at in parts:
        cells = table.column(at).iloc[some].set_axis(some).explode()
        some = cells.index.to_numpy()
        frame = pd.DataFrame({0: table.column(lines.keys[0]).iloc[some].array, 1: cells.array}).set_axis(
            ["", name], axis=1
        )
        yield (
            name,
            Joined(replace(table, frame=frame, source=table.source.take(some)), lines.line[some], lines.group, [0]),
            1,
        )
