"""The commands that ask a saved run a question."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from csefe_pyro.cli.command import command, say
from csefe_pyro.cli.opening import LOADING, NAMES, NAMES_ENCODING, open_run

if TYPE_CHECKING:
    import pandas as pd

    from csefe_pyro import Fit

_GROUPS = {"Titles": [NAMES, NAMES_ENCODING], "Loading": LOADING}
_run = click.argument("run", metavar="DIR")
_basket = click.argument("items", metavar="ITEM[=VALUE]...", nargs=-1, required=True)
_top = click.option("--top", type=int, default=10, metavar="N", show_default=True, help="How many to show.")
_by = click.option("--by", type=click.Choice(["rho", "alpha"]), default="rho", show_default=True, help="Which vectors.")


@command(_GROUPS)
@_run
@click.argument("item")
@_top
@_by
def similar(run: str, item: str, top: int, by: str, **flags: Any) -> list[dict[str, Any]]:
    """List the items whose vectors are nearest to ITEM's."""
    return records(open_run(run, flags).similar(item, top, by=by))


@command(_GROUPS)
@_run
@_top
@click.option("--repel", is_flag=True, help="Show the pairs that most repel each other instead.")
def pairs(run: str, top: int, repel: bool, **flags: Any) -> list[dict[str, Any]]:
    """List the pairs of items that most attract each other."""
    return records(open_run(run, flags).pairs(top, repel=repel))


@command(_GROUPS)
@_run
@_basket
@_top
def complete(run: str, items: tuple[str, ...], top: int, **flags: Any) -> list[dict[str, Any]]:
    """Give the probability that each other item is in a basket with these."""
    fit = open_run(run, flags)
    return records(fit.complete(_parsed(fit, items), top))


@command(_GROUPS)
@_run
@_basket
@click.option("--target", metavar="ITEM", required=True, help="The item to explain.")
@click.option("--value", type=float, metavar="X", help="Condition on this value of the target, not on its presence.")
@click.option("--show-guide", is_flag=True, help="Add the guide's answer.")
def explain(
    run: str, items: tuple[str, ...], target: str, value: float | None, show_guide: bool, **flags: Any
) -> list[dict[str, Any]]:
    """Give the probability that the target depends on each of these items."""
    fit = open_run(run, flags)
    return records(fit.explain(_parsed(fit, items), target, value=value, guide=show_guide))


@command(_GROUPS)
@_run
@click.argument("out")
@_by
@click.option("--space", default="_", metavar="CHAR", show_default=True, help="Stands for a space in word2vec labels.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
def export(run: str, out: str, by: str, space: str, overwrite: bool, **flags: Any) -> dict[str, Any]:
    """Write a run as arrays (.npz), a table (.csv) or word2vec text (.txt), which holds the vectors of --by."""
    fit = open_run(run, flags)
    fit.export(out, by=by, space=space, overwrite=overwrite)
    return {"out": out, "items": len(fit.model.items)}


def records(answer: pd.DataFrame) -> list[dict[str, Any]]:
    """An answer's lines. Titles take the place of the labels, which move to ``id``."""
    titled = {"item": "id", "name": "item", "other": "other_id", "other_name": "other"}
    frame = answer.reset_index()
    if "name" in frame:
        frame = frame[[*answer.columns, *answer.index.names]].rename(columns=titled)
    return frame.to_dict("records")


def _parsed(fit: Fit, words: Iterable[str]) -> dict[str, float]:
    """A basket from words. One that is a known label or title is taken whole, even if it holds an equals sign."""
    from csefe_pyro.data.labels import texts

    basket: dict[str, float] = {}
    for word in words:
        label, value = word, 1.0
        if "=" in word and word not in texts(fit.model.items) and word not in fit.names.values():
            label, _, number = word.rpartition("=")
            value = click.FLOAT(number)
        basket[label] = basket.get(label, 0.0) + value
    if fit.model.context_values == "presence" and set(basket.values()) - {0, 1}:
        say("The values of context items play no part in this run. Train with --context-values log or raw to use them.")
    return basket
