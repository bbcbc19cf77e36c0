"""Which measurements make each table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from experiments.published import files, protocols
from experiments.speed.checkouts import Measure

REFERENCE = "Dense reference"
METHODS: dict[str, dict[str, Any]] = {
    "ELBO, binning guide": {},
    "Marginal": {"objective": "marginal"},
    "ELBO, tilted guide": {"guide": "tilted"},
    "ELBO, prior as guide": {"guide": "prior"},
    "Importance, binning guide": {"objective": "importance"},
}
_COMPARED = ("ELBO, binning guide", "Marginal")
_PARTS, _COLUMNS = ("train", "valid"), ["row", "item", "value", "owner", "time"]


@dataclass
class Studies:
    """Each method is a study, and returns its figures.

    ``splits`` holds training, validation and test rows by name. ``paper_on`` names those for the paper's model, which
    ``paper_options`` describe. ``quick`` shrinks everything, so that the figures mean nothing.
    """

    ours: Measure
    theirs: Measure | None
    splits: dict[str, tuple[sparse.csr_array, ...]]
    paper_on: str
    paper_options: dict[str, Any]
    device: str
    scratch: Path
    quick: bool
    published: Path | None = None
    """The folder of the published benchmarks."""
    seasons: Path | None = None
    """The folder with seasons-train.csv.gz and seasons-valid.csv.gz."""

    def default(self) -> dict[str, Any]:
        """Whole fits with the default settings. On a CPU, the first of them also answers."""
        fits = {
            name: {
                side: measure("whole_fit", *split, self._default, str(self.scratch / f"{side}-{place}"))
                for side, measure in self._sides.items()
            }
            for place, (name, split) in enumerate(self.splits.items())
        }
        if self.device != "cpu":
            return {"fits": fits}
        name, (train, *_) = next(iter(self.splits.items()))
        answers = self.ours("answers", str(self.scratch / "ours-0"), train, 1 if self.quick else 2)
        return {"fits": fits, "answers": {"data": name, **answers}} | self.ours("replayed_step")

    def histories(self) -> dict[str, Any]:
        """The same on rows that have an owner and a time."""
        fits = {
            name: {side: measure("fit_with_history", *frames, self._default) for side, measure in self._sides.items()}
            for name, frames in self._with_owners()
        }
        return {"fits": fits}

    def paper(self) -> dict[str, Any]:
        """Epochs of the paper preset. Two checkouts take turns, and the better of each one's rounds counts."""
        train, options = self.splits[self.paper_on][0], self._paper
        found = {REFERENCE: {"ours": self.ours("reference", train, options, 0.1 if self.quick else 5)}}
        epochs = 1 if self.device == "cpu" else 5  # On a GPU the first ones record the steps.
        for method in _COMPARED if self.quick or self.device != "cpu" else METHODS:
            sides = self._sides if method in _COMPARED else {"ours": self.ours}
            rounds = [
                {side: measure("epoch", train, options | METHODS[method], epochs) for side, measure in sides.items()}
                for _ in range(1 if self.quick else len(sides))
            ]
            found[method] = {
                side: max((each[side] for each in rounds), key=lambda figures: figures["rows_per_second"])
                for side in sides
            }
        return {"data": self.paper_on, "methods": found}

    def cores(self) -> dict[str, Any]:
        """The wall time of an epoch on one thread, over that on two threads and on two processes."""
        first, ratios = next(iter(self.splits)), {}
        for preset, name, options in [
            ("Default", first, {"device": self.device}),
            ("Paper", self.paper_on, self._paper),
        ]:
            alone, *together = (
                self.ours("epoch", self.splits[name][0], options, 1, **ways)["wall"]
                for ways in ({}, {"threads": 2}, {"processes": 2})
            )
            ratios[f"{preset}, {name}"] = [alone / wall for wall in together]
        return {"ratios": ratios}

    def scale(self) -> dict[str, Any]:
        """Simulated rows, and ten times the rows, the items and the row length."""
        rows, items, length = (20, 30, 3) if self.quick else (3000, 1000, 10)
        sizes = [
            (rows, items, length),
            (10 * rows, items, length),
            (rows, 10 * items, length),
            (rows, items, 10 * length),
        ]
        options, found = {"device": self.device}, []
        for place, size in enumerate(sizes):
            run = str(self.scratch / f"scale-{place}")
            figures = {"size": size, "fit": self.ours("scaled_fit", size, options, run)}
            found.append(
                figures | {ask: self.ours("scaled_answer", size, options, run, ask) for ask in ("evaluate", "complete")}
            )
        return {"sizes": found}

    def large(self) -> dict[str, Any]:
        """Gowalla, by its published protocol."""
        assert self.published is not None
        shown, hidden = files.baskets(self.published, "gowalla")
        found: dict[str, Any] = {}
        for side, measure in self._sides.items():
            found[side] = measure("large", shown, self._default)
            closed, opened = (protocols.ranked(lists, hidden, 20) for lists in found[side].pop("lists"))
            found[side] |= closed | {"open_recall_at_20": opened["recall_at_20"]}
        return found | ({"als": self.ours("als", self.published, "gowalla")} if self.device == "cpu" else {})

    def _with_owners(self) -> Iterator[tuple[str, list[pd.DataFrame]]]:
        if self.seasons:
            frames = (pd.read_csv(self.seasons / f"seasons-{part}.csv.gz") for part in _PARTS)
            yield "seasons", [frame.rename(columns={"customer": "owner"})[_COLUMNS] for frame in frames]
        if self.published:
            for name, title in [("tms", "TMS"), ("tafeng-dnntsp", "Ta-Feng")]:
                lines = files.sequences(self.published, name)
                lines["row"], lines["value"] = lines.groupby(["owner", "step"]).ngroup(), 1
                lines["time"] = pd.to_datetime(lines["step"], unit="D")
                yield title, [lines.loc[lines["part"] == part, _COLUMNS] for part in _PARTS]

    @property
    def _sides(self) -> dict[str, Measure]:
        return {"ours": self.ours} | ({} if self.theirs is None else {"theirs": self.theirs})

    @property
    def _default(self) -> dict[str, Any]:
        return {"device": self.device} | ({"epochs": 1} if self.quick else {})

    @property
    def _paper(self) -> dict[str, Any]:
        return {"preset": "paper", "device": self.device} | self.paper_options
