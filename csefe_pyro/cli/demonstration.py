"""The command that needs no file."""

from __future__ import annotations

from typing import Any

import click

import csefe_pyro as cs
from csefe_pyro.cli.answers import records
from csefe_pyro.cli.command import Report, as_text, command, given, say
from csefe_pyro.cli.settings import DEVICE, EPOCHS, SEED, TRAINING


@command({"Training": [EPOCHS, SEED, DEVICE]})
@click.option("--out", metavar="DIR", help="Also save the run in this folder.")
def demo(out: str | None, **flags: Any) -> Report:
    """Train on the built-in shopping trips, and ask the model some questions."""
    train, valid, test = cs.trips().split(valid=0.09, test=0.1)
    options = given(flags, TRAINING)
    say(f"Training on {len(train):,} real shopping trips from Complete Journey (84.51°, CC0).")
    result = cs.fit(train, valid=valid, out=out, **options)
    if not result.finished:
        raise click.Abort
    say("Training plain EFE, which selects nothing, to compare it with.")
    plain = cs.fit(train, valid=valid, preset="pooled", prior="none", objective="marginal", progress=False, **options)
    if not plain.finished:
        raise click.Abort
    scores = cs.compare({"EFE": plain, "CS-EFE": result}, test, ranking=True, draws=200)
    likelihood = scores.loc["log_likelihood"].rename(columns={"value": "log_likelihood"})
    recall = scores.loc["recall_at_10"].rename(columns={"value": "recall_at_10"})
    basket, target = ["PASTA SAUCE", "CHEESE"], "CAT LITTER"
    mixed = ["CAT FOOD", "DOG FOODS", "BABY FOODS", "SOFT DRINKS"]
    sections = {
        "held_out": (f"Log-likelihood of {len(test):,} held-out trips, and its gain over EFE", likelihood),
        "ranking": ("How often a hidden category is among the first ten guesses", recall),
        "similar": ("Categories most like BABY FOODS", result.similar("BABY FOODS", 5)),
        "complete": (
            f"What is a cart with {' and '.join(basket)} unusually likely to end up with?",
            result.complete(basket, 5, order="lift"),
        ),
        "explain": (f"Which of these called up {target}?", result.explain(mixed, target).drop(columns="error")),
    }
    text = "".join(f"\n{title}\n{as_text(records(frame))}\n" for title, frame in sections.values())
    return Report({name: records(frame) for name, (_, frame) in sections.items()}, text.rstrip())
