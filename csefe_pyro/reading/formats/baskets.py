"""Tells the baskets of a text file or a sheet from its title, its heading and its padding."""

from __future__ import annotations

from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.formats.headers import naming, title_notes
from csefe_pyro.reading.formats.records import Record, Records
from csefe_pyro.reading.formats.text import SAMPLE_LINES
from csefe_pyro.reading.numerals import GAPS
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, matches, names_rows

_MOST_TITLE_LINES = 5


def basket_table(name: str, records: Records, options: Options) -> Table:
    """The columns that the options name, if there are any, and then a column of the lists of the other fields."""
    declared = sum(1 for _ in takewhile(lambda one: one.fields[0].startswith(("@CONVERTED_FROM", "@ITEM=")), records))
    notes = [f"Skipped {counted(declared, 'declaration')} above the baskets."] if declared else []
    records = records[declared:]
    if not (sample := list(records[:SAMPLE_LINES])):
        raise InputError(f"{name} is empty. Check the path, or export the data again.")
    keys = [*options.row, options.item, *options.drop_columns, *options.where, *options.describing]
    if (named := naming(sample[:_MOST_TITLE_LINES], keys)) is not None:
        start, head = named + 1, sample[named].fields
        reserved = {at: head[at] for key in keys if key is not None for at in matches(head, key)}
        reserved |= {0: head[0]} if names_rows(head[0]) else {}
    elif options.item or options.where or options.drop_columns or options.row not in ([], [1], ["1"], [NO_COLUMN]):
        raise InputError(
            f"As baskets, {name} has no header with the columns {listed(filter(None, keys))}. Give columns by name, "
            "or pass only `row=1` if each line starts with its basket's label."
        )
    else:
        start, labelled = _start(name, records, sample, options)
        reserved = {0: ""} if labelled else {}
    body, places = records[start:], sorted(reserved)
    notes += title_notes(sample[: start if named is None else named])
    columns = body.texts[body.grid(max(places, default=0) + 1)[:, places]].T
    frame = pd.DataFrame(dict(enumerate([*columns, _lists(body, places, notes)])), dtype=object)
    frame.index, frame.columns = pd.RangeIndex(1, len(body) + 1), [*map(reserved.get, places), "the baskets"]
    return Table(frame, Source(name, body.lines, is_file=True), notes, named is not None)


def _lists(body: Records, reserved: list[int], notes: list[str]) -> np.ndarray:
    """(records,): lists of the other fields. NA is padding if all the lists are equally long and it only ends them."""
    codes, ends = body.fields(), body.widths.cumsum()
    for at in reserved:
        codes[(ends - body.widths + at)[body.widths > at]] = 0
    held = np.flatnonzero(codes)
    lengths = np.diff(held.searchsorted(ends), prepend=0)
    if len(np.unique(lengths)) == 1 and lengths[0] > 1:
        gaps = pd.Index(body.texts).isin(GAPS)[codes[held]].reshape(len(body), -1)
        if gaps.any() and (gaps[:, :-1] <= gaps[:, 1:]).all():
            word, lines = body.texts[codes[held[gaps.argmax()]]], counted(int(gaps[:, -1].sum()), "line")
            notes.append(f"Took {word} at the end of {lines} as padding, not as an item.")
            held = held[~gaps.ravel()]
    items = body.texts[codes[held]].tolist()
    return np.fromiter((items[a:b] for a, b in pairwise([0, *held.searchsorted(ends).tolist()])), object)


def _start(name: str, records: Records, sample: list[Record], options: Options) -> tuple[int, bool]:
    """The first record that is a basket, and whether each starts with a label."""
    header, labelled = options.header, options.row not in ([], [NO_COLUMN])
    if header is False:
        return 0, labelled
    start = _title(sample)
    first, rest = (sample[0], records[1:]) if header else (sample[start], records[start + 1 :])
    fields = first.fields[: first.reach]
    heads = fields[bool(names_rows(fields[0])) :]
    again = set(rest.texts[pd.unique(rest.fields())]) - {""}
    # pandas writes the heading 0,1,2 and R writes V1,V2,V3, above lines of the same width.
    written = [[f"{mark}{at + bool(mark)}" for at in range(max(len(heads), 2))] for mark in ("", "V", "X")]
    numbered = heads in written and set(rest.widths.tolist()) == {len(first.fields)}
    if header or (numbered and (heads != fields or again.isdisjoint(heads))):
        has_corner = 0 < len(heads) < len(fields) and not options.row
        return max(start, 1) if header else start + 1, labelled or has_corner
    if (numbered and heads[0] == "0") or (again and again.isdisjoint(fields[labelled:])):
        raise InputError(
            f"Line {first.line} of {name} may be a heading or a basket: {listed(fields)}. Pass `header=True` to skip "
            "it, or `header=False` to keep it. If it heads a long table, leave out `layout='baskets'`."
        )
    return start, labelled


def _title(sample: list[Record]) -> int:
    """How many records are a title: phrases that are found nowhere else, and that an empty line sets apart."""
    gap = next((at for at, (above, below) in enumerate(pairwise(sample), 1) if below.line > above.line + 1), 0)
    known = {field for record in sample[gap:] for field in record.fields}
    is_title = all(one.reach == 1 and " " in one.fields[0] and one.fields[0] not in known for one in sample[:gap])
    return gap if is_title and gap <= _MOST_TITLE_LINES else 0
