"""The flags for the model and its training. Each is named as in ``cs.fit``; None means not given."""

import click


def _power_or_part(text: str) -> float | str:
    return text if ":" in text else float(text)


MODEL = [
    click.Option(
        ["--preset"],
        type=click.Choice(["recommended", "pooled", "paper"]),
        help="Causes, the pooled model, or the paper's. Other flags override it.  [default: recommended]",
    ),
    click.Option(["--model"], metavar="FILE.py:CLASS", help="A model of your own."),
    click.Option(["--dim"], type=int, metavar="K", help="The length of the vectors."),
    click.Option(
        ["--likelihood"],
        metavar="NAME",
        help="presence, counts, ratings or amounts. For the pooled model: poisson, binomial, bernoulli, "
        "negative-binomial, beta-binomial, hurdle, hurdle-lognormal or normal. "
        "For either: categorical. Or FILE.py:CLASS.",
    ),
    click.Option(["--trials"], type=int, metavar="N", help="The highest rating."),
    click.Option(
        ["--prior"],
        metavar="NAME",
        help="callers. For the pooled model: constrained, none (plain EFE) or affinity. Or FILE.py:CLASS.",
    ),
    click.Option(["--beta"], type=float, metavar="X", help="About how many items the pooled model may select, or inf."),
    click.Option(["--penalty"], type=float, metavar="X", help="The precision of the normal prior on the vectors."),
    click.Option(
        ["--pooling"],
        type=_power_or_part,
        metavar="X",
        help="Divide the scores' sum by their number to this power. Or FILE.py:CLASS.",
    ),
    click.Option(["--scorer"], metavar="FILE.py:CLASS", help="In place of the inner product."),
    click.Option(["--term", "terms"], metavar="FILE.py:CLASS", multiple=True, help="One more term of the predictor."),
    click.Option(["--caller", "callers"], metavar="FILE.py:CLASS", multiple=True, help="One more source of calls."),
    click.Option(["--size-effect/--no-size-effect"], default=None, help="Let the row's length shift the intercepts."),
    click.Option(
        ["--context-values"],
        type=click.Choice(["raw", "log", "presence"]),
        help="What multiplies a context item's score.",
    ),
    click.Option(
        ["--window"], type=int, nargs=2, metavar="N N", help="In ordered rows, how many items to see before and after."
    ),
    click.Option(["--partners"], type=click.IntRange(0), metavar="N", help="The direct links that an item has."),
    click.Option(["--feedback"], is_flag=True, default=None, help="Let the values teach the rates of presence."),
    click.Option(["--latent-vectors"], is_flag=True, default=None, help="Make every table of items a global latent."),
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
        help="binning, tilted, autoregressive, prior, exact or FILE.py:CLASS.  [default: binning]",
    ),
    click.Option(
        ["--objective"], type=click.Choice(["elbo", "importance", "vimco", "marginal"]), help="[default: elbo]"
    ),
    click.Option(["--particles"], type=int, metavar="N", help="Selections drawn for each target in a step."),
    click.Option(
        ["--baseline"],
        type=click.Choice(["leave-one-out", "learned", "none"]),
        help="For the ELBO.  [default: leave-one-out]",
    ),
    click.Option(["--zero-weight"], type=float, metavar="X", help="The weight of an absent item: 0.1 in the paper."),
    click.Option(
        ["--max-zeros"],
        type=int,
        metavar="N",
        help="The most zeros sampled for a row.  [default: 200; under causes, from the data]",
    ),
    click.Option(["--batch-pairs"], type=int, metavar="N", help="The most target-context pairs in a batch."),
    click.Option(["--learning-rate"], type=float, metavar="X", help="Adam's, at the start."),
    VALID,
    EPOCHS,
    click.Option(
        ["--patience"],
        type=int,
        metavar="N",
        help="Stop after N epochs with no progress.  [default: 2; 3 for the paper's model]",
    ),
    click.Option(
        ["--uncertainty/--no-uncertainty"],
        default=None,
        help="Add refits, so that answers give intervals.",
    ),
    click.Option(["--refits"], type=click.IntRange(2), metavar="N", help="The same, with N refits in place of 20."),
    SEED,
    DEVICE,
    click.Option(["--capture/--no-capture"], default=None, help="Record a step and replay it.  [default: on CUDA]"),
    click.Option(["--resume"], is_flag=True, default=None, help="Go on from the checkpoint in --out."),
    click.Option(["--warm-start"], metavar="DIR", help="Start from a saved run. FILE may have new items."),
    OVERWRITE,
]
