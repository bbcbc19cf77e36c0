"""The commands that start from a data file."""

from __future__ import annotations

from typing import Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.answers import records
from csefe_pyro.cli.asking import HISTORY, earlier_rows
from csefe_pyro.cli.command import Report, as_text, command, given
from csefe_pyro.cli.opening import FILE_GROUPS, announced, read_file, read_names
from csefe_pyro.cli.reading import PREPARATION
from csefe_pyro.cli.settings import MODEL, TRAINING

_INTERRUPTED = 130
_TUNING = [option for option in TRAINING if option.name not in ("resume", "warm_start")]
_FOLDING = [option for option in _TUNING if option.name not in ("valid", "overwrite")]


@command(FILE_GROUPS)
@click.argument("file")
def inspect(file: str, **flags: Any) -> Report:
    """Say how FILE is read, and what it holds."""
    from csefe_pyro.data.value_kinds import holds_choices, pick_likelihood
    from csefe_pyro.phrases import listed

    steps = given(flags, PREPARATION)
    as_read = read_file(file, {name: value for name, value in flags.items() if name not in steps})
    data = as_read.prepare(**steps)
    values, lengths = data.matrix.data, data.lengths
    likelihood, _, reason = pick_likelihood(values, heading=data.facts.heading)
    if data.ordered or holds_choices(data):
        likelihood, reason = "categorical", f"each {'position' if data.ordered else 'row'} holds one item of many"
    facts = _sizes(as_read) | ({f"prepared_{name}": size for name, size in _sizes(data).items()} if steps else {})
    facts |= {
        "shortest_row": int(lengths.min()),
        "mean_row": float(lengths.mean()),
        "longest_row": int(lengths.max()),
        "one_item_rows": int((lengths == 1).sum()),
        "least_value": float(values.min()),
        "greatest_value": float(values.max()),
        "likelihood": likelihood,
    }
    commonest = data.items[(-(data.matrix != 0).sum(0)).argsort(kind="stable")[:5]]
    notes = [
        *data.notes,
        f"The items in the most rows are {listed(commonest)}.",
        f"Training would pick the {likelihood} likelihood, because {reason}.",
    ]
    if lengths.max() < 2 and not holds_choices(data):
        notes.append("No row has two items, so no item has a context, and there is nothing to train on.")
    return Report(facts | {"notes": notes}, "\n".join([*notes, "", as_text(facts)]))


@command({**FILE_GROUPS, "The model": MODEL, "Training": [*TRAINING, *HISTORY]})
@click.argument("file")
@click.option("--out", metavar="DIR", required=True, help="The folder for the run and its checkpoints.")
def fit(file: str, out: str, **flags: Any) -> Report:
    """Train a model on FILE."""
    train, options = _inputs(file, flags)
    result = cs.fit(train, out=out, **options)
    facts = result.summary().to_dict() | {"out": out, "notes": train.notes + result.notes}
    return Report(facts, status=0 if result.finished else _INTERRUPTED)


@command({**FILE_GROUPS, "The model": MODEL, "Training": _TUNING})
@click.argument("file")
@click.option("--out", metavar="DIR", required=True, help="The folder for the best run, and tuning.csv.")
@click.option("--seconds", type=float, default=600, show_default=True, help="The time budget.")
@click.option(
    "--measure",
    type=click.Choice(["recall_at_10", "log_likelihood"]),
    help="[default: recall, where items are present or absent]",
)
def tune(file: str, out: str, seconds: float, measure: str | None, **flags: Any) -> Report:
    """Search for better settings on validation rows, and save the best run. A setting that you give stays fixed."""
    train, options = _inputs(file, flags)
    result, table = cs.tune(train, out=out, seconds=seconds, measure=measure, **options)
    best, trials = int(table.filter(["recall_at_10", "log_likelihood"]).iloc[:, 0].idxmax()), records(table)
    text = f"{as_text(trials)}\n\nTrial {best} was the best, and is saved in {out}."
    return Report({"out": out, "best": best, "trials": trials}, text, status=0 if result.finished else _INTERRUPTED)


@command({**FILE_GROUPS, "The model": MODEL, "Training": _FOLDING}, "cross-validate")
@click.argument("file")
@click.option("--folds", type=int, default=5, show_default=True, metavar="N", help="How many fits to make.")
@click.option("--by", metavar="WHAT", help="Hold out by row, owner, block, time, or a column.  [default: row]")
@click.option("--next/--no-next", default=None, help="Show nothing of a row.  [default: if rows have features]")
def cross_validate(file: str, folds: int, by: str | None, next: bool | None, **flags: Any) -> list[dict[str, Any]]:
    """Give each item's AUC and Tjur's R² in the rows of FILE, each predicted by a fit that never saw it."""
    data, options = _inputs(file, flags)
    return records(cs.cross_validate(data, folds, by, next=next, **options))


def _inputs(file: str, flags: dict[str, Any]) -> tuple[cs.Dataset, dict[str, Any]]:
    """The training rows, and the flags as keywords of ``cs.fit``."""
    from csefe_pyro.storage.runs import remembered_reading

    options: dict[str, Any] = given(flags, MODEL, TRAINING) | {"names": read_names(flags)}
    train = read_file(file, flags, remembered_reading(options["warm_start"]) if "warm_start" in options else None)
    if "refits" in options:
        options["uncertainty"] = options.pop("refits")
    if "earlier" in flags:
        options["earlier"] = earlier_rows(flags, train.reading)
    if "valid" in options:
        options["valid"] = read_file(options["valid"], {}, train.reading)
    return announced(train), options


def _sizes(data: cs.Dataset) -> dict[str, Any]:
    total = float(data.matrix.data.sum())
    return {
        "rows": len(data),
        "items": len(data.items),
        "nonzeros": data.matrix.nnz,
        "total": total if total % 1 else int(total),
    }
