"""Pieces of HTML for notebook cells and the report. All text that passes through here is escaped."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from csefe_pyro.analysis.verdicts import on_training

if TYPE_CHECKING:
    from csefe_pyro.api.fitted import Fit

_LEFT = 'style="text-align:left"'


def shown(value: object) -> str:
    """A figure as plain text, to four significant digits."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def facts(figures: pd.Series, columns: int = 1) -> str:
    """Names beside their values, in tables side by side."""
    lines = [
        f"<tr><th {_LEFT}>{escape(str(name).replace('_', ' '))}</th><td>{escape(shown(value))}</td></tr>"
        for name, value in figures.items()
    ]
    height = -(-len(lines) // columns)
    tables = [f"<table>{''.join(lines[first : first + height])}</table>" for first in range(0, len(lines), height)]
    return f'<div style="display:flex;flex-wrap:wrap;gap:0 2em;align-items:start">{"".join(tables)}</div>'


def table(frame: pd.DataFrame) -> str:
    """A frame with a plain index."""
    head = "".join(f"<th>{escape(str(name))}</th>" for name in frame)
    lines = [f"<tr><th {_LEFT}>{escape(str(frame.index.name))}</th>{head}</tr>"]
    for label, *values in frame.itertuples():
        cells = "".join(f"<td>{escape(shown(value))}</td>" for value in values)
        lines.append(f"<tr><th {_LEFT}>{escape(str(label))}</th>{cells}</tr>")
    return f'<div style="overflow-x:auto"><table>{"".join(lines)}</table></div>'


def sentences(notes: Iterable[str], warnings: Mapping[str, str]) -> str:
    """Notes, and then warnings, which stand out."""
    marked = 'class="warning" style="border-left:4px solid #dd6b20;padding-left:.7em"'
    parts = [f"<p>{escape(note)}</p>" for note in notes]
    return "".join(parts + [f"<p {marked}>{escape(warning)}</p>" for warning in warnings.values()])


def cell(title: str, *parts: str) -> str:
    """What a notebook shows. The classes keep it from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{"".join(parts)}</div>'


def of_fit(fit: Fit) -> str:
    """A fit's settings and notes, and what its training history shows to be wrong."""
    return cell("Fit", facts(fit.summary(), 3), sentences(fit.notes, on_training(fit.history, fit.finished)))
