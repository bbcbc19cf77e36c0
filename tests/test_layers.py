import re
from pathlib import Path

import csefe_pyro

LAYERS = ["data", "distributions", "model", "guide", "inference", "analysis", "api", "cli", "testing"]


def test_each_folder_imports_only_from_those_before_it():
    root, upward = Path(csefe_pyro.__file__).parent, []
    for at, layer in enumerate(LAYERS):
        for path in (root / layer).rglob("*.py"):
            imported = re.findall(r"(?:from|import) csefe_pyro\.(\w+)", path.read_text(encoding="utf-8"))
            upward += [(path.name, name) for name in imported if name in LAYERS[at + 1 :]]
    assert upward == []
