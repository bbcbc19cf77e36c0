"""Works out what separates the fields of a text file, or says why it cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from csefe_pyro.errors import InputError
from csefe_pyro.reading.formats.records import split
from csefe_pyro.reading.formats.text import Text
from csefe_pyro.reading.numerals import is_number
from csefe_pyro.reading.options import Options

NAMES = {"\t": "tabs", "::": "'::'", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_WORDS = {"space": " ", "tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


def separator(text: Text, options: Options, is_side: bool) -> str:
    """The given separator, or else the one that splits the most lines; in a table, into one number of fields.

    A side table need not have the separator that was given for the data's own table.
    """
    given = options.sep if options.sep is None else _WORDS.get(options.sep.lower(), options.sep)
    if given is not None and (not given or set(given) & set('"\r\n')):
        raise InputError(f"{given!r} cannot be a separator. Give `sep=` a text such as '|', or space or tab.")
    if stated := (None if is_side else given) or text.declared_sep:
        return stated
    top, ragged = "\n".join(text.head), options.layout == "baskets"
    fitting = {}
    for sep in (sep for sep in [*NAMES, given or " "] if sep != " " and sep in top):
        records = split(text.name, [top], sep, strict=False)
        records = records[records.widths > 1]
        fitting[sep] = records if ragged else records[records.widths == commonest(records.widths.tolist())]
    most = max(map(len, fitting.values()), default=0)
    if not most:
        if is_side or not any(len(line.split()) > 1 and '"' not in line for line in top.splitlines()):
            return " " if is_side else ","
        raise InputError(f"{text.name} has no commas, semicolons or tabs. Name the separator, as in `sep='space'`.")
    best = [sep for sep, records in fitting.items() if len(records) > (most / 4 if ragged else most - 1)]
    with_commas = (field for record in fitting.get(";", ()) for field in record.fields if "," in field)
    if not ragged and best[0] in ";," and 2 * len(fitting.get(";", ())) > most and all(map(is_number, with_commas)):
        return ";"
    if len(best) == 1 or best[0] in ("\t", "::") or given in best:
        return given if given in best else best[0]
    ways = " or ".join(f"a first line sep={sep}" if is_side else f"`sep={sep!r}`" for sep in best)
    raise InputError(
        f"The fields of {text.name} may be separated by {' or by '.join(NAMES[sep] for sep in best)} "
        f"(see line {fitting[best[-1]].lines[0]}). Name the separator with {ways}."
    )


def commonest(counts: Iterable[int]) -> int:
    """The most frequent count, the first seen among equals; 0 if there are none."""
    return next((count for count, _ in Counter(counts).most_common(1)), 0)
