"""Opens a text file, compressed or not, and decodes it."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from pyarrow import ArrowInvalid

from csefe_pyro.data import limits
from csefe_pyro.errors import InputError

SAMPLE_LINES = 1000
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")
_DAMAGED = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_CHUNK_CHARACTERS = 2**21
_ENCODING_HINT = "Name its encoding with `encoding=`, such as cp1252, latin-1 or utf-16."


class Text(io.TextIOBase):
    """A text file that is read once, from start to end. Its first lines can be tried beforehand."""

    def __init__(self, name: str, chunks: Iterator[str]) -> None:
        top = next(chunks, "")
        first = top.partition("\n")[0]
        limits.check_size(name, items=max(first.count(sep) for sep in ",;\t| "))
        declared = re.fullmatch(r'"?sep=([^"])"?[,;\t ]*', first)
        top = top.removeprefix(first) if declared else top
        self.name, self.head, self.chunks = name, top.split("\n", SAMPLE_LINES)[:SAMPLE_LINES], chain([top], chunks)
        self.declared_sep = declared[1] if declared else None
        """The separator named by a first line such as ``sep=;``, which is a custom of Excel's."""

    def read(self, size: int | None = None) -> str:
        """The next whole lines, as pandas asks for them."""
        return next(self.chunks, "")

    def lines(self) -> Iterator[tuple[int, str]]:
        """The number and the text of every line that is not empty."""
        lines = chain.from_iterable(map(io.StringIO, self.chunks))
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


@contextmanager
def open_text(path: Path, encoding: str, whole_lines: bool = True) -> Iterator[Text]:
    """The text of a file, decompressed as its suffix says. Any line ending will do. A byte-order mark is dropped."""
    with refusing(path, "what its suffix says", only=_DAMAGED), ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
                raise InputError(f"{path} is encrypted, or does not hold exactly one file. Unpack it first.")
            stream = stack.enter_context(archive.open(names[0]))
        else:
            stream = stack.enter_context(_OPENERS.get(path.suffix.lower(), open)(path, "rb"))
        try:
            decoded = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError as error:
            raise InputError(f"There is no text encoding called {encoding!r}. {_ENCODING_HINT}") from error
        with decoded, refusing(path, f"{encoding} text", only=(UnicodeError, ArrowInvalid)):
            yield Text(path.name, _chunks(decoded, path.name, encoding, whole_lines))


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


def _chunks(stream: IO[str], name: str, encoding: str, whole_lines: bool) -> Iterator[str]:
    """A text, many lines at a time. No more of a line is read than its limit."""
    number, most = 1, limits.MAX_LINE_CHARACTERS
    while text := stream.read(min(most, _CHUNK_CHARACTERS)) + stream.readline(most + 1 if whole_lines else 0):
        if ("\0" in text or not text.isascii()) and (odd := re.search("[\0\udc80-\udcff]", text)):
            number += text.count("\n", 0, odd.start())
            raise InputError(f"Line {number} of {name} is not {encoding} text, or holds a NUL. {_ENCODING_HINT}")
        number += text.count("\n", 0, -1)
        if len(text.removesuffix("\n").rpartition("\n")[2]) > most:
            raise InputError(
                f"Line {number} of {name} is longer than the limit of {most:,} characters. "
                "Write the data with one line for each row and item."
            )
        number += text.endswith("\n")
        yield text.replace("\ufeff", "")
