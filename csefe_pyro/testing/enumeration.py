"""A model's answers from its Pyro trace alone, by listing every selection, and the same answers as a fit gives them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from csefe_pyro.analysis.answers.targets import Targets
from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.subsets import all_subsets
from csefe_pyro.inference.ensemble import Draws
from csefe_pyro.model.base import Model
from csefe_pyro.model.sites import unrecorded


class Answers(NamedTuple):
    """The posteriors are for each row's first item and then its first absent one, at the value 1 if it is absent."""

    log_likelihood: Tensor
    """(): the mean over every cell that has a context."""
    probabilities: Tensor
    """(rows, items): that each absent item is present, and zero for the others."""
    posterior_given_presence: Tensor
    """(rows, 2, items): that each context item is selected, and zero for the others."""
    posterior_given_value: Tensor


def answered(fit: Fit, data: Dataset) -> Answers:
    """From ``evaluate``, ``complete`` and ``explain``, for rows of two or more items that each lack some."""
    matrix = data.matrix.toarray()
    probabilities, posteriors = np.zeros(matrix.shape), np.zeros((2, len(data), 2, len(data.items)))
    for row, values in enumerate(matrix):
        basket = {data.items[item]: values[item] for item in np.flatnonzero(values)}
        found = fit.complete(basket, top=None, open=False)["probability"]
        probabilities[row] = found.reindex(data.items, fill_value=0)
        for place, target in enumerate(_explained(values)):
            for given, value in enumerate([None, values[target] or 1]):
                found = fit.explain(basket, data.items[target], value=value)["probability"]
                posteriors[given, row, place] = found.reindex(data.items, fill_value=0)
    log_likelihood = fit.evaluate(data, zero_weight=1.0)["log_likelihood"]
    return Answers(*(torch.tensor(each).double() for each in (log_likelihood, probabilities, *posteriors)))


@torch.no_grad()
def enumerated(model: Model, data: Dataset, draws: Draws = ()) -> Answers:
    """What ``answered`` should give at a zero weight of 1, averaged over ``draws`` of the global latents."""
    matrix = data.matrix.toarray()
    row, item = np.indices(matrix.shape).reshape(2, -1)
    cells = Targets(data, row, item, matrix[row, item], data.lengths[row] - (matrix[row, item] > 0))
    log_absent = torch.full((len(cells),), -torch.inf).double()
    joint = torch.zeros(2, len(cells), 1 + len(data.items)).double()
    for places, batch in cells.batches(model, 1):
        for draw in draws or [{}]:
            of_zero, selected = _masses(model, batch, draw)
            log_absent[places] = log_absent[places].logaddexp(of_zero - np.log(max(1, len(draws))))
            columns = torch.nn.functional.pad(1 + batch.context_items, (1, 0)).expand(2, -1, -1)
            joint[:, places] = joint[:, places].scatter_add(-1, columns, selected / max(1, len(draws)))
    is_zero = torch.from_numpy(cells.value == 0)
    posteriors = (joint[..., 1:] / joint[..., :1]).view(2, *matrix.shape, -1)
    asked = np.arange(len(data))[:, None], np.array([_explained(values) for values in matrix])
    log_likelihood = torch.where(is_zero, log_absent, joint[1, :, 0].log()).mean()
    probabilities = (-log_absent.expm1() * is_zero).view(matrix.shape)
    return Answers(log_likelihood, probabilities, *(each[asked] for each in posteriors))


def _explained(values: np.ndarray) -> tuple[int, int]:
    return int((values > 0).argmax()), int((values == 0).argmax())


def _masses(model: Model, batch: Batch, draw: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The (targets,) log probability of a zero. And (2, targets, 1 + width): the probability of presence and of
    the value, first alone and then together with each slot's being selected."""
    subsets = all_subsets(batch.width + model.exact_presence, batch.item.device)
    zero, nonzero = (
        _site_log_probs(model, replace(batch, values=value), {**draw, "selection": subsets[:, None]})
        for value in (torch.zeros_like(batch.value), torch.where(batch.value > 0, batch.value, 1.0))
    )
    if "present" in nonzero:
        log_absent, present = zero["present"], (nonzero["present"] + nonzero["selection"]).exp()
        value = present * nonzero["value"].exp()
    else:
        log_absent = (zero["selection"] + zero["value"]).logsumexp(0)
        present, value = (
            zero["selection"].exp() * -zero["value"].expm1(),
            (nonzero["selection"] + nonzero["value"]).exp(),
        )
    counted = torch.nn.functional.pad(subsets[:, -batch.width :].double(), (1, 0), value=1.0)
    return log_absent, torch.stack([present, value]).mT @ counted


def _site_log_probs(model: Model, batch: Batch, given: dict[str, Tensor]) -> dict[str, Tensor]:
    given["selection"] = given["selection"].expand(-1, len(batch), -1)
    with unrecorded():
        nodes: Any = poutine.trace(poutine.condition(model, given)).get_trace(batch).nodes
    sites = [nodes[name] for name in ("present", "selection", "value") if name in nodes]
    return {site["name"]: site["fn"].log_prob(site["value"]).double() for site in sites}
