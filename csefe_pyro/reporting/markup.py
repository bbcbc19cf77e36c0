"""HTML for notebook cells and the report, from the templates beside this file. They escape all text."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from csefe_pyro.inference.record import Record
from csefe_pyro.reporting.advice import on_training


def shown(value: object, digits: int = 4) -> str:
    """A figure as plain text, to so many significant digits. What is only an error of rounding reads 0."""
    if pd.isna(value) is True:
        return "-"
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return str(value)
    number = round(float(value), 7) + 0.0
    return f"{number:,.0f}" if abs(number) >= 10 ** (digits - 1) else f"{number:.{digits}g}"


def render(template: str, **values: Any) -> str:
    """One of the templates, filled in."""
    return _templates().get_template(template).render(**values)


def of_record(record: Record) -> str:
    """A fit's settings and notes, and what its training history shows to be wrong."""
    return render("fit_cell.html", record=record, warnings=on_training(record))


@cache
def _templates() -> Environment:
    loader = PackageLoader("csefe_pyro.reporting")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["shown"] = shown
    return templates
