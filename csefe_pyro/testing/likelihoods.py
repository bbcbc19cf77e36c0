"""The checks of a likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions import Distribution

from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.errors import InputError
from csefe_pyro.guide.tilted import TiltedGuide
from csefe_pyro.model.base import Model
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.model.latents import at_medians
from csefe_pyro.model.likelihood import Likelihood
from csefe_pyro.model.values import EXTREME_PREDICTOR
from csefe_pyro.testing import examples, gradients
from csefe_pyro.testing.examples import learned, pinned
from csefe_pyro.testing.failures import all_failures, checking, require, require_total_of_one
from csefe_pyro.testing.rearranging import check_inputs
from csefe_pyro.testing.runs import check_saving, check_training

_DRAWS = 10_000
# Past this count a tail is summed in growing steps.
_EVERY_COUNT = 4000
# By the Dvoretzky-Kiefer-Wolfowitz bound, a correct sampler's CDF is this far off for one target in 10 ** 9.
_CDF_SLACK = math.sqrt(math.log(2e9) / (2 * _DRAWS))


@all_failures()
def check_likelihood(likelihood: Likelihood | type[Likelihood] | str) -> None:
    """Raises an ``AssertionError`` unless the likelihood is a distribution over values, with zero for absent.

    It checks shapes, the support, normalisation, samples against ``log_prob``, indifference to the observed value
    and to the layout of the batch, extreme predictors, gradients against enumeration, saving and loading, and
    training. An ``AmountLikelihood`` is checked under the causes model, where it is over the values above zero.
    """
    with examples.isolated():
        part: Likelihood = examples.copy_of("likelihood", likelihood)
        if part.chooses:
            raise InputError("A choice of one item of many has no distribution over values to check.")
        model = examples.model_around(likelihood=part)
        with checking(part, "preparation"):
            first = examples.example(examples.model_around(likelihood=examples.copy_of("likelihood", part)), [1.0])
        with checking(part, "shapes"):
            support = _checked_shapes(at_medians(first.model), first.selecting).support
        with checking(part, "support"):
            _check_support(part, support, with_zero=not model.exact_presence)
            example = examples.example(model)
        with checking(part, "sites"):
            inspect_sites(model).refuse_stray_parameters()
        model, batch = pinned(model), example.selecting
        predictor = torch.linspace(-3, 2, len(batch))[torch.randperm(len(batch))].requires_grad_()

        def log_prob(of: Model = model) -> Tensor:
            return _values(of, predictor, batch).log_prob(batch.value)

        _check_distribution(part, partial(_values, model, predictor, batch))
        with torch.no_grad():
            check_inputs(part, lambda new, at: _values(model, predictor[at], new).log_prob(batch.value[at]), batch)
        with checking(part, "extreme predictors"):
            extreme = (EXTREME_PREDICTOR * torch.tensor([[-1.0], [1.0]])).repeat(1, len(batch)).requires_grad_()
            far_out = _values(model, extreme, batch).log_prob(batch.value)
            require(
                far_out.isfinite() & gradients.gradient(far_out.sum(), {"": extreme})[""].isfinite(),
                f"log_prob or its gradient is not finite at a predictor of plus or minus {EXTREME_PREDICTOR:g}. "
                "Work in logs.",
            )
        with checking(part, "gradients"):
            gradients.check_derivatives(log_prob, learned(part) | {"the predictor": predictor})
            guide = TiltedGuide()
            tensors = learned(part) | {"the guide": learned(guide.network[-1])["weight"]}
            vectors = {} if model.exact_presence else {"rho": model.rho}
            gradients.check_elbo_gradient(guide.bind(model), batch, vectors | tensors)
        check_saving(part, Fit(example.model), lambda fit: log_prob(pinned(fit.model)))
        check_training(part, example, ["elbo"])


def _values(model: Model, predictor: Tensor, batch: Batch) -> Any:
    """The likelihood at a predictor, called as its model calls it."""
    with torch.no_grad():
        selecting = model.conditional(batch).of_every_target
    return selecting.likelihood(predictor, selecting.batch)


def _check_support(likelihood: Likelihood, support: Any, with_zero: bool) -> None:
    def held(by: Any, *values: float) -> Tensor:
        return torch.stack([by.check(torch.tensor(float(value))).all() for value in values])

    require(
        likelihood.is_real or held(support, -3, -1, 0, 1) == torch.tensor([False, False, with_zero, True]),
        "its distribution's support must hold 0, which means absent, and 1, and nothing negative. If a zero is a value "
        "like any other, declare support = constraints.real."
        if with_zero
        else "its distribution's support must hold 1, and nothing from 0 down, since the target is present.",
    )
    values = -1, 0.5, 1, 2, 3, 1000
    require(
        likelihood.support is None or held(support, *values) | ~held(likelihood.support, *values),
        f"its support says {likelihood.support}, but its distribution takes only {support}.",
    )


@torch.no_grad()
def _checked_shapes(model: Model, batch: Batch) -> TorchDistributionMixin:
    for shape in [(len(batch),), (3, len(batch)), (2, 3, len(batch))]:
        distribution = _values(model, torch.zeros(shape), batch)
        require(
            isinstance(distribution, TorchDistributionMixin),
            f"forward returned a {type(distribution).__module__}.{type(distribution).__name__}, and must return "
            "one of pyro.distributions, or a subclass of its TorchDistribution.",
        )
        found = tuple(distribution.batch_shape), tuple(distribution.event_shape)
        require(
            found == (shape, ()),
            f"for a predictor of shape {shape}, its batch and event shapes are {found[0]} and {found[1]}. "
            "They should be the predictor's, and ().",
        )
        require(
            distribution.sample((2,)).shape == (2, *shape) and distribution.log_prob(batch.value).shape == shape,
            "sample and log_prob should give one number for each entry of the predictor.",
        )
    return distribution


@torch.no_grad()
def _check_distribution(likelihood: Likelihood, values: Callable[[], Any]) -> None:
    with checking(likelihood, "normalisation"):
        distribution = values()
        grid, cumulative = _cumulative(distribution)
        require_total_of_one(cumulative[-1], "one target's values")
    with checking(likelihood, "samples"):
        draws = distribution.sample((_DRAWS,)).T.to(grid.dtype).contiguous().sort().values
        require(distribution.support.check(draws.T), "it draws values outside its own support.")
        drawn = torch.searchsorted(draws, grid.expand(len(draws), -1).contiguous(), right=True).T / _DRAWS
        place, target = divmod(int((drawn - cumulative).abs().argmax()), len(draws))
        seen, expected = drawn[place, target], cumulative[place, target]
        require(
            (seen - expected).abs() < _CDF_SLACK,
            f"its draws do not follow its log_prob. For one target, {seen:.1%} of {_DRAWS:,} draws were at most "
            f"{grid[place]:.3g}, where log_prob gives that {expected:.1%}.",
        )


def _cumulative(distribution: Distribution) -> tuple[Tensor, Tensor]:
    """(n,) values, and the (n, targets) probabilities of a value up to each. A possible zero is a point mass."""
    support = distribution.support
    assert support is not None
    if support.is_discrete:
        grid = torch.cat([torch.arange(0, _EVERY_COUNT, 0.5), (_EVERY_COUNT * torch.logspace(0, 4, 4000)).round()])
    else:
        above = torch.logspace(-10, 10, 20_000)
        grid = torch.cat([-above.flip(0), torch.zeros(1), above])
    grid = grid[support.check(grid[:, None]).all(-1)]
    mass = distribution.log_prob(grid[:, None]).double().exp()
    if support.is_discrete:
        mass = mass * grid.diff(prepend=grid[:1]).clamp(min=1)[:, None]
    else:
        point = int(grid[0] == 0)
        strips = (mass[point + 1 :] + mass[point:-1]) / 2 * grid[point:].diff()[:, None]
        mass = torch.cat([mass[:point], torch.zeros_like(mass[:1]), strips])
    return grid, mass.cumsum(0)
