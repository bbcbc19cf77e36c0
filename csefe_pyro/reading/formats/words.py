"""Plain text becomes ordered rows: a line is a row, and white space parts its words."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from csefe_pyro.data import limits
from csefe_pyro.data.sequences import Sequences
from csefe_pyro.data.source import Source
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted
from csefe_pyro.reading.formats.text import open_text

# A line of more words is cut into rows of the second number, since only whole rows can be held out.
_LONGEST, _PIECE = 10_000, 1_000


def read_words(file: Path, encoding: str) -> Sequences:
    """The file is read in chunks, so no more than a number is kept for each word."""
    known: dict[str, int] = {}
    entries, lengths = [np.zeros(0, np.int32)], [np.zeros(1, np.int64)]
    with open_text(file, encoding, whole_lines=False) as text:
        for chunk in _at_white_space(text.chunks, file.name):
            lines = pc.utf8_split_whitespace(pa.array(chunk.split("\n")))
            real = pc.not_equal(lines.values, "")
            words = lines.values.filter(real).dictionary_encode()
            codes = np.array([known.setdefault(word, len(known)) for word in words.dictionary.to_pylist()], np.int32)
            entries.append(codes[words.indices.to_numpy()])
            counts = np.bincount(lines.value_parent_indices().filter(real).to_numpy(), minlength=len(lines))
            # A chunk's first line goes on from the last one's.
            counts[0] += lengths[-1][-1]
            lengths[-1:] = [lengths[-1][:-1], counts]
            limits.check_size(file.name, items=len(known), cells=sum(map(len, entries)))
    if not known:
        raise InputError(f"There is no word in {file.name}.")
    sizes, notes = np.concatenate(lengths), ["Read as text: each line is a row, and white space parts its words."]
    rows, sizes = pd.Index(np.flatnonzero(sizes) + 1), sizes[sizes > 0]
    if (long := sizes > _LONGEST).any():
        pieces = np.where(long, -(-sizes // _PIECE), 1)
        sizes, rest = np.full(pieces.sum(), _PIECE), sizes - (pieces - 1) * _PIECE
        sizes[pieces.cumsum() - 1], rows = rest, pd.RangeIndex(1, len(sizes) + 1)
        notes.append(f"Cut {counted(int(long.sum()), 'line')} of over {_LONGEST:,} words into rows of {_PIECE:,}.")
    source = Source(file.name, is_file=True)
    return Sequences.of(np.concatenate(entries), sizes, rows, pd.Index(list(known)), True, source=source, notes=notes)


def _at_white_space(chunks: Iterator[str], name: str) -> Iterator[str]:
    """The same text, cut so that no word is in two chunks."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        rest = text.rsplit(maxsplit=1)[-1] if text[-1:].strip() else ""
        if len(rest) > limits.MAX_LINE_CHARACTERS:
            raise InputError(f"{name} has over {limits.MAX_LINE_CHARACTERS:,} characters with no white space.")
        yield text.removesuffix(rest)
    yield rest
