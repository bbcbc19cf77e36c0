"""The docs' tables, from the stored measurements."""

from __future__ import annotations

from typing import Any

from experiments.records import table

REFERENCE = "Dense reference"


def render(results: dict[str, Any]) -> dict[str, str]:
    """Markdown tables by name, for each kind of device that has results."""
    tables = {}
    for device, result in results.items():
        software = ", ".join(f"{name} {result['versions'][name]}" for name in ("python", "torch", "pyro-ppl"))
        tables[f"speed {device}"] = f"{result['hardware']}; {software}.\n\n{_training(result['training'])}"
        tables[f"answers {device}"] = _answers(result["answers"])
        tables[f"scale {device}"] = _scale(result["scale"])
        if "parallel" in result:
            lines = [[name, *(f"{ratio:.2f}" for ratio in ratios)] for name, ratios in result["parallel"].items()]
            tables["parallel"] = table(["Speed against one thread", "Two threads", "Two processes"], lines)
    return tables


def _training(by_data: dict[str, Any]) -> str:
    lines = [
        [
            data,
            method,
            f"{found['rows_per_second']:,.0f}",
            f"{found['rows_per_second'] / methods[REFERENCE]['rows_per_second']:.0f}",
            f"{found['pairs_per_second'] / 1e6:.2f}",
            f"{found['wall']:.2f}" if "wall" in found else "",
            "" if "to_level" not in found else "never" if found["to_level"] is None else f"{found['to_level']:.1f}",
            f"{found['memory']:.2f}",
        ]
        for data, methods in by_data.items()
        for method, found in methods.items()
    ]
    header = ["Data", "Method", "Rows/s", "Times reference", "Million pairs/s", "Epoch, s", "To EFE's best, s", "GB"]
    return table(header, lines)


def _answers(by_data: dict[str, Any]) -> str:
    lines = [
        [data, f"{1e3 * found['complete']:.0f}", f"{1e3 * found['explain']:.0f}", f"{found['evaluate']:.2f}"]
        for data, found in by_data.items()
    ]
    return table(["Data", "`complete`, ms", "`explain`, ms", "`evaluate`, s"], lines)


def _scale(runs: list[dict[str, float]]) -> str:
    lines = [
        [
            f"{run['rows']:,}",
            f"{run['items']:,}",
            f"{run['seconds']:.1f}",
            f"{1e3 * run['step']:.1f}",
            f"{run['memory']:.2f}",
        ]
        for run in runs
    ]
    return table(["Baskets", "Items", "Epoch, s", "Step, ms", "GB"], lines)
