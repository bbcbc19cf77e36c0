"""Opens the saved run that a command names."""

from __future__ import annotations

from collections.abc import Mapping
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
            [f"--{kind}", "terms" if kind == "term" else kind],
            metavar="FILE.py:CLASS",
            multiple=True,
            help=f"The run's {kind}, if it is your own.",
        )
        for kind in ("prior", "likelihood", "guide", "model", "pooling", "scorer", "term")
    ),
]


def open_run(folder: str, flags: Mapping[str, Any]) -> Fit:
    """Loads a run, with the parts, the device and the titles that the flags name."""
    fit = cs.load(folder, **given(flags, LOADING))
    if names := read_names(flags):
        fit.names = names
    return fit
