"""What else belongs in a basket, and which of its items explain one of them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.baskets import Basket
from csefe_pyro.analysis.ranking import presence_logits
from csefe_pyro.data.batch import single_context
from csefe_pyro.distributions.subsets import EnumeratedSubsets, SubsetDistribution
from csefe_pyro.distributions.values import log_absent
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import BoundGuide
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.guide.reference import MAX_EXACT_CONTEXT, log_joint
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.model.csefe import CSEFE

_COMPLETION_DRAWS = 1024
_EXPLANATION_DRAWS = 16_384
_MOST_BITS = 16_000_000


def complete(model: CSEFE, basket: Basket, zero_weight: float, top: int | None) -> pd.DataFrame:
    """The ``probability`` that each other item is in a row whose remaining items are exactly the basket."""
    items, values = torch.from_numpy(basket.items)[None], torch.from_numpy(basket.values)[None]
    with repeatable(0, model.rho.device):
        logits = presence_logits(model, items, values, _COMPLETION_DRAWS, zero_weight)[0]
    probability = logits.double().sigmoid().cpu().numpy()
    order = np.argsort(-probability, kind="stable")
    order = order[~np.isin(order, basket.items)][:top]
    return pd.DataFrame({"probability": probability[order]}, index=model.items[order].rename("item"))


def explain(model: CSEFE, basket: Basket, target: int, value: float | None, guide: BoundGuide | None) -> pd.DataFrame:
    """The posterior ``probability`` that each other item was selected, given the target's presence or ``value``."""
    others = basket.items != target
    if not others.any():
        raise InputError("The basket holds nothing but the target. Add the items that might explain it.")
    # The guide always needs a value: the one asked about, else the basket's, else 1.
    observed = value if value is not None else next(iter(basket.values[~others]), 1.0)
    items, values = torch.from_numpy(basket.items[others]), torch.from_numpy(basket.values[others])
    device = model.rho.device
    batch = single_context(
        items.to(device),
        values.to(model.rho),
        torch.tensor([target], device=device),
        model.rho.new_tensor([observed]),
    )

    def log_present(predictor: Tensor) -> Tensor:
        log_zero = log_absent(model.likelihood(predictor, batch), batch.value)
        return (-log_zero.expm1()).clamp(min=1e-37).log()

    with repeatable(0, device):
        evidence = Evidence(model, batch)
        support = model.likelihood(evidence.intercepts, batch).support
        if (value is not None or guide is not None) and not support.check(batch.value).all():
            raise InputError(
                f"The {model.likelihood.name} likelihood takes {model.likelihood.takes}, or 0, so the target "
                f"cannot have the value {observed:g}."
            )
        probability, error = _posterior(evidence, log_present if value is None else evidence.log_likelihood)
        columns = {
            "probability": probability,
            "error": error,
            "prior": selection_probabilities(evidence.prior),
            "score": evidence.scores,
        }
        if guide is not None:
            columns["guide"] = selection_probabilities(guide.posterior(evidence))
    index = model.items[basket.items[others]].rename("item")
    frame = pd.DataFrame({name: column[0].double().cpu().numpy() for name, column in columns.items()}, index=index)
    return frame.sort_values(["probability", "score"], ascending=False)


def selection_probabilities(distribution: SubsetDistribution) -> Tensor:
    """(targets, width): a distribution's mean, from draws if it has no formula and is too wide to list."""
    with suppress(NotImplementedError):
        return distribution.mean
    return _draw(distribution).mean(0)


def _draw(distribution: SubsetDistribution) -> Tensor:
    return distribution.sample((max(256, min(_EXPLANATION_DRAWS, _MOST_BITS // distribution.context.numel())),))


def _posterior(evidence: Evidence, log_likelihood: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """(targets, width) selection probabilities, and their Monte Carlo standard errors."""
    if evidence.batch.width <= MAX_EXACT_CONTEXT:
        exact = EnumeratedSubsets(log_joint(evidence, log_likelihood).T, evidence.batch.mask).mean
        return exact.clamp(0, 1), torch.zeros_like(exact)
    # Importance sampling from the prior. Only the change from the prior's mean is estimated, which
    # has far less noise than the posterior mean itself.
    selections, prior = _draw(evidence.prior), selection_probabilities(evidence.prior)
    weights = log_likelihood(evidence.predictor(selections)).softmax(0)[..., None]
    even = 1 / len(selections)
    change = ((weights - even) * (selections - prior)).sum(0)
    influence = weights * (selections - prior - change) - even * (selections - prior)
    return (prior + change).clamp(0, 1), influence.square().sum(0).sqrt()
