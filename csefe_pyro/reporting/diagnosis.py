"""``diagnose``: the checks of a fit on some rows, gathered into one answer."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers.simulation import MOST_DRIFT
from csefe_pyro.analysis.answers.targets import check_count
from csefe_pyro.analysis.checks import arviz_adapter, posterior, predictive, whole_rows
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.supports import WHOLE_CONTEXT
from csefe_pyro.inference.record import Record
from csefe_pyro.reporting import advice, markup

HEALTHY = "No warnings."
_FEWEST_DRAWS = 50
_HIGH_K = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What ``Fit.diagnose`` returns. Print it, or show it in a notebook cell."""

    summary: pd.Series
    """The figures for the whole sample. ``gap_removed`` is one less the mean ``gap`` over the mean ``prior_gap``.
    ``dispersion`` is the squared error of the non-zeros' log values, over what the model expects it to be."""
    targets: pd.DataFrame
    """The figures for each sampled target, by row and item. Contexts of up to 12 items are enumerated.

    ``gap`` is ``log_marginal`` less ``elbo``, which is the guide's KL divergence from the posterior, and ``prior_gap``
    is the prior's. ``distance`` is the guide's total variation from an enumerated posterior. ``ess`` is the effective
    size of the guide's importance sample, which is unreliable if ``pareto_k`` is above 0.7. No draw shows a selection
    that the guide never makes, so read the first two as well. ``prior_size`` and ``posterior_size`` are the mean
    numbers of items selected, and ``outside_bins`` is the share of the scores beyond the binning guide's bins.
    """
    calibration: pd.DataFrame
    """The predicted against the observed number of items present, overall and by band of probability."""
    warnings: dict[str, str]
    """By a fixed name: what is wrong, and what to try. Empty for a healthy fit."""
    notes: list[str]
    """Sentences on what could not be checked, or need not be."""
    pairs: pd.DataFrame = field(kw_only=True)
    """For each item of each short context: its probability under the prior, the guide and the exact posterior."""
    frequencies: pd.DataFrame = field(kw_only=True)
    """How often each non-zero value is observed, and how often predicted."""
    rows: pd.DataFrame = field(kw_only=True)
    """Whole rows that the model draws against the real ones. It is empty for a run that lacks its training counts.

    An agreement is a correlation with a second simulation, over the 100 commonest items or their pairs. Real rows that
    agree less than simulated ones have a pattern that the model lacks.
    """

    def __repr__(self) -> str:
        figures = self.summary.dropna().map(markup.shown).rename(lambda name: name.replace("_", " "))
        bands = self.calibration.rename_axis(index=None, columns="probability").astype(object).map(markup.shown)
        closing = [f"Warning: {warning}" for warning in self.warnings.values()] or [HEALTHY]
        sentences = [textwrap.fill(text, 100, break_on_hyphens=False) for text in self.notes + closing]
        rows = self.rows.rename_axis(index=None, columns="whole rows").rename(lambda name: name.replace("_", " "))
        tables = [figures, bands, *[rows.map(markup.shown)] * (not rows.empty)]
        return "\n\n".join([*(table.to_string() for table in tables), *sentences])

    def _repr_html_(self) -> str:
        return markup.render("diagnosis_cell.html", diagnosis=self, healthy=HEALTHY)


def diagnose(record: Record, data: Dataset, count: int | None, draws: int, seed: int) -> Diagnosis:
    """See ``Fit.diagnose``. ``data`` is on the model's items."""
    check_count("draws", draws, _FEWEST_DRAWS)
    model, guide, ensemble = record.model, record.guide, record.ensemble()
    targets = posterior.selecting_targets(record, data, count, seed)
    comparison = posterior.compare(record, targets, draws, seed)
    table = comparison.targets.assign(pareto_k=arviz_adapter.pareto_k(comparison.log_weights))
    predictions = predictive.predict(ensemble, data, seed)
    calibration, dispersion = predictive.calibration(predictions), predictive.dispersion(predictions)

    gap, prior_gap, shapes = table["gap"].mean(), table["prior_gap"].mean(), table["pareto_k"].dropna()
    worth_removing = prior_gap >= advice.KL_WORTH_REMOVING
    figures = {
        "targets": len(table),
        "exact_targets": table["distance"].count(),
        "draws": draws,
        "gap": gap,
        "prior_gap": prior_gap,
        "gap_removed": round(1 - gap / prior_gap, 4) if guide and worth_removing else math.nan,
        "distance": table["distance"].mean(),
        "ess": table["ess"].median(),
        "lowest_ess": table["ess"].min(),
        "pareto_k": shapes.median(),
        "pareto_k_targets": len(shapes),
        "high_pareto_k_targets": (shapes > _HIGH_K).sum(),
        "pi": math.nan if record.pi is None else record.pi,
        "outside_bins": table["outside_bins"].mean() if "outside_bins" in table else math.nan,
        "predicted_over_observed": calibration["ratio"]["all"],
        "dispersion": dispersion[0],
    }
    summary = pd.Series({name: np.asarray(figure).item() for name, figure in figures.items()}, dtype=object)
    warnings = (
        advice.on_guide(record, summary)
        | advice.on_pi(record, targets, seed)
        | advice.on_training(record)
        | advice.on_held_out(record.history, *predictive.log_likelihood(ensemble, data, seed))
        | advice.on_calibration(calibration)
        | advice.on_dispersion(model, *dispersion)
    )
    notes, rows = _notes(record, data, worth_removing), pd.DataFrame()
    if record.support is not None:
        replicates = whole_rows.replicate(record, data, 2, seed)
        rows = whole_rows.compare(replicates, record.commonest_first())
        if replicates.drift > MOST_DRIFT:
            notes.append("The simulated rows were still changing, so their figures are rough.")
    return Diagnosis(
        summary,
        table,
        calibration,
        warnings,
        notes,
        pairs=comparison.pairs,
        frequencies=predictive.frequencies(predictions),
        rows=rows,
    )


def _notes(record: Record, data: Dataset, worth_removing: bool) -> list[str]:
    notes = []
    if record.model.prior.support == WHOLE_CONTEXT:
        notes.append("The prior selects the whole context, so there is no posterior to check.")
    elif not record.model.likelihood.varies:
        notes.append("Every value is 1, so the posterior over selections is exact, and needs no guide.")
    elif record.guide is None:
        notes.append("This fit has no guide, so the figures are those of the prior as the proposal.")
    elif not worth_removing:
        notes.append("The posterior is so near the prior that the guide has little to learn.")
    longest = record.part.max_context if record.part else None
    if longest is not None and data.lengths.max() > longest:
        notes.append(f"The guide was checked on contexts of at most {longest} items, which is all that it takes.")
    if record.history.empty:
        notes.append("There is no training history, so convergence and overfitting were not checked.")
    return notes
