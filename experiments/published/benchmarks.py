"""The benchmarks, what has been published on them, and the table that sets our figures beside that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from experiments import records
from experiments.published import protocols


class Benchmark(NamedTuple):
    """A method whose name ends in a star has a figure from other people's notes on its paper."""

    title: str
    protocol: Callable[[Path, str, protocols.Train], protocols.Figures]
    measure: str
    source: str
    """The GitHub repository that has the data and its split."""
    published: dict[str, float]
    """By method, with the best first."""


BENCHMARKS = {
    "dc": Benchmark(
        "DC", protocols.next_basket, "recall_at_10", "yule-BUAA/DNNTSP", {"GLOIE*": 0.4658, "PIETSP": 0.4615}
    ),
    "tms": Benchmark(
        "TMS", protocols.next_basket, "recall_at_10", "yule-BUAA/DNNTSP", {"PIETSP": 0.4982, "GLOIE*": 0.4860}
    ),
    "tafeng-dnntsp": Benchmark(
        "Ta-Feng", protocols.next_basket, "recall_at_10", "yule-BUAA/DNNTSP", {"PIETSP": 0.1866}
    ),
    "ml1m": Benchmark(
        "MovieLens-1M",
        protocols.top_items,
        "recall_at_20",
        "xue-pai/UltraGCN",
        {"SimpleX (reczoo/RecZoo)": 0.2802, "UltraGCN (reczoo/RecZoo)": 0.2787},
    ),
    "gowalla": Benchmark(
        "Gowalla",
        protocols.top_items,
        "recall_at_20",
        "xue-pai/UltraGCN",
        {"ChebyCF (chanwoo0806/ChebyCF)": 0.1941, "BSPM*": 0.1920, "EASE (reczoo/BARS)": 0.1765},
    ),
    "instacart": Benchmark(
        "Instacart",
        protocols.hidden_item,
        "cross_entropy",
        "yixinw-lab/EFA",
        {"factor model": 3.4758},
    ),
    "instacart-ordered": Benchmark(
        "Instacart, in order", protocols.hidden_position, "cross_entropy", "yixinw-lab/EFA", {"attention": 3.4200}
    ),
    "beauty": Benchmark(
        "Beauty", protocols.last_item, "recall_at_10", "RUCAIBox/FMLP-Rec", {"WEARec*": 0.1041, "BSARec": 0.1008}
    ),
    "norberg-trees": Benchmark("Norberg's trees", protocols.new_sites, "auc", "aminorberg/SDM-comparison", {}),
    "norberg-birds": Benchmark("Norberg's birds", protocols.new_sites, "auc", "aminorberg/SDM-comparison", {}),
}
_MEASURES = {
    "recall_at_10": "what comes next, recall@10",
    "recall_at_20": "recall@20",
    "cross_entropy": "cross-entropy (lower is better)",
    "auc": "new sites, mean AUC",
}


def table(results: Mapping[str, Any]) -> str:
    """Markdown, with the better of our mean over seeds and the best other figure in bold."""
    lines = []
    for name, benchmark in BENCHMARKS.items():
        if runs := results.get(name):
            ours, measure = mean(run[benchmark.measure] for run in runs), benchmark.measure
            others = benchmark.published or {"none found; our run of a regression": runs[0][f"regression_{measure}"]}
            best = next(iter(others.values()))
            we_lead = ours < best if measure == "cross_entropy" else ours > best
            theirs = "; ".join(
                f"{_shown(figure, figure == best and not we_lead)}, " + method.replace("*", r"\*")
                for method, figure in others.items()
            )
            data = f"[{benchmark.title}](https://github.com/{benchmark.source})"
            lines.append([data, _MEASURES[measure], _shown(ours, we_lead), theirs, len(runs)])
    return records.table(["Data and split", "Measure", "Default fit", "Published", "Seeds"], lines)


def _shown(figure: float, leads: bool) -> str:
    return f"**{figure:.3f}**" if leads else f"{figure:.3f}"
