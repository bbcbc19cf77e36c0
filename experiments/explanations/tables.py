"""The stored results as the tables of docs/checks.md."""

from __future__ import annotations

from typing import Any

from experiments.records import table


def render(stored: dict[str, Any]) -> dict[str, str]:
    """By the name of each table's marker, for the studies that are stored."""
    return {name: make(stored[study]) for study, (name, make) in _TABLES.items() if study in stored}


def _causes(found: dict[str, Any]) -> str:
    forms = {"right": ".0%", "callers": ".2f", "inhibitors": ".3f", "bystanders": ".3f", "bystanders over 0.1": ".0%"}
    header = ["Causes", "Right", "Selected: callers", "Inhibitors", "Bystanders", "Bystanders above 0.1"]
    lines = [
        [kind.capitalize(), *(format(line[name], form) if name in line else "" for name, form in forms.items())]
        for kind, line in found["kinds"].items()
    ]
    return (
        f"{table(header, lines)}\n\nThese are means over {found['sets']} data sets of 2,000 or 6,000 rows. Two planted "
        f"rivals head `pairs(repel=True)` in {found['rivals first']} of them."
    )


def _bystanders(found: dict[str, Any]) -> str:
    lines = [
        [
            name,
            f"{max(line['bystanders'] for line in kinds.values()):.3f}",
            f"{kinds['inhibitor']['inhibitors']:.3f}",
            f"{kinds['single caller']['callers']:.2f}",
            f"{kinds['pair']['weakest caller']:.2f}",
        ]
        for name, kinds in found.items()
    ]
    return table(["Probability of selection", "Bystanders, at worst", "Inhibitor", "Caller", "Weaker of a pair"], lines)


def _real_pairs(found: list[dict[str, Any]]) -> str:
    total = {name: sum(line[name] for line in found) for name in ("called", "true", "both")}
    lines = [
        [
            line["family"].capitalize(),
            f"{line['rows']:,}" if "rows" in line else "",
            line["called"],
            f"{1 - line['both'] / line['called']:.1%}" if line["called"] else "",
            f"{line['both'] / line['true']:.0%}",
        ]
        for line in [*found, {"family": "all"} | total]
    ]
    return table(["Simulation", "Rows", "Called real", "False", "Power"], lines)


def _substitutes(found: dict[str, Any]) -> str:
    lines = [
        [name, f"`{method}`", *(f"{line[f'{method} {what}']:.1%}" for what in ("first", "top five", "answered"))]
        for name, line in found.items()
        for method in ("substitutes", "similar")
    ]
    count = next(iter(found.values()))["products"]
    return table([f"{count:,} products", "Answer", "The first", "The top five", "Products with an answer"], lines)


_TABLES: dict[str, Any] = {
    "causes": ("planted causes", _causes),
    "bystanders": ("bystanders", _bystanders),
    "real_pairs": ("real pairs", _real_pairs),
    "substitutes": ("substitutes", _substitutes),
}
