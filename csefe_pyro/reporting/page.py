"""A fit's findings, and then its diagnosis, as one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csefe_pyro import __version__
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.supports import WHOLE_CONTEXT
from csefe_pyro.inference.record import Record
from csefe_pyro.phrases import counted
from csefe_pyro.reporting import charts, figures, markup
from csefe_pyro.reporting.diagnosis import HEALTHY, Diagnosis

# Text stays text in the pictures, so the browser's fonts draw any script. The salt fixes their inner ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "csefe"}
_EXAMPLE_LENGTH = 9


@dataclass(frozen=True)
class Picture:
    """What draws on some axes. A ``wide`` one takes the page's whole width."""

    draw: Callable[[Axes], Axes]
    caption: str = ""
    wide: bool = False

    def rendered(self) -> dict[str, str]:
        """Its ``title``, and itself as the ``source`` of an image."""
        with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure, picture = Figure((11, 7.5) if self.wide else (5.6, 3.8), layout="constrained"), io.BytesIO()
            title = self.draw(figure.subplots()).get_title("left")
            figure.savefig(picture, format="svg", dpi=200, metadata={"Date": None})
        return {"title": title, "source": f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"}


@dataclass(frozen=True)
class Section:
    """One finding: a sentence or two, a table with a ``note`` on how to read it, and pictures. All text is escaped."""

    title: str
    lead: str
    table: pd.DataFrame
    note: str = ""
    pictures: Sequence[Picture] = ()

    @property
    def words(self) -> list[bool]:
        """Which of the table's columns hold words, and not figures."""
        return [any(map(str.isalpha, "".join(map(markup.shown, column)))) for _, column in self.table.items()]


def rendered(
    record: Record, data: Dataset, findings: Sequence[Section], diagnosis: Diagnosis, show_row: bool, word: str
) -> bytes:
    """See ``Fit.report``. ``data`` is on the model's items, and ``word`` is what a row is called."""
    lengths, example = data.lengths, []
    if show_row and lengths.max() > 1:
        row = int(np.where(lengths > 1, abs(lengths - _EXAMPLE_LENGTH), np.inf).argmin())
        caption = f"One item of row {data.rows[row]}, given that it is present."
        example = [Picture(lambda ax: figures.rarest_explained(ax, record, data, row), caption)]
    pictures = {
        "fit": [
            Picture(
                lambda ax: charts.training(ax, record.history),
                "The curves should level off. The objective includes the prior on the vectors, so it may lie lower.",
            ),
            *example,
        ],
        "predictions": [
            Picture(
                lambda ax: charts.calibration(ax, diagnosis.calibration),
                "Above 1, the model expects more items than are there.",
            ),
            Picture(
                lambda ax: charts.rootogram(ax, diagnosis.frequencies),
                "A bar that ends below zero is a value that occurs more often than the model predicts.",
            ),
        ],
        "guide": [
            Picture(
                lambda ax: charts.guide_vs_exact(ax, diagnosis.pairs, record.guide is not None),
                "A point for each item of a short context. A guide that has learned nothing lies flat along zero.",
            ),
            Picture(
                lambda ax: charts.selection_size(ax, diagnosis.targets),
                "Away from zero, the target's value changes how many items it is thought to depend on.",
            ),
        ],
        "items": [
            Picture(
                lambda ax: figures.item_map(ax, record, None),
                "Near items are predicted by similar contexts. Two axes show only part of that.",
                wide=True,
            )
        ],
    }
    # Where every value is 1, or nothing is selected, there is no guide to check.
    if (
        not record.model.likelihood.varies and record.model.exact_presence
    ) or record.model.prior.support == WHOLE_CONTEXT:
        pictures["guide"] = []
    if not record.model.likelihood.varies:
        del pictures["predictions"][1]
    values = {
        "word": word,
        "record": record,
        "findings": findings,
        "diagnosis": diagnosis,
        "pictures": pictures,
        "rows": len(data),
    }
    page = markup.render("report.html", **values, counted=counted, healthy=HEALTHY, version=__version__)
    return page.encode(errors="replace")
