"""The checks of a prior."""

from __future__ import annotations

import torch

from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.supports import NON_EMPTY, WHOLE_CONTEXT, Subsets
from csefe_pyro.guide.reference import ExactGuide
from csefe_pyro.model.callers import Callers
from csefe_pyro.model.inspection import aside, at_medians, inspect_sites
from csefe_pyro.model.priors import Prior
from csefe_pyro.testing import examples, gradients
from csefe_pyro.testing.examples import Example, learned, pinned
from csefe_pyro.testing.failures import agree, checking, require
from csefe_pyro.testing.models import check_answers
from csefe_pyro.testing.rearranging import revalued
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


def check_prior(prior: Prior | type[Prior] | str) -> None:
    """Raises an ``AssertionError`` unless the prior is a distribution over the non-empty subsets of each context.

    It checks shapes, padding, the empty set, normalisation, samples against ``log_prob``, indifference to order
    and to the target's value, the stated ``support``, the ``size_log_prob`` shortcut, long contexts, gradients
    against enumeration, saving and loading, and training. ``Callers`` are checked through their ``links``.
    """
    with examples.isolated():
        part: Prior = examples.copy_of("prior", prior)
        model = examples.model_around(prior=part)
        with checking(part, "preparation"):
            example = examples.example(model)
        with checking(part, "shapes"), aside(), torch.no_grad():
            check_shapes(_selector(at_medians(model).prior)(example.batch), example.batch)
        with checking(part, "sites"):
            inspect_sites(model).refuse_stray_parameters()
        _check(part, example)
        check_saving(part, Fit(example.model), lambda fit: log_probs(_selector(pinned(fit.model).prior), example.batch))
        check_training(part, example, ["marginal", "elbo"])


def _check(part: Prior, example: Example) -> None:
    model, batch = pinned(example.model), example.batch
    selector = _selector(model.prior)
    check_selections(part, selector, batch, batch)
    with checking(part, "blindness to the value"), torch.no_grad():
        require(
            agree(log_probs(selector, batch).exp(), log_probs(selector, revalued(batch)).exp()),
            "it reads the target's value or weight, which the model is meant to predict.",
        )
    with checking(part, "support"):
        _check_support(part.support, selector, batch)
    with checking(part, "the size_log_prob shortcut"):
        _check_shortcut(model.prior, batch)
    check_long_contexts(part, selector, example.long_batch)
    with checking(part, "gradients"):
        gradients.check_derivatives(lambda: log_probs(selector, batch), learned(part))
        if not model.exact_presence:
            gradients.check_elbo_gradient(ExactGuide().bind(model), batch, learned(part))
            gradients.check_marginal_gradient(model, batch, learned(part))
    if model.exact_presence:
        check_answers(part, example)


def _selector(prior: Prior) -> Selector:
    return (lambda batch: prior(batch, prior.links(batch))) if isinstance(prior, Callers) else prior


@torch.no_grad()
def _check_support(support: Subsets | str, selector: Selector, batch: Batch) -> None:
    # Other words than these two say only that the support is neither.
    stated = next((each for each in (NON_EMPTY, WHOLE_CONTEXT) if each == support), support)
    require(
        isinstance(stated, str)
        or stated.check(every_selection(batch), batch.mask) == (log_probs(selector, batch) > -torch.inf),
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
