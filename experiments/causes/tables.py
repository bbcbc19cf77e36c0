"""The docs' tables and picture, from the stored results of the default model and of its peers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from csefe_pyro.reporting import charts
from experiments.records import table

TITLES = {"gifts": "Gifts", "movies": "Movies", "baskets": "Baskets", "birds": "Birds"}
_PEERS = {"ease": "EASE", "autoencoder": "Denoising autoencoder", "attention": "Attention"}
_SHOWN = (1, 3, 8)


def render(results: dict[str, Any], peers: dict[str, Any]) -> dict[str, str]:
    """Markdown tables by name."""
    sets = [name for name in TITLES if name in results and name in peers]

    def line(title: str, cell: Callable[[dict[str, Any]], str]) -> list[str]:
        return [title, *(cell(results[name]) for name in sets)]

    def of(title: str, *lines: list[str]) -> str:
        return table([title, *(TITLES[name] for name in sets)], lines)

    others = [[title, *(f"{peers[name][key]['recall_at_10']:.3f}" for name in sets)] for key, title in _PEERS.items()]
    open_lines = []
    for shown in _SHOWN:
        for prefix, title in [("", "default fit"), ("counting_", "counting"), ("ease_", "EASE")]:
            key = f"{prefix}open_recall_at_10_given_{shown}"
            open_lines.append([f"{shown} shown: {title}", *(f"{results[name]['open'][key]:.3f}" for name in sets)])
    tables = {
        "recall": of(
            "Recall@10",
            line("Default fit", lambda found: _with_error(found["recall"])),
            line("Its paired gain over EASE", lambda found: _with_error(found["against_ease"], "+")),
            *others,
        ),
        "presence": of(
            "Log-likelihood of presence, for each non-zero",
            line("Default fit", lambda found: f"{found['presence'][0]:.3f}"),
            line("No callers", lambda found: f"{found['presence_without_callers'][0]:.3f}"),
            line("Paired gain", lambda found: _with_error(found["presence_gain"], "+")),
        ),
        "sharpness": of(
            "Contexts of 8 or more items",
            line(
                "Probability of the first-ranked item", lambda found: f"{found['sharpness']['first_probability']:.2f}"
            ),
            line("Nats lost without it", lambda found: f"{found['sharpness']['first']:.3f}"),
            line("Nats lost without a random item", lambda found: f"{found['sharpness']['random']:.3f}"),
        ),
        "open": of(
            "Share of the first ten that is right",
            *open_lines,
            line(
                "Largest calibration error in a tenth", lambda found: f"{found['open']['open_calibration_error']:.3f}"
            ),
        ),
    }
    counted = [(name, results[name]) for name in sets if "amount_gain" in results[name]]
    tables["amounts"] = table(
        ["Counts of the non-zeros", "Log-likelihood", "Gain from selection", "The prior's gap", "The guide's gap"],
        [
            [
                TITLES[name],
                f"{found['amounts'][0]:.3f}",
                _with_error(found["amount_gain"], "+"),
                f"{found['guide']['prior_gap']:.3f}",
                f"{found['guide']['gap']:.3f}",
            ]
            for name, found in counted
        ],
    )
    for found in (results[name]["genres"] for name in sets if "genres" in results[name]):
        titles = {"profile": "The profile", "rho": "`rho` alone", "pooled": "The pooled preset: `rho`"}
        lines = [[title, *(f"{figure:.3f}" for figure in found[key])] for key, title in titles.items()]
        tables["causes genres"] = table(["Vectors", "Spearman", "Top 5"], lines)
    return tables


def picture(answers: dict[str, Any], path: Path) -> None:
    """Draws an example basket, with a panel for each target."""
    figure = Figure((12, 3), layout="constrained")
    for ax, (target, answer) in zip(figure.subplots(1, len(answers), sharex=True), answers.items(), strict=True):
        charts.explanation(ax, pd.DataFrame(answer), target)
    figure.savefig(path, dpi=100)


def _with_error(figure: list[float], sign: str = "") -> str:
    return f"{figure[0]:{sign}.3f} ± {figure[1]:.3f}"
