"""``python docs/build_api.py`` writes ``docs/api.md`` from the docstrings of the public names."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import csefe_pyro as cs

_OPENING = """# Python API

```python
import csefe_pyro as cs
```

This page is built from the docstrings by `python docs/build_api.py`, and the tests run its examples.
"""


def public() -> Iterator[tuple[str, Any]]:
    """Each public function and class, and each documented method of those classes, by its name after ``cs.``."""
    found = {name: getattr(cs, name) for name in sorted(cs.__all__, key=str.lower)}
    for module in ("plots", "testing"):
        found |= {f"{module}.{name}": getattr(getattr(cs, module), name) for name in getattr(cs, module).__all__}
    for name, thing in found.items():
        yield name, thing
        for attribute, member in vars(thing).items() if inspect.isclass(thing) else ():
            member = getattr(member, "__func__", member)
            documented = hasattr(member, "__get__") and member.__doc__ and not inspect.isclass(member)
            if documented and not attribute.startswith("_") and "library's own use" not in member.__doc__:
                yield f"{name}.{attribute}", member


def page() -> str:
    """The whole page."""
    sections = [_OPENING]
    for name, thing in public():
        nested = "." in name and name[0].isupper()
        call = f"\n```text\n{name}{_arguments(thing)}\n```\n" if callable(thing) and _arguments(thing) else ""
        sections.append(
            f"{'###' if nested else '##'} {name}\n{call}\n{_markdown(inspect.cleandoc(thing.__doc__ or ''))}\n"
        )
    return "\n".join(sections)


def _arguments(thing: Any) -> str:
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not inspect.isfunction(function):
        return ""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _markdown(text: str) -> str:
    text = re.sub(r"^\.\. math:: (.*)$", r"$$\1$$", text.replace("``", "`"), flags=re.MULTILINE)
    text = re.sub(r"^(?::param |    (?=\w+: ))(\w+):", r"- `\1`:", text.replace("Args:\n", ""), flags=re.MULTILINE)
    return re.sub(r"^(>>> .*)", r"```pycon\n\1\n```", text, count=1, flags=re.MULTILINE | re.DOTALL)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
