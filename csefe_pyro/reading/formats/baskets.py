"""Tells the baskets of a text file or a sheet from its title, its heading and its padding."""

from __future__ import annotations

import re
from collections import Counter
from itertools import chain, dropwhile, pairwise

import numpy as np
import pandas as pd

from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, listed
from csefe_pyro.reading.formats.headers import naming, title_notes
from csefe_pyro.reading.formats.records import Record
from csefe_pyro.reading.numerals import GAPS
from csefe_pyro.reading.options import NO_COLUMN, Options
from csefe_pyro.reading.table import Table, matches, names_rows

_MOST_TITLE_LINES = 5
_HEADING = re.compile(r"(# |```).*|items|item\(s\)|products", re.IGNORECASE)


def basket_table(name: str, records: list[Record], options: Options) -> Table:
    """The columns that the options name, if there are any, and then a column of the lists of the other fields."""
    whole = len(records)
    records = list(dropwhile(lambda record: record.fields[0].startswith(("@CONVERTED_FROM", "@ITEM=")), records))
    notes = [f"Skipped {counted(whole - len(records), 'declaration')} above the baskets."] * (len(records) < whole)
    if not records:
        raise InputError(f"{name} is empty. Check the path, or export the data again.")
    keys = [*options.row, options.item, *options.drop_columns, *options.where, *options.describing]
    if (named := naming(records[:_MOST_TITLE_LINES], keys)) is not None:
        start, head = named + 1, records[named].fields
        reserved = {at: head[at] for key in keys if key is not None for at in matches(head, key)}
        reserved |= {0: head[0]} if names_rows(head[0]) else {}
    elif options.item or options.where or options.drop_columns or options.row not in ([], [1], ["1"], [NO_COLUMN]):
        raise InputError(
            f"As baskets, {name} has no header with the columns {listed(filter(None, keys))}. Give columns by name, "
            "or pass only `row=1` if each line starts with its basket's label."
        )
    else:
        start, labelled = _start(name, records, options)
        reserved = {0: ""} if labelled else {}
    body, places = records[start:], sorted(reserved)
    baskets = [[field for at, field in enumerate(record.fields) if field and at not in reserved] for record in body]
    notes += title_notes(records[: start if named is None else named]) + _strip_padding(baskets)
    if not start and options.header is None and baskets[1:] and set(baskets[0]).isdisjoint(chain(*baskets[1:])):
        notes.append(
            f"Nothing on line {body[0].line} is found again. If it is a title or a header, pass `header=True`."
        )
    columns = [[record.fields[at] if at < len(record.fields) else "" for record in body] for at in places]
    frame = pd.DataFrame({at: pd.Series(column, dtype=object) for at, column in enumerate([*columns, baskets])})
    frame.index, frame.columns = pd.RangeIndex(1, len(body) + 1), [*map(reserved.get, places), "the baskets"]
    return Table(frame, Source(name, np.array([one.line for one in body]), is_file=True), notes, named is not None)


def _start(name: str, records: list[Record], options: Options) -> tuple[int, bool]:
    """The first record that is a basket, and whether each starts with a label."""
    header, labelled = options.header, options.row not in ([], [NO_COLUMN])
    if header is False:
        return 0, labelled
    start = _title(records[:1000])
    first, rest = (records[0], records[1:]) if header else (records[start], records[start + 1 :])
    fields = first.fields[: first.reach]
    heads = fields[bool(names_rows(fields[0])) :]
    counts = Counter(chain.from_iterable(record.fields for record in rest))
    found_again = any(field in counts for field in heads)
    # pandas writes the heading 0,1,2 and R writes V1,V2,V3, above lines of the same width.
    unpadded = [re.sub(r"(?<=\D)0+(?=\d)", "", head) for head in heads]
    numbered = len(heads) > 1 and any(
        unpadded == [f"{unpadded[0][:-1]}{n + at}" for at in range(len(heads))] for n in (0, 1)
    )
    is_series = numbered and any(map(str.isalpha, heads[0]))
    numbered &= {len(record.fields) for record in rest} == {len(first.fields)}
    if numbered and (header or heads != fields or (not found_again and heads[0] in ("0", "V1", "X1"))):
        return (max(start, 1) if header else start + 1), labelled or (not options.row and heads != fields)
    if header:
        return max(start, 1), labelled
    if [field.casefold() for field in fields[:2]] == ["row", "item"]:
        raise InputError(
            f"Line {first.line} of {name} is the header of a long file. "
            "Leave out `layout='baskets'`, or pass `header=False` if it is a basket."
        )
    one_offs_are_rare = list(counts.values()).count(1) + len(fields) < counts.total() / 100
    is_phrase = len(fields) == 1 and len(fields[0].split()) > 2
    is_odd = numbered or is_series or one_offs_are_rare or is_phrase or heads != fields or _HEADING.fullmatch(fields[0])
    if (numbered and heads[0] == "0") or (rest and is_odd and not any(field in counts for field in fields[labelled:])):
        raise InputError(
            f"Line {first.line} of {name} may be a heading or a basket: {listed(fields)}. "
            "Pass `header=True` to skip it, or `header=False` to keep it."
        )
    return start, labelled


def _title(sample: list[Record]) -> int:
    """How many records are a title: phrases that are found nowhere else, and that an empty line sets apart."""
    gap = next((at for at, (above, below) in enumerate(pairwise(sample), 1) if below.line > above.line + 1), 0)
    known = {field for record in sample[gap:] for field in record.fields}
    is_title = all(one.reach == 1 and " " in one.fields[0] and one.fields[0] not in known for one in sample[:gap])
    return gap if is_title and gap <= _MOST_TITLE_LINES else 0


def _strip_padding(baskets: list[list[str]]) -> list[str]:
    """Removes each NA if all lines are equally long and it only ever ends them, and says so."""
    widths = set(map(len, baskets))
    padded = [basket for basket in baskets if not GAPS.isdisjoint(basket)]
    ends = [sum(field not in GAPS for field in basket) for basket in padded]
    trailing = all(GAPS.isdisjoint(basket[:end]) for basket, end in zip(padded, ends, strict=True))
    if not padded or not trailing or len(widths) > 1 or widths == {1}:
        return []
    note = f"Took {padded[0][-1]} at the end of {counted(len(padded), 'line')} as padding, not as an item."
    for basket, end in zip(padded, ends, strict=True):
        del basket[end:]
    return [note]
