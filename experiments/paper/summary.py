"""Boils the splits' per-row sums down to the figures that are kept."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.scoring.evaluation import ratio_over_rows
from experiments.paper.cells import Cell
from experiments.paper.studies import Study

_MEASURES = {"log_likelihood": ("total", "weight"), "recall": ("hits", "hidden"), "mrr": ("reciprocal", "hidden")}


def summarise(splits: list[Study]) -> dict[str, dict[str, Any]]:
    """For each cell, each measure as [mean, its error, difference from the cell's baseline, its error]."""
    summary = {}
    for name, (first, baseline) in splits[0].items():
        cells, baselines = ([study[key][0] for study in splits] for key in (name, baseline))
        figures: dict[str, Any] = {"baseline": baseline}
        for measure, columns in _MEASURES.items():
            if columns[0] in first["rows"]:
                own, other = _stacked(cells, *columns), _stacked(baselines, *columns)
                both = (
                    *ratio_over_rows(own["total"], own["weight"]),
                    *ratio_over_rows(own["total"] - other["total"], own["weight"]),
                )
                figures[measure] = np.round(both, 5).tolist()
        if "total" in first["rows"]:
            gains = [_mean(cell) - _mean(other) for cell, other in zip(cells, baselines, strict=True)]
            figures["gains"] = np.round(gains, 5).tolist()
        for by in first.get("genres", ()):
            figures[f"genres_{by}"] = np.mean([cell["genres"][by] for cell in cells], 0).round(4).tolist()
        figures["cpu_seconds"] = round(float(np.mean([cell["cpu_seconds"] for cell in cells])), 2)
        kept = [{key: cell[key] for key in ("epochs", "pi") if cell.get(key)} | cell["options"] for cell in cells]
        figures["splits"] = [{key: "inf" if value == np.inf else value for key, value in one.items()} for one in kept]
        summary[name] = figures
    return summary


def _mean(cell: Cell) -> float:
    return float(np.sum(cell["rows"]["total"]) / np.sum(cell["rows"]["weight"]))


def _stacked(cells: list[Cell], total: str, weight: str) -> pd.DataFrame:
    """Sums by row whose pooled ratio is the mean over the splits. A row that several splits test is one unit."""
    frames = [pd.DataFrame(cell["rows"]).set_index("row")[[total, weight]] for cell in cells]
    stacked = pd.concat([frame / frame[weight].sum() for frame in frames]).groupby("row").sum()
    return stacked.set_axis(["total", "weight"], axis=1)
