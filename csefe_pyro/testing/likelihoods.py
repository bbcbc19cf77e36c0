"""The checks of a likelihood."""

from __future__ import annotations

import math

import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions import Distribution

from csefe_pyro.api.fitted import Fit
from csefe_pyro.data.batch import Batch
from csefe_pyro.guide.tilted import TiltedGuide
from csefe_pyro.model.likelihoods import Likelihood
from csefe_pyro.testing import gradients, rearranging
from csefe_pyro.testing.examples import copy_of, isolated, learned, specimen
from csefe_pyro.testing.failures import agree, checking, require, require_total_of_one
from csefe_pyro.testing.saving import check_saving

_DRAWS = 10_000
_LARGEST_COUNT = 4000
# By the Dvoretzky-Kiefer-Wolfowitz bound, a correct sampler's CDF is this far off for one target in 10 ** 9.
_CDF_SLACK = math.sqrt(math.log(2e9) / (2 * _DRAWS))
_EXTREME = 30.0


def check_likelihood(likelihood: Likelihood | type[Likelihood] | str) -> None:
    """Raises an ``AssertionError`` unless the likelihood is a distribution over values, with zero for absent.

    It checks shapes, the support, normalisation, samples against ``log_prob``, indifference to the observed value
    and to the layout of the batch, extreme predictors, gradients against enumeration, and saving and loading.
    """
    with isolated():
        part: Likelihood = copy_of("likelihood", likelihood)
        with checking(part, "shapes"):
            first = specimen(likelihood=copy_of("likelihood", part), values=[1])
            support = _checked_shapes(first.model.likelihood, first.batch).support
        with checking(part, "support"):
            values = torch.tensor([1.0, 2.0, 3.0])
            require(
                support.check(torch.zeros(1)) & ~support.check(-values) & support.check(values[0]),
                "its distribution's support must hold 0, which means absent, and 1, and nothing negative.",
            )
            trial = specimen(likelihood=part, values=values[support.check(values)].tolist())
        model, batch = trial.model, trial.batch
        predictor = torch.linspace(-3, 2, len(batch))[torch.randperm(len(batch))].requires_grad_()

        def log_prob(of: Likelihood = part) -> Tensor:
            return of(predictor, batch).log_prob(batch.value)

        _check_distribution(part, predictor, batch)
        _check_inputs(part, predictor, batch)
        with checking(part, "extreme predictors"):
            extreme = torch.tensor([[-_EXTREME], [_EXTREME]]).repeat(1, len(batch)).requires_grad_()
            far_out = part(extreme, batch).log_prob(batch.value)
            require(
                far_out.isfinite() & gradients.gradient(far_out.sum(), {"": extreme})[""].isfinite(),
                f"log_prob or its gradient is not finite at a predictor of plus or minus {_EXTREME:g}. Work in logs.",
            )
        with checking(part, "gradients"):
            gradients.check_derivatives(log_prob, learned(part) | {"the predictor": predictor})
            guide = TiltedGuide()
            tensors = learned(part) | {"rho": model.rho, "the guide": learned(guide.network[-1])["weight"]}
            gradients.check_elbo_gradient(guide.bind(model), batch, tensors)
        check_saving(part, Fit(model), lambda fit: log_prob(fit.model.likelihood))


@torch.no_grad()
def _checked_shapes(likelihood: Likelihood, batch: Batch) -> TorchDistributionMixin:
    for shape in [(len(batch),), (3, len(batch)), (2, 3, len(batch))]:
        distribution = likelihood(torch.zeros(shape), batch)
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
def _check_distribution(likelihood: Likelihood, predictor: Tensor, batch: Batch) -> None:
    with checking(likelihood, "normalisation"):
        distribution = likelihood(predictor, batch)
        grid, cumulative = _cumulative(distribution)
        require_total_of_one(cumulative[-1], "one target's values")
    with checking(likelihood, "samples"):
        draws = distribution.sample((_DRAWS,)).T.to(grid.dtype).contiguous().sort().values
        require(distribution.support.check(draws.T), "it draws values outside its own support.")
        drawn = torch.searchsorted(draws, grid.expand(len(batch), -1).contiguous(), right=True).T / _DRAWS
        place, target = divmod(int((drawn - cumulative).abs().argmax()), len(batch))
        seen, expected = drawn[place, target], cumulative[place, target]
        require(
            (seen - expected).abs() < _CDF_SLACK,
            f"its draws do not follow its log_prob. For one target, {seen:.1%} of {_DRAWS:,} draws were at most "
            f"{grid[place]:.3g}, where log_prob gives that {expected:.1%}.",
        )


def _cumulative(distribution: Distribution) -> tuple[Tensor, Tensor]:
    """(n,) values, and the (n, targets) probabilities of a value up to each. Zero is always a point mass."""
    support = distribution.support
    assert support is not None
    if support.is_discrete:
        grid = torch.arange(0, _LARGEST_COUNT, 0.5)
    else:
        grid = torch.cat([torch.zeros(1), torch.logspace(-10, 10, 20_000)])
    grid = grid[support.check(grid[:, None]).all(-1)]
    mass = distribution.log_prob(grid[:, None]).double().exp()
    if not support.is_discrete:
        strips = (mass[2:] + mass[1:-1]) / 2 * grid[1:].diff()[:, None]
        mass = torch.cat([mass[:1], torch.zeros_like(mass[:1]), strips])
    return grid, mass.cumsum(0)


@torch.no_grad()
def _check_inputs(likelihood: Likelihood, predictor: Tensor, batch: Batch) -> None:
    everyone, thinned = torch.arange(len(batch)), rearranging.thinned(batch)
    changes = {
        "blindness to the value": (
            rearranging.revalued(batch),
            everyone,
            "forward reads the target's value or weight, which the model is meant to predict.",
        ),
        "order": (
            rearranging.shuffled(batch).batch,
            everyone,
            "shuffling the items of a context changed the probabilities. A context is a set.",
        ),
        "padding": (
            rearranging.repadded(batch, int(batch.item.max()) + 1).batch,
            everyone,
            "the probabilities depend on slots outside the context: on padding, or on the target's own.",
        ),
        "independence": (
            thinned.batch,
            thinned.targets,
            "a target's probabilities depend on which other targets are in the batch.",
        ),
    }
    before = likelihood(predictor, batch).log_prob(batch.value)
    for what, (new, targets, fault) in changes.items():
        with checking(likelihood, what):
            require(agree(before[targets], likelihood(predictor[targets], new).log_prob(batch.value[targets])), fault)
