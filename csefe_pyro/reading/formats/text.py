"""Opens a text file, compressed or not, and splits it into records that know their lines."""

from __future__ import annotations

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from csefe_pyro.data.limits import MAX_LINE_CHARACTERS
from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted, shown

DAMAGED = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1_000_000
_ENCODING_HINT = "Name its encoding with `encoding=`, such as cp1252, latin-1 or utf-16."


class Record(NamedTuple):
    """A line's number, from 1, and its fields without the spaces around them."""

    line: int
    fields: list[str]

    @property
    def reach(self) -> int:
        """The number of fields, up to the last that is not empty."""
        return next(at for at in range(len(self.fields), 0, -1) if self.fields[at - 1])


class Text:
    """A text file that is read once, from start to end. Its first lines can be tried beforehand."""

    def __init__(self, name: str, lines: Iterator[str]) -> None:
        self.name, self._rest = name, lines
        self._head: list[str] = []
        filled = size = 0
        for line in lines:
            self._head.append(line)
            filled, size = filled + (not line.isspace()), size + len(line)
            if filled >= _SAMPLE_LINES or (size >= _SAMPLE_CHARACTERS and filled >= 8):
                break
        declared = re.fullmatch(r'"?sep=([^"\n])"?[,;\t ]*\n', self._head[0]) if self._head else None
        self.declared_sep = declared[1] if declared else None
        """The separator named by a first line such as ``sep=;``, which is a custom of Excel's."""
        if declared:
            self._head[0] = "\n"

    def starts_with(self, prefix: str) -> bool:
        """Whether the first line starts so."""
        return bool(self._head) and self._head[0].startswith(prefix)

    def sample(self, sep: str) -> list[Record]:
        """The first records, as far as they can be split on ``sep``."""
        sample: list[Record] = []
        with suppress(InputError):
            sample.extend(Record(*record) for record in self._split(self._head, sep))
        return sample

    def records(self, sep: str) -> Iterator[tuple[int, list[str]]]:
        """The line and the fields of every record that is not empty."""
        return self._split(chain(self._head, self._rest), sep)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The number and the text of every line that is not empty."""
        return ((number, line) for number, line in enumerate(chain(self._head, self._rest), 1) if line.strip())

    def _split(self, lines: Iterable[str], sep: str) -> Iterator[tuple[int, list[str]]]:
        # Tab-separated exports, eBird's for one, leave stray quotes in free text. Only a separator of
        # one ordinary character can therefore be hidden by quotes.
        if sep == "\t" or len(sep) > 1:
            for number, line in enumerate(lines, 1):
                fields = list(map(_unquoted if '"' in line else str.strip, line.split(sep)))
                if any(fields):
                    yield number, fields
            return
        if sep == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        else:
            after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(sep)}|$)')
            lines = (after_quote.sub("", line) if '" ' in line else line for line in lines)
        reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
        number = 1
        try:
            for fields in reader:
                fields = list(map(str.strip, fields))
                if any(fields):
                    yield number, fields
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {number} of {self.name} on {sep!r}: {error}. A field that opens with a "
                'quote must close with one, and a quote inside it is written "". Correct it, or check `sep=`.'
            ) from error


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, decompressed as its suffix says. Failures while it is open become InputErrors."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() != ".zip":
                yield stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
                raise InputError(f"{path} is encrypted, or does not hold exactly one file. Unpack it first.")
            yield stack.enter_context(archive.open(names[0]))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Give the path of a readable file.") from error
    except DAMAGED as error:
        raise InputError(
            f"Cannot read {path}: {error}. It is cut short, damaged, or not what its suffix says; copy it again."
        ) from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    """The text of a file. Any line ending will do, and a byte-order mark is dropped."""
    with open_binary(path) as stream:
        try:
            decoded = io.TextIOWrapper(stream, encoding=codecs.lookup(encoding).name)
        except LookupError as error:
            raise InputError(f"There is no text encoding called {encoding!r}. {_ENCODING_HINT}") from error
        with decoded:
            yield Text(path.name, _lines(decoded, path.name, encoding))


@contextmanager
def refusing(path: Path, kind: str, *also: type[Exception]) -> Iterator[None]:
    """Turns a library's complaint about the file into one refusal."""
    complaints: tuple[type[Exception], ...] = (ValueError, KeyError, TypeError, OverflowError, NotImplementedError)
    complaints += (*DAMAGED, *also)
    try:
        yield
    except InputError:
        raise
    except complaints as error:
        cause = str(error).rstrip(".")
        raise InputError(f"Cannot read {path} as {kind}: {cause}. Export it again, or as CSV.") from error


def title_notes(title: list[Record]) -> list[str]:
    """The note on lines that were passed over above the table, if any were."""
    if not title:
        return []
    return [f"Skipped {counted(len(title), 'line')} above the table: {shown(' '.join(title[0].fields).strip())}."]


def _lines(stream: IO[str], name: str, encoding: str) -> Iterator[str]:
    number = 1
    try:
        while line := stream.readline(MAX_LINE_CHARACTERS + 1):
            if "\0" in line:
                raise UnicodeError
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"Line {number} of {name} is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. "
                    "Write the data with one line for each row and item."
                )
            yield line.lstrip("\ufeff")
            number += 1
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise InputError(f"Line {number} of {name} is not {encoding} text. {_ENCODING_HINT}") from error


def _unquoted(field: str) -> str:
    field = field.strip()
    return field[1:-1].replace('""', '"').strip() if len(field) > 1 and field[0] == field[-1] == '"' else field
