"""Lets new rows add to what a model knows, without its earlier rows: their posterior becomes the new prior."""

from __future__ import annotations

import re
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batcher import Batcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import share_given
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record
from csefe_pyro.model.base import Model
from csefe_pyro.model.per_item import per_item_modules
from csefe_pyro.model.substitution import replaced

_STEPS, _FEWEST_EPOCHS = 60, 4
_PROBES, _DRAWS = 12, 8
# Many parameters move a rate together, which a curvature for each alone understates.
_STIFFNESS = 10.0


def share_to_remember(old: Record, data: Dataset) -> float:
    """The share of a fit's training rows that some rows lack. At zero, training simply goes on."""
    if not old.rows:
        return 0.0
    return 1.0 if old.sketch is None else 1 - share_given(old.sketch, data.align(old.model.items)[0])


def check_posterior(old: Record, refits: int) -> None:
    """New rows alone cannot say how sure a fit is of what the earlier ones taught."""
    if refits > old.refits:
        has = f"only {old.refits}" if old.refits else "none"
        raise InputError(
            f"A refresh updates the refits of the earlier fit, which has {has}. Give it {refits} first, by "
            f"finish(train, valid, uncertainty={refits}) with its own rows, or fit to all the rows together."
        )


def epochs(old: Record, data: Dataset) -> int:
    """For a refresh with no validation rows. Its prior keeps it from overfitting, so none need be held out."""
    batcher = old.settings.batcher(old.model, data.align(old.model.items)[0])
    return max(_FEWEST_EPOCHS, -(-_STEPS // max(1, len(batcher))))


class EarlierRows:
    """The log-likelihood of the rows that a model was trained on, to second order around its weights.

    Its slope there is minus the log prior's, since the two were in balance. Its curvature is measured on the new rows,
    as one number for each parameter, and then scaled up: by the earlier rows, or for a table with a line for each
    item, by the earlier rows that held that item. A new item's line is therefore free.

    :param record: of the refresh, whose model has the earlier weights.
    :param share: of the ``old`` record's rows, that are not among the new ones.
    """

    def __init__(self, record: Record, train: Dataset, old: Record, share: float) -> None:
        model, centre = record.model, record.ensemble().centre
        self._start = {name: each.detach().clone() for name, each in model.named_parameters() if each.requires_grad}
        leaves = {name: each.clone().requires_grad_() for name, each in self._start.items()}
        at = Ensemble(model, [{**next(iter(centre.draws), {}), **leaves}], centre.sites)
        batcher = record.settings.batcher(model, train)
        slopes = {name: -share * each for name, each in prior_slopes(next(at.models()), self._start).items()}
        with torch.enable_grad(), plain_torch(), OwnRandomNumbers(0):
            squares = _squared_scores(at, leaves, batcher)

        # A run in the first format has no counts, so its rows are taken to be like the new ones.
        ratio, known = share * old.rows / len(train), len(old.model.items)
        counts = ratio * np.bincount(train.matrix.indices, minlength=known)[:known] + 1
        counts = counts if old.support is None else share * old.support.items
        held = torch.from_numpy(np.pad(counts, (0, len(model.items) - known))).to(model.rho)
        of_items = {"rho", "alpha", "intercept", *per_item_modules(model)}
        self._slopes, self._curvatures = {}, {}
        for name, start in self._start.items():
            if re.sub(r"^questions\.(part|nothing)\.", "", name).replace("/", ".") in of_items:
                lines = held.view(-1, *(1,) * (start.dim() - 1))
                self._slopes[name] = slopes[name] * (lines > 0)
                self._curvatures[name] = squares[name] * len(start) * lines / train.matrix.nnz
            else:
                self._slopes[name], self._curvatures[name] = slopes[name], squares[name] * ratio

    def __call__(self, model: Model) -> Tensor:
        changes = {name: value - self._start[name] for name, value in model.named_parameters() if name in self._start}
        terms = [
            (change * self._slopes[name].addcmul(change, self._curvatures[name], value=-0.5)).sum()
            for name, change in changes.items()
        ]
        return torch.stack(terms).sum()


def prior_slopes(model: Model, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """The gradient of all the log priors, at some values of the parameters."""
    leaves = {name: each.clone().requires_grad_() for name, each in values.items()}
    with torch.enable_grad(), plain_torch(), OwnRandomNumbers(0):
        return _gradient(replaced(model, leaves).log_priors_of_all(), leaves)


def _squared_scores(at: Ensemble, leaves: dict[str, Tensor], batcher: Batcher) -> dict[str, Tensor]:
    """For each parameter, the mean over its entries of the sum of the targets' squared scores, in a whole epoch."""
    squares, batches = dict.fromkeys(leaves, torch.zeros(())), list(islice(batcher.epoch(0), _PROBES))
    for batch in batches:
        terms = [(batch, at.log_marginal(batch, _DRAWS))]
        terms += [(batch.nonzeros, at.log_amounts(batch, _DRAWS))] if batch.amounts else []
        # With a random sign for each target, the square of the gradient is that sum on average.
        signed = [torch.randn_like(each.weight).sign() * (each.scale * each.weight).sqrt() @ of for each, of in terms]
        for name, score in _gradient(torch.stack(signed).sum(), leaves).items():
            squares[name] = squares[name] + _STIFFNESS * score.square().mean() / len(batches)
    return squares


def _gradient(total: Tensor, leaves: dict[str, Tensor]) -> dict[str, Tensor]:
    total = total + 0 * next(iter(leaves.values())).sum()  # A model with no prior would have no graph.
    return dict(zip(leaves, torch.autograd.grad(total, list(leaves.values()), materialize_grads=True), strict=True))
