"""The checks that priors and guides share, on the distribution over selections that each returns."""

from __future__ import annotations

from collections.abc import Callable

import torch
from scipy.stats import binom
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.subsets import SubsetDistribution, all_subsets
from csefe_pyro.inference.isolation import seeded
from csefe_pyro.model.parts import Part
from csefe_pyro.testing import rearranging
from csefe_pyro.testing.examples import CPU, LONG_ROW
from csefe_pyro.testing.failures import agree, checking, require, require_total_of_one

Selector = Callable[[Batch], SubsetDistribution]
_DRAWS = 4000
# Some thousands of counts are tested, so a correct sampler fails about once in a million checks.
_TOO_RARE = 1e-10


def every_selection(batch: Batch) -> Tensor:
    """(subsets, targets, width): the non-empty subsets of the slots, padding and all."""
    return all_subsets(batch.width, CPU)[:, None].expand(-1, len(batch), -1).contiguous()


def inside(batch: Batch) -> Tensor:
    """(subsets, targets): which of ``every_selection`` keep within the context."""
    return (every_selection(batch) * ~batch.mask).sum(-1) == 0


def log_probs(selector: Selector, batch: Batch, selections: Tensor | None = None) -> Tensor:
    """(subsets, targets), of ``every_selection`` by default, with the same random numbers in each call."""
    with seeded(0, CPU):
        distribution = selector(batch)
        if selections is None:
            selections = all_subsets(distribution.event_shape[0], CPU)[:, None].repeat(1, len(batch), 1)
        return distribution.log_prob(selections)


@torch.no_grad()
def check_selections(part: Part, selector: Selector, given: Batch, batch: Batch) -> None:
    """Shapes, padding, normalisation, samples, and indifference to how the ``given`` batch is laid out.

    ``batch`` is the one that the selections are from: the same, or under causes with the background's slot in front.
    """
    with checking(part, "shapes"):
        distribution = selector(given)
        check_shapes(distribution, batch)
        log_prob, draws = distribution.log_prob(every_selection(batch)), distribution.sample((_DRAWS,))
    with checking(part, "padding"):
        advice = "Give the distribution batch.mask as its context, and draw within it."
        require(~(log_prob[~inside(batch)] > -torch.inf), f"it gives mass to slots outside the context. {advice}")
        require(draws[:, ~batch.mask] == 0, f"it draws slots outside the context. {advice}")
    with checking(part, "the empty set"):
        why = "The predictor divides by the number of items selected, so there must be at least one."
        empty = distribution.log_prob(torch.zeros(len(batch), batch.width))
        require(empty == -torch.inf, f"it gives mass to the empty selection. {why}")
        require(draws.sum(-1) > 0, f"it draws empty selections. {why}")
    with checking(part, "normalisation"):
        require(~log_prob.isnan(), "log_prob is NaN for some selections.")
        require_total_of_one(log_prob.double().exp().sum(0), "one target's selections")
    with checking(part, "samples"):
        _check_draws(draws, log_prob.double().softmax(0), distribution.mean)
    _check_layout(part, selector, given, every_selection(batch))


@torch.no_grad()
def check_long_contexts(part: Part, selector: Selector, batch: Batch) -> None:
    """Where nothing can be enumerated, draws must still be possible ones."""
    with checking(part, "long contexts"):
        distribution = selector(batch)
        require(
            distribution.log_prob(distribution.sample((16,))).isfinite(),
            f"in a row of {LONG_ROW} items, log_prob is not finite for some of its own draws.",
        )


def check_shapes(distribution: SubsetDistribution, batch: Batch) -> None:
    """Of the distribution, of its draws and of its ``log_prob``."""
    require(
        isinstance(distribution, SubsetDistribution),
        f"forward returned a {type(distribution).__name__}, and must return a cs.SubsetDistribution.",
    )
    shape = len(batch), batch.width
    found = tuple(distribution.batch_shape), tuple(distribution.event_shape)
    require(
        found == (shape[:1], shape[1:]),
        f"for {shape[0]} targets of width {shape[1]}, its batch and event shapes are {found[0]} and {found[1]}. "
        "They should be (targets,) and (width,).",
    )
    with_particles = distribution.expand((3, len(batch)))
    for draws, wanted in [
        (distribution.sample(), shape),
        (distribution.sample((2,)), (2, *shape)),
        (with_particles.sample((2,)), (2, 3, *shape)),
    ]:
        require(draws.shape == wanted, f"asked for draws of shape {wanted}, it gave {tuple(draws.shape)}.")
        require(
            draws.is_floating_point() and ((draws == 0) | (draws == 1)),
            "a selection must be a float tensor of zeros and ones.",
        )
        require(distribution.log_prob(draws).shape == wanted[:-1], "log_prob should give one number for each draw.")
    selections = every_selection(batch)
    require(
        agree(*(distribution.log_prob(each).exp().nan_to_num() for each in (selections[:, :1], selections))),
        "log_prob should broadcast a selection of shape (..., 1, width) over the targets.",
    )


def _check_draws(draws: Tensor, probs: Tensor, mean: Tensor) -> None:
    """Counts of each subset, each slot and each size in (draws, targets, width), against (subsets, targets)."""
    width = draws.shape[-1]
    subsets, codes = all_subsets(width, CPU).double(), (draws.long() << torch.arange(width)).sum(-1) - 1
    counts = torch.zeros_like(probs).scatter_add_(0, codes, torch.ones(codes.shape, dtype=probs.dtype))
    sizes = (subsets.sum(-1) == torch.arange(1, width + 1)[:, None]).double()
    for events, name in [(sizes, "size"), (subsets.T, "slot"), (torch.eye(len(probs)).double(), "selection")]:
        seen, expected = (events @ counts).flatten().numpy(), (events @ probs).clamp(1e-9, 1 - 1e-9).flatten().numpy()
        for tail in (binom.cdf(seen, _DRAWS, expected), binom.sf(seen - 1, _DRAWS, expected)):
            worst = tail.argmin()
            require(
                bool(tail[worst] > _TOO_RARE),
                f"its draws do not follow its log_prob. One {name} came up in {seen[worst] / _DRAWS:.1%} of "
                f"{_DRAWS:,} draws, where log_prob gives it {expected[worst]:.1%}.",
            )
    require(agree(mean, probs.T @ subsets), "its mean is not the probability that each slot is selected.")


def _check_layout(part: Part, selector: Selector, batch: Batch, selections: Tensor) -> None:
    before = log_probs(selector, batch).exp()
    for what, (new, fault) in rearranging.layouts(batch).items():
        if what == "order" and getattr(part, "depends_on_order", False):
            continue
        with checking(part, what):
            after = log_probs(selector, new.batch, new.carry(selections)).exp()
            require(agree(before[:, new.targets], after), fault)
