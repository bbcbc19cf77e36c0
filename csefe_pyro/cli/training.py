"""The commands that start from a data file."""

from __future__ import annotations

from typing import Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.asking import records
from csefe_pyro.cli.command import Report, as_text, command, given, say
from csefe_pyro.cli.opening import FILE_GROUPS, read_file, read_names
from csefe_pyro.cli.reading import PREPARATION

_INTERRUPTED = 130
MODEL = [
    click.Option(
        ["--preset"],
        type=click.Choice(["recommended", "paper"]),
        help="Other flags override it.  [default: recommended]",
    ),
    click.Option(["--dim"], type=int, metavar="K", help="The length of the vectors."),
    click.Option(
        ["--likelihood"],
        metavar="NAME",
        help="poisson, binomial, bernoulli, negative-binomial, beta-binomial, hurdle, hurdle-lognormal "
        "or FILE.py:CLASS.",
    ),
    click.Option(["--trials"], type=int, metavar="N", help="The highest rating."),
    click.Option(["--prior"], metavar="NAME", help="constrained, none (plain EFE), affinity or FILE.py:CLASS."),
    click.Option(["--beta"], type=float, metavar="X", help="About how many items may be selected, or inf."),
    click.Option(["--penalty"], type=float, metavar="X", help="The precision of the normal prior on the vectors."),
    click.Option(["--pooling"], type=float, metavar="X", help="Divide the scores' sum by their number to this power."),
    click.Option(["--size-effect/--no-size-effect"], default=None, help="Let the row's length shift the intercepts."),
    click.Option(
        ["--context-values"],
        type=click.Choice(["raw", "log", "presence"]),
        help="What multiplies a context item's score.",
    ),
]
SEED = click.Option(["--seed"], type=click.IntRange(0, 2**63 - 1), metavar="N", help="[default: 0]")
DEVICE = click.Option(["--device"], metavar="NAME", help="cpu, cuda or cuda:N.  [default: cuda if present]")
VALID = click.Option(["--valid"], metavar="FILE", help="Rows that decide when to stop.  [default: a tenth, held out]")
EPOCHS = click.Option(["--epochs"], type=int, metavar="N", help="Run exactly N epochs.")
OVERWRITE = click.Option(
    ["--overwrite"], is_flag=True, default=None, help="Replace the run in --out, once the new one is whole."
)
TRAINING = [
    click.Option(
        ["--guide"],
        metavar="NAME",
        help="binning, tilted, prior, exact or FILE.py:CLASS.  [default: binning]",
    ),
    click.Option(["--objective"], type=click.Choice(["elbo", "importance", "marginal"]), help="[default: elbo]"),
    click.Option(["--particles"], type=int, metavar="N", help="Selections drawn for each target in a step."),
    click.Option(
        ["--baseline"],
        type=click.Choice(["leave-one-out", "learned", "none"]),
        help="For the ELBO.  [default: leave-one-out]",
    ),
    click.Option(["--zero-weight"], type=float, metavar="X", help="The weight of an absent item.  [default: 0.1]"),
    click.Option(["--max-zeros"], type=int, metavar="N", help="The most zeros sampled for a row.  [default: 200]"),
    click.Option(["--batch-pairs"], type=int, metavar="N", help="The most target-context pairs in a batch."),
    click.Option(["--learning-rate"], type=float, metavar="X", help="Adam's, at the start."),
    VALID,
    EPOCHS,
    click.Option(["--patience"], type=int, metavar="N", help="Stop after N epochs with no progress.  [default: 3]"),
    SEED,
    DEVICE,
    click.Option(["--resume"], is_flag=True, default=None, help="Go on from the checkpoint in --out."),
    click.Option(["--warm-start"], metavar="DIR", help="Start from a saved run. FILE may have new items."),
    OVERWRITE,
]


@command(FILE_GROUPS)
@click.argument("file")
def inspect(file: str, **flags: Any) -> Report:
    """Say how FILE is read, and what it holds."""
    from csefe_pyro.data.value_kinds import pick_likelihood

    steps = given(flags, PREPARATION)
    as_read = read_file(file, {name: value for name, value in flags.items() if name not in steps})
    data = as_read.prepare(**steps)
    values, lengths = data.matrix.data, data.lengths
    likelihood, _, reason = pick_likelihood(values)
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
    notes = [*data.notes, f"The recommended preset would pick the {likelihood} likelihood, because {reason}."]
    if lengths.max() < 2:
        notes.append("No row has two items, so no item has a context, and there is nothing to train on.")
    return Report(facts | {"notes": notes}, "\n".join([*notes, "", as_text(facts)]))


@command({**FILE_GROUPS, "The model": MODEL, "Training": TRAINING})
@click.argument("file")
@click.option("--out", metavar="DIR", required=True, help="The folder for the run and its checkpoints.")
def fit(file: str, out: str, **flags: Any) -> Report:
    """Train a model on FILE."""
    from csefe_pyro.api.storage import remembered_reading

    options = given(flags, MODEL, TRAINING)
    train = read_file(file, flags, remembered_reading(options["warm_start"]) if "warm_start" in options else None)
    if "valid" in options:
        options["valid"] = read_file(options["valid"], {}, train.reading)
    for note in train.notes:
        say(note)
    result = cs.fit(train, out=out, names=read_names(flags), **options)
    facts = result.summary().to_dict() | {"out": out, "notes": train.notes + result.notes}
    return Report(facts, status=0 if result.finished else _INTERRUPTED)


@command({"Training": [EPOCHS, SEED, DEVICE]})
@click.option("--out", metavar="DIR", help="Also save the run in this folder.")
def demo(out: str | None, **flags: Any) -> Report:
    """Train on the built-in shopping trips, and ask the model some questions."""
    train, valid, test = cs.trips().split(valid=0.09, test=0.1)
    options = given(flags, TRAINING)
    say(f"Training on {len(train):,} real shopping trips from Complete Journey (84.51°, CC0).")
    fits = {}
    models: dict[str, dict[str, Any]] = {
        "EFE": {"preset": "paper", "prior": "none"},
        "CS-EFE, the paper's": {"preset": "paper"},
        "CS-EFE, recommended": {"out": out},
    }
    for name, choices in models.items():
        say(f"\n{name}:")
        fits[name] = result = cs.fit(train, valid=valid, **options, **choices)
        if not result.finished:
            raise click.Abort
    scores = cs.compare(fits, test).loc["log_likelihood"].rename(columns={"value": "log_likelihood"})
    basket, target = ["PASTA SAUCE", "CHEESE"], "CAT LITTER"
    mixed = ["CAT FOOD", "DOG FOODS", "BABY FOODS", "SOFT DRINKS"]
    sections = {
        "held_out": (f"Log-likelihood of {len(test):,} held-out trips, and its gain over EFE", scores),
        "similar": ("Categories most like BABY FOODS", result.similar("BABY FOODS", 5)),
        "complete": (f"What else is in a basket with {' and '.join(basket)}?", result.complete(basket, 5)),
        "explain": (f"Which of these explain {target}?", result.explain(mixed, target).drop(columns="error")),
    }
    text = "".join(f"\n{title}\n{as_text(records(frame))}\n" for title, frame in sections.values())
    return Report({name: records(frame) for name, (_, frame) in sections.items()}, text.rstrip())


def _sizes(data: cs.Dataset) -> dict[str, Any]:
    total = float(data.matrix.data.sum())
    return {
        "rows": len(data),
        "items": len(data.items),
        "nonzeros": data.matrix.nnz,
        "total": total if total % 1 else int(total),
    }
