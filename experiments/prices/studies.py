"""The studies. Each returns plain figures."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import csefe_pyro as cs
from csefe_pyro.data.dataset import with_facts
from experiments.prices import journey
from experiments.prices.shop import Shop

Figures = dict[str, Any]
_PRODUCTS, _JOURNEYS_COLUMNS = 200, ["price", "display", "mailer"]


def without_cells(data: cs.Dataset) -> cs.Dataset:
    """The same rows, with no facts of cells."""
    return with_facts(data, replace(data.facts, cell_features={}))


def errors(shop: Shop, fit: cs.Fit) -> Figures:
    """How far a fit's elasticities are from a shop's true ones. A pair that is not listed counts as zero."""
    truth = shop.elasticities()
    found = fit.effects("price", range(shop.items - 1)).reindex(truth.index, fill_value=0.0)
    item, other = (truth.index.get_level_values(level).to_numpy() for level in ("item", "other"))
    own, calls = item == other, (item < shop.pairs) & (other == item + shop.pairs)
    back, error = (other < shop.pairs) & (item == other + shop.pairs), found["effect"] - truth
    figures = {
        "own_error": error[own].abs().mean(),
        "caller_error": (error / truth)[calls].abs().mean(),
        "weakest_caller": truth[calls].max(),
        "weakest_caller_found": found["effect"][truth[calls].idxmax()],
        "other_callers_error": (error / truth)[calls].drop(truth[calls].idxmax()).abs().max(),
        "largest_backward": error[back].abs().max(),
        "largest_stranger": error[~(own | calls | back)].abs().max(),
    }
    if shop.seasonal:
        figures["seasonal_bias"] = error[own & shop.is_seasonal[item]].mean()
    if "low" in found:
        holds = truth.round(9).between(found["low"], found["high"])
        figures |= {"own_coverage": holds[own].mean(), "cross_coverage": holds[~own & (found["effect"] != 0)].mean()}
    return {name: float(figure) for name, figure in figures.items()}


def timed_fit(data: cs.Dataset, **options: Any) -> tuple[cs.Fit, float]:
    """A default fit, and its CPU seconds."""
    start = time.process_time()
    return cs.fit(data, progress=False, **options), time.process_time() - start


def gain(before: np.ndarray, after: np.ndarray, test: cs.Dataset) -> list[float]:
    """The gain in log-likelihood for a row from some (rows, items) probabilities to others, and its standard error."""
    held = test.matrix.toarray() > 0
    gains = np.log(np.where(held, after / before, (1 - after) / (1 - before))).sum(1)
    return [float(gains.mean()), float(gains.std(ddof=1) / len(gains) ** 0.5)]


def with_and_without(train: cs.Dataset, test: cs.Dataset) -> tuple[cs.Fit, Figures]:
    """A fit with the facts of cells; and what it gains for a test row over one without them, and at what cost."""
    cs.fit(without_cells(train.take(range(2000))), epochs=1, progress=False)  # The first fit loads compiled code.
    plain, plain_seconds = timed_fit(without_cells(train))
    fit, seconds = timed_fit(train)
    test = test.align(fit.model.items)[0]
    line = cs.compare({"without": plain, "with": fit}, test).loc["log_likelihood", "with"]
    # The log-likelihood is a mean over targets, and a row of one item has none for that item.
    targets = (len(test.items) * (test.lengths > 0).sum() - (test.lengths == 1).sum()) / len(test)
    shares = np.asarray((train.matrix > 0).mean(0))
    blind = plain.predict(test).to_numpy() if train.facts.time is not None else np.tile(shares, (len(test), 1))
    return fit, {
        "rows": len(train),
        "items": len(train.items),
        "given_the_rest": [float(line[name] * targets) for name in ("difference", "difference_error")],
        "nothing_shown": gain(blind, fit.predict(test).to_numpy(), test),
        "cpu_seconds": [plain_seconds, seconds],
        "epochs": [len(plain.history), len(fit.history)],
    }


def recovery() -> Figures:
    """Known elasticities, with weekly prices from the shelf: on few trips and on many, and then with prices that fall
    in a season of demand."""
    figures = {}
    for name, shop, column in [
        ("plain", Shop(), None),
        ("more_trips", Shop(rows=300_000), None),
        ("season_unknown", Shop(seasonal=15), None),
        ("season_known", Shop(seasonal=15), "date"),
    ]:
        sales, shelf = shop.tables()
        data = cs.Dataset.from_frame(sales, value="none", time=column, cell_table=shelf)
        figures[name] = errors(shop, timed_fit(data, uncertainty=name == "plain")[0])
    return figures


def leak() -> Figures:
    """Prices from the sales lines, which have no effect. Any gain would be a leak."""
    sales = Shop(rows=15_000, mean_elasticity=0, spread=0).tables()[0]
    data = cs.Dataset.from_frame(sales, value="none", time="date", cell_feature="paid")
    train, _, test = data.split(valid=0, test=0.3)
    return with_and_without(train, test)[1]


def shopper(folder: Path) -> Figures:
    """SHOPPER's own simulation. Its items 300 and 301 are complements, and so are 400 and 401."""

    def file(name: str) -> Path:
        for found in sorted(folder.glob(f"*{name}.tsv*")):
            return found
        raise cs.InputError(f"{folder} has no {name}.tsv. It is in dat/illustrative_sim of franrruiz/shopper-src.")

    options: Any = {"row": [1, 3], "item": 2, "value": 4, "cell_columns": ["item", 3, "price"]}
    # Its validation file holds single purchases that were taken out of the training trips, and not trips.
    train, test = (cs.read(file(name), cell_table=file("item_sess_price"), **options) for name in ("train", "test"))
    fit, figures = with_and_without(train, test)
    effects = fit.effects("price")["effect"]
    item, other = (effects.index.get_level_values(level).to_numpy(int) for level in ("item", "other"))
    in_pairs = (item != other) & (np.minimum(item, other) >= 300)
    kinds = {"own": item == other, "complement": in_pairs & (item // 100 == other // 100)}
    kinds |= {"other_pair": in_pairs & ~kinds["complement"], "stranger": (item != other) & ~in_pairs}
    return figures | {name: [float(effects[kind].min()), float(effects[kind].max())] for name, kind in kinds.items()}


def complete_journey() -> Figures:
    """The last weeks of Complete Journey, beside a regression for each item."""
    train, _, test = journey.load(_PRODUCTS).split(valid=0, test=0.15, by="time")
    fit, figures = with_and_without(train, test)
    test = test.align(train.items)[0]
    shares, on_price, on_all = (journey.regression(train, test, each) for each in ([], ["price"], _JOURNEYS_COLUMNS))
    return figures | {
        "regression_on_price": gain(shares, on_price, test),
        "regression_on_all": gain(shares, on_all, test),
        "over_regression_on_all": gain(on_all, fit.predict(test).to_numpy(), test),
        "over_shares": gain(shares, fit.predict(test).to_numpy(), test),
        "median_effects": {name: float(fit.effects(name, top=1)["effect"].median()) for name in _JOURNEYS_COLUMNS},
    }
