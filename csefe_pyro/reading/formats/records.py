"""Splits delimited text into records that know their lines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from csefe_pyro.errors import InputError

_QUOTED = rb'"(?:[^"]++|"")*+"'
_WELL_QUOTED = re.compile(rb'(?:[^"]++|(?<=[^\n])"|%b *+\n)*+' % _QUOTED)
# No UTF-8 text holds this byte. A NUL would not do: after one, many versions of Arrow overlook the ends of lines.
_END = b"\xff"


class Record(NamedTuple):
    """A line's number, from 1, and its fields without the spaces around them."""

    line: int
    fields: list[str]

    @property
    def reach(self) -> int:
        """The number of fields, up to the last that is not empty."""
        return next(at for at in range(len(self.fields), 0, -1) if self.fields[at - 1])


@dataclass(frozen=True, eq=False)
class Records:
    """Many records, none of them empty. Each field is a code, which is its place in ``texts``. That of '' is 0."""

    texts: np.ndarray
    codes: np.ndarray
    starts: np.ndarray
    """(records,): where each begins in ``codes``. It has ``widths`` fields, of which ``filled`` are not empty."""
    widths: np.ndarray
    filled: np.ndarray
    lines: np.ndarray

    @classmethod
    def of(
        cls, texts: pa.Array, codes: np.ndarray, starts: np.ndarray, widths: np.ndarray, lines: np.ndarray
    ) -> Records:
        """From texts that may repeat, and records that may be empty."""
        merged = pa.concat_arrays([pa.array([""], texts.type), texts]).dictionary_encode()
        codes = merged.indices[1:].take(codes).to_numpy()
        filled = np.add.reduceat(codes > 0, starts, dtype=np.int32)
        return cls(merged.dictionary.to_numpy(zero_copy_only=False), codes, starts, widths, filled, lines)[filled > 0]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, at: Any) -> Records:
        return Records(self.texts, self.codes, self.starts[at], self.widths[at], self.filled[at], self.lines[at])

    def __iter__(self) -> Iterator[Record]:
        for line, start, width in zip(self.lines.tolist(), self.starts.tolist(), self.widths.tolist(), strict=True):
            yield Record(line, self.texts[self.codes[start : start + width]].tolist())

    def fields(self) -> np.ndarray:
        """The codes of all the fields, record after record."""
        shifts = self.starts - (self.widths.cumsum() - self.widths)
        return self.codes[np.repeat(shifts, self.widths) + np.arange(self.widths.sum())]

    def grid(self, width: int) -> np.ndarray:
        """(records, width): the codes of the first fields, with 0 where a record is shorter."""
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(self.codes, (0, width)), width)
        return windows[self.starts] * (np.arange(width) < self.widths[:, None])


def split(name: str, chunks: Iterable[str], sep: str, strict: bool = True) -> Records:
    """The records of a text. Unless it is ``strict``, any quote passes.

    Arrow's reader wants lines of one width, which baskets and titles lack. So it is given one column, in which each
    field has a line of its own, and each line of the text ends in the field ``_END``.
    """
    chunks = (chunk.replace("\t", " ") for chunk in chunks) if sep == " " else chunks
    between, ending = sep.encode(), b"\n%b\n" % _END
    parts = [
        chunk.encode().replace(b"\n", _END).replace(between, b"\n").replace(_END, ending)
        for chunk in chain(chunks, "\n")
    ]
    text, block_size = b"".join(parts), 2**20 + max(map(len, parts))  # A block must hold the longest field.
    del parts
    # Tab-separated exports, eBird's for one, leave stray quotes in free text, so there a quote hides nothing.
    is_plain = sep == "\t" or len(sep) > 1
    if not is_plain and b'"' in text:
        text = re.sub(rb"(?m)^ *+(%b?)" % _QUOTED, rb"\1", text) if re.search(rb'\n +"', b"\n" + text) else text
        if strict and (sound := _WELL_QUOTED.match(text)) and sound.end() < len(text):
            raise InputError(
                f"Cannot split line {text.count(_END, 0, sound.end()) + 1} of {name} on {sep!r}. A field that opens "
                'with a quote must close with one, and a quote inside it is written "". Correct it, or check `sep=`.'
            )
    column = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(use_threads=False, block_size=block_size, column_names=["field"]),
        csv.ParseOptions(
            delimiter=sep if len(between) == 1 else "\x1f",
            quote_char=not is_plain and '"',
            newlines_in_values=True,
            ignore_empty_lines=sep == " ",
        ),
        csv.ConvertOptions(column_types={"field": pa.dictionary(pa.int32(), pa.binary())}),
    )["field"].combine_chunks()
    del text
    texts, codes = column.dictionary, column.indices.to_numpy()
    breaks = pc.count_substring(texts, _END).to_numpy()
    ends = np.flatnonzero(codes == texts.index(_END).as_py())
    starts, lines = np.append(0, ends + 1)[:-1], np.arange(1, len(ends) + 1)
    if breaks.sum() > 1:  # A quoted field runs over several lines.
        lines[1:] = np.add.reduceat(breaks[codes], starts).cumsum()[:-1] + 1
    for written, meant in [(ending, _END), (b"\n", between), (_END, b"\n")]:
        texts = pc.replace_substring(texts, written, meant)
    texts = pc.utf8_trim_whitespace(texts.cast(pa.string()))
    if is_plain:
        inner = pc.utf8_trim_whitespace(pc.replace_substring(pc.utf8_slice_codeunits(texts, 1, -1), '""', '"'))
        texts = pc.if_else(pc.match_substring_regex(texts, '^".*"$'), inner, texts)
    return Records.of(texts, codes, starts, ends - starts, lines)
