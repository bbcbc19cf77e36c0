"""The interface and a fit's answers as JSON values, for ``freeze.py`` to store and the tests to compare."""

import inspect

import click

import csefe_pyro as cs
from csefe_pyro.cli import main

BASKET = {"a0": 2, "a1": 1, "b2": 1}
LONG_BASKET = [f"{theme}{item}" for theme in "abcd" for item in range(4)][:-2]


def parameters(function):
    """Each parameter's name, kind and default. ``self`` is left out."""
    return [
        [name, found.kind.name, "required" if found.default is found.empty else repr(found.default)]
        for name, found in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def resolve(path):
    """What ``cs.<path>`` names. For a class, that is its constructor."""
    found = cs
    for name in path.split("."):
        found = getattr(found, name)
    return found.__init__ if inspect.isclass(found) else found


def command_line(name):
    """A command's positional arguments in order, and its flags with what is true of each."""
    arguments, flags = [], {}
    for found in (parameter.to_info_dict() for parameter in main.get_command(click.Context(main), name).params):
        if found["param_type_name"] == "argument":
            arguments.append({"nargs": found["nargs"], "required": found["required"]})
            continue
        facts = {key: found[key] for key in ("is_flag", "multiple", "required", "default") if found[key]}
        facts |= {"choices": list(found["type"]["choices"])} if "choices" in found["type"] else {}
        flags |= dict.fromkeys(found["opts"] + found["secondary_opts"], facts)
    return {"arguments": arguments, "flags": flags}


def answers(fit, rows):
    """By question, a dict from column to a dict from label to figure."""
    frames = {
        "similar": fit.similar("a0", None),
        "similar by alpha": fit.similar("a0", None, by="alpha"),
        "pairs": fit.pairs(5),
        "explain": fit.explain(BASKET, "a2"),
        "explain a value": fit.explain(BASKET, "a2", value=2, guide=True),
        "explain a long row": fit.explain(LONG_BASKET, "d3"),
        "complete": fit.complete(BASKET, None),
        "evaluate": fit.evaluate(rows, zero_weight=0.5).to_frame("figure"),
    }
    return {
        question: {column: {str(label): float(x) for label, x in frame[column].items()} for column in frame}
        for question, frame in frames.items()
    }
