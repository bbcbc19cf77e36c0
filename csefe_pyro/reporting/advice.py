"""What may be wrong with a fit, in plain sentences that end with what to try. Each has a fixed name."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import torch

from csefe_pyro.analysis.answers.targets import Targets
from csefe_pyro.distributions.supports import WHOLE_CONTEXT
from csefe_pyro.guide.reference import PriorGuide
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.training import MAX_EPOCHS
from csefe_pyro.model.base import Model
from csefe_pyro.phrases import counted

KL_WORTH_REMOVING = 0.01
"""Nats a target. Nearer to the posterior than this, the prior is as good a guide as any."""
_LEAST_REMOVED = 0.1
_MOST_OUTSIDE_BINS = 0.2
_MOST_DISPERSION = 1.3
# These two are shares of the log-likelihood's size.
_STILL_RISING = 0.002
_OVERFITTED = 0.02
_ERRORS = 3
_MOST_MISCALIBRATION = 0.1
_LESS_FREEDOM = "Raise `penalty=`, lower `dim=`, or drop rare items with `min_item_rows=`."


def on_guide(record: Record, summary: pd.Series) -> dict[str, str]:
    """Whether the guide moves from the prior toward the posterior, and whether its bins hold the scores."""
    if record.guide is None or record.model.prior.support == WHOLE_CONTEXT:
        return {}
    found, gap, prior_gap = {}, summary["gap"], summary["prior_gap"]
    if gap > 1.1 * prior_gap + KL_WORTH_REMOVING:
        found["guide_astray"] = (
            f"The guide is further from the posterior than the prior is: {gap:.3f} nats a target against "
            f"{prior_gap:.3f}. Lower `learning_rate=`, raise `particles=`, or use `objective='marginal'`."
        )
    elif prior_gap >= KL_WORTH_REMOVING and gap > (1 - _LEAST_REMOVED) * prior_gap:
        way_out = (
            "The prior guide learns nothing: use `guide='binning'` or `guide='tilted'`."
            if isinstance(record.part, PriorGuide)
            else "Lower `learning_rate=`, raise `particles=`, or try another `guide=`. In a loop of your own, give "
            "the guide about an eighth of the model's learning rate."
        )
        found["guide_collapsed"] = (
            f"The guide has collapsed to the prior: it removes {max(0, 1 - gap / prior_gap):.0%} of the "
            f"{prior_gap:.3f} nats a target between the prior and the posterior. {way_out}"
        )
    if summary["outside_bins"] > _MOST_OUTSIDE_BINS:
        found["scores_outside_bins"] = (
            f"{summary['outside_bins']:.0%} of the scores lie beyond the guide's bins, which reach "
            f"{getattr(record.part, 'reach', 0):.3g} either side of zero, so its histogram misses them. Use "
            "`context_values='log'`, raise `penalty=`, or use `guide='tilted'` or a "
            "BinningGuide with more bins or a wider spacing."
        )
    return found


def on_pi(record: Record, targets: Targets, seed: int) -> dict[str, str]:
    """Whether ``pi`` is so near 0 or 1 that the model has become a simpler one, or is held back by ``beta``."""
    model, pi, choices = record.model, record.pi, targets.context_size > 1
    if pi is None or model.exact_presence or 0.1 <= pi <= 0.99 or not choices.any():
        return {}
    one, whole = np.empty((2, len(targets)))
    ensemble = record.ensemble()
    with ensemble.answering(seed):
        for places, batch in targets.batches(model, 32):
            sizes = ensemble.conditional(batch).prior.sample((32,)).sum(-1)
            shares = torch.stack([sizes == 1, sizes == batch.context_size]).double().mean(1)
            one[places], whole[places] = shares.cpu().numpy()
    one, whole = one[choices].mean(), whole[choices].mean()
    beta = getattr(model.prior, "beta", math.inf)
    if pi < 0.1 and one > 0.95:
        sentence = (
            f"pi has fallen to {pi:.2g}: {one:.0%} of selections are a single item, so items no longer act together. "
            "Extra variance can cause this: try `likelihood='negative-binomial'` or `likelihood='hurdle'`, "
            "or `context_values='log'`."
        )
    elif pi > 0.99 and whole > 0.99:
        sentence = (
            f"pi has risen to {pi:.4f}: {whole:.0%} of selections are the whole context, so the model is plain EFE "
            "and its explanations say nothing. Use `prior='none'`, which is faster, or lower `beta=`."
        )
    elif pi > 0.995 and (targets.context_size > beta).mean() > 0.25:
        sentence = (
            f"pi has risen to {pi:.4f}, so beta = {beta:g}, and not the data, limits how many items a long row "
            "selects. Raise `beta=`."
        )
    else:
        return {}
    return {"pi_at_boundary": sentence}


def on_training(record: Record) -> dict[str, str]:
    """Whether training stopped too soon, or went on too long. It needs no data."""
    settled = record.settings.epochs is None and record.model.recipe.errors and len(record.epochs) < MAX_EPOCHS
    return on_history(record.history, record.finished, math.inf if settled else _STILL_RISING)


def on_history(history: pd.DataFrame, finished: bool, rising: float = _STILL_RISING) -> dict[str, str]:
    """The same from a history, in which a gain of more than the share ``rising`` is worth more epochs."""
    validated = history["validation"].notna().any()
    curve = history["validation" if validated else "objective"]
    what = "validation log-likelihood" if validated else "training objective"
    if not finished:
        sentence = f"Training was not finished after {counted(len(curve), 'epoch')}. Go on with `resume=True`."
        return {"not_converged": sentence}
    if curve.empty:
        return {}
    way_out = "Train for more epochs, or leave out `epochs=` to stop when progress does."
    if len(curve) == 1:
        return {"not_converged": f"One epoch cannot show that the fit has converged. {way_out}"}
    gains, size = curve.diff().iloc[1:].tail(3), max(abs(curve.max()), 0.1)
    if (gains > 0).all() and gains.tail(2).mean() > rising * size:
        return {
            "not_converged": f"The fit has not converged: the {what} still rose by {gains.iloc[-1]:.4f} in the "
            f"last of {len(curve)} epochs. {way_out}"
        }
    best, fall = curve.idxmax(), curve.max() - curve.iloc[-1]
    if validated and fall > _OVERFITTED * size and history["objective"].iloc[-1] > history["objective"][best]:
        return {
            "overfitted": f"The model overfits: after epoch {best}, whose weights are kept, the {what} fell by "
            f"{fall:.3f} while the training objective rose. {_LESS_FREEDOM}"
        }
    return {}


def on_held_out(history: pd.DataFrame, log_likelihood: float, error: float) -> dict[str, str]:
    """Whether these rows score far below the training rows, whose log-likelihood is above the objective."""
    if history.empty:
        return {}
    validation = history["validation"].dropna()
    objective = history["objective"][validation.idxmax() if len(validation) else history.index[-1]]
    if not objective - log_likelihood > _OVERFITTED * max(abs(objective), 0.1) + _ERRORS * error:
        return {}
    return {
        "overfitted": f"The fit has overfitted, or these rows are unlike its training rows: they score "
        f"{log_likelihood:.3f}, against a training objective of {objective:.3f}. {_LESS_FREEDOM}"
    }


def on_calibration(calibration: pd.DataFrame) -> dict[str, str]:
    """Whether the model expects too many items or too few, overall or in some band of probability."""
    miss = (calibration["ratio"] - 1).abs()
    # Where a band holds nothing, chance is judged by the number expected.
    excess = (calibration["predicted"] - calibration["observed"]).abs() / calibration["predicted"] ** 0.5
    off = calibration[~(miss <= _MOST_MISCALIBRATION) & ~(miss <= _ERRORS * calibration["error"]) & (excess > _ERRORS)]
    if off.empty:
        return {}
    band = "all" if "all" in off.index else excess[off.index].idxmax()
    where = "Over all probabilities" if band == "all" else f"Where it gives a probability of {band}"
    return {
        "miscalibrated": f"The probabilities are not calibrated. {where}, the model expects "
        f"{off['predicted'][band]:,.0f} items, and {off['observed'][band]:,} are there. These rows may be unlike the "
        "training rows. If they are not, train until the fit converges, or raise `penalty=`."
    }


def on_dispersion(model: Model, dispersion: float, error: float) -> dict[str, str]:
    """Whether the non-zero values vary more than the model's own."""
    if not (dispersion > _MOST_DISPERSION and dispersion - 1 > _ERRORS * error):
        return {}
    way_out = {
        "poisson": "Try `likelihood='negative-binomial'` or `likelihood='hurdle'`.",
        "negative-binomial": "Try `likelihood='hurdle'`, or `cap=` on the largest values.",
        "binomial": "Try `likelihood='beta-binomial'` or `likelihood='hurdle'`.",
        "beta-binomial": "Try `likelihood='hurdle'`.",
    }.get(model.likelihood.name, "Use `cap=` on the largest values, or `presence=True`.")
    times = f"{dispersion:.1f}" if dispersion < 100 else "over 100"
    return {
        "overdispersed": f"The values are more dispersed than the {model.likelihood.name} likelihood allows: the "
        f"non-zeros' squared errors, on a log scale, are {times} times what it expects. {way_out}"
    }
