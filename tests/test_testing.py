"""The shipped parts pass the checks, and each check fails on a part broken for the purpose."""

import copy
from functools import partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn
from torch.nn.functional import softplus

import csefe_pyro as cs
from csefe_pyro.storage.registry import shipped
from csefe_pyro.testing import check_guide, check_likelihood, check_model, check_prior
from models.learned_pooling import LearnedPooling
from tests.model import overrides as own

CHECKS = {"prior": check_prior, "guide": check_guide, "likelihood": check_likelihood, "model": check_model}
Bits = cs.ConstrainedBernoulli


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in CHECKS for name in shipped(kind) if name != "categorical"]
)
def test_shipped_parts_pass_in_silence(kind, name, recwarn, capsys):
    CHECKS[kind](name)
    assert [str(each.message) for each in recwarn if each.category is UserWarning] == []
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("check", "part"),
    [
        (check_prior, cs.ConstrainedBernoulliPrior(beta=float("inf"), pi=0.999)),
        (check_prior, cs.ConstrainedBernoulliPrior(beta=0.5, pi=1e-4)),
        (check_prior, cs.AffinityPrior().double().requires_grad_(False)),
        (partial(check_guide, prior="constrained"), cs.BinningGuide(bins=8, hidden=(6, 5, 4), extra_inputs=False)),
        (check_likelihood, cs.Hurdle(trials=2)),
        (check_prior, own.SamplingPrior),
        (check_prior, own.FactorPrior),
        (check_prior, own.LatentCallers),
        (check_likelihood, own.LatentGate),
        (check_likelihood, own.LatentAmounts),
        (check_model, own.LatentInForward),
        (check_model, cs.Causes("ab", 2, terms=[own.LatentTerm()], pooling=LearnedPooling(), latent_vectors=True)),
        (partial(check_guide, prior=own.SamplingPrior), cs.TiltedGuide),
    ],
)
def test_other_settings_pass(check, part, monkeypatch):
    monkeypatch.setattr("csefe_pyro.inference.ensemble._MOST_DRAWS", 2)
    assert check(part) is None


@pytest.mark.parametrize(
    ("check", "part"),
    [
        (check_prior, cs.AffinityPrior()),
        (partial(check_guide, prior="constrained"), cs.TiltedGuide()),
        (check_likelihood, cs.Hurdle()),
        (check_model, cs.CSEFE("abc", 2, cs.NegativeBinomial())),
    ],
)
def test_a_check_leaves_the_part_and_the_global_state_alone(check, part):
    weights, random_state = copy.deepcopy(part.state_dict()), torch.get_rng_state()
    pyro.param("mine", torch.ones(1))
    with torch.no_grad():
        check(part)
    torch.testing.assert_close(part.state_dict(), weights, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in part.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert list(pyro.get_param_store().keys()) == ["mine"]


def changed(base, **members):
    """A subclass with some methods replaced."""
    return type("Broken", (base,), members)


def fails(check, part, words, **options):
    with pytest.raises(AssertionError, match=f"Broken fails the check of {words}"):
        check(part, **options)


class Weighted(cs.Prior):
    """Its one weight starts at zero, which hides whatever it multiplies."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))


class WeightedGuide(cs.Guide):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))


def grid(batch):
    return torch.ones(len(batch), batch.width)


def free_draw(self, shape):
    return torch.bernoulli(self.logits.sigmoid().expand(shape)) * self.context


def free_log_prob(self, value):
    return dist.Bernoulli(probs=0.5 * self.context).log_prob(value).exp().round(decimals=3).log().sum(-1)


def one_draw_for_all(self, shape):
    return Bits.draw(self, self.context.shape).expand(shape)


# From a learned weight and a batch, a distribution with one fault.
FAULTS = {
    "shapes: forward returned a Independent": lambda w, b: dist.Bernoulli(logits=grid(b)).to_event(1),
    "shapes: for .* its batch and event shapes are": lambda w, b: Bits(w * b.pool_values),
    "shapes: asked for draws of shape": lambda w, b: changed(Bits, draw=lambda self, shape: b.mask.float())(
        grid(b), b.mask
    ),
    "shapes: a selection must be a float": lambda w, b: changed(Bits, draw=lambda *a: Bits.draw(*a).long())(
        grid(b), b.mask
    ),
    "shapes: it raised ZeroDivisionError": lambda w, b: 1 / 0,
    "padding: it gives mass to slots outside": lambda w, b: Bits(grid(b)),
    "padding: it draws slots outside": lambda w, b: changed(Bits, draw=lambda self, shape: torch.ones(shape))(
        grid(b), b.mask
    ),
    "the empty set: it gives mass": lambda w, b: changed(Bits, log_prob=free_log_prob)(grid(b), b.mask),
    "the empty set: it draws": lambda w, b: changed(Bits, draw=free_draw)(grid(b), b.mask),
    "normalisation: .* add up to 1.01": lambda w, b: changed(Bits, _log_prob=lambda *a: Bits._log_prob(*a) + 0.01)(
        grid(b), b.mask
    ),
    "normalisation: log_prob is NaN": lambda w, b: changed(
        Bits, log_prob=lambda self, x: Bits.log_prob(self, x).masked_fill(x[..., 1] > b.mask[:, 1], torch.nan)
    )(grid(b), b.mask),
    "samples: its draws do not follow": lambda w, b: changed(
        Bits, draw=lambda self, shape: Bits(1.3 * grid(b), b.mask).draw(shape)
    )(grid(b), b.mask),
    "samples: its draws do not": lambda w, b: changed(Bits, draw=one_draw_for_all)(grid(b), b.mask),
    "samples: its mean": lambda w, b: changed(Bits, mean=0.5 * b.mask)(0 * grid(b), b.mask),
    "order": lambda w, b: Bits(w * torch.arange(b.width) * grid(b), b.mask),
    "padding: the probabilities depend on slots": lambda w, b: Bits(
        w * (b.context_items == 0).sum(-1, keepdim=True), b.mask
    ),
    "padding: the probabilities depend on": lambda w, b: Bits(w * b.width * grid(b), b.mask),
    "independence": lambda w, b: Bits(w * b.context_size.mean() * grid(b), b.mask),
    "long contexts": lambda w, b: Bits((10 - b.context_size).log()[:, None], b.mask),
    "gradients: the gradient of weight does not match": lambda w, b: Bits((w + w.detach()) * grid(b), b.mask),
    "gradients: the gradient of weight does not": lambda w, b: Bits(w.item() * grid(b), b.mask),
    "gradients: the gradient of weight is not finite": lambda w, b: Bits(w * grid(b) / b.mask, b.mask),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_broken_distribution_fails_as_a_prior_and_as_a_guide(words):
    make = FAULTS[words]
    fails(check_prior, changed(Weighted, forward=lambda self, batch: make(self.weight, batch)), words)
    fails(check_guide, changed(WeightedGuide, forward=lambda self, seen: make(self.weight, seen.batch)), words)


def test_the_parts_that_are_broken_above_pass_when_whole():
    assert check_prior(changed(Weighted, forward=lambda self, b: Bits(self.weight * grid(b), b.mask))) is None
    assert (
        check_guide(changed(WeightedGuide, forward=lambda self, e: Bits(self.weight * e.scores, e.batch.mask))) is None
    )


Paper = cs.ConstrainedBernoulliPrior


def keep_in_an_attribute(self, data):
    self.beta = float(data.lengths.min())


def keep_in_a_buffer(self, data):
    self.counts = nn.Buffer(torch.ones(len(data.items)))


def sizes_of_forward(self, context_size, width):
    """Right for the prior below, which is not exchangeable: it always picks one item."""
    return (torch.arange(width) == 0).expand(len(context_size), -1).float().log()


BROKEN_PRIORS = {
    "preparation: it raised": changed(Paper, prepare=lambda self, data: data.missing),
    "shapes: .* would give away": changed(
        Weighted, forward=lambda self, b: Bits(self.weight * b.value[:, None], b.mask)
    ),
    "sites: .* calls pyro.param": changed(own.ParamPrior),
    "support": changed(cs.NoSelection, support=cs.Prior.support),
    "support: its support says subsets of size 1 to 3": changed(Paper, support=cs.Subsets(1, 3)),
    "order: shuffling": changed(cs.Callers, links=lambda self, b: torch.arange(b.width) * grid(b) / 4),
    "callers: .* not the sum of its rates by slot": changed(
        cs.Callers, call_rate=lambda *args: 2 * cs.Callers.call_rate(*args)
    ),
    "training by the marginal objective": changed(
        Weighted, forward=lambda self, b: Bits(self.weight.abs().sqrt() * grid(b), b.mask)
    ),
    "the size_log_prob shortcut: it has shape": changed(
        Paper, size_log_prob=lambda self, size, width: Paper.size_log_prob(self, size, width + 1)
    ),
    "the size_log_prob shortcut: it gives the sizes other": changed(
        Paper, size_log_prob=lambda self, size, width: Paper(pi=0.1).size_log_prob(size, width)
    ),
    "the size_log_prob shortcut: it is only for": changed(
        cs.Prior,
        forward=lambda self, b: Bits(b.context_items / 5 - 40, b.mask),
        size_log_prob=sizes_of_forward,
    ),
    "gradients: the marginal objective's gradient for pi_logit": changed(
        Paper, size_log_prob=lambda *args: Paper.size_log_prob(*args).detach()
    ),
    "saving and loading: it gives other probabilities": changed(Paper, prepare=keep_in_an_attribute),
    "saving and loading: it raised InputError": changed(Paper, prepare=keep_in_a_buffer),
}


@pytest.mark.parametrize("words", BROKEN_PRIORS)
def test_a_broken_prior_fails(words):
    fails(check_prior, BROKEN_PRIORS[words], words)


def test_a_setting_that_cannot_be_saved_fails():
    class Broken(Paper):
        def __init__(self, link):
            super().__init__()

    fails(check_prior, Broken(torch.tanh), "saving and loading: .* cannot be saved")


def bind_and(action):
    def bind(self, model):
        action(self, model)
        return cs.Guide.bind(self, model)

    return bind


def sampled_vectors(wrap, names=("rho", "alpha")):
    def vectors(self, model, batch):
        drawn = {name: pyro.sample(name, wrap(dist.Normal(getattr(model, name), 0.1))) for name in names}
        return drawn["rho"], drawn.get("alpha", model.alpha)

    return vectors


def never_all(self, value):
    """Hands the mass of the one subset of size 6 to no one; it is too small to show in the total."""
    return Bits._log_prob(self, value).masked_fill(value.sum(-1) == 6, -torch.inf)


Reparameterised = changed(Bits, has_rsample=True, rsample=Bits.sample)
LATENT = bind_and(lambda self, model: setattr(model, "latent_vectors", True))
BROKEN_GUIDES = {
    "binding to a model: it holds parameters": changed(
        cs.TiltedGuide, bind=bind_and(lambda self, model: setattr(self, "model", model))
    ),
    "support: it gives no mass": changed(
        cs.Guide, forward=lambda self, e: changed(Bits, _log_prob=never_all)(-4 * grid(e.batch), e.batch.mask)
    ),
    "keeping gradients from the model: .* intercept": changed(
        cs.Guide,
        bind=bind_and(lambda self, model: setattr(self, "models", [model])),
        forward=lambda self, e: Bits(self.models[0].intercept[e.batch.item, None], e.batch.mask),
    ),
    "sites: a guide over the vectors samples both": changed(
        cs.TiltedGuide, vectors=sampled_vectors(cs.OneDraw, ["rho"])
    ),
    "sites: a guide over the vectors samples": changed(cs.TiltedGuide, bind=LATENT),
    "sites: all particles must share": changed(
        cs.PriorGuide, bind=LATENT, vectors=sampled_vectors(lambda normal: normal.to_event(2))
    ),
    "gradients: the ELBO's gradient for weight": changed(
        WeightedGuide, forward=lambda self, e: Reparameterised(self.weight * e.scores, e.batch.mask)
    ),
    "saving and loading": changed(
        cs.Guide,
        shift=0.0,
        prepare=lambda self, data: setattr(self, "shift", 1.0),
        forward=lambda self, e: Bits(self.shift * grid(e.batch), e.batch.mask),
    ),
}


@pytest.mark.parametrize("words", BROKEN_GUIDES)
def test_a_broken_guide_fails(words):
    fails(check_guide, BROKEN_GUIDES[words], words)


def test_a_guide_is_checked_under_causes_too():
    def forward(self, evidence):
        return Bits(grid(evidence.batch), None if evidence.conditional.signals is not None else evidence.batch.mask)

    fails(check_guide, changed(cs.Guide, forward=forward), "padding: it gives mass")


def test_a_guide_fails_under_a_prior_whose_support_it_leaves():
    prior = changed(cs.NoSelection, support=cs.Subsets(50))
    fails(
        check_guide, changed(cs.TiltedGuide), "binding to a model: .* selects subsets of size 50 or more", prior=prior
    )
    fails(check_guide, changed(cs.TiltedGuide, support=None), "support: .* the prior rules out", prior=prior)


class Opaque(torch.autograd.Function):
    """The softplus, with its right gradient, which TraceGraph_ELBO's tracking loses."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return softplus(x)

    @staticmethod
    def backward(context, slope):
        return slope * context.saved_tensors[0].sigmoid()


def counts(predictor):
    return dist.Poisson(softplus(predictor))


def poisson_with(**members):
    return lambda x, b: changed(dist.Poisson, **members)(softplus(x))


BROKEN_LIKELIHOODS = {
    "shapes: forward returned a torch": lambda x, b: torch.distributions.Poisson(softplus(x)),
    "shapes: for a predictor of shape": lambda x, b: counts(x).to_event(1),
    "support": lambda x, b: dist.Normal(x, 1.0),
    "normalisation: .* add up to 0.99": poisson_with(log_prob=lambda *args: dist.Poisson.log_prob(*args) - 0.01),
    "normalisation": lambda x, b: dist.Exponential(softplus(x)),
    "samples: its draws do not follow": poisson_with(sample=lambda self, shape: dist.Poisson(1.2 * self.rate)(shape)),
    "samples: it draws values outside": poisson_with(sample=lambda *args: dist.Poisson.sample(*args) + 0.25),
    "shapes: .* would give away": lambda x, b: counts(x + b.value),
    "order": lambda x, b: counts(x + 0.1 * b.context_items[:, 0]),
    "padding": lambda x, b: counts(x + 0.1 * b.width),
    "independence": lambda x, b: counts(x - b.context_size.mean()),
    "extreme predictors": lambda x, b: dist.Poisson((1 + x.exp()).log()),
    "gradients: the gradient of the predictor": lambda x, b: counts(x.detach()),
    "gradients: the ELBO's gradient for rho": lambda x, b: dist.Poisson(Opaque.apply(x)),
}


@pytest.mark.parametrize("words", BROKEN_LIKELIHOODS)
def test_a_broken_likelihood_fails(words):
    fails(check_likelihood, changed(cs.Likelihood, forward=staticmethod(BROKEN_LIKELIHOODS[words])), words)


def test_a_choice_has_no_values_to_check():
    with pytest.raises(cs.InputError, match="no distribution over values"):
        check_likelihood(cs.Categorical())


def test_a_likelihood_that_forgets_on_loading_fails():
    whole = changed(cs.Likelihood, shift=0.0, forward=lambda self, x, b: counts(x + self.shift))
    assert check_likelihood(whole) is None
    fails(check_likelihood, changed(whole, prepare=lambda self, data: setattr(self, "shift", 1.0)), "saving")


BROKEN_AMOUNTS = {
    "support: .* nothing from 0 down": lambda x, b: counts(x),
    "support: its support says": lambda x, b: dist.Uniform(0 * x + 0.1, 2.0),
    "shapes: .* would give away": lambda x, b: dist.LogNormal(x + b.value, 1.0),
}


@pytest.mark.parametrize("words", BROKEN_AMOUNTS)
def test_a_broken_likelihood_of_amounts_fails(words):
    fails(check_likelihood, changed(cs.AmountLikelihood, forward=staticmethod(BROKEN_AMOUNTS[words])), words)


def unscaled(self, batch, observe=True):
    conditional = self.conditional(batch)
    with pyro.plate("targets", len(batch), dim=-1):
        return pyro.sample("value", conditional.value(pyro.sample("selection", conditional.prior)), obs=batch.value)


def shifted(term, base=cs.CSEFE, **members):
    return changed(base, intercepts=lambda self, b: base.intercepts(self, b) + term(self, b), **members)


def by_place(self, batch):
    return 0.1 * batch.pool_items.shape[1] * torch.ones(len(batch))


BROKEN_MODELS = {
    "sites: .* site noise for each target": changed(own.NoisyTargets),
    "sites: the site selection must be scaled": changed(cs.CSEFE, forward=unscaled),
    "sites: .* would give away": shifted(lambda self, b: b.value),
    "order": shifted(lambda self, b: 0.1 * b.context_items[:, 0], cs.Causes),
    "padding": shifted(by_place),
    "gradients: the gradient of intercept": shifted(lambda self, b: self.intercept.detach()[b.item]),
    "answers: .* disagree on the probabilities": shifted(
        lambda self, b: float(not torch.is_inference_mode_enabled()), cs.Causes
    ),
    "saving and loading": shifted(lambda self, b: self.shift, shift=0, prepare=lambda s, _: setattr(s, "shift", 1)),
}


@pytest.mark.parametrize("words", BROKEN_MODELS)
def test_a_broken_model_fails(words):
    fails(check_model, BROKEN_MODELS[words], words)


def test_a_part_of_another_kind_is_refused():
    with pytest.raises(cs.InputError, match="Poisson is not a prior"):
        check_prior(cs.Poisson())
