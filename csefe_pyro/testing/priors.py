"""The checks of a prior."""

from __future__ import annotations

import torch

from csefe_pyro.api.fitted import Fit
from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.supports import NON_EMPTY, WHOLE_CONTEXT
from csefe_pyro.guide.reference import ExactGuide
from csefe_pyro.model.priors import Prior
from csefe_pyro.testing import gradients
from csefe_pyro.testing.examples import copy_of, isolated, learned, specimen
from csefe_pyro.testing.failures import agree, checking, require
from csefe_pyro.testing.rearranging import revalued
from csefe_pyro.testing.saving import check_saving
from csefe_pyro.testing.selections import check_long_contexts, check_selections, every_selection, inside, log_probs


def check_prior(prior: Prior | type[Prior] | str) -> None:
    """Raises an ``AssertionError`` unless the prior is a distribution over the non-empty subsets of each context.

    It checks shapes, padding, the empty set, normalisation, samples against ``log_prob``, indifference to order
    and to the target's value, the stated ``support``, the ``size_log_prob`` shortcut, long contexts, gradients
    against enumeration, and saving and loading.
    """
    with isolated():
        part: Prior = copy_of("prior", prior)
        with checking(part, "preparation"):
            trial = specimen(prior=part)
        model, batch = trial.model, trial.batch
        check_selections(part, part, batch)
        with checking(part, "blindness to the value"), torch.no_grad():
            require(
                agree(log_probs(part, batch).exp(), log_probs(part, revalued(batch)).exp()),
                "it reads the target's value or weight, which the model is meant to predict.",
            )
        with checking(part, "support"):
            _check_support(part, batch)
        with checking(part, "the size_log_prob shortcut"):
            _check_shortcut(part, batch)
        check_long_contexts(part, part, trial.long_batch)
        with checking(part, "gradients"):
            gradients.check_derivatives(lambda: log_probs(part, batch), learned(part))
            gradients.check_elbo_gradient(ExactGuide().bind(model), batch, learned(part))
            gradients.check_marginal_gradient(model, batch, learned(part))
        check_saving(part, Fit(model), lambda fit: log_probs(fit.model.prior, batch))


@torch.no_grad()
def _check_support(prior: Prior, batch: Batch) -> None:
    whole = inside(batch) & (every_selection(batch).sum(-1) == batch.context_size)
    stated = {str(NON_EMPTY): inside(batch), str(WHOLE_CONTEXT): whole}.get(str(prior.support))
    require(
        stated is None or stated == (log_probs(prior, batch) > -torch.inf),
        f"its support says {prior.support!r}, but that is not where its mass is. Set support to words that "
        "describe it, so that a guide with another support is refused.",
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
