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

# Every member of these classes is for users. Of the others, only those named here are.
_WHOLE = ("Dataset", "Fit")
_MEMBERS = {
    "Caller": "call_rate",
    "Callers": "links",
    "Causes": "log_scale rate forward",
    "Conditional": "value log_marginal presence_logit posterior",
    "Contexts": "item context_size mask context_items context_values pool pool_size pool_items pool_values "
    "context_sum inner spread dot",
    "CSEFE": "forward",
    "Evidence": "scores signals mean_score intercepts prior_logits typical_predictor slope predictor log_likelihood",
    "Guide": "forward vectors bind",
    "Likelihood": "forward",
    "Model": "batches conditional intercepts scores vectors",
    "PerItem": "of_targets of_pools at",
    "Pooling": "forward",
    "Prior": "forward size_log_prob",
    "Scorer": "forward",
    "Scores": "dense",
    "Term": "forward",
}


def public() -> Iterator[tuple[str, Any]]:
    """Each public function and class, and the members that users need, by its name after ``cs.``."""
    found = {name: getattr(cs, name) for name in sorted(cs.__all__, key=str.lower)}
    for module in ("plots", "testing"):
        found |= {f"{module}.{name}": getattr(getattr(cs, module), name) for name in getattr(cs, module).__all__}
    for name, thing in found.items():
        yield name, thing
        for attribute in vars(thing) if name in _WHOLE else _MEMBERS.get(name, "").split():
            member = getattr(vars(thing)[attribute], "__func__", vars(thing)[attribute])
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
