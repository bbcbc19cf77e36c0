"""Draws the diagnostics' tables on matplotlib axes."""

from __future__ import annotations

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, MaxNLocator

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#8a929c"
_LONGEST_LABEL = 28
_MOST_POINTS = 4_000
_MOST_LISTED = 20


def training(ax: Axes, history: pd.DataFrame) -> Axes:
    """From ``Fit.history``."""
    frame(ax, "Training", "epoch", "log-likelihood for a unit of weight")
    if history.empty:
        return _say(ax, "This fit has no training history.")
    validation = history["validation"].dropna()
    # The objective may mix several questions, and so have another level than the validation rows.
    beside = ax.twinx() if len(validation) else ax
    lines = beside.plot(history["objective"], ".-", color=GREY, label="training objective")
    if len(validation):
        beside.set_ylabel("training objective", color=GREY)
        lines += ax.plot(validation, ".-", color=BLUE, label="validation")
        lines += ax.plot(validation.idxmax(), validation.max(), "o", color=ORANGE, label="epoch kept")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(handles=lines, frameon=False, loc="lower right")
    return ax


def explanation(ax: Axes, answer: pd.DataFrame, target: str) -> Axes:
    """From one basket's ``Fit.explain``."""
    shown = answer.head(_MOST_LISTED)
    cut = f" (the top {len(shown)} of {len(answer):,} items)" if len(shown) < len(answer) else ""
    frame(ax, textwrap.fill(f"What explains {plain(target)}", 34), f"probability of being selected{cut}", "")
    places = np.arange(len(shown))
    errors = 2 * shown["error"] if shown["error"].any() else None
    # Bars from zero would all look alike where the prior selects nearly everything.
    ax.hlines(places, shown["prior"], shown["probability"], color=BLUE, linewidth=4, alpha=0.35)
    ax.plot(shown["prior"], places, "|", color=ORANGE, markersize=11, markeredgewidth=2, label="prior")
    ax.errorbar(shown["probability"], places, xerr=errors, fmt="o", color=BLUE, linewidth=1, label="posterior")
    ax.set_yticks(places, [plain(label) for label in shown.get("name", shown.index)], parse_math=False, fontsize=9)
    for place, text in enumerate(["effect", *map("{:+.2f}".format, shown["effect"])] if "effect" in shown else [], -1):
        ax.text(1.02, max(place, -0.6), text, transform=ax.get_yaxis_transform(), va="center", fontsize=9)
    ax.set_ylim(len(shown) - 0.4 + max(0.6, len(shown) / 8), -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.legend(frameon=False, ncols=2, loc="lower right", borderaxespad=0)
    return ax


def sequence(ax: Axes, answer: pd.DataFrame, target: str) -> Axes:
    """From ``Fit.explain`` of one ordered row, at the target's last position."""
    shown = answer[answer["position"] == answer["position"].max()]
    alone = shown["background"].iloc[0]
    frame(ax, f"What {plain(target)} leaned on" + f" (it came by itself: {alone:.0%})" * bool(alone), "", "probability")
    ax.bar(shown["offset"], shown["probability"], 0.6, color=BLUE)
    if "prior" in shown:
        ax.plot(shown["offset"], shown["prior"], "_", color=ORANGE, markersize=18, markeredgewidth=2, label="prior")
        ax.legend(frameon=False)
    labels = [plain(label, 18) for label in [*shown.get("name", shown.index), target]]
    crowded = len(labels) * max(map(len, labels)) > 110
    ax.set_xticks([*shown["offset"], 0], labels, parse_math=False, rotation=60 * crowded)
    ax.get_xticklabels()[-1].set(fontweight="bold", color=ORANGE)
    ax.set(xlim=(min(0, shown["offset"].min()) - 0.6, max(0, shown["offset"].max()) + 0.6), ylim=(0, 1.02))
    return ax


def response(ax: Axes, table: pd.DataFrame, item: str) -> Axes:
    """From an item's ``probability`` by the values of a feature, perhaps with ``low`` and ``high``."""
    frame(ax, plain(item, 45), plain(table.index.name), "probability of presence")
    if table.index.inferred_type == "string":
        table = table.nlargest(_MOST_LISTED, "probability")
        ax.plot(places := np.arange(len(table)), table["probability"], "o", color=BLUE)
        ax.set_xticks(places, [plain(label) for label in table.index], parse_math=False, rotation=60, ha="right")
        if "low" in table:
            ax.vlines(places, table["low"], table["high"], color=BLUE, linewidth=4, alpha=0.35)
    else:
        ax.plot(table["probability"], color=BLUE)
        if "low" in table:
            ax.fill_between(table.index, table["low"], table["high"], color=BLUE, alpha=0.2, linewidth=0)
    if isinstance(table.index, pd.DatetimeIndex):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_ylim(bottom=0)
    return ax


def selection_size(ax: Axes, targets: pd.DataFrame) -> Axes:
    """From ``Comparison.targets``."""
    frame(ax, "Items selected, for each target", "mean size under the prior", "the posterior's, less the prior's")
    change = (targets["posterior_size"] - targets["prior_size"]).round(9)
    return _scatter(ax, targets["prior_size"], change, targets["value"] > 0)


def guide_vs_exact(ax: Axes, pairs: pd.DataFrame, has_guide: bool) -> Axes:
    """From ``Comparison.pairs``. The prior is taken from both, so that a dead guide is a flat line."""
    title = "Guide against exact posterior" if has_guide else "No guide: prior against exact posterior"
    frame(ax, title, "exact selection probability, less the prior's", "guide's, less the prior's")
    if pairs.empty:
        return _say(ax, "No context here is short enough to list its subsets.")
    pairs = pairs.sample(min(len(pairs), _MOST_POINTS), random_state=0)
    exact, guide = pairs["exact"] - pairs["prior"], pairs["guide"] - pairs["prior"]
    if max(exact.abs().max(), guide.abs().max()) < 1e-9:
        return _say(ax, "The posterior is the prior: there is nothing to infer.")
    ends = [exact.min(), exact.max()]
    ax.plot(ends, ends, "--", color="black", linewidth=0.8, label="a perfect guide")
    return _scatter(ax, exact, guide, pairs["present"])


def calibration(ax: Axes, table: pd.DataFrame) -> Axes:
    """From ``predictive.calibration``."""
    frame(ax, "Calibration", "predicted probability (and the number present)", "predicted over observed number")
    places = np.arange(len(table))
    ax.axhspan(0.9, 1.1, color=GREY, alpha=0.18, linewidth=0, label="within 10%")
    ax.axhline(1, color=GREY, linewidth=0.8)
    errors = 2 * table["error"].fillna(0)
    ax.errorbar(places, table["ratio"], errors, fmt="o", color=BLUE, capsize=3, label="with 2 standard errors")
    ax.set_xticks(places, [f"{band}\n({count:,})" for band, count in table["observed"].items()], fontsize=9)
    low, high = ax.get_ylim()
    ax.set(xlim=(-0.5, len(table) - 0.5), ylim=(max(0, min(low, 0.75)), max(high + 0.15 * (high - low), 1.25)))
    ax.legend(frameon=False, ncols=2, loc="upper center", borderaxespad=0)
    return ax


def rootogram(ax: Axes, table: pd.DataFrame) -> Axes:
    """From ``predictive.frequencies``. Each bar hangs from its prediction, so a good fit's bars end at zero."""
    frame(ax, "Rootogram", "non-zero value", "cells (square-root scale)")
    places, roots = np.arange(len(table)), table**0.5
    bottom = roots["predicted"] - roots["observed"]
    ax.use_sticky_edges = False
    ax.bar(places, roots["observed"], 0.8, bottom, color=BLUE, alpha=0.55, label="observed, hung from it")
    ax.plot(places, roots["predicted"], "o-", color=ORANGE, markersize=4, label="prediction")
    ax.axhline(0, color="black", linewidth=0.8)
    crowded = len(table) * max(map(len, table.index)) > 45
    ax.set_xticks(places, table.index, rotation=60 if crowded else 0, fontsize=9)
    ax.set_xlim(min(-0.7, len(table) / 2 - 2.5), max(len(table) - 0.3, len(table) / 2 + 1.5))
    ax.yaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda root, _: f"{root * abs(root):,.0f}"))
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.1 * (high - low))
    ax.legend(frameon=False, ncols=2, loc="upper right", borderaxespad=0)
    return ax


def _scatter(ax: Axes, x: pd.Series, y: pd.Series, present: pd.Series) -> Axes:
    ax.axhline(0, color=GREY, linewidth=0.6)
    for chosen, colour, label in [(present, BLUE, "target present"), (~present, ORANGE, "target absent")]:
        ax.scatter(x[chosen], y[chosen], s=10, color=colour, alpha=0.5, linewidths=0, label=label, rasterized=True)
    ax.legend(frameon=False, loc="best", markerscale=2)
    return ax


def frame(ax: Axes, title: str, x: str, y: str) -> None:
    """Gives the axes their title and labels, and leaves them open at the top and the right."""
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def _say(ax: Axes, sentence: str) -> Axes:
    ax.text(0.5, 0.5, sentence, transform=ax.transAxes, ha="center", color="#555555")
    ax.set(xticks=[], yticks=[])
    return ax


def plain(label: object, longest: int = _LONGEST_LABEL) -> str:
    """A label on one line, cut short if it is long. Control characters would make an SVG file unreadable."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= longest else text[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"
