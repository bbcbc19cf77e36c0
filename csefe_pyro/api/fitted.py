"""A fitted model, and what can be asked of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from csefe_pyro.analysis import answers, neighbours
from csefe_pyro.analysis.baskets import Baskets, Label, for_each
from csefe_pyro.analysis.draws import to_arviz
from csefe_pyro.analysis.posterior import DRAWS
from csefe_pyro.analysis.targets import blind
from csefe_pyro.api import markup, scoring, storage
from csefe_pyro.api.diagnosis import Diagnosis, diagnose
from csefe_pyro.api.export import export
from csefe_pyro.api.presets import model_options
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.labels import checked_names, positions
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.inference.isolation import choose_device
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.csefe import CSEFE

_HISTORY = ["epoch", "objective", "validation", "learning_rate", "seconds", "cpu_seconds"]


class Fit:
    """What ``fit`` and ``load`` return. Build one yourself around a model that your own SVI loop trained.

    Every answer is a pandas object labelled by item, and is the same each time it is asked for.

    :param zero_weight: the weight that zeros had in training, which probabilities must undo.
    """

    model: CSEFE
    guide: BoundGuide | None
    """The Pyro guide, or None if the objective used none."""
    history: pd.DataFrame
    """By epoch: the training objective and the validation log-likelihood for a unit of weight, and the time."""
    notes: list[str]
    """Sentences on what was decided for you, and what was left out."""
    reading: dict[str, Any]
    """The options of ``read`` that the training file was read with."""
    finished: bool
    """False if training was interrupted, or is still going on."""

    def __init__(self, model: CSEFE, guide: Guide | BoundGuide | None = None, *, zero_weight: float = 0.1) -> None:
        self.model, self.guide = model, guide.bind(model) if isinstance(guide, Guide) else guide
        self.notes, self.names, self.reading, self.finished = [], {}, {}, True
        self._settings, self._rows = Settings(zero_weight=zero_weight), 0
        self._set_history([])

    @property
    def names(self) -> dict[str, str]:
        """Titles by item, set from a dict or a file. Questions may use them, and answers gain a ``name`` column."""
        return self._names

    @names.setter
    def names(self, names: Mapping[Any, str] | str | os.PathLike[str]) -> None:
        self._names = checked_names(names, self.model.items)

    @property
    def options(self) -> dict[str, Any]:
        """The model's and the training's settings, by the names that ``fit`` takes."""
        return model_options(self.model) | {"guide": self.guide and self.guide.part.name} | asdict(self._settings)

    def summary(self) -> pd.Series:
        """The size of the problem, the main settings, and how training went."""
        history, options = self.history, self.options
        cpu_seconds, validation = float(history["cpu_seconds"].sum()), history["validation"].dropna()
        facts = {
            "rows": self._rows or None,
            "items": len(self.model.items),
            **{name: options.get(name) for name in (*model_options(self.model), "guide", "objective")},
            "pi": getattr(self.model.prior, "pi", None),
            "epochs": len(history),
            "best_epoch": int(validation.idxmax()) if len(validation) else None,
            "validation_log_likelihood": float(validation.max()) if len(validation) else None,
            "cpu_seconds": cpu_seconds,
            "rows_per_cpu_second": self._rows * len(history) / cpu_seconds if cpu_seconds else None,
            "finished": self.finished,
        }
        return pd.Series({name: value for name, value in facts.items() if value is not None}, dtype=object)

    def __repr__(self) -> str:
        return f"<Fit\n{self.summary().to_string()}>"

    def _repr_html_(self) -> str:
        return markup.of_fit(self)

    def evaluate(
        self, data: Dataset, *, ranking: bool = False, zero_weight: float | None = None, draws: int = 1000
    ) -> pd.Series:
        """The pooled ``log_likelihood`` of held-out rows, with its ``standard_error`` over rows.

        Zeros weigh ``zero_weight``: by default the paper's 0.1, with a warning if training used another. The
        selection is summed out with ``draws`` from the prior. ``ranking`` adds ``recall_at_10`` and ``mrr``, from
        hiding each non-zero in turn. Items that the model never saw are left out, counted, and warned of.
        """
        return scoring.evaluate(self, data, ranking, zero_weight, draws)

    def complete(self, baskets: Baskets, top: int | None = 10) -> pd.DataFrame:
        """For each other item, the ``probability`` that it is in a row whose remaining items are exactly these.

        A basket is a list of items, each with value 1, or a dict from item to value. A list of baskets, or a
        ``Dataset``, gives the answers an outer index level. ``top=None`` gives every item.
        """
        _check_top(top)
        weight = self._settings.zero_weight
        return self._named(
            for_each(self._positions, baskets, lambda one: answers.complete(self.model, one, weight, top))
        )

    def explain(
        self, baskets: Baskets, target: Label, *, value: float | None = None, guide: bool = False
    ) -> pd.DataFrame:
        """For each other item of a basket, the posterior ``probability`` that ``target`` selected it.

        It conditions on the target being present, or on its exact ``value``. Beside it stand its Monte Carlo
        ``error`` (zero for up to 12 items, which are enumerated), the ``prior`` probability and the ``score``.
        ``guide`` adds the guide's answer, which is always for a value: this one, else the basket's, else 1.
        """
        if guide and self.guide is None:
            raise InputError("This fit has no guide to show: its objective drew from the prior.")
        position, shown = int(self._positions([target])[0]), self.guide if guide else None
        return self._named(
            for_each(self._positions, baskets, lambda one: answers.explain(self.model, one, position, value, shown))
        )

    def similar(self, items: Label | Iterable[Label], top: int | None = 10, *, by: str = "rho") -> pd.DataFrame:
        """The nearest items by the cosine ``similarity`` of ``rho`` or ``alpha``. A list adds a level, ``query``."""
        _check_top(top)
        asked = self._positions(items)
        if not len(asked):
            raise InputError("Name at least one item.")
        found = [neighbours.similar(self.model, int(position), top, by) for position in asked]
        many = isinstance(items, Iterable) and not isinstance(items, str)
        return self._named(pd.concat(found, keys=self.model.items[asked], names=["query"]) if many else found[0])

    def pairs(self, top: int | None = 10, *, repel: bool = False) -> pd.DataFrame:
        """The pairs that most attract, or most repel, by the mean of each one's ``score`` for the other."""
        _check_top(top)
        return self._named(neighbours.pairs(self.model, top or len(self.model.items) ** 2, repel))

    def vectors(self, by: str = "rho") -> pd.DataFrame:
        """A copy of ``rho`` or ``alpha``, one line for each item."""
        table = neighbours.table(self.model, by).cpu().numpy()
        return pd.DataFrame(table, index=self.model.items.rename("item"), copy=True)

    def diagnose(self, data: Dataset, *, targets: int | None = None, draws: int = DRAWS, seed: int = 0) -> Diagnosis:
        """Checks the guide, the training and the predictions on held-out rows, and says what to try.

        The guide is checked with ``draws`` selections for each of a sample of ``targets``, half of them
        non-zeros: by default 2,000, or fewer where rows are long.
        """
        return diagnose(self, self._aligned(data), targets, draws, seed)

    def to_arviz(self, data: Dataset, *, targets: int | None = None, draws: int = DRAWS, seed: int = 0) -> Any:
        """Draws of selections and values for ArviZ: an ``InferenceData`` on 0.23, and a ``DataTree`` on 1.x.

        They are for a sample of ``targets``, chosen blind to their values: by default 2,000, or fewer where
        rows are long. Predictive values and the log-likelihood undo the training zero weight. The draws are
        independent and the vectors are fixed, so R-hat means nothing, and no leave-one-out refits the vectors.
        """
        sample = blind(self._aligned(data), self.guide, targets, seed)
        return to_arviz(self.model, self.guide, sample, self._settings.zero_weight, draws, seed)

    def report(
        self,
        data: Dataset,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        targets: int | None = None,
        draws: int = DRAWS,
        seed: int = 0,
    ) -> Diagnosis:
        """Writes the diagnosis and the plots as one self-contained HTML page, and returns the diagnosis."""
        from csefe_pyro.api.report import report

        return report(self, self._aligned(data), Path(path).expanduser(), overwrite, targets, draws, seed)

    def export(
        self, path: str | os.PathLike[str], *, by: str = "rho", space: str = "_", overwrite: bool = False
    ) -> None:
        """Writes every parameter and setting (.npz), a table of the vectors (.csv), or word2vec text (.txt).

        word2vec text holds the vectors that ``by`` names, with ``space`` for each space in a label.
        """
        export(self, Path(path).expanduser(), by, space, overwrite)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the fit to a folder, as JSON and safetensors, for ``load``."""
        folder = Path(folder).expanduser()
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError("The model has parameters that are not finite, so it was not saved.")
        storage.check_free(folder, overwrite)
        storage.write(folder, self._contents())
        storage.remove(folder / storage.CHECKPOINT)

    def _contents(self) -> dict[str, Any]:
        """What a saved run holds."""
        parts = {"model": self.model, "guide": self.guide.part if self.guide else None}
        weights = {name: part.state_dict(prefix=f"{name}.") for name, part in parts.items() if part is not None}
        return parts | {
            "weights": weights["model"] | weights.get("guide", {}),
            "settings": asdict(self._settings),
            "history": self.history.reset_index().to_dict("records"),
            "rows": self._rows,
            "finished": self.finished,
            "notes": self.notes,
            "names": self.names,
            "reading": self.reading,
        }

    def _positions(self, labels: Label | Iterable[Label]) -> np.ndarray:
        return positions(self.model.items, labels, self.names)

    def _aligned(self, data: Dataset) -> Dataset:
        return scoring.on_model_items(self.model, data)[0]

    def _set_history(self, records: list[dict[str, float]]) -> None:
        self.history = pd.DataFrame(records, columns=_HISTORY, dtype=float).astype({"epoch": int}).set_index("epoch")

    def _named(self, answer: pd.DataFrame) -> pd.DataFrame:
        for level, column in [("other", "other_name"), ("item", "name")]:
            if self.names and level in answer.index.names:
                labels = map(str, answer.index.get_level_values(level))
                answer.insert(0, column, [self.names.get(label, label) for label in labels])
        return answer


def load(
    folder: str | os.PathLike[str],
    *,
    device: str | torch.device | None = "cpu",
    model: Any = None,
    prior: Any = None,
    likelihood: Any = None,
    guide: Any = None,
    vector_prior: Any = None,
) -> Fit:
    """Opens a saved run, or the last checkpoint of an unfinished one. It executes no code from the folder.

    If the run has a part of your own, name it again, as a class or as ``"FILE.py:CLASS"``. A list of
    them may be given, and the run takes its own.
    """
    folder, target = storage.locate(Path(folder).expanduser()), choose_device(device)
    custom = {
        "model": model,
        "prior": prior,
        "likelihood": likelihood,
        "guide": guide,
        "vector_prior": vector_prior,
    }
    run = storage.read(folder, custom)
    fit = Fit(run["model"].to(target, run["weights"]["model.rho"].dtype), run["guide"])
    parts = torch.nn.ModuleDict({name: run[name] for name in ("model", "guide") if run[name] is not None})
    try:
        parts.load_state_dict({name: value for name, value in run["weights"].items() if name.split(".")[0] in parts})
    except RuntimeError as error:
        raise InputError(f"A part of your own has changed since {folder} was saved. {error}") from error
    fit.notes, fit._names, fit.reading, fit.finished = run["notes"], run["names"], run["reading"], run["finished"]
    fit._settings, fit._rows = Settings(**run["settings"]), run["rows"]
    fit._set_history(run["history"])
    if not fit.finished:
        warnings.warn(f"{folder} is unfinished, after {len(fit.history)} epochs. Go on with --resume.", stacklevel=2)
    return fit


def _check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise InputError(f"top must be at least 1, not {top}.")
