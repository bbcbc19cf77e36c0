"""The stored results of the studies of prices, as the tables of ``docs/checks.md``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from experiments.records import table

_SHOPS = {
    "plain": "No season",
    "more_trips": "Ten times the trips",
    "season_unknown": "Season, without `time=`",
    "season_known": "Season, with `time=`",
}
_ERRORS = {
    "own_error": ("Own elasticities: mean error", "{:.2f}"),
    "seasonal_bias": ("Own elasticities of the seasonal items: bias", "{:+.2f}"),
    "own_coverage": ("Own elasticities: 90% intervals that hold the truth", "{:.0%}"),
    "cross_coverage": ("Effects on other items that are listed: the same", "{:.0%}"),
    "caller_error": ("A caller's effect on the item that it brings: mean error", "{:.0%}"),
    "weakest_caller": ("The weakest caller's effect: true", "{:+.2f}"),
    "weakest_caller_found": ("The weakest caller's effect: found", "{:+.2f}"),
    "other_callers_error": ("The other callers' effects: largest error", "{:.0%}"),
    "largest_backward": ("That item's effect on its caller, which is truly 0: largest", "{:.2f}"),
    "largest_stranger": ("Effects between strangers: largest", "{:.2f}"),
}
_DATA = {"leak": "Simulated sales lines, with no true effect", "shopper": "SHOPPER", "journey": "Complete Journey"}
_PAIRS = {"own": "itself", "complement": "its complement", "other_pair": "the rival pair", "stranger": "any other item"}
_PEERS = {
    "regression_on_price": "A logistic regression for each item on its own log price",
    "regression_on_all": "The same, with its display and its place in the mailer",
    "over_shares": "This model, with all three and the date",
    "over_regression_on_all": "This model less the second regression",
}


def render(results: Mapping[str, Any]) -> dict[str, str]:
    """The tables of the studies that have results, by the names of their places."""
    tables = {}
    if shops := results.get("recovery"):
        lines = [
            [title, *(form.format(shops[shop][name]) if name in shops[shop] else "" for shop in _SHOPS)]
            for name, (title, form) in _ERRORS.items()
        ]
        tables["price recovery"] = table(["", *_SHOPS.values()], lines)
    lines = [
        [title, _with_error(run["given_the_rest"]), _with_error(run["nothing_shown"]), _cost(*run["cpu_seconds"])]
        for name, title in _DATA.items()
        if (run := results.get(name))
    ]
    tables["price gains"] = table(["Data", "Given the rest of the row", "With nothing shown", "CPU seconds"], lines)
    if run := results.get("shopper"):
        lines = [[title, *(f"{end:+.2f}" for end in run[name])] for name, title in _PAIRS.items()]
        tables["price shopper"] = table(["The elasticity of an item's price on", "Lowest", "Highest"], lines)
    if run := results.get("journey"):
        lines = [[title, _with_error(run[name])] for name, title in _PEERS.items()]
        tables["price peers"] = table(["Method", "Gain for a trip"], lines)
    return tables


def _with_error(figure: Sequence[float]) -> str:
    return f"{figure[0]:+.3f} ± {figure[1]:.3f}"


def _cost(without: float, with_cells: float) -> str:
    return f"{without:.0f} to {with_cells:.0f} ({with_cells / without:.2f} times)"
