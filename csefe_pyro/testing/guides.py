"""The checks of a guide."""

from __future__ import annotations

import math
from functools import partial

import pyro
import torch
from pyro import poutine

from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.inference.objectives import ELBO
from csefe_pyro.model.causes.callers import Callers
from csefe_pyro.model.paper.priors import AffinityPrior, ConstrainedBernoulliPrior
from csefe_pyro.model.prior import Prior
from csefe_pyro.testing import examples, gradients
from csefe_pyro.testing.examples import LONG_ROW, Example, copy_of, learned, pinned
from csefe_pyro.testing.failures import all_failures, checking, require
from csefe_pyro.testing.runs import check_saving, check_training
from csefe_pyro.testing.selections import check_long_contexts, check_selections, every_selection, log_probs

_PARTICLES = 3


@all_failures()
def check_guide(guide: Guide | type[Guide] | str, prior: Prior | type[Prior] | str | None = None) -> None:
    """Raises an ``AssertionError`` unless the guide is a distribution over the selections that the prior allows.

    It checks shapes, padding, the empty set, normalisation, samples against ``log_prob``, indifference to order unless
    the guide ``depends_on_order``,
    the support, long contexts, that no gradient reaches the model, any sites for the vectors, gradients against
    enumeration, saving and loading, and training. By default it does so under the constrained prior, the affinity
    prior and the causes model.
    """
    for choice in [ConstrainedBernoulliPrior, AffinityPrior, Callers] if prior is None else [prior]:
        with examples.isolated():
            example = examples.example(examples.model_around(prior=copy_of("prior", choice)))
            part = copy_of("guide", guide)
            _check(part, example)
            check_training(part, example, ["elbo"], copy_of("guide", guide))


def _check(part: Guide, example: Example) -> None:
    model, batch = pinned(example.model), example.selecting
    with checking(part, "binding to a model"):
        of_model = {id(parameter) for parameter in model.parameters()}
        model.latent_vectors = part.samples_vectors
        bound = part.bind(model)
        with torch.no_grad():
            part.prepare(example.data)
        require(
            not any(id(parameter) in of_model for parameter in part.parameters()),
            "it holds parameters of the model, which would be trained and saved as its own. Read the evidence.",
        )
    examples.scatter(part, 0.15)
    with torch.no_grad():
        selecting = model.conditional(batch).of_every_target
    posterior, selections = gradients.posterior_of(bound), every_selection(selecting.batch)
    check_selections(part, posterior, batch, selecting.batch)
    with checking(part, "support"), torch.no_grad():
        allowed, covered = selecting.prior.log_prob(selections) > -torch.inf, log_probs(posterior, batch) > -torch.inf
        require(allowed | ~covered, "it gives mass to selections that the prior rules out, so the ELBO is not finite.")
        require(covered | ~allowed, "it gives no mass to some selections that the prior allows.")
    if part.max_context is None or part.max_context >= LONG_ROW:
        check_long_contexts(part, posterior, example.long_batch)
    with checking(part, "keeping gradients from the model"):
        log_q = log_probs(posterior, batch)
        for name, slopes in gradients.gradient(log_q[covered].square().sum(), learned(model)).items():
            require(slopes == 0, f"its log_prob has a gradient for the model's {name}. Detach what it reads.")
    with checking(part, "sites"):
        _check_sites(bound, batch)
    example.model.latent_vectors = model.latent_vectors
    check_saving(part, Fit(example.model, BoundGuide(part, example.model)), partial(_log_q, batch))
    with checking(part, "gradients"):
        gradients.check_derivatives(lambda: log_probs(posterior, batch), learned(part))
        # Only selections can be enumerated, so any latent vectors are held at their means.
        model.latent_vectors = False
        part.vectors = partial(Guide.vectors, part)  # type: ignore[method-assign]
        gradients.check_elbo_gradient(bound, batch, learned(part))


def _log_q(batch: Batch, fit: Fit) -> torch.Tensor:
    return log_probs(gradients.posterior_of(BoundGuide(fit.guide.part, pinned(fit.model))), batch)


def _check_sites(guide: BoundGuide, batch: Batch) -> None:
    with poutine.trace() as tracer, pyro.plate("particles", _PARTICLES, dim=-2):
        guide.part.vectors(guide.model, batch)
    sampled = [name for name in ("rho", "alpha") if name in tracer.trace.nodes]
    require(
        len(sampled) == 2 * guide.model.latent_vectors,
        'a guide over the vectors samples both "rho" and "alpha" in its method vectors. '
        "Any other guide samples neither, and leaves model.latent_vectors alone.",
    )
    for name in sampled:
        value = tracer.trace.nodes[name]["value"]
        require(
            value is not None and value.shape == guide.model.rho.shape,
            f"all particles must share one (items, dim) draw of {name}. Wrap its distribution in cs.OneDraw.",
        )
    require(math.isfinite(ELBO(_PARTICLES).loss(guide.model, guide, batch)), "the ELBO is not finite.")
