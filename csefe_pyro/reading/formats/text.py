"""Opens a text file, compressed or not, and splits it into records that know their lines."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csefe_pyro.data import limits
from csefe_pyro.errors import InputError

SAMPLE_LINES = 1000
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")
_DAMAGED = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_CHUNK_CHARACTERS = 2**21
_ENCODING_HINT = "Name its encoding with `encoding=`, such as cp1252, latin-1 or utf-16."


class Record(NamedTuple):
    """A line's number, from 1, and its fields without the spaces around them."""

    line: int
    fields: list[str]

    @property
    def reach(self) -> int:
        """The number of fields, up to the last that is not empty."""
        return next(at for at in range(len(self.fields), 0, -1) if self.fields[at - 1])


class Block(NamedTuple):
    """Many records, none of them empty: their (records,) lines, and a list of fields for each."""

    lines: np.ndarray
    fields: pa.ListArray

    @classmethod
    def of(cls, lines: Any, fields: Any, unquote: bool = False) -> Block:
        """From the numbers of some lines and their lists of fields, as they were written."""
        fields = pa.array(fields, pa.list_(pa.string()))
        cells = pc.utf8_trim_whitespace(fields.values)
        if unquote:
            inner = pc.utf8_trim_whitespace(pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"'))
            cells = pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)
        filled = np.diff(np.append(0, pc.binary_length(cells).to_numpy().cumsum())[fields.offsets.to_numpy()]) > 0
        trimmed = pa.ListArray.from_arrays(fields.offsets, cells)
        return cls(np.asarray(lines, np.int64)[filled], trimmed.filter(pa.array(filled)))

    def records(self, most: int | None = None) -> list[Record]:
        """The first records, or all."""
        fields = self.fields[:most]
        cells, ends = shared_texts(fields.flatten()).tolist(), pairwise(fields.offsets.to_pylist())
        return [Record(line, cells[a:b]) for line, (a, b) in zip(self.lines[:most].tolist(), ends, strict=True)]


class Text:
    """A text file that is read once, from start to end. Its first lines can be tried beforehand."""

    def __init__(self, name: str, chunks: Iterator[list[str]]) -> None:
        self.name, self._rest, self.head = name, chunks, next(chunks, [""])
        limits.check_size(name, items=max(self.head[0].count(sep) for sep in ",;\t| "))
        declared = re.fullmatch(r'"?sep=([^"])"?[,;\t ]*', self.head[0])
        self.declared_sep = declared[1] if declared else None
        """The separator named by a first line such as ``sep=;``, which is a custom of Excel's."""
        if declared:
            self.head[0] = ""

    def sample(self, sep: str) -> list[Record]:
        """The first records, were they split on ``sep``."""
        return self._split(self.head[:SAMPLE_LINES], 1, sep, None).records()

    def blocks(self, sep: str) -> Iterator[Block]:
        """All the records."""
        number = 1
        for lines in chain([self.head], self._rest):
            yield self._split(lines, number, sep, self._rest)
            number += len(lines)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The number and the text of every line that is not empty."""
        return ((number, line) for number, line in enumerate(chain(self.head, *self._rest), 1) if line.strip())

    def _split(self, lines: list[str], number: int, sep: str, rest: Iterator[list[str]] | None) -> Block:
        """Splits lines that start at ``number``. If a quote is open at their end, they grow by the ``rest``."""
        quoted = any('"' in line for line in lines)
        # Tab-separated exports, eBird's for one, leave stray quotes in free text. Only a separator of
        # one ordinary character can therefore be hidden by quotes.
        if not quoted or sep == "\t" or len(sep) > 1:
            whole = pa.array(lines, pa.string())
            if sep == " ":
                fields = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(whole))
            else:
                fields = pc.split_pattern(whole, sep)
            return Block.of(number + np.arange(len(lines)), fields, quoted)

        def tidied() -> Iterator[str]:
            after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(sep)}|$)')
            for chunk in chain([lines[:]], rest or ()):
                lines[reader.line_num :] = chunk
                for line in chunk:
                    line = line.replace("\t", " ").strip() if sep == " " else line
                    yield (after_quote.sub("", line) if '" ' in line else line) + "\n"

        reader = csv.reader(tidied(), delimiter=sep, skipinitialspace=True, strict=rest is not None)
        starts, records, usual_limit = [], list[list[str]](), csv.field_size_limit(limits.MAX_LINE_CHARACTERS)
        try:
            while reader.line_num < len(lines):
                starts.append(number + reader.line_num)
                records.extend(islice(reader, 1))
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {starts[-1]} of {self.name} on {sep!r}: {error}. A field that opens with a "
                'quote must close with one, and a quote inside it is written "". Correct it, or check `sep=`.'
            ) from error
        finally:
            csv.field_size_limit(usual_limit)
        return Block.of(starts, records)


def shared_texts(cells: pa.Array) -> np.ndarray:
    """Texts as Python objects. Equal ones are one object, which saves most of the memory."""
    coded = cells.dictionary_encode()
    return coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, decompressed as its suffix says. Failures while it is open become InputErrors."""
    with refusing(path, "what its suffix says", only=_DAMAGED), ExitStack() as stack:
        if path.suffix.lower() != ".zip":
            yield stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))
            return
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise InputError(f"{path} is encrypted, or does not hold exactly one file. Unpack it first.")
        yield stack.enter_context(archive.open(names[0]))


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    """The text of a file. Any line ending will do, and a byte-order mark is dropped."""
    with open_binary(path) as stream:
        try:
            decoded = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError as error:
            raise InputError(f"There is no text encoding called {encoding!r}. {_ENCODING_HINT}") from error
        with decoded, refusing(path, f"{encoding} text", only=UnicodeError):
            yield Text(path.name, _chunks(decoded, path.name, encoding))


@contextmanager
def refusing(path: Path, kind: str, only: Any = Exception) -> Iterator[None]:
    """Turns a library's complaint about the file into one refusal."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Give the path of a readable file.") from error
    except only as error:
        way = "It may be cut short or damaged. Copy it again, or export it as CSV."
        raise InputError(f"Cannot read {path} as {kind}: {str(error).rstrip('.')}. {way}") from error


def _chunks(stream: IO[str], name: str, encoding: str) -> Iterator[list[str]]:
    """The lines of a text, many at a time."""
    number, most = 1, limits.MAX_LINE_CHARACTERS
    while text := stream.read(_CHUNK_CHARACTERS) + stream.readline(most + 1):
        if ("\0" in text or not text.isascii()) and (odd := re.search("[\0\udc80-\udcff]", text)):
            number += text.count("\n", 0, odd.start())
            raise InputError(f"Line {number} of {name} is not {encoding} text. {_ENCODING_HINT}")
        lines = text.replace("\ufeff", "").removesuffix("\n").split("\n")
        if len(longest := max(lines, key=len)) > most:
            raise InputError(
                f"Line {number + lines.index(longest)} of {name} is longer than the limit of {most:,} characters. "
                "Write the data with one line for each row and item."
            )
        number += len(lines)
        yield lines
