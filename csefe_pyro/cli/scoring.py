"""The commands that score runs on held-out rows."""

from __future__ import annotations

from typing import Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.asking import HISTORY, earlier_rows, records
from csefe_pyro.cli.command import Report, as_text, command, given
from csefe_pyro.cli.opening import FILE_GROUPS, announced, read_file
from csefe_pyro.cli.runs import LOADING, open_run
from csefe_pyro.errors import InputError

SCORING = [
    click.Option(["--ranking"], is_flag=True, help="Also hide each non-zero in turn, for recall@10 and MRR."),
    click.Option(
        ["--zero-weight"],
        type=float,
        metavar="X",
        help="Of zeros in the score.  [default: as trained, or 1 if the runs differ]",
    ),
    click.Option(["--draws"], type=int, metavar="N", help="Selections to sum over.  [default: 1000]"),
]
_MEASURING = [
    click.Option(["--k"], type=int, metavar="N", multiple=True, help="Rank, and score the top N too. Repeatable."),
    click.Option(["--open"], is_flag=True, help="Also show 1, 3 or 8 items of each row, and look for the rest."),
    click.Option(
        ["--next"],
        is_flag=True,
        help="Also predict each row with nothing shown. In ordered rows, score just the last item.",
    ),
    click.Option(["--peers/--no-peers"], default=True, help="Whether to score simpler methods too."),
]
_GROUPS = {"Scoring": SCORING, **FILE_GROUPS, "History": HISTORY, "Loading": LOADING}
_PEERS = ("popularity", "counting", "frequency", "decayed", "ease", "regression")


@command(_GROUPS | {"Scoring": SCORING + _MEASURING})
@click.argument("run", metavar="DIR")
@click.argument("file")
@click.option("--items", "by_item", is_flag=True, help="Give each item's AUC and Tjur's R² instead.")
@click.option("--shown", metavar="FILE", help="Rank FILE's items, given each row's items in this file.")
def evaluate(run: str, file: str, by_item: bool, shown: str | None, **flags: Any) -> Any:
    """Score a run on the rows of FILE, which is read as the run's own file was."""
    fit = open_run(run, flags)
    data, earlier = announced(read_file(file, flags, fit.reading)), earlier_rows(flags, fit.reading)
    if by_item and shown:
        raise click.UsageError("--items does not go with --shown.")
    if by_item:
        return records(fit.evaluate_items(data, next=flags["next"] or None, earlier=earlier))
    rest = None if shown is None else read_file(shown, flags, fit.reading)
    figures = fit.evaluate(data, shown=rest, earlier=earlier, **given(flags, SCORING, _MEASURING))
    return Report(figures.to_dict(), _side_by_side(figures.to_dict()))


@command(_GROUPS)
@click.argument("runs", metavar="DIR DIR...", nargs=-1, required=True)
@click.option("--on", "file", metavar="FILE", required=True, help="The held-out rows.")
def compare(runs: tuple[str, ...], file: str, **flags: Any) -> list[dict[str, Any]]:
    """Give each run's paired difference from the first, on the same rows."""
    from csefe_pyro.data.dataset import with_facts

    fits = {run: open_run(run, flags) for run in runs}
    data, *others = (read_file(file, flags, fit.reading) for fit in fits.values())
    if any(other.fingerprint(facts=False) != data.fingerprint(facts=False) for other in others):
        raise InputError(
            f"These runs read or prepare {file} in different ways, so their scores would be of different "
            "values. Give the reading and preparation flags that should hold for all of them."
        )
    for other in others:
        data = with_facts(data, data.facts.updated(other.facts))
    with_owners = next((fit.reading for fit in fits.values() if "owner" in fit.reading), data.reading)
    return records(cs.compare(fits, announced(data), earlier=earlier_rows(flags, with_owners), **given(flags, SCORING)))


def _side_by_side(figures: dict[str, Any]) -> str:
    """The figures as text, with those that peers have too in a table of their own."""
    tenths, lines = figures.pop("open_calibration", []), {}
    peers = [peer for peer in _PEERS if any(name.startswith(peer) for name in figures)]
    for name in [name for name in figures if name.startswith(_PEERS)]:
        peer, _, measure = name.partition("_")
        if measure not in lines:
            lines[measure] = {"": measure.replace("_", " "), "model": figures.pop(measure, None)} | dict.fromkeys(peers)
        lines[measure][peer] = figures.pop(name)
    return "\n\n".join(as_text(part) for part in (figures, list(lines.values()), tenths) if part)
