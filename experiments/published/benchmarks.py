"""The benchmarks, what has been published on them, and the table that sets our figures beside that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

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
        {"SimpleX": 0.2802, "UltraGCN": 0.2787},
    ),
    "gowalla": Benchmark(
        "Gowalla",
        protocols.top_items,
        "recall_at_20",
        "xue-pai/UltraGCN",
        {"ChebyCF": 0.1941, "BSPM*": 0.1920, "SimpleX": 0.1872},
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
    "recall_at_10": "recall@10 of what comes next",
    "recall_at_20": "recall@20",
    "cross_entropy": "cross-entropy (lower is better)",
}


def tables(results: Mapping[str, Any]) -> dict[str, str]:
    """Markdown. Our figure is the mean over the seeds, and a lead of more than its error is in bold."""
    published, sites = [], []
    for name, benchmark in BENCHMARKS.items():
        if name not in results:
            continue
        runs, data = pd.DataFrame(results[name]), f"[{benchmark.title}](https://github.com/{benchmark.source})"
        ours = runs[benchmark.measure]
        if not benchmark.published:
            sites.append([data, f"{ours.mean():.3f}", f"{runs['regression_auc'].mean():.3f}", len(runs)])
            continue
        error = (runs["standard_error"].mean() ** 2 + (ours.sem() if len(runs) > 1 else 0) ** 2) ** 0.5
        best = next(iter(benchmark.published.values()))
        lead = (ours.mean() - best) * (-1 if benchmark.measure == "cross_entropy" else 1)
        theirs = "; ".join(
            f"{_shown(figure, figure == best and -lead > error)}, " + method.replace("*", r"\*")
            for method, figure in benchmark.published.items()
        )
        shown = f"{_shown(ours.mean(), lead > error)} ± {error:.3f}"
        published.append([data, _MEASURES[benchmark.measure], shown, theirs, len(runs)])
    return {
        "published": records.table(["Data and split", "Measure", "Default fit", "Published", "Seeds"], published),
        "new sites": records.table(["Mean AUC at new sites", "Default fit", "Our regression", "Seeds"], sites),
    }


def _shown(figure: float, leads: bool) -> str:
    return f"**{figure:.3f}**" if leads else f"{figure:.3f}"
