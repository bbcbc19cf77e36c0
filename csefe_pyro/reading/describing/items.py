"""The categories, numbers, names and tags of items, from an item table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.data.catalogue import is_collection, several
from csefe_pyro.data.scales import numbers_of
from csefe_pyro.data.spelling import matched
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown
from csefe_pyro.reading.describing.columns import parsed
from csefe_pyro.reading.describing.joins import Joined, Key, column_of, open_side, unjoined
from csefe_pyro.reading.labels import TOTALS
from csefe_pyro.reading.options import Options
from csefe_pyro.reading.table import Table, cell_text, folded

_NAMING = {"feature", "attribute", "trait", "variable"}


def side_items(side: Table, key: Key, option: str, notes: list[str], place: int) -> tuple[int, np.ndarray, pd.Index]:
    """A side table's column of items, each line's item or -1, and those items, sorted and spelled as in the data."""
    if (at := column_of(side, key, place)) is None:
        raise unjoined(side, option, [key])
    texts = parsed("owner", side, [at], Options(), notes)
    found = matched(side.texts(at), key.texts, notes, refuse=True)
    if (found < 0).all() and option != "unobserved":
        raise unjoined(side, option, [key])
    texts = np.where(found >= 0, key.texts[np.maximum(found, 0)], np.where(found == -1, texts, ""))
    item, items = pd.factorize(np.where(texts == "", np.nan, texts), sort=True)
    return at, item, pd.Index(items, dtype=object)


def item_table(key: Key, options: Options, notes: list[str]) -> pd.DataFrame:
    """The texts of each feature, by item. Several texts of one item are its tags, and stand between bars."""
    side = open_side("item_table", options.item_columns, [key], options)
    column, item, items = side_items(side, key, "item_table", notes, 0)
    features = {}
    for part, at in _features(Joined(_with_tags(side), item, np.arange(len(items)), [column]).trimmed()):
        name, cells = str(part.table.header[at]), parsed("feature", part.table, [at], options, notes)
        features[name], first, second = part.agreed(cells)
        if len(second) and not np.isnan(numbers_of(cells[cells != ""])).any():
            raise InputError(
                f"{part.disagreement(at, first[0], second[0], 'item')} Keep one number for each item, or give a price "
                "that changes in `cell_table=`."
            )
        tagged = np.isin(part.line, part.line[second]) & (cells != "")
        tags = pd.Series(cells[tagged]).groupby(part.line[tagged]).agg(_tags)
        features[name][tags.index] = tags.to_numpy(object)
    if not features:
        raise InputError(f"{side.source.name} has only the items' labels. Add a column that describes them.")
    table, held = pd.DataFrame(dict(sorted(features.items())), items, dtype=object), items.isin(key.texts)
    notes.append(f"{side.source.name} describes {held.sum():,} of the {counted(len(key.texts), 'item')}.")
    # An item that no row holds is placed by its features, so it must have one. A line of totals is no item.
    return table[held | (table.ne("").any(axis=1) & ~items.str.casefold().isin(TOTALS))]


def _features(lines: Joined) -> Iterator[tuple[Joined, int]]:
    """Each feature's lines and its column. In a table of just names and values, each name is a feature."""
    table, spare = lines.table, {folded(lines.table.header[at]): at for at in lines.spare}
    if len(spare) == 2 and "value" in spare and (naming := _NAMING & set(spare)):
        for name, some in pd.Series(lines.line).groupby(table.texts(spare[naming.pop()])).indices.items():
            yield replace(lines, table=table.renamed({spare["value"]: name})).take(some), spare["value"]
    else:
        yield from ((lines, table.find(table.header[at])) for at in lines.spare)


def _with_tags(side: Table) -> Table:
    """The table with each list as one text."""
    frame = side.frame.copy(deep=False)
    for at in filter(side.holds_lists, range(len(side.header))):
        frame.isetitem(at, side.column(at).map(_tags, na_action="ignore"))
    return replace(side, frame=frame)


def _tags(cells: Any) -> str:
    if isinstance(cells, Mapping) or any(map(is_collection, several(cells))):
        raise InputError(f"An item table has the nested cell {shown(cells)}. Give it one value, or a list of tags.")
    return "|".join(sorted({cell_text(cell) for cell in several(cells) if not pd.isna(cell)}))
