"""The docs' tables, from the stored results."""

from __future__ import annotations

from typing import Any

from experiments.paper.studies import BABIES, PETS
from experiments.records import table

TITLES = {"movielens": "MovieLens", "birds": "NEON birds", "journey": "Complete Journey"}
# The paper's Table 1 by K, and its Table 2: EFE first, then each beta.
_PUBLISHED = {
    "movielens": {"K=10": [-1.06, -1.00, -1.03, -1.03, -1.03], "K=50": [-1.06, -0.97, -0.99, -1.00, -1.01]},
    "birds": {"K=50": [-1.74, -1.34, -1.33, -1.51, -1.34], "K=100": [-1.74, -1.34, -1.33, -1.31, -1.31]},
    "journey": {"K=50": [-0.632, -0.626, -0.623, -0.625, -0.628], "K=100": [-0.633, -0.630, -0.623, -0.626, -0.628]},
}
_PUBLISHED_GENRES = [(0.066, 0.272), (0.108, 0.328), (0.090, 0.317), (0.082, 0.299), (0.076, 0.289)]


def render(results: dict[str, Any]) -> dict[str, str]:
    """Markdown tables by name, for the data sets that have results."""
    results = {name: results[name] for name in TITLES if name in results}
    tables = {"controls": _controls(results), "guide control": _guide_control(results), "paper peers": _peers(results)}
    for name, result in results.items():
        tables[f"likelihood {name}"] = _likelihood(name, result["paper"])
    if "movielens" in results:
        tables["genres"] = _genres(results["movielens"]["paper"])
    if "journey" in results:
        tables["example"] = _example(results["journey"]["example"])
    return tables


def _value(figure: list[float]) -> str:
    return f"{figure[0]:.3f} ± {figure[1]:.3f}"


def _gain(figure: list[float]) -> str:
    return f"{figure[2]:+.3f} ± {figure[3]:.3f}" if figure[2] or figure[3] else ""


def _pair(figures: Any) -> str:
    return f"{figures[0]:.3f} / {figures[1]:.3f}" if figures else ""


def _likelihood(name: str, cells: dict[str, Any]) -> str:
    lines = []
    for dim, published in _PUBLISHED[name].items():
        ours = [(key, cell["log_likelihood"]) for key, cell in cells.items() if key.startswith(f"{dim},")]
        for (key, figure), theirs in zip(ours, published, strict=False):
            gain = f"{theirs - published[0]:+.3f}" if _gain(figure) else ""
            gains = cells[key]["gains"]
            seeds = f"{min(gains):+.3f} to {max(gains):+.3f}" if gain and len(gains) > 1 else ""
            lines.append([key, _value(figure), _gain(figure), seeds, theirs, gain])
    return table([TITLES[name], "Log-likelihood", "Gain over EFE", "Over the seeds", "The paper's", "Its gain"], lines)


def _genres(cells: dict[str, Any]) -> str:
    ours = [(key, cell) for key, cell in cells.items() if key.startswith("K=50,")]
    lines = [
        [key, _pair(cell["genres_rho"]), _pair(cell["genres_alpha"]), _pair(theirs)]
        for (key, cell), theirs in zip(ours, _PUBLISHED_GENRES, strict=True)
    ]
    return table(["Spearman / top 5", "`rho`", "`alpha`", "The paper's"], lines)


def _example(answers: dict[str, Any]) -> str:
    columns = [(target, kind) for target in answers for kind in ("guide", "probability")]
    lines = [
        [item, *("" if item == target else f"{answers[target][kind][item]:.2f}" for target, kind in columns)]
        for item in PETS + BABIES
    ]
    lines.append(["The prior", *(f"{max(answers[target]['prior'].values()):.2f}" for target, _ in columns)])
    kinds = {"guide": "guide, one unit", "probability": "exact, present"}
    return table(["Target:", *(f"{target}: {kinds[kind]}" for target, kind in columns)], lines)


def _controls(results: dict[str, Any]) -> str:
    lines = []
    for name, result in results.items():
        for key, cell in result["controls"].items():
            if key.endswith(": selection"):
                without, figure = result["controls"][cell["baseline"]]["log_likelihood"], cell["log_likelihood"]
                lines.append([TITLES[name], key.split(":")[0], f"{without[0]:.3f}", f"{figure[0]:.3f}", _gain(figure)])
    return table(["Data", "Model", "No selection", "Selection", "Paired gain"], lines)


def _guide_control(results: dict[str, Any]) -> str:
    lines = [
        [
            TITLES[name],
            *(_gain(result["controls"][key]["log_likelihood"]) for key in ("binning guide", "prior as guide")),
        ]
        for name, result in results.items()
    ]
    return table(["Gain over tuned EFE", "Binning guide", "Guide frozen at the prior"], lines)


def _peers(results: dict[str, Any]) -> str:
    found = [result["peers"] for result in results.values()]
    methods = next(iter(found), ())
    lines = [
        [method, *(_value(cells[method]["recall"]) if method in cells else "" for cells in found)] for method in methods
    ]
    return table(["Recall@10", *(TITLES[name] for name in results)], lines)
