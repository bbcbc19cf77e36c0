"""Works out what separates the fields of a text file, or says why it cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from csefe_pyro.errors import InputError
from csefe_pyro.reading.formats.text import Record, Text
from csefe_pyro.reading.numerals import is_number

DETECTED = ("\t", "::", ";", ",")
_WORDS = {"space": " ", "tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}
_NAMES = {" ": "spaces", "\t": "tabs", ",": "commas", ";": "semicolons"}


def given(sep: str) -> str:
    """The separator that ```sep=``` names."""
    sep = _WORDS.get(sep.lower(), sep)
    if not sep or set(sep) & set('"\r\n'):
        raise InputError(f"{sep!r} cannot be a separator. Give `sep=` a text such as '|', or space or tab.")
    return sep


def name(sep: str) -> str:
    """Such as 'commas'."""
    return _NAMES.get(sep, repr(sep))


def commonest(counts: Iterable[int]) -> int:
    """The most frequent count, the first seen among equals; 0 if there are none."""
    return next((count for count, _ in Counter(counts).most_common(1)), 0)


def of_table(text: Text) -> str:
    """The separator that gives the most lines one and the same number of fields."""
    samples = {sep: _regular(text.sample(sep)) for sep in (*DETECTED, "|")}
    most = max(map(len, samples.values()))
    best = [sep for sep, sample in samples.items() if len(sample) == most]
    if not most:
        return _unseparated(text)
    with_commas = (field for record in samples[";"] for field in record.fields if "," in field)
    if best[0] in (";", ",") and 2 * len(samples[";"]) > most and all(map(is_number, with_commas)):
        return ";"
    if best[0] == "|" or best[:2] == [";", ","]:
        raise _ambiguous(text, best)
    return best[0]


def of_baskets(text: Text) -> str:
    """The separator that splits far more of the lines than any other does."""
    split = {sep: sum(len(record.fields) > 1 for record in text.sample(sep)) for sep in (*DETECTED, "|")}
    most = max(split.values())
    if not most:
        return _unseparated(text)
    rivals = [sep for sep, count in split.items() if 4 * count > most]
    if rivals[0] != "\t" and (len(rivals) > 1 or rivals == ["|"]):
        raise _ambiguous(text, rivals)
    return rivals[0]


def of_names(text: Text) -> str:
    """The separator that comes first on most lines, since titles and genres hold all sorts."""
    firsts: dict[int, list[tuple[int, str]]] = {}
    for sep in (*DETECTED, "|"):
        for record in text.sample(sep):
            if record.reach > 1:
                firsts.setdefault(record.line, []).append((len(record.fields[0]), sep))
    if not firsts:
        raise InputError(f"No line of {text.name} has two fields. Give an item, then its title, on each.")
    return Counter(min(candidates)[1] for candidates in firsts.values()).most_common(1)[0][0]


def _regular(sample: list[Record]) -> list[Record]:
    width = commonest(len(record.fields) for record in sample if len(record.fields) > 1)
    return [record for record in sample if len(record.fields) == width]


def _unseparated(text: Text) -> str:
    """Commas, for a file with no known separator, unless spaces might be meant."""
    whole = text.sample(",")
    if any(len(record.fields[0].split()) > 1 for record in whole):
        raise InputError(
            f"Line {whole[0].line} of {text.name} and those after it have no commas, semicolons or tabs. "
            "Name the separator with `sep=`, such as `sep='space'`."
        )
    return ","


def _ambiguous(text: Text, candidates: list[str]) -> InputError:
    line = next(record.line for record in text.sample(candidates[-1]) if len(record.fields) > 1)
    return InputError(
        f"The fields of {text.name} may be separated by {' or by '.join(map(name, candidates))} (see line "
        f"{line}). Name the separator with {' or '.join(f'`sep={sep!r}`' for sep in candidates)}."
    )
