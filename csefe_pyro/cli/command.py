"""What every command shares: grouped flags, ``--json``, and one message for a mistake."""

from __future__ import annotations

import io
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click

from csefe_pyro.cli.flags import as_flags
from csefe_pyro.errors import InputError, TrainingError
from csefe_pyro.notes import REWORD

Groups = Mapping[str, Sequence[click.Option]]


class Command(click.Command):
    """A command whose function returns its result: a dict, a list of records, or a ``Report``."""

    def __init__(self, *args: Any, groups: Groups, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups = groups
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."))
        self.params += [option for options in groups.values() for option in options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        grouped = [option for options in self.groups.values() for option in options]
        others = [each for each in self.get_params(ctx) if isinstance(each, click.Option) and each not in grouped]
        for title, parameters in {"Options": others, **self.groups}.items():
            with formatter.section(title):
                formatter.write_dl([record for part in parameters if (record := part.get_help_record(ctx))])

    def invoke(self, ctx: click.Context) -> None:
        as_json = ctx.params.pop("as_json")
        ctx.call_on_close(partial(REWORD.reset, REWORD.set(as_flags)))
        # A label that the terminal's encoding lacks is written as an escape, and not lost in a traceback.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                result = super().invoke(ctx)
            except (InputError, TrainingError) as error:
                raise click.ClickException(as_flags(str(error))) from error
            except OSError as error:
                raise click.ClickException(
                    f"{error.filename}: {error.strerror}." if error.filename else str(error)
                ) from error
        report = result if isinstance(result, Report) else Report(result)
        # Records hold the user's labels, which stay as they are. Anything else may hold the library's sentences.
        reword = str if isinstance(result, list) else as_flags
        text = json.dumps(_plain(report.value, reword), allow_nan=False) if as_json else reword(report.text)
        if _leads() and text:
            click.echo(text)
        ctx.exit(report.status)


class Report:
    """A command's result, with the text for a person where the default table will not do."""

    def __init__(self, value: Any, text: str | None = None, status: int = 0) -> None:
        self.value, self.text, self.status = value, as_text(value) if text is None else text, status


def command(groups: Groups | None = None, name: str | None = None) -> Callable[[Callable[..., Any]], click.Command]:
    """Makes a ``Command`` of a function. ``groups`` are more flags, under their headings in the help."""
    return click.command(name, cls=Command, groups=groups or {})


def given(flags: Mapping[str, Any], *groups: Sequence[click.Option]) -> dict[str, Any]:
    """Those flags of some groups that the user gave."""
    names = [str(option.name) for group in groups for option in group]
    return {name: flags[name] for name in names if flags.get(name) not in (None, ())}


def say(message: str) -> None:
    """Tells the user something, apart from the result."""
    if _leads():
        click.echo(as_flags(message), err=True)


def as_text(value: Any) -> str:
    """A dict as one line for each entry, or records as a table."""
    if isinstance(value, Mapping):
        lines = [[name.replace("_", " "), _shown(entry)] for name, entry in value.items() if name != "notes"]
    else:
        lines = [list(value[0]), *([_shown(entry) for entry in record.values()] for record in value)] if value else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return (
            f"{value:,.0f}"
            if abs(value) >= 1000
            else f"{value:.4g}"
            if value % 1 == 0 or abs(value) >= 10
            else f"{value:.4f}"
        )
    return str(value)


def _plain(value: Any, reword: Callable[[str], str]) -> Any:
    """JSON has no infinity and no NaN: the first becomes text, and the second null."""
    if isinstance(value, Mapping):
        return {name: _plain(entry, reword) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry, reword) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, str):
        return reword(value)
    return value.item() if hasattr(value, "item") else value


def _leads() -> bool:
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
