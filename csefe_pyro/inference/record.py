"""All that is known of a trained model. Training returns one, a saved run holds one, and ``Fit`` asks one."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.facts import Past
from csefe_pyro.data.support import Support
from csefe_pyro.data.typical import typical_rows
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.guide import foreign
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.inference.ensemble import Draws, Ensemble, draw_latents
from csefe_pyro.inference.posterior import Posterior, PosteriorDraws
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.base import Model
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.inspection import Sites, inspect_sites
from csefe_pyro.model.latents import latent_attributes
from csefe_pyro.model.sites import unrecorded
from csefe_pyro.model.substitution import in_eval_mode, replaced

_HISTORY = ["epoch", "objective", "validation", "learning_rate", "seconds", "cpu_seconds"]
_TYPICAL_ROWS = 256


@dataclass(eq=False)
class Record:
    """``Fit`` documents the fields that it shows."""

    model: Model
    guide: foreign.PyroGuide | None = None
    """The Pyro guide that samples the selection, if the objective used one."""
    settings: Settings = field(default_factory=Settings)
    latents: foreign.PyroGuide | None = None
    """The guide over the global latents, where there is no ``guide`` to hold it."""
    draws: Draws | None = None
    """Draws of the global latents, once they are settled. Until then the guide gives them for each answer."""
    store: dict[str, Any] | None = None
    """The state of the parameter store that the guide was trained in."""
    support: Support | None = None
    earlier: Support | None = None
    """In a refresh, the counts of the rows that the model had already learned from. It is never saved."""
    origin: tuple[Record, float] | None = None
    """Until a refresh has ended: the record that it went on from, and the share of its rows that the new ones lack."""
    sketch: np.ndarray | None = None
    """Of the training rows, to know them again."""
    past: tuple[Past, ...] | None = None
    """The training and validation rows, as history for later ones. They are never saved, so a loaded run has None."""
    training_rows: Dataset | None = None
    """For the peers that must be trained. They are never saved either."""
    posterior: Posterior | None = None
    """The posterior over the point estimates, if ``uncertainty`` was asked for."""
    epochs: list[dict[str, float]] = field(default_factory=list)
    rows: int = 0
    finished: bool = True
    chosen: dict[str, str] = field(default_factory=dict)
    """The names of any ``preset`` that it was built from, and of any ``objective`` of the user's own."""
    notes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    _typical: tuple[Support, sparse.csr_array] | None = field(default=None, init=False)

    @cached_property
    def sites(self) -> Sites:
        """What the model's program has beside its targets' sites."""
        return inspect_sites(self.model)

    @property
    def part(self) -> Guide | None:
        """The ``Guide`` inside ``guide``."""
        return foreign.part_of(self.guide)

    @property
    def has_intervals(self) -> bool:
        """Whether the ensemble's draws are a posterior that answers should give intervals from."""
        return self.refits > 1

    @property
    def refits(self) -> int:
        """How many draws ``uncertainty`` has given."""
        return 0 if self.posterior is None else self.posterior.count

    def ensemble(self) -> Ensemble:
        """The model to ask. Refits give it intervals, and change none of its estimates."""
        trained = self.as_trained()
        if self.posterior is None or not self.has_intervals:
            return trained
        ensemble = Ensemble(self.model, PosteriorDraws(self.posterior, self.model, trained.draws), self.sites)
        if (centre := self.posterior.centre(dict(self.model.named_parameters()))) is None:
            return Ensemble(self.model, trained.draws, self.sites, spread=ensemble)
        ensemble.centre = Ensemble(self.model, [{**centre, **next(iter(trained.centre.draws), {})}], self.sites)
        return ensemble

    def as_trained(self) -> Ensemble:
        """The model at its point estimates, and at draws of its global latents."""
        draws = self.draws
        if draws is None:
            guide = self.guide.sample_globals if isinstance(self.guide, BoundGuide) else self.guide
            draws = draw_latents(self.model, guide or self.latents, self.sites.latents, self.store)
        return Ensemble(self.model, draws, self.sites)

    def point_model(self) -> Model:
        """The model with each global latent at its guide's centre."""
        attributes = latent_attributes(self.model)
        means = self.as_trained().centre.draws[0] if attributes else {}
        return replaced(
            in_eval_mode(self.model), {name: means[name] for name in attributes if name in means} | self._centres()
        )

    @torch.no_grad()
    def settle(self) -> None:
        """Once training has ended: keeps what an autoguide has learned as the model's vectors, and as draws."""
        for name, centre in self._centres().items():
            self.model.get_parameter(name).copy_(centre)
        self.draws = self.draws_to_keep()

    def draws_to_keep(self) -> Draws | None:
        """The draws that a saved run needs: none, if its own guide gives them again."""
        own = self.part is not None and self.part.samples_vectors and set(self.sites.latents) <= {"rho", "alpha"}
        return None if own or not self.sites.latents else self.as_trained().draws

    def proposal(self, batch: Batch, selecting: Conditional) -> SubsetDistribution:
        """The guide's distribution over a batch's selections, or the prior where there is no guide."""
        return foreign.proposal(self.guide, batch, selecting, self.store)

    def counted(self, what: str) -> Support:
        """The counts of the training rows, which ``what`` needs."""
        if self.support is None:
            raise InputError(
                f"{what} needs counts of the training rows, which this run lacks: it was saved by version 0.1, or "
                "trained by a loop of your own. Give them to it with fit.finish(train)."
            )
        return self.support

    @property
    def typical_rows(self) -> sparse.csr_array:
        """Rows like the training rows. In a run that has no counts, the intercepts say how common the items are."""
        if self.support is None:
            counts = (1e6 * self.model.intercept.detach().double().softmax(0)).ceil().long().cpu().numpy()
            return typical_rows(Support(int(counts.sum()) // 4, counts, counts[:0], counts[:0]), _TYPICAL_ROWS)
        if self._typical is None or self._typical[0] is not self.support:
            self._typical = self.support, typical_rows(self.support.public(), _TYPICAL_ROWS)
        return self._typical[1]

    def commonest_first(self) -> np.ndarray:
        """(items,): positions by falling count of training rows, or by intercept in a run that has no counts."""
        counts = self.model.intercept.detach().cpu().numpy() if self.support is None else self.support.items
        return np.argsort(-counts, kind="stable")

    @property
    def history(self) -> pd.DataFrame:
        """``epochs`` as a frame."""
        return pd.DataFrame(self.epochs, columns=_HISTORY, dtype=float).astype({"epoch": int}).set_index("epoch")

    @property
    def best_steps(self) -> int:
        """The steps up to the epoch whose weights were kept."""
        scores = self.history["validation"].dropna()
        return int(sum(each.get("steps", 1) for each in self.epochs[: scores.idxmax() if len(scores) else None]))

    @property
    def options(self) -> dict[str, Any]:
        """The model's and the training's settings, by the names that ``fit`` takes."""
        return self.model.options | {"guide": foreign.name_of(self.guide)} | asdict(self.settings)

    def summary(self) -> pd.Series:
        """The size of the problem, the main settings, and how training went."""
        history, options = self.history, self.options | self.chosen
        options |= {"beta": None} if self.model.exact_presence else {}
        cpu_seconds, validation = float(history["cpu_seconds"].sum()), history["validation"].dropna()
        facts = {
            "model": self.model.name,
            "preset": options.get("preset"),
            "rows": self.rows or None,
            "items": len(self.model.items),
            **{name: options.get(name) for name in (*self.model.options, "guide", "objective")},
            "pi": self.pi,
            "epochs": len(history),
            "best_epoch": int(validation.idxmax()) if len(validation) else None,
            "validation_log_likelihood": float(validation.max()) if len(validation) else None,
            "cpu_seconds": cpu_seconds,
            "rows_per_cpu_second": self.rows * len(history) / cpu_seconds if cpu_seconds else None,
            "uncertainty": self.has_intervals or None,
            "finished": self.finished,
        }
        return pd.Series({name: value for name, value in facts.items() if value is not None}, dtype=object)

    @property
    def pi(self) -> float | None:
        """The prior's ``pi``, if it has one. Of a latent one, the mean."""
        pi: Any = getattr(self.point_model().prior, "pi", None)
        number = isinstance(pi, float) or (isinstance(pi, Tensor) and pi.numel() == 1)
        return float(pi) if number and not math.isnan(pi) else None

    def _centres(self) -> dict[str, Tensor]:
        own = ("rho", "alpha") if self.part and self.part.samples_vectors else ()
        tables = [name for name in self.model.latent_tables if name not in own]
        if not tables or self.draws is not None:
            return {}
        medians: dict[str, Tensor] = {}
        with unrecorded(self.store):
            for autoguide in foreign.autoguides_of(self.guide or self.latents):
                with suppress(NotImplementedError):  # A flow has no median, and the mean of its draws stands in.
                    medians |= autoguide.median(self.model.probe())
        centre = medians if set(tables) <= set(medians) else self.as_trained().centre.draws[0]
        return {name: centre[name].detach() for name in tables}
