"""A Laplace step after training, corrected for the pseudo-likelihood and for the pull of the penalty.

With ``H`` the curvature of the objective and ``P`` the prior's precision, the estimates miss the truth ``t`` by about
``(H + P)^-1 (score - P t)``. A plain Laplace posterior takes the score's covariance to be ``H``, and that of ``t`` to
be the prior's. Neither holds here, so the first is measured over rows, and the second over items. What the model
cannot fit at all is measured too, and added to the intercepts' spread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.isolation import derive_seed
from csefe_pyro.inference.posterior.curvature import PriorCurvature, Probes, expected_presence
from csefe_pyro.inference.posterior.gaussian import OPEN_INTERCEPT, Block, Gaussian, GaussianDraws, add_columns
from csefe_pyro.inference.posterior.misfit import misfit
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.base import Model
from csefe_pyro.model.parts import Part

# The random gradients behind the axes, the curvatures and the rows' covariance, over all batches.
_FOR_AXES, _FOR_CURVATURE, _FOR_ROWS = 12, 60, 24
_WIDEST_BLOCK = 320
# The precision that stands in where a parameter has no prior.
_WEAK_PRIOR = 0.25
_BATCHES_FOR_A_PAIR, _LEAST_KEPT = 3, 0.25
# A small model whose answers need no selections drawn gets the most draws.
_FEWEST_DRAWS, _MOST_DRAWS, _SMALL = 40, 100, 250_000
_Columns = list[tuple[str, int, int]]


def laplace(trained: Ensemble, train: Dataset, settings: Settings) -> Gaussian:
    """The posterior over the point estimates of a trained model. Its global latents stay with their guide."""
    model, seed = trained.model, derive_seed(settings.seed)
    estimates = _estimates(model)
    if not estimates:
        raise InputError("`uncertainty=True` needs parameters to be uncertain of, and this model's are all frozen.")
    with torch.enable_grad(), plain_torch(), unvalidated():
        step = _Step(trained.centre, train, settings, estimates)
        shift = step.intercept_shift()
        blocks = step.blocks(shift)
    small = model.exact_presence and sum(each.numel() for each in estimates.values()) <= _SMALL
    gaussian = Gaussian(blocks, shift, _MOST_DRAWS if small else _FEWEST_DRAWS, seed)
    if "intercept" not in estimates:
        return gaussian
    with trained.answering(seed, presence_only=True), unvalidated():
        gaussian = _with_intercepts(gaussian, "intercept", step.centre, partial(step.batches, 0), step.steps)
        if not model.answers_open_rows:
            return gaussian
        # An open intercept is the log of a count of rows, and has that count's error.
        counts = torch.from_numpy(np.bincount(train.matrix.indices, minlength=len(shift))).to(shift)
        gaussian = replace(gaussian, blocks=[*gaussian.blocks, Block.of_numbers(OPEN_INTERCEPT, counts, 1.0)])
        parts = partial(step.parts, gaussian.count // 4)
        return _with_intercepts(gaussian, OPEN_INTERCEPT, step.centre, parts, gaussian.count // 4)


def _with_intercepts(
    gaussian: Gaussian, name: str, trained: Ensemble, batches: Callable[[], Iterator[Batch]], most: int
) -> Gaussian:
    """Gives the closed or the open intercepts the model's misfit as more spread, and then lowers their centre.

    A normal's symmetric draws raise the mean of a small probability. The true posterior is skewed, and does not. So the
    draws are made to expect each item as often as their first centre did, in up to the ``most`` of some ``batches``.
    """

    def shifted(shift: Tensor) -> Gaussian:
        return replace(gaussian, shift=shift) if name == "intercept" else replace(gaussian, open_shift=shift)

    estimates = dict(trained.model.named_parameters())
    centre, shift = _at(trained, gaussian.centre(estimates)), gaussian.shift * (name == "intercept")
    if spread := misfit(trained, batches()):
        gaussian = replace(gaussian, blocks=[*gaussian.blocks, Block.of_numbers(name, 0 * shift, spread)])
    # One round leaves a part of the excess where a probability is large. The last takes every draw that answers use.
    for pairs in (max(1, gaussian.count // 8), gaussian.count // 2):
        draws = GaussianDraws(shifted(shift), trained.model, trained.draws, gaussian.count)
        # Each pair takes a few batches, or where those are few, each batch takes a few pairs.
        count, totals = min(most, _BATCHES_FOR_A_PAIR * pairs), shift.new_full((2, len(shift)), 1e-6)
        turns = max(pairs, count)
        for number, batch in enumerate(islice(batches(), count)):
            own = [turn * pairs // turns for turn in range(number, turns, count)]
            for draw in (draws[2 * pair + side] for pair in own for side in (0, 1)):
                totals[0] += expected_presence(_at(trained, draw), batch, number)
            totals[1] += expected_presence(centre, batch, number) * 2 * len(own)
        shift = shift - (totals[0] / totals[1]).log()
    return shifted(shift)


def _at(centre: Ensemble, values: Mapping[str, Tensor]) -> Ensemble:
    return Ensemble(centre.model, [{**next(iter(centre.draws), {}), **values}], centre.sites)


def _estimates(model: Model) -> dict[str, Tensor]:
    """What the posterior is over: all that was trained as a point, but for the parameters of amounts alone."""
    parts = [part for part in model.modules() if isinstance(part, Part) and not part.bears_on_presence]
    latent, fixed = model.latent_tables, {each for part in [model.likelihood, *parts] for each in part.parameters()}
    fixed |= set(model.questions.parameters() if model.questions else ())
    return {
        name: parameter.detach()
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and parameter.numel() and name not in latent and parameter not in fixed
    }


class _Step:
    """The passes over the training rows."""

    def __init__(self, centre: Ensemble, train: Dataset, settings: Settings, estimates: dict[str, Tensor]) -> None:
        self.centre, self.estimates, self.seed = centre, estimates, derive_seed(settings.seed)
        self.intercept, self.prior = centre.model.intercept.detach(), PriorCurvature(centre.model, estimates)
        # Light zeros may be thinned to the share that they weigh, and that noise is not the estimates'.
        asked: dict[str, Any] = {"questions": [Question.FINISHED, Question.PART]} if centre.model.questions else {}
        self.batcher = settings.batcher(centre.model, train, zero_weight=1.0, **asked)
        self.steps = self.batcher.steps[Question.FINISHED]

    def intercept_shift(self) -> Tensor:
        """(items,): moves each intercept to its item's posterior mean count, under a gamma prior of shape one half.

        Intercepts that had no prior in training need that, since an item in few rows or none is fitted too low.
        """
        if "intercept" not in self.estimates or self.prior.slopes["intercept"].any():
            return torch.zeros_like(self.intercept)
        counts = torch.zeros(2, len(self.intercept)).to(self.intercept)
        for probes in self._probes({"intercept": self.intercept}):
            counts += probes.counts()
        observed, expected = counts.clamp(min=0)
        ratio = (observed + 0.5) / (1 + 0.5 / observed.mean()) / expected
        return torch.where(expected > 0, ratio.log().clamp(-5, 5), 0.0)

    def blocks(self, shift: Tensor) -> list[Block]:
        """The posterior's spread, with the intercepts shifted."""
        at = {name: value + shift if name == "intercept" else value for name, value in self.estimates.items()}
        sums = [_Sums(columns, lines, at, self.prior) for columns, lines in _layout(at, len(shift))]
        for probes in islice(self._probes(at), _FOR_AXES):
            for _ in range(self._for_each_batch(_FOR_AXES)):
                gradient = probes.of_curvature()
                for each in sums:
                    each.add_to_axes(gradient)
        of_curvature, of_rows = map(self._for_each_batch, (_FOR_CURVATURE, _FOR_ROWS))
        for probes in self._probes(at, epoch=1):
            for _ in range(of_curvature):
                gradient = probes.of_curvature()
                for each in sums:
                    each.add_to_curvature(gradient, 1 / of_curvature)
            for _ in range(of_rows):
                gradient = probes.of_rows()
                for each in sums:
                    each.add_to_rows(gradient, 1 / of_rows)
        return [each.block(len(shift)) for each in sums if each.curvature.any()]

    def batches(self, epoch: int) -> Iterator[Batch]:
        """Of one pass."""
        for batch in self.batcher.epoch(derive_seed(self.seed, epoch)):
            if not batch.open:
                yield replace(batch, zero_weight=self.centre.zero_weight, share=1.0)

    def parts(self, fewest: int) -> Iterator[Batch]:
        """Batches of parts of rows, from as many passes as make so many."""
        for epoch in range(-(-fewest // self.batcher.steps[Question.PART])):
            passed = self.batcher.epoch(derive_seed(self.seed, epoch))
            yield from (batch for batch in passed if batch.question == Question.PART)

    def _probes(self, values: Mapping[str, Tensor], epoch: int = 0) -> Iterator[Probes]:
        leaves = {name: value.detach().requires_grad_() for name, value in values.items()}
        for number, batch in enumerate(self.batches(epoch)):
            yield Probes(_at(self.centre, leaves), leaves, batch, derive_seed(self.seed, epoch, number))

    def _for_each_batch(self, in_all: int) -> int:
        return -(-in_all // self.steps)


class _Sums:
    """Gathers one ``Block`` from random gradients."""

    def __init__(self, columns: _Columns, lines: int, values: Mapping[str, Tensor], prior: PriorCurvature) -> None:
        self.columns, self.lines = columns, lines
        strengths, directions = torch.linalg.eigh(self._precision(values, prior).double())
        held = strengths > 1e-4
        self.whitening = (directions * torch.where(held, strengths, _WEAK_PRIOR).rsqrt()).to(self._table(values))
        self.pulled = self._table(prior.slopes).detach() @ (self.whitening * held)
        self.curvature = torch.zeros_like(self.pulled)
        self.pooled, self.of_rows = self.pulled.new_zeros(2, len(held), len(held))

    def add_to_axes(self, gradient: Mapping[str, Tensor]) -> None:
        scaled = self._table(gradient) @ self.whitening
        self.pooled += scaled.T @ scaled

    @cached_property
    def rotation(self) -> Tensor:
        """(width, width): the principal axes of the curvature, pooled over lines."""
        return torch.linalg.eigh(self.pooled.double())[1].to(self.pooled)

    @cached_property
    def axes(self) -> Tensor:
        """The same axes as columns, in the parameters' own units."""
        return self.whitening @ self.rotation

    def add_to_curvature(self, gradient: Mapping[str, Tensor], share: float) -> None:
        self.curvature += share * self._turned(gradient).square()

    def add_to_rows(self, gradient: Mapping[str, Tensor], share: float) -> None:
        turned = self._turned(gradient)
        self.of_rows += share * turned.T @ turned

    def block(self, items: int) -> Block:
        """Once every gradient has been added."""
        kept = self.curvature / (self.curvature + 1)
        unit = self.curvature.sum(0).clamp(min=1e-12).rsqrt()
        noise, pulled = self.of_rows * unit * unit[:, None], self.pulled @ self.rotation
        if self.lines == items:
            # Two tables of rank r have 2nr entries, and r * r fewer degrees of freedom, which would count twice.
            twice_the_rank = kept.sum(1).mean()
            noise = noise * (1 - twice_the_rank / (4 * items)).clamp(min=0.5)
        # The penalty leaves the estimates only a share of the true second moment. An axis tells that share as far as
        # the rows inform it, since along the others an estimate is what is left of its starting value.
        informed = kept.mean(0) * pulled.square().sum(0)
        share = (informed @ kept.mean(0) / informed.sum().clamp(min=1e-30)).clamp(min=_LEAST_KEPT)
        truth = pulled.T @ pulled / (share * self.lines)
        return Block(self.columns, self.axes.T.contiguous(), self.curvature, _root(noise), _root(truth))

    def _precision(self, values: Mapping[str, Tensor], prior: PriorCurvature) -> Tensor:
        """(width, width): the prior's curvature in a line. Lines are alike, so each can try another column."""
        like = self._table(values)
        width, found = like.shape[1], like.new_zeros(like.shape[1], like.shape[1])
        tried = (torch.arange(-(-width // self.lines) * self.lines, device=like.device) % width).view(-1, self.lines)
        for columns in tried:
            direction = {name: torch.zeros_like(values[name]) for name, _, _ in self.columns}
            add_columns(direction, self.columns, torch.zeros_like(like).scatter_(1, columns[:, None], 1.0))
            found.index_add_(0, columns, self._table(prior.times(direction)))
        found /= tried.view(-1).bincount()[:, None]
        return (found + found.T) / 2

    def _table(self, values: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([values[name].reshape(self.lines, -1)[:, first:last] for name, first, last in self.columns], 1)

    def _turned(self, gradient: Mapping[str, Tensor]) -> Tensor:
        return self._table(gradient) @ self.axes


def _layout(values: Mapping[str, Tensor], items: int) -> list[tuple[_Columns, int]]:
    """Each block's columns and number of lines. Tables with a line for each item share blocks; others do not."""
    of_items: list[_Columns] = []
    others: list[tuple[_Columns, int]] = []
    for name, value in values.items():
        lines = len(value) if value.dim() else 1
        width = value.numel() // lines
        for first in range(0, width, _WIDEST_BLOCK):
            last = min(width, first + _WIDEST_BLOCK)
            if lines != items:
                others.append(([(name, first, last)], lines))
            elif of_items and sum(end - start for _, start, end in of_items[-1]) + last - first <= _WIDEST_BLOCK:
                of_items[-1].append((name, first, last))
            else:
                of_items.append([(name, first, last)])
    return [(columns, items) for columns in of_items] + others


def _root(covariance: Tensor) -> Tensor:
    """A matrix ``R`` with ``R.T @ R`` equal to this one."""
    values, vectors = torch.linalg.eigh(covariance.double())
    return (vectors * values.clamp(min=0).sqrt()).T.to(covariance).contiguous()
