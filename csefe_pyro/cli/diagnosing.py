"""The commands that say whether a run can be trusted."""

from __future__ import annotations

from typing import Any

import click

from csefe_pyro.cli.answers import records
from csefe_pyro.cli.asking import HISTORY, earlier_rows
from csefe_pyro.cli.command import Report, command, given
from csefe_pyro.cli.opening import FILE_GROUPS, announced, read_file
from csefe_pyro.cli.runs import LOADING, open_run

SAMPLING = [
    click.Option(
        ["--targets"], type=int, metavar="N", help="How many to check.  [default: 2000, fewer if rows are long]"
    ),
    click.Option(["--draws"], type=int, metavar="N", help="Selections for each target.  [default: 500]"),
    click.Option(["--seed"], type=int, metavar="N", help="For the sample and the draws.  [default: 0]"),
]
_GROUPS = {"Sampling": SAMPLING, **FILE_GROUPS, "History": HISTORY, "Loading": LOADING}


@command(_GROUPS)
@click.argument("run", metavar="DIR")
@click.argument("file")
def diagnose(run: str, file: str, **flags: Any) -> Report:
    """Check a run's guide, training and predictions on the rows of FILE, and say what to try."""
    fit = open_run(run, flags)
    data, earlier = announced(read_file(file, flags, fit.reading)), earlier_rows(flags, fit.reading)
    found = fit.diagnose(data, earlier=earlier, **given(flags, SAMPLING))
    tables = {name: getattr(found, name).reset_index().to_dict("records") for name in ("calibration", "rows")}
    return Report({**found.summary, **tables, "warnings": found.warnings, "notes": found.notes}, str(found))


@command({name: group for name, group in _GROUPS.items() if group is not SAMPLING})
@click.argument("run", metavar="DIR")
@click.argument("file")
def variation(run: str, file: str, **flags: Any) -> list[dict[str, Any]]:
    """Give the share of each item's variation in FILE that features, history and other items explain."""
    fit = open_run(run, flags)
    data, earlier = announced(read_file(file, flags, fit.reading)), earlier_rows(flags, fit.reading)
    return records(fit.variation(data, earlier=earlier))


@command(_GROUPS)
@click.argument("run", metavar="DIR")
@click.argument("file")
@click.option("--out", metavar="PAGE", required=True, help="The HTML file to write.")
@click.option("--overwrite", is_flag=True, help="Replace PAGE if it exists.")
@click.option("--show-row", is_flag=True, help="Add one row of FILE as an example, with its label and its items.")
def report(run: str, file: str, out: str, overwrite: bool, show_row: bool, **flags: Any) -> Report:
    """Write a run's findings, and then its diagnosis, as one self-contained HTML page."""
    fit = open_run(run, flags)
    data, earlier = announced(read_file(file, flags, fit.reading)), earlier_rows(flags, fit.reading)
    found = fit.report(data, out, overwrite=overwrite, earlier=earlier, show_row=show_row, **given(flags, SAMPLING))
    lines = [f"Wrote {out}.", *(f"Warning: {warning}" for warning in found.warnings.values())]
    return Report({"out": out, "warnings": found.warnings}, "\n".join(lines))
