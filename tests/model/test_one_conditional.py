"""Whatever is changed, the answers equal enumeration over that model's own Pyro trace."""

from functools import partial

import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoNormal

import csefe_pyro as cs
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.testing.enumeration import answered, enumerated
from models.learned_pooling import LearnedPooling
from tests.model import documented
from tests.model import overrides as own
from tests.simulate import random_rows, scrambled

DATA = random_rows([2, 5], items=7)
paper, causes = partial(cs.CSEFE, DATA.items, 3), partial(cs.Causes, DATA.items, 3)
EITHER = {
    "as shipped": dict,
    "a pooling": lambda: {"pooling": LearnedPooling()},
    "a scorer": lambda: {"scorer": own.Distance()},
    "a term": lambda: {"terms": [own.Crowding()]},
    "a latent in a term": lambda: {"terms": [own.LatentTerm()]},
    "a latent in a scorer": lambda: {"scorer": own.InheritedScorer()},
    "a latent in a pooling": lambda: {"pooling": own.LatentPooling()},
    "latent vectors": lambda: {"latent_vectors": True},
    "a vector prior": lambda: {"vector_prior": dist.Laplace(0.0, 1.0)},
}
MODELS = {
    **{f"paper: {name}": lambda options=options: paper(**options()) for name, options in EITHER.items()},
    **{f"causes: {name}": lambda options=options: causes(**options()) for name, options in EITHER.items()},
    "causes: a rate of its own": lambda: own.OwnRate(DATA.items, 3),
    "paper: scores alone": lambda: own.OwnScores(DATA.items, 3),
    "causes: scores alone": lambda: own.OwnScoresCauses(DATA.items, 3),
    "paper: intercepts alone": lambda: own.OwnIntercepts(DATA.items, 3),
    "causes: intercepts alone": lambda: own.OwnInterceptsCauses(DATA.items, 3),
    "paper: forward alone": lambda: own.OwnForward(DATA.items, 3),
    "paper: a latent in forward": lambda: own.LatentInForward(DATA.items, 3),
    "paper: pyro.sample in a prior": lambda: paper(prior=own.SamplingPrior()),
    "paper: a plate in a prior": lambda: paper(prior=own.SaliencePrior()),
    "paper: a PyroModule in a term": lambda: paper(terms=[own.BayesianLayer()]),
    "paper: pyro.factor in a prior": lambda: paper(prior=own.FactorPrior()),
    "paper: pyro.param in a prior": lambda: paper(prior=own.ParamPrior()),
    "paper: a prior's forward from a mixin": lambda: paper(prior=own.MixedInPrior()),
    "paper: a zero-inflated likelihood": lambda: paper(own.ZeroInflated()),
    "paper: a latent in a likelihood": lambda: paper(own.LatentGate()),
    "causes: a latent in a likelihood": lambda: causes(own.LatentAmounts()),
    "causes: latents in the links": lambda: causes(prior=own.LatentCallers()),
    "paper: scores and forward together": lambda: documented.Softened(DATA.items),
    "paper: a prior with its own shortcut": lambda: paper(prior=documented.PickOne()),
}


@pytest.mark.parametrize("name", MODELS)
def test_answers_equal_enumeration_over_the_models_own_trace(name, monkeypatch):
    monkeypatch.setattr("csefe_pyro.inference.ensemble._MOST_DRAWS", 2)
    model, guide = MODELS[name](), cs.PriorGuide()
    model.initialize(DATA, 1.0)
    latents = AutoNormal if inspect_sites(model).latents else None
    bound = guide.bind(scrambled(model), latents)
    fit = cs.Fit(model, bound, zero_weight=1.0)
    fit.record.draws = draws = fit.record.ensemble().draws
    assert len(draws) == 2 * bool(inspect_sites(model).latents)
    found, exact = answered(fit, DATA), enumerated(model, DATA, draws)
    torch.testing.assert_close(found._asdict(), exact._asdict(), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["scores alone", "intercepts alone", "forward alone"])
def test_the_parents_answers_would_not_pass(name):
    model, parent = scrambled(MODELS[f"paper: {name}"]()), scrambled(paper())
    for found, exact in zip(answered(cs.Fit(parent, zero_weight=1.0), DATA), enumerated(model, DATA), strict=True):
        assert (found - exact).abs().max() > 0.003
