"""Shows the Python arguments that a message names as the command line's flags."""

from __future__ import annotations

import ast
import re
import shlex

import click

_ARGUMENT = re.compile(r"`([a-z_]+)=([^`]*)`")


def as_flags(message: str) -> str:
    """Turns `layout='wide'` into --layout wide, `header=False` into --no-header, and `cap=` into --cap."""
    context = click.get_current_context(silent=True)
    if context is None or "`" not in message:
        return message
    root = context.find_root().command
    commands = root.commands.values() if isinstance(root, click.Group) else [root]
    options = {part.name: part for command in commands for part in command.params if isinstance(part, click.Option)}
    return _ARGUMENT.sub(lambda found: _flag(options[found[1]], found[2]) if found[1] in options else found[0], message)


def _flag(option: click.Option, text: str) -> str:
    flag = option.opts[0]
    if not text:
        return flag
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return f"{flag} {text}"
    if value == []:
        return f"--no-{flag[2:]}"
    if option.is_flag:
        return flag if value else next(iter(option.secondary_opts), f"no {flag}")
    if isinstance(value, dict):
        value = [f"{name}={entry}" for name, entry in value.items()]
    return " ".join(f"{flag} {shlex.quote(str(one))}" for one in (value if isinstance(value, list) else [value]))
