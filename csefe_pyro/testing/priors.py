"""The checks of a prior."""

from __future__ import annotations

import torch

from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.supports import Subsets
from csefe_pyro.guide.reference import ExactGuide
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.model.latents import at_medians
from csefe_pyro.model.prior import Prior
from csefe_pyro.model.sites import unrecorded
from csefe_pyro.testing import examples, gradients
from csefe_pyro.testing.examples import Example, learned, pinned
from csefe_pyro.testing.failures import agree, all_failures, checking, require
from csefe_pyro.testing.models import check_within
from csefe_pyro.testing.runs import check_saving, check_training
from csefe_pyro.testing.selections import (
    Selector,
    check_long_contexts,
    check_selections,
    check_shapes,
    every_selection,
    inside,
    log_probs,
)


@all_failures()
def check_prior(prior: Prior | type[Prior] | str) -> None:
    """Raises an ``AssertionError`` unless the prior is a distribution over the non-empty subsets of each context.

    It checks shapes, padding, the empty set, normalisation, samples against ``log_prob``, indifference to order,
    the stated ``support``, the ``size_log_prob`` shortcut, long contexts, gradients
    against enumeration, saving and loading, and training. ``Callers`` are checked as part of a causes model.
    """
    with examples.isolated():
        part: Prior = examples.copy_of("prior", prior)
        model = examples.model_around(prior=part)
        if isinstance(part, Caller):
            return check_within(model, part)
        with checking(part, "preparation"):
            example = examples.example(model)
        with checking(part, "shapes"), unrecorded(), torch.no_grad():
            check_shapes(at_medians(model).prior(example.batch), example.batch)
        with checking(part, "sites"):
            inspect_sites(model).refuse_stray_parameters()
        _check(part, example)
        check_saving(part, Fit(example.model), lambda fit: log_probs(pinned(fit.model).prior, example.batch))
        check_training(part, example, ["marginal", "elbo"])


def _check(part: Prior, example: Example) -> None:
    model, batch = pinned(example.model), example.batch
    selector = model.prior
    check_selections(part, selector, batch, batch)
    with checking(part, "support"):
        _check_support(part.support, selector, batch)
    with checking(part, "the size_log_prob shortcut"):
        _check_shortcut(model.prior, batch)
    check_long_contexts(part, selector, example.long_batch)
    with checking(part, "gradients"):
        gradients.check_derivatives(lambda: log_probs(selector, batch), learned(part))
        gradients.check_elbo_gradient(ExactGuide().bind(model), batch, learned(part))
        gradients.check_marginal_gradient(model, batch, learned(part))


@torch.no_grad()
def _check_support(support: Subsets, selector: Selector, batch: Batch) -> None:
    require(
        isinstance(support, Subsets)
        and support.check(every_selection(batch), batch.mask) == (log_probs(selector, batch) > -torch.inf),
        f"its support says {support}, but that is not where its mass is. Set support to the cs.Subsets that have "
        "mass, so that a guide with another support is refused.",
    )


@torch.no_grad()
def _check_shortcut(prior: Prior, batch: Batch) -> None:
    size_log_prob = prior.size_log_prob(batch.context_size, batch.width)
    if size_log_prob is None:
        return
    wanted = len(batch), batch.width
    require(size_log_prob.shape == wanted, f"it has shape {tuple(size_log_prob.shape)}, and should have {wanted}.")
    probs, size = log_probs(prior, batch).exp(), every_selection(batch)[:, 0].sum(-1).long() - 1
    of_size = (size == torch.arange(batch.width)[:, None]).to(probs.dtype)
    require(
        agree(size_log_prob.exp().T, of_size @ probs),
        "it gives the sizes other probabilities than forward does, so evaluation would score another model.",
    )
    ways = (of_size @ inside(batch).to(probs.dtype)).clamp(min=1)
    require(
        agree(probs, (of_size @ probs / ways)[size] * inside(batch)),
        "it is only for priors under which selections of one size are equally likely. Remove it.",
    )
