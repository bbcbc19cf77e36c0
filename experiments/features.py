"""``python -m experiments.features STUDY [PATH]`` measures what the features of rows and items gain."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from csefe_pyro.analysis.scoring.peers import Ease
from csefe_pyro.analysis.scoring.ranking import TOP, PoolScorer, hidden_ranks, model_scorer
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.support import Support
from csefe_pyro.data.tokens import tokens_of
from csefe_pyro.reading.titles import read_names
from experiments import records
from experiments.recipes import birds as neon
from experiments.recipes.files import find

Figures = dict[str, Any]
_PARTS = ("train", "valid", "test")


def seasons(folder: Path, on: str) -> Figures:
    """Recall@10 on later invoices, with and without customer and time, and of EASE plus the customer's frequencies."""
    paths = [folder / f"seasons-{part}.csv.gz" for part in _PARTS]
    train, valid, test = (cs.read(path, owner="customer", time="time") for path in paths)
    valid, test = valid.align(train.items)[0].after(train), test.align(train.items)[0].after(train, valid)
    scored = Rows.of(test if on == "test" else valid)
    fits = {
        "with_features": _timed(train, valid),
        "without": _timed(cs.read(paths[0]), cs.read(paths[1])),
    }
    ranks = {name: hidden_ranks(_scorer(fit), scored) for name, (fit, _) in fits.items()}

    ease, some = Ease(Support.count(train.matrix)), Rows.of(valid.take(np.arange(0, len(valid), 2)))

    def peer(penalty: float, weight: float, power: float) -> PoolScorer:
        def score(pools: Batch) -> Tensor:
            past = pools.recalled((np.inf,))
            assert past is not None
            counts = torch.zeros(len(past.totals), len(train.items))
            counts[past.owner, past.item] = past.counts[:, 0]
            shares = (counts / (past.totals + 1))[past.history]
            return _summed(pools, ease.weights(penalty)) + weight * pools.width**power * shares

        return score

    grid = list(product([30, 100, 300], [0.06, 0.12, 0.25, 0.5], [0.0, 0.5]))
    chosen = max(grid, key=lambda options: (hidden_ranks(peer(*options), some).rank <= TOP).sum())
    ranks["ease_plus_frequencies"] = hidden_ranks(peer(*chosen), scored)
    hits = {name: each.by_row(each.rank <= TOP) for name, each in ranks.items()}
    hidden = ranks["without"].by_row(ranks["without"].rank > 0)
    return {
        "recall_at_10": _paired(hits, hidden),
        "ease_chosen": dict(zip(["penalty", "weight", "power_of_size"], chosen, strict=True)),
        "cpu_seconds": {name: seconds for name, (_, seconds) in fits.items()},
    }


def next_orders(folder: Path, on: str) -> Figures:
    """Each later invoice is predicted with nothing shown, by a default fit to all those before them."""
    parts = [cs.read(folder / f"seasons-{part}.csv.gz", owner="customer", time="time") for part in _PARTS]
    start, before = time.process_time(), _PARTS.index(on)
    fit = cs.fit(cs.Dataset.concat(parts[:before]), progress=False)
    seconds, figures = time.process_time() - start, fit.evaluate(parts[before], next=True, draws=8)
    return figures.filter(like="next_").to_dict() | {"cpu_seconds": seconds}


def unseen(folder: Path, on: str) -> Figures:
    """A tenth of the gifts are withheld from training and known by their names. Each of their non-zeros is ranked
    given the row's other, known items: among all items, and among the withheld."""
    train, valid, test = (cs.read(folder / f"gifts-{part}.csv.gz", presence=True) for part in _PARTS)
    items, names = train.items, pd.Series(read_names(folder / "gifts-names.csv"), name="name")
    withheld = np.zeros(len(items), bool)
    withheld[np.random.default_rng(0).choice(len(items), len(items) // 10, replace=False)] = True
    known = items[~withheld]
    table = names.rename_axis("item").reset_index()
    fit, seconds = _timed(
        train.align(known)[0].describe(item_table=table),
        valid.align(known)[0].describe(unobserved=_all_of(valid, items[withheld])),
    )
    items, count = fit.model.items, len(known)

    words = torch.from_numpy(tokens_of(names.to_frame(), items)[1].toarray() > 0).float()
    words = normalize(words * (len(items) / words.sum(0)).log())
    likeness, ease = words[count:] @ words[:count].T, Ease(Support.count(train.align(known)[0].matrix))

    def peer(penalty: float, neighbours: int) -> PoolScorer:
        weights = ease.weights(penalty)
        weights = torch.cat([weights, weights[:, likeness.topk(neighbours).indices].mean(-1)], 1)
        return lambda pools: _summed(pools, weights)

    def ranked(score: PoolScorer, data: cs.Dataset) -> dict[str, np.ndarray]:
        """By row: the withheld non-zeros, and how many are in each top ten."""
        matrix = data.align(items)[0].matrix
        shown = sparse.csr_array(matrix[:, :count])
        rows, hidden = (
            Rows(sparse.csr_array((shown.data, shown.indices, shown.indptr), matrix.shape)),
            matrix[:, count:],
        )
        asked = np.flatnonzero((rows.lengths > 0) & (hidden.sum(1) > 0))
        scores = score(rows.lines(asked)).masked_fill(torch.from_numpy(rows.matrix[asked].toarray() > 0), -torch.inf)
        there = torch.from_numpy(hidden[asked].toarray() > 0)
        found = {"hidden": there.sum(1).numpy()}
        for name, among in [("among_all", scores), ("among_withheld", scores[:, count:])]:
            found[name] = (there & (scores[:, count:] > among.topk(TOP + 1).values[:, -1:])).sum(1).numpy()
        return found

    scored, figures = test if on == "test" else valid, {}
    ours, grid = ranked(_scorer(fit), scored), list(product([30, 100, 300, 1000], [1, 2, 3, 5, 10, 20]))
    tried = {options: ranked(peer(*options), valid) for options in grid}
    for measure in ("among_all", "among_withheld"):
        chosen = max(grid, key=lambda options: tried[options][measure].sum())
        hits = {"with_features": ours[measure], "nearest_names": ranked(peer(*chosen), scored)[measure]}
        figures[f"recall_at_10_{measure}"] = _paired(hits, ours["hidden"])
        figures[f"ease_chosen_{measure}"] = dict(zip(["penalty", "neighbours"], chosen, strict=True))
    return figures | {"cpu_seconds": seconds}


def birds(path: Path, on: str) -> Figures:
    """The log-likelihood of NEON's surveys at held-out plots, with and without their site and date."""
    plain = neon.load(path)
    described = plain.describe(row_table=_surveys(path), feature="site", time="date")
    parts = {"without": plain, "with_features": described}
    splits = {name: data.split(0.1, 0.2, by="plot") for name, data in parts.items()}
    fits = {name: _timed(train, valid)[0] for name, (train, valid, _) in splits.items()}
    table = cs.compare(fits, splits["with_features"][_PARTS.index(on)], ranking=True, zero_weight=1.0)
    return {measure: table.loc[measure].to_dict("index") for measure in ("log_likelihood", "recall_at_10")}


def simulated(rows: int = 10_000, epochs: int | None = None) -> Figures:
    """Twenty independent items. Two of them are common in December alone, and every rate grows with exposure."""
    rng, power = np.random.default_rng(0), 0.7
    day = pd.Timestamp("2018-01-01") + pd.to_timedelta(rng.integers(3 * 365, size=rows), "D")
    minutes, rates = rng.lognormal(0, 0.6, rows), np.full((rows, 20), 0.25)
    rates[:, :2] = np.where(day.month == 12, 1.2, 0.03)[:, None]
    held = rng.poisson(rates * minutes[:, None] ** power) > 0
    data = cs.Dataset.from_sparse(held, items=["tinsel", "sprouts", *(f"item {n}" for n in range(18))])
    about = pd.DataFrame({"row": range(rows), "day": day, "minutes": minutes})
    blind, timed = (
        cs.fit(data.describe(row_table=about, exposure="minutes", time=column), epochs=epochs, progress=False)
        for column in (None, "day")
    )
    others, december = ["item 0", "item 1", "item 2"], {"day": "2020-12-15"}

    def lift(fit: cs.Fit, given: dict[str, str]) -> float:
        """How many times likelier sprouts are with tinsel in the row than with another item in its place."""
        beside, apart = (
            fit.complete([*others, one], open=False, among="sprouts", given=given) for one in ("tinsel", "item 3")
        )
        return float(beside["probability"].iloc[0] / apart["probability"].iloc[0])

    why = timed.explain([*others, "tinsel"], "sprouts", given=december)["probability"]
    return {
        "lift_without_time": lift(blind, {}),
        "lift_with_time": max(lift(timed, december), lift(timed, {"day": "2020-06-15"})),
        "explained_by": why.index[0],
        "its_probability": float(why.iloc[0]),
        "planted_power": power,
        "power": timed.model.get_parameter("terms.1.power").item(),
    }


def _surveys(path: Path) -> pd.DataFrame:
    """The site and the first date of each plot's surveys."""
    import pyreadr

    seen = pyreadr.read_r(str(find(path, "data_bird.rda", neon.SOURCE)))["data_bird"]
    return seen.groupby(["plotID", "unique_sample_id"]).agg(
        site=("siteID", "first"), date=("observation_datetime", "min")
    )


def _timed(train: cs.Dataset, valid: cs.Dataset) -> tuple[cs.Fit, float]:
    start = time.process_time()
    return cs.fit(train, valid=valid, progress=False), time.process_time() - start


def _scorer(fit: cs.Fit) -> PoolScorer:
    return torch.no_grad()(model_scorer(fit.record.ensemble()))


def _summed(pools: Batch, weights: Tensor) -> Tensor:
    return embedding_bag(
        pools.pool_items * (pools.pool_values > 0), weights, mode="sum", per_sample_weights=pools.pool_values.sign()
    )


def _all_of(data: cs.Dataset, items: pd.Index) -> pd.DataFrame:
    return pd.MultiIndex.from_product([data.rows, items], names=["row", "item"]).to_frame(index=False)


def _paired(hits: dict[str, np.ndarray], hidden: np.ndarray) -> Figures:
    """Each method's recall, and how far the model with features leads it, with errors over rows."""
    names = "value", "standard_error", "lead", "lead_error"
    return {
        method: dict(
            zip(names, ratio_over_rows(own, hidden) + ratio_over_rows(hits["with_features"] - own, hidden), strict=True)
        )
        for method, own in hits.items()
    }


def tables(results: Figures) -> dict[str, str]:
    """For the docs."""

    def line(title: str, methods: Figures, other: str, called: str) -> list[str]:
        ours, theirs = methods["with_features"], methods[other]
        return [title, f"{ours['value']:.3f}", f"{theirs['value']:.3f}, {called}", f"± {theirs['lead_error']:.3f}"]

    seasons, unseen, coming = results["seasons"]["recall_at_10"], results["unseen"], results["next"]
    birds = results["birds"]["recall_at_10"]
    birds = birds | {"without": birds["without"] | {"lead_error": birds["with_features"]["difference_error"]}}
    gains = [
        line("Later invoices, with customer and time", seasons, "without", "without them"),
        line("The same", seasons, "ease_plus_frequencies", "EASE plus the customer's frequencies"),
        line("Unseen gifts, by their names", unseen["recall_at_10_among_all"], "nearest_names", "EASE of like names"),
        line("Birds at new plots, with site and date", birds, "without", "without them"),
    ]
    peers = {"frequency": "Own frequency", "decayed": "Decayed frequency", "ease": "EASE plus own frequency"}
    next_lines = [
        [title, f"{coming[f'{peer}_next_recall_at_10']:.3f}", f"± {coming[f'{peer}_next_difference_error']:.3f}"]
        for peer, title in peers.items()
    ]
    return {
        "features": records.table(["Recall@10", "Default fit", "Compared with", "Paired error"], gains),
        "next orders": records.table(
            ["Next orders", "Recall@10", "Paired error"],
            [["Default fit", f"{coming['next_recall_at_10']:.3f}", ""], *next_lines],
        ),
    }


_ON_DATA: dict[str, Callable[[Path, str], Figures]] = {
    "seasons": seasons,
    "next": next_orders,
    "unseen": unseen,
    "birds": birds,
}


@click.command()
@click.argument("study", type=click.Choice([*_ON_DATA, "simulated"]))
@click.argument("path", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--on", type=click.Choice(["valid", "test"]), default="test", help="Only test figures are stored.")
def main(study: str, path: Path | None, on: str) -> None:
    """Runs a STUDY on the splits in the folder PATH, or for the birds on data_bird.rda."""
    if study in _ON_DATA and path is None:
        raise click.UsageError(f"The {study} study needs the PATH of its data.")
    warnings.simplefilter("ignore", UserWarning)
    figures = _ON_DATA[study](path, on) if path and study in _ON_DATA else simulated()
    if on == "test":
        stored = records.update(records.RESULTS / "features.json", {"versions": records.versions(), study: figures})
        records.publish(tables(stored))
    click.echo(pd.json_normalize(figures).iloc[0].to_string())


if __name__ == "__main__":
    main()
