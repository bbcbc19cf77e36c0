"""Every signature and flag of release 0.1.0 still holds, and the other tests in this folder use each one."""

import ast
import json
from pathlib import Path

import pytest

import csefe_pyro as cs
from tests.release.describe import command_line, parameters, resolve

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "frozen" / "interface.json").read_text(encoding="utf-8"))
# Which vectors are shown by default now follows the model. Every model of that release still shows rho.
FOLLOWS_THE_MODEL = {"by", "--by"}


def broken(released, now):
    """The released parameters that a caller can no longer pass, or leave out, as before; and new required ones."""
    current = {name: (at, kind, default) for at, (name, kind, default) in enumerate(now)}
    faults = []
    for at, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR"):
            continue
        place, new_kind, new_default = current.pop(name, (None, None, None))
        passed_alike = (new_kind, place) == ("POSITIONAL_OR_KEYWORD", at) or (kind == "KEYWORD_ONLY" and new_kind)
        same_default = default in ("required", new_default) or name in FOLLOWS_THE_MODEL
        faults += [name] * (not passed_alike or not same_default)
    return faults + [
        name for name, (_, kind, default) in current.items() if default == "required" and "VAR" not in kind
    ]


@pytest.mark.parametrize(
    ("now", "faults"),
    [
        (lambda a, b=1, new=0, *, c=2: 0, []),
        (lambda a=0, b=1, c=2: 0, []),
        (lambda a, new=0, b=1, *, c=2: 0, ["b"]),
        (lambda a, *, b=1, c=3: 0, ["b", "c"]),
        (lambda a, b=1, *, new: 0, ["c", "new"]),
    ],
)
def test_additions_pass_and_breaks_are_found(now, faults):
    assert broken(parameters(lambda a, b=1, *, c=2: 0), parameters(now)) == faults


def test_every_name_is_still_exported():
    assert set(RELEASED["names"]) <= set(cs.__all__)


@pytest.mark.parametrize("path", RELEASED["calls"])
def test_a_signature_holds(path):
    assert broken(RELEASED["calls"][path], parameters(resolve(path))) == []


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(name):
    released, now = RELEASED["commands"][name], command_line(name)
    assert len(now["arguments"]) == len(released["arguments"])
    for before, after in zip(released["arguments"], now["arguments"], strict=True):
        assert after["nargs"] == before["nargs"]
        assert after["required"] <= before["required"]
    for flag, before in released["flags"].items():
        after = now["flags"][flag]
        assert after.get("is_flag") == before.get("is_flag"), flag
        assert after.get("default") == before.get("default") or flag in FOLLOWS_THE_MODEL, flag
        assert after.get("multiple") or not before.get("multiple"), flag
        assert "choices" not in after or set(before["choices"]) <= set(after["choices"]), flag
    for flag, after in now["flags"].items():
        assert not after.get("required") or released["flags"].get(flag, {}).get("required"), flag


def test_the_python_script_uses_every_name_and_argument():
    """Calls are matched by their last name, so one use of a method stands for every class that has it."""
    sources = [(HERE / name).read_text(encoding="utf-8") for name in ("test_python.py", "parts.py")]
    used = set()
    for node in ast.walk(ast.parse("\n".join(sources))):
        if isinstance(node, ast.Attribute):
            used.add(node.attr)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            used |= {(node.func.attr, keyword.arg) for keyword in node.keywords}
    used |= {("SubsetDistribution", entry[1]) for entry in used if entry[0] == "__init__"}
    wanted = {path.split(".")[-1] for path in [*RELEASED["names"], *RELEASED["calls"], *RELEASED["attributes"]]}
    for path, released in RELEASED["calls"].items():
        wanted |= {(path.split(".")[-1], name) for name, kind, _ in released if not kind.startswith("VAR")}
    assert wanted - used == set()
