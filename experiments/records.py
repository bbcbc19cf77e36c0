"""Results as data, and the places in the docs that are generated from them."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import csefe_pyro as cs

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "experiments" / "results"


def versions(*more: str) -> dict[str, str]:
    """Of Python, and of the packages that a result depends on."""
    packages = {name: version(name) for name in ("torch", "pyro-ppl", "numpy", "numba", *more)}
    return {"python": platform.python_version(), "csefe_pyro": cs.__version__, **packages}


def stored() -> dict[str, Any]:
    """All the results, by the names of their files."""
    return {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}


def update(path: Path, results: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces these top-level entries of a JSON file, and returns all that it now holds."""
    merged = (json.loads(path.read_text()) if path.exists() else {}) | dict(results)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(merged, indent=1) + "\n")
    return merged


def table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    """Markdown."""
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in [header, ["---"] * len(header), *lines])


def filled(page: str, tables: Mapping[str, str]) -> str:
    """The page, with each table put between its markers, ``<!-- NAME -->`` and ``<!-- end -->``."""

    def replace(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->" if found[1] in tables else found[0]

    return re.sub(r"<!-- ([\w -]+) -->\n.*?<!-- end -->", replace, page, flags=re.DOTALL)


def publish(tables: Mapping[str, str]) -> None:
    """Fills in the README and the docs."""
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        before = page.read_text(encoding="utf-8")
        if (after := filled(before, tables)) != before:
            page.write_text(after, encoding="utf-8")
