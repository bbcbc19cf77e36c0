"""The commands that ask a saved run a question."""

from __future__ import annotations

from typing import Any

import click

from csefe_pyro.cli.asking import (
    GIVEN,
    LEVEL,
    OPEN,
    about_items,
    about_new_rows,
    about_rows,
    about_them,
    features,
    keywords,
    min_support,
    order,
    question,
    result,
)
from csefe_pyro.cli.asking import records as records
from csefe_pyro.cli.command import command
from csefe_pyro.cli.opening import NAMES, NAMES_ENCODING
from csefe_pyro.cli.runs import LOADING, open_run

_run = click.argument("run", metavar="DIR")
_basket = click.argument("items", metavar="[ITEM[=VALUE]...]", nargs=-1)
_items = click.argument("items", metavar="[ITEM...]", nargs=-1)
_item = click.argument("item", required=False)
_top = click.option("--top", type=int, default=10, metavar="N", show_default=True, help="How many to show.")
_ABSENT = click.Option(["--absent"], metavar="ITEM", multiple=True, help="An item that the open row lacks. Repeatable.")
_BOUND = click.Option(["--bound"], type=click.Choice(["low", "high"]), help="Fill --out with an end of the intervals.")
_by = click.option(
    "--by", type=click.Choice(["profile", "rho", "alpha"]), help="Which vectors.  [default: profile if any, else rho]"
)


@command(about_rows(OPEN, _ABSENT, order("probability", "lift", "low"), LEVEL))
@_run
@_basket
@_top
def complete(run: str, items: tuple[str, ...], top: int, **flags: Any) -> Any:
    """Give the probability that each other item is in a basket with these."""
    fit = open_run(run, flags)
    return result(fit.complete(**question(fit, items, flags), top=top, **keywords(flags)), flags)


@command(about_new_rows(order("probability", "low"), LEVEL, _BOUND))
@_run
@click.argument("table", required=False)
@click.option("--top", type=int, metavar="N", help="Each row's likeliest items.  [default: 10, or all with --out]")
def predict(run: str, table: str | None, top: int | None, **flags: Any) -> Any:
    """Give the probability of each item in the new rows of TABLE, or in the next row of each owner in --earlier."""
    fit = open_run(run, flags)
    if top is None and flags["out"] is None:
        top = 10
    return result(fit.predict(table, top, **about_them(fit, flags), **keywords(flags)), flags)


@command({title: flags for title, flags in about_new_rows().items() if title not in ("Ranking", "Writing")})
@_run
@click.argument("table", required=False)
@click.option("--out", metavar="FILE", required=True, help="The .csv or .parquet file to write the rows to.")
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists.")
@click.option("-n", "--n", type=int, metavar="N", help="How many rows to draw, without a TABLE.  [default: 1000]")
@click.option("--sweeps", type=int, metavar="N", help="How often each item is drawn in each row.  [default: 30]")
@click.option("--seed", type=int, default=0, metavar="N", show_default=True, help="For the draws.")
def simulate(run: str, table: str | None, n: int | None, out: str, **flags: Any) -> dict[str, Any]:
    """Draw whole rows: so many, or one with the facts of each new row of TABLE."""
    if table is not None and n is not None:
        raise click.UsageError("Give either a TABLE or --n.")
    fit = open_run(run, flags)
    options = {name: flags[name] for name in ("seed", "overwrite", "sweeps") if flags[name] is not None}
    rows = fit.simulate(table or (1000 if n is None else n), out=out, **about_them(fit, flags), **options)
    return {"out": out, "rows": len(rows), "nonzeros": int(rows.matrix.nnz)}


@command(about_rows(OPEN, order("probability", "effect", "low"), LEVEL, taken=["value"]))
@_run
@_basket
@click.option("--target", metavar="ITEM", help="The item to explain.  [default: each item of the row in turn]")
@click.option("--value", type=float, metavar="X", help="Condition on this value of the target, not on its presence.")
@click.option("--show-guide", is_flag=True, help="Add the guide's answer.")
@click.option("--top", type=int, metavar="N", help="How many items to show for each target.  [default: all]")
def explain(
    run: str, items: tuple[str, ...], target: str | None, value: float | None, show_guide: bool, **flags: Any
) -> Any:
    """Give the probability that the target depends on each of these items, and the effect of each."""
    fit = open_run(run, flags)
    asked = question(fit, items, flags) | keywords(flags)
    return result(fit.explain(target=target, value=value, guide=show_guide, top=flags["top"], **asked), flags)


@command(about_rows(LEVEL))
@_run
@_basket
@click.option("--top", type=int, default=3, metavar="N", show_default=True, help="How many of each kind to show.")
def oddities(run: str, items: tuple[str, ...], top: int, **flags: Any) -> Any:
    """List a row's least expected items, and the likeliest ones that it lacks."""
    fit = open_run(run, flags)
    return result(fit.oddities(**question(fit, items, flags), top=top, **keywords(flags)), flags)


@command(about_items(order("probability", "lift", "low"), min_support("both items"), LEVEL))
@_run
@_items
@_top
def together(run: str, items: tuple[str, ...], top: int, **flags: Any) -> Any:
    """List what ends up in the rows that hold each ITEM, or each of all items."""
    return result(open_run(run, flags).together(list(items) or None, top, **keywords(flags)), flags)


@command({"The row": [GIVEN], **about_items(LEVEL)})
@_run
@click.argument("column")
@_items
@click.option("--top", type=int, metavar="N", help="How many lines to show for each item.  [default: all]")
def effects(run: str, column: str, items: tuple[str, ...], top: int | None, **flags: Any) -> Any:
    """Give what a change to each ITEM's COLUMN, such as its price, does to that item and to others.

    For a feature of rows, give what it does to each item.
    """
    fit = open_run(run, flags)
    return result(fit.effects(column, list(items) or None, top, given=features(flags), **keywords(flags)), flags)


@command(about_items())
@_run
@_items
@_top
def substitutes(run: str, items: tuple[str, ...], top: int, **flags: Any) -> Any:
    """Rank the items that might take ITEM's place, with the evidence. With no ITEM, do so for all."""
    return result(open_run(run, flags).substitutes(list(items) or None, top, **keywords(flags)), flags)


@command(about_items(order("similarity", "low"), min_support("the neighbour"), LEVEL))
@_run
@_item
@_top
@_by
def similar(run: str, item: str | None, top: int, by: str | None, **flags: Any) -> Any:
    """List the items whose vectors are nearest to ITEM's. With no ITEM, do so for all."""
    return result(open_run(run, flags).similar(item, top, by=by, **keywords(flags)), flags)


@command(about_items(order("score", "low"), min_support("both items"), LEVEL))
@_run
@_item
@_top
def callers(run: str, item: str | None, top: int, **flags: Any) -> Any:
    """List the items that most strongly call ITEM up. With no ITEM, do so for all."""
    return result(open_run(run, flags).callers(item, top, **keywords(flags)), flags)


@command(about_items(order("score", "low"), min_support("both items"), LEVEL))
@_run
@click.option("--top", type=int, metavar="N", help="How many to show.  [default: 10, or with --real all]")
@click.option("--repel", is_flag=True, help="Show the pairs that most repel each other instead.")
@click.option("--real", is_flag=True, help="Show the pairs of either sign that are beyond doubt.")
@click.option("--fdr", type=float, metavar="X", help="The share of those that may be false.  [default: 0.05]")
def pairs(run: str, top: int | None, repel: bool, real: bool, fdr: float | None, **flags: Any) -> Any:
    """List the pairs of items that most attract each other."""
    from csefe_pyro.api import questions, relations

    asked = keywords(flags)
    if not real and fdr is None:
        return result(open_run(run, flags).pairs(10 if top is None else top, repel=repel, **asked), flags)
    if {"order", "min_support"} & set(asked):
        raise click.UsageError("Real pairs are tested and ranked in one way, so leave out --order and --min-support.")
    record = open_run(run, flags).record
    ranking = questions.Ranking(record, top, asked.get("among"), asked.get("exclude"), level=asked.get("level", 0.9))
    answer = relations.real_pairs(record, ranking, 0.05 if fdr is None else fdr, [-1] if repel else [-1, 1])
    return result(answer.deliver(flags["out"], bool(flags["overwrite"])), flags)


@command({"Titles": [NAMES, NAMES_ENCODING], "Loading": LOADING})
@_run
@click.argument("out")
@_by
@click.option("--space", default="_", metavar="CHAR", show_default=True, help="Stands for a space in word2vec labels.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
def export(run: str, out: str, by: str | None, space: str, overwrite: bool, **flags: Any) -> dict[str, Any]:
    """Write a run as arrays (.npz), a table (.csv) or word2vec text (.txt), which holds the vectors of --by."""
    fit = open_run(run, flags)
    fit.export(out, by=by, space=space, overwrite=overwrite)
    return {"out": out, "items": len(fit.model.items)}
