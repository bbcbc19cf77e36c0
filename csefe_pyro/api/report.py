"""A fit's diagnosis and plots as one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csefe_pyro import __version__
from csefe_pyro.analysis import charts
from csefe_pyro.api import markup, plots
from csefe_pyro.api.diagnosis import HEALTHY, Diagnosis, diagnose
from csefe_pyro.api.storage import write_whole
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.wording import counted
from csefe_pyro.errors import InputError

if TYPE_CHECKING:
    from csefe_pyro.api.fitted import Fit

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: white; max-width: 66em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #cbd5e0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; text-align: right; border-bottom: 1px solid #edf2f7 }
th { font-weight: 500; color: #4a5568 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26em, 100%), 1fr)); gap: 1.5em 2em;
  margin-top: 1.5em }
figure { margin: 0 }
img { width: 100% }
figcaption, footer { font-size: 13px; color: #4a5568 }
footer { margin-top: 3em }
"""
# Text stays text in the pictures, so the browser's fonts draw any script. The salt fixes their inner ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "csefe"}
_EXAMPLE_LENGTH = 9


def _check_path(path: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that the page has a place and would destroy nothing unasked."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the page itself, such as {path / 'report.html'}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in. Make it, or choose another.")


def report(
    fit: Fit, data: Dataset, path: Path, overwrite: bool, targets: int | None, draws: int, seed: int
) -> Diagnosis:
    """See ``Fit.report``. ``data`` is on the model's items."""
    _check_path(path, overwrite)
    diagnosis = diagnose(fit, data, targets, draws, seed)
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        body = "\n".join(_sections(fit, data, diagnosis))
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Report on a fit</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )
    write_whole(path, page.encode(errors="replace"))
    return diagnosis


def _sections(fit: Fit, data: Dataset, diagnosis: Diagnosis) -> Iterator[str]:
    yield "<h1>Report on a fit</h1>"
    yield f"<p>Checked on {counted(len(data), 'row')} with {counted(data.matrix.nnz, 'non-zero')}.</p>"
    yield markup.sentences(diagnosis.notes + [HEALTHY] * (not diagnosis.warnings), diagnosis.warnings)

    yield "<h2>The fit</h2>"
    yield markup.facts(fit.summary(), 3) + markup.sentences(fit.notes, {})
    yield _grid(
        _figure(
            lambda ax: charts.training(ax, fit.history),
            "The curves should level off. The objective includes the prior on the vectors, so it may lie lower.",
        ),
        *_example(fit, data),
    )

    yield "<h2>Diagnosis</h2>"
    yield markup.facts(diagnosis.summary.dropna(), 3)
    yield _grid(
        _figure(
            lambda ax: charts.guide_vs_exact(ax, diagnosis._pairs, fit.guide is not None),
            "A point for each item of a short context. A guide that has learned nothing lies flat along zero.",
        ),
        _figure(
            lambda ax: charts.selection_size(ax, diagnosis.targets),
            "Away from zero, the target's value changes how many items it is thought to depend on.",
        ),
    )

    yield "<h2>Predictions</h2>"
    yield "<p>Every item is predicted from the rest of its row, with the training zero weight undone.</p>"
    yield markup.table(diagnosis.calibration)
    yield _grid(
        _figure(
            lambda ax: charts.calibration(ax, diagnosis.calibration),
            "Above 1, the model expects more items than are there.",
        ),
        _figure(
            lambda ax: charts.rootogram(ax, diagnosis._frequencies),
            "A bar that ends below zero is a value that occurs more often than the model predicts.",
        ),
    )

    yield "<h2>Items</h2>"
    yield _figure(
        lambda ax: plots.item_map(fit, ax=ax),
        "Near items are predicted by similar contexts. Two axes show only part of that.",
        size=(11, 7),
    )
    yield f"<footer>Written by csefe_pyro {__version__}.</footer>"


def _example(fit: Fit, data: Dataset) -> Iterator[str]:
    """The explanation of the rarest item in a row of readable length, if any row has two items."""
    lengths = data.lengths
    if lengths.max() < 2:
        return
    row = int(np.where(lengths > 1, abs(lengths - _EXAMPLE_LENGTH), np.inf).argmin())
    cells = slice(*data.matrix.indptr[row : row + 2])
    items = data.matrix.indices[cells]
    basket = dict(zip(data.items[items], data.matrix.data[cells], strict=True))
    target = data.items[items[fit.model.intercept.detach().cpu().numpy()[items].argmin()]]
    yield _figure(
        lambda ax: plots.explanation(fit, basket, target, ax=ax),
        f"One item of row {data.rows[row]}, given that it is present.",
    )


def _grid(*figures: str) -> str:
    return f'<div class="plots">{"".join(figures)}</div>'


def _figure(draw: Callable[[Axes], Axes], caption: str, size: tuple[float, float] = (5.6, 3.8)) -> str:
    figure, picture = Figure(size, layout="constrained"), io.BytesIO()
    title = draw(figure.subplots()).get_title("left")
    figure.savefig(picture, format="svg", dpi=200, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<figure><img alt="{escape(title)}" src="{source}"><figcaption>{escape(caption)}</figcaption></figure>'
