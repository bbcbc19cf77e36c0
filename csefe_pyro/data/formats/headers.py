"""What the long and wide layouts share about the top of a file."""

from __future__ import annotations

from csefe_pyro.data.formats.text import Record, Text
from csefe_pyro.data.phrases import counted, shown
from csefe_pyro.errors import InputError


def first_records(text: Text, sep: str) -> list[Record]:
    """The sample of a file that is about to be read on ``sep``. It is never empty."""
    sample = text.sample(sep)
    if not sample:
        next(text.records(sep), None)  # A first line that cannot be split is refused for that.
        raise InputError(f"{text.name} is empty. Check the path, or export the data again.")
    return sample


def title_notes(title: list[Record]) -> list[str]:
    """The note on lines that were passed over above the table, if any were."""
    if not title:
        return []
    return [f"Skipped {counted(len(title), 'line')} above the table: {shown(' '.join(title[0].fields).strip())}."]


def wrong_width(text: Text, line: int, fields: list[str], first: Record) -> InputError:
    """The refusal of a line whose fields do not line up with those of the table's first."""
    return InputError(
        f"Line {line} of {text.name} has {counted(len(fields), 'field')}, but line {first.line} has "
        f"{len(first.fields)}. Complete it, put quotes around a label or number that holds the separator, "
        "or check --sep. If each line lists the items of one basket, pass --layout baskets."
    )
