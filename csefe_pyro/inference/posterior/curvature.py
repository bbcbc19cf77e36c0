"""Random gradients whose covariances are the two halves of a sandwich: the curvature, and the spread over rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.base import Model
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.substitution import replaced

_SELECTIONS = 8


class _Term(NamedTuple):
    """A part of the objective. Each field is (targets,)."""

    output: Tensor
    curvature: Tensor
    """The objective's second derivative in ``output``, with its sign turned."""
    slope: Tensor
    """Its first derivative."""
    expected: Tensor
    """The part of ``slope`` that does not depend on what was observed, with its sign turned."""


class Probes:
    """The objective on one batch, as a function of the ``leaves`` that an ensemble of one holds."""

    def __init__(self, at: Ensemble, leaves: Mapping[str, Tensor], batch: Batch, seed: int) -> None:
        self._leaves, self._batch, self._generator = leaves, batch, torch.Generator().manual_seed(seed)
        # Where presence is a site of its own, amounts do not teach the rates.
        values = not at.model.exact_presence and at.model.likelihood.name != "bernoulli"
        self._terms = [term for term in _terms(at.conditional(batch), values, seed) if term.output.requires_grad]

    def counts(self) -> Tensor:
        """(2, items): the two sides of each intercept's score. For a rare item they are the number of rows that
        hold it, and the number that the model expects."""
        expected = self._gradient([term.expected for term in self._terms])["intercept"]
        return torch.stack([self._gradient([term.slope for term in self._terms])["intercept"] + expected, expected])

    def of_curvature(self) -> dict[str, Tensor]:
        """A gradient whose covariance is the Gauss-Newton curvature: each target has a sign of its own."""
        return self._gradient([term.curvature.sqrt() * self._signs(*term.output.shape) for term in self._terms])

    def of_rows(self) -> dict[str, Tensor]:
        """A gradient whose covariance is that of the rows' scores: the targets of a row share their sign."""
        rows, row = self._batch.row.unique(return_inverse=True)
        signs = self._batch.spread(self._signs(len(rows))[row])
        return self._gradient([term.slope * signs for term in self._terms])

    def _signs(self, *shape: int) -> Tensor:
        return torch.empty(shape).random_(2, generator=self._generator).mul_(2).sub_(1).to(self._batch.value)

    def _gradient(self, weights: list[Tensor]) -> dict[str, Tensor]:
        if not self._terms:
            return {name: torch.zeros_like(leaf) for name, leaf in self._leaves.items()}
        total = torch.stack([(term.output * weight).sum() for term, weight in zip(self._terms, weights, strict=True)])
        found = torch.autograd.grad(total.sum(), [*self._leaves.values()], retain_graph=True, materialize_grads=True)
        return dict(zip(self._leaves, found, strict=True))


class PriorCurvature:
    """The curvature of a model's log prior at its ``estimates``, as products with it.

    Its ``slopes`` are how hard it pulls each of them.
    """

    def __init__(self, model: Model, estimates: Mapping[str, Tensor]) -> None:
        self._leaves = {name: value.detach().requires_grad_() for name, value in estimates.items()}
        # The first terms keep a parameter with no prior in the graph.
        terms = [0 * leaf.square().sum() for leaf in self._leaves.values()]
        total = torch.stack([*terms, replaced(model, self._leaves).log_prior(model.probe())]).sum()
        slopes = torch.autograd.grad(-total, [*self._leaves.values()], create_graph=True)
        self.slopes = dict(zip(self._leaves, slopes, strict=True))

    def times(self, direction: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For a direction in some of the parameters, the product's part in those."""
        total = torch.stack([(self.slopes[name] * value).sum() for name, value in direction.items()]).sum()
        found = torch.autograd.grad(total, [self._leaves[name] for name in direction], retain_graph=True)
        return dict(zip(direction, found, strict=True))


def _terms(conditional: Conditional, values: bool, seed: int) -> Iterator[_Term]:
    """Presence; and with ``values``, the value given presence, whose squared score stands in for its curvature."""
    batch = conditional.batch
    with OwnRandomNumbers(seed):
        logit = conditional.presence_logit(_SELECTIONS)
    chance, present = logit.detach().sigmoid(), (batch.value > 0).to(logit.dtype)
    expected, observed = batch.weight * chance, batch.weight * present
    yield _Term(logit, expected * (1 - chance), observed - expected, expected)
    if values:
        with OwnRandomNumbers(seed):
            given_presence = conditional.log_marginal(_SELECTIONS) - logsigmoid(logit)
        yield _Term(given_presence, observed, observed, torch.zeros_like(observed))


def expected_presence(at: Ensemble, batch: Batch, seed: int) -> Tensor:
    """(items,): the weighted number of a batch's targets that an ensemble of one expects to be present."""
    with nullcontext() if at.model.exact_presence else OwnRandomNumbers(seed):
        expected = batch.weight * at.conditional(batch).presence_logit(2).sigmoid()
    return torch.zeros_like(at.model.intercept).index_add_(0, batch.item, expected)
