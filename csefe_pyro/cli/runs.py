"""Opens the saved run that a command names."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.command import given
from csefe_pyro.cli.opening import read_names

if TYPE_CHECKING:
    from csefe_pyro import Fit

LOADING = [
    click.Option(["--device"], metavar="NAME", help="cpu, cuda or cuda:N.  [default: cpu]"),
    *(
        click.Option(
            [f"--{kind}", f"{kind}s" if kind in ("term", "caller") else kind],
            metavar="FILE.py:CLASS",
            multiple=True,
            help=f"The run's {kind}, if it is your own.",
        )
        for kind in ("prior", "likelihood", "guide", "model", "pooling", "scorer", "term", "caller")
    ),
]


def open_run(folder: str, flags: Mapping[str, Any]) -> Fit:
    """Loads a run, with the parts, the device and the titles that the flags name."""
    if "torch" not in sys.modules:
        _import_uncollected()
    fit = cs.load(folder, **given(flags, LOADING))
    if names := read_names(flags):
        fit.names = names
    return fit


def _import_uncollected() -> None:
    """Imports the library with the garbage collector held off. It would walk every new object again and again, and
    once more at exit, which is a good part of a short command's time."""
    gc.disable()
    try:
        import_module("csefe_pyro.api.fitted")
    finally:
        gc.freeze()
        gc.enable()
