"""The docs' tables, from the stored measurements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from experiments.records import table
from experiments.speed.studies import REFERENCE

Found = dict[str, Any]


def render(results: dict[str, Found]) -> dict[str, str]:
    """Markdown tables, each named as its study is in ``results``, such as ``paper cpu``."""
    tables = {}
    for name, found in results.items():
        study, device = name.split()
        tables[name] = f"{_TABLES[study](found)}\n\n{_conditions(found)}"
        if "answers" in found:
            tables[f"answers {device}"] = _answers(found["answers"])
        if "replayed_step_ms" in found:
            tables["replay"] = f"The host's own work for a replayed step takes {found['replayed_step_ms']:.2f} ms."
    return tables


def _conditions(found: Found) -> str:
    return f"Measured on {found['hardware']}, with torch {found['versions']['torch']}."


def _beside(header: list[str], lines: list[list[str]], found: Found, theirs: int = 2) -> str:
    """A table whose last columns are of the other checkout, if there was one."""
    kept = len(header) if found["against"] else -theirs
    return table(header[:kept], [line[:kept] for line in lines])


def _default(found: Found) -> str:
    lines, other = [], found["against"]
    for name, sides in found["fits"].items():
        ours, theirs = sides["ours"], sides.get("theirs", sides["ours"])
        lines.append([name, f"{ours['epochs']:.0f}", f"{ours['memory']:.2f}"])
        for side in (ours, theirs):
            lines[-1] += [f"{side['recall']:.3f}", f"{side['seconds']:.1f}"]
        lines[-1].append(f"{ours['seconds'] / theirs['seconds']:.2f}")
    header = ["Data", "Epochs", "GB", "Recall at 10", "Seconds", f"Recall in {other}", f"Seconds in {other}"]
    return _beside([*header, "Share of that"], lines, found, 3)


def _histories(found: Found) -> str:
    lines = []
    for name, sides in found["fits"].items():
        ours, theirs = sides["ours"], sides.get("theirs", sides["ours"])
        lines.append([name, f"{ours['epochs']:.0f}", f"{ours['memory']:.2f}", f"{ours['seconds']:.1f}"])
        lines[-1] += [f"{theirs['seconds']:.1f}", f"{ours['seconds'] / theirs['seconds']:.2f}"]
    return _beside(["Data", "Epochs", "GB", "Seconds", f"Seconds in {found['against']}", "Share of that"], lines, found)


def _answers(found: Found) -> str:
    lines = [
        [f"The top ten for {found['bulk_rows']:,.0f} rows", f"{found['bulk_seconds']:.2f} s"],
        ["The same, as a multiple of EASE's time", f"{found['bulk_over_ease']:.1f}"],
        ["One basket, with the model loaded", f"{found['one_basket_ms']:.1f} ms"],
        ["`csefe complete` from a shell, beyond `import torch`", f"{found['shell_over_torch_seconds']:.1f} s"],
    ]
    return table([f"Answers on {found['data']}", "Time"], lines)


def _paper(found: Found) -> str:
    lines, reference = [], found["methods"][REFERENCE]["ours"]["rows_per_second"]
    for method, sides in found["methods"].items():
        ours, theirs = sides["ours"]["rows_per_second"], sides.get("theirs", {}).get("rows_per_second")
        lines.append([method, f"{ours:,.0f}", f"{ours / reference:.1f}", f"{sides['ours']['memory']:.2f}"])
        lines[-1] += [f"{theirs:,.0f}", f"{ours / theirs:.2f}"] if theirs else ["", ""]
    header = [f"On {found['data']}", "Rows a second", "Times the reference", "GB"]
    return _beside([*header, f"Rows a second in {found['against']}", "Times that"], lines, found)


def _cores(found: Found) -> str:
    lines = [[name, *(f"{ratio:.2f}" for ratio in ratios)] for name, ratios in found["ratios"].items()]
    return table(["Speed against one thread", "Two threads", "Two processes"], lines)


def _scale(found: Found) -> str:
    tasks = "fit", "evaluate", "complete"
    lines = [
        [
            *(f"{number:,}" for number in each["size"]),
            *(f"{each[task]['seconds']:.1f} s, {each[task]['memory']:.2f} GB" for task in tasks),
        ]
        for each in found["sizes"]
    ]
    return table(["Rows", "Items", "Row length", *(f"`{task}`" for task in tasks)], lines)


def _large(found: Found) -> str:
    columns = dict.fromkeys(["recall_at_20", "open_recall_at_20", "ndcg_at_20"], ".3f")
    columns |= {"seconds": ".1f", "top_seconds": ".1f", "memory": ".2f"}
    titles = {"ours": "The default fit", "theirs": f"That of {found['against']}", "als": "ALS, as `implicit` sets it"}
    lines = [
        [title, *(format(found[side][key], style) if key in found[side] else "" for key, style in columns.items())]
        for side, title in titles.items()
        if side in found
    ]
    header = ["Recall at 20", "The same for open rows", "NDCG at 20", "Seconds to fit", "Seconds to list", "GB"]
    return table(["On Gowalla", *header], lines)


_TABLES: dict[str, Callable[[Found], str]] = {
    "default": _default,
    "histories": _histories,
    "paper": _paper,
    "cores": _cores,
    "scale": _scale,
    "large": _large,
}
