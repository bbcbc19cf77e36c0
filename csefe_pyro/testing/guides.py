"""The checks of a guide."""

from __future__ import annotations

import math
from functools import partial

import pyro
import torch
from pyro import poutine

from csefe_pyro.api.fitted import Fit
from csefe_pyro.data.batch import Batch
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.inference.objectives import ELBO
from csefe_pyro.model.priors import AffinityPrior, ConstrainedBernoulliPrior, Prior
from csefe_pyro.testing import gradients
from csefe_pyro.testing.examples import LONG_ROW, copy_of, isolated, learned, scatter, specimen
from csefe_pyro.testing.failures import checking, require
from csefe_pyro.testing.saving import check_saving
from csefe_pyro.testing.selections import check_long_contexts, check_selections, log_probs

_PARTICLES = 3


def check_guide(guide: Guide | type[Guide] | str, prior: Prior | type[Prior] | str | None = None) -> None:
    """Raises an ``AssertionError`` unless the guide is a distribution over the selections that the prior allows.

    It checks shapes, padding, the empty set, normalisation, samples against ``log_prob``, indifference to order,
    the support, long contexts, that no gradient reaches the model, any sites for the vectors, gradients against
    enumeration, and saving and loading. By default it does so under the constrained and the affinity prior.
    """
    for choice in [ConstrainedBernoulliPrior, AffinityPrior] if prior is None else [prior]:
        with isolated():
            _check(copy_of("guide", guide), copy_of("prior", choice))


def _check(part: Guide, prior: Prior) -> None:
    trial = specimen(prior=prior)
    model, batch = trial.model, trial.batch
    with checking(part, "binding to a model"):
        of_model = {id(parameter) for parameter in model.parameters()}
        bound = part.bind(model)
        with torch.no_grad():
            part.prepare(trial.data)
        require(
            not any(id(parameter) in of_model for parameter in part.parameters()),
            "it holds parameters of the model, which would be trained and saved as its own. Read the evidence.",
        )
    scatter(part, 0.15)
    posterior = gradients.posterior_of(bound)
    check_selections(part, posterior, batch)
    with checking(part, "support"), torch.no_grad():
        allowed, covered = log_probs(prior, batch) > -torch.inf, log_probs(posterior, batch) > -torch.inf
        require(allowed | ~covered, "it gives mass to selections that the prior rules out, so the ELBO is not finite.")
        require(covered | ~allowed, "it gives no mass to some selections that the prior allows.")
    if part.max_context is None or part.max_context >= LONG_ROW:
        check_long_contexts(part, posterior, trial.long_batch)
    with checking(part, "keeping gradients from the model"):
        log_q = log_probs(posterior, batch)
        for name, slopes in gradients.gradient(log_q[covered].square().sum(), learned(model)).items():
            require(slopes == 0, f"its log_prob has a gradient for the model's {name}. Detach what it reads.")
    with checking(part, "sites"):
        _check_sites(bound, batch)
    check_saving(part, Fit(model, bound), partial(_log_q, batch))
    with checking(part, "gradients"):
        gradients.check_derivatives(lambda: log_probs(posterior, batch), learned(part))
        # Only selections can be enumerated, so any latent vectors are held at their means.
        model.latent_vectors = False
        part.vectors = partial(Guide.vectors, part)  # type: ignore[method-assign]
        gradients.check_elbo_gradient(bound, batch, learned(part))


def _log_q(batch: Batch, fit: Fit) -> torch.Tensor:
    assert fit.guide is not None
    return log_probs(gradients.posterior_of(fit.guide), batch)


def _check_sites(guide: BoundGuide, batch: Batch) -> None:
    trace = poutine.trace(pyro.plate("particles", _PARTICLES, dim=-2)(guide)).get_trace(batch)
    sampled = [name for name in ("rho", "alpha") if name in trace.nodes]
    require(
        len(sampled) == 2 * guide.model.latent_vectors,
        'a guide over the vectors samples both "rho" and "alpha", and sets model.latent_vectors in bind. '
        "Any other guide does neither.",
    )
    for name in sampled:
        value = trace.nodes[name]["value"]
        require(
            value is not None and value.shape == guide.model.rho.shape,
            f"all particles must share one (items, dim) draw of {name}. Wrap its distribution in cs.OneDraw.",
        )
    require(math.isfinite(ELBO(_PARTICLES).loss(guide.model, guide, batch)), "the ELBO is not finite.")
