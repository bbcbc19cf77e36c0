"""Small pieces of messages."""

from collections.abc import Iterable
from itertools import islice


def counted(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(label: object) -> str:
    """A label in quotes, cut short if it is long. The parts of a compound label are shown in turn."""
    if isinstance(label, tuple):
        return " / ".join(map(shown, label))
    text = str(label)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(labels: Iterable[object], most: int = 12) -> str:
    """The first few labels, in quotes."""
    first = [shown(label) for label in islice(labels, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))
