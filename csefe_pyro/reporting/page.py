"""A fit's diagnosis and plots as one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csefe_pyro import __version__
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.record import Record
from csefe_pyro.phrases import counted
from csefe_pyro.reporting import charts, figures, markup
from csefe_pyro.reporting.diagnosis import HEALTHY, Diagnosis, diagnose
from csefe_pyro.storage.files import check_free, write_whole

# Text stays text in the pictures, so the browser's fonts draw any script. The salt fixes their inner ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "csefe"}
_EXAMPLE_LENGTH = 9


def report(
    record: Record,
    data: Dataset,
    path: Path,
    overwrite: bool,
    targets: int | None,
    draws: int,
    seed: int,
    show_row: bool,
) -> Diagnosis:
    """See ``Fit.report``. ``data`` is on the model's items."""
    check_free(path, overwrite)
    diagnosis = diagnose(record, data, targets, draws, seed)
    lengths, row = data.lengths, None
    if show_row and lengths.max() > 1:
        row = int(np.where(lengths > 1, abs(lengths - _EXAMPLE_LENGTH), np.inf).argmin())
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        pictures = {
            "training": _picture(lambda ax: charts.training(ax, record.history)),
            "guide": _picture(lambda ax: charts.guide_vs_exact(ax, diagnosis.pairs, record.guide is not None)),
            "sizes": _picture(lambda ax: charts.selection_size(ax, diagnosis.targets)),
            "calibration": _picture(lambda ax: charts.calibration(ax, diagnosis.calibration)),
            "rootogram": _picture(lambda ax: charts.rootogram(ax, diagnosis.frequencies)),
            "map": _picture(lambda ax: figures.item_map(ax, record, None), size=(11, 7)),
        }
        if row is not None:
            pictures["explanation"] = _picture(lambda ax: figures.rarest_explained(ax, record, data, row))
    page = markup.render(
        "report.html",
        record=record,
        diagnosis=diagnosis,
        pictures=pictures,
        example=None if row is None else data.rows[row],
        rows=counted(len(data), "row"),
        nonzeros=counted(data.matrix.nnz, "non-zero"),
        healthy=HEALTHY,
        version=__version__,
    )
    write_whole(path, page.encode(errors="replace"))
    return diagnosis


def _picture(draw: Callable[[Axes], Axes], size: tuple[float, float] = (5.6, 3.8)) -> dict[str, str]:
    figure, picture = Figure(size, layout="constrained"), io.BytesIO()
    title = draw(figure.subplots()).get_title("left")
    figure.savefig(picture, format="svg", dpi=200, metadata={"Date": None})
    return {"title": title, "source": f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"}
