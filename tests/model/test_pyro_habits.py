"""What a Pyro researcher would try either works, or is refused before training with the way to do it."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.infer.autoguide import AutoDelta, AutoGuideList, AutoLowRankMultivariateNormal, AutoNormal
from pyro.nn import PyroModule, PyroParam, PyroSample
from pyro.optim import Adam
from torch import nn

import csefe_pyro as cs
from csefe_pyro.model.base import as_it_stands
from csefe_pyro.testing.enumeration import enumerated
from models.hierarchical import HierarchicalPrior
from models.learned_pooling import LearnedPooling
from tests.model import overrides as own
from tests.simulate import random_rows, scrambled

DATA = random_rows([2, 3, 4, 5] * 3, items=7)
LONG = random_rows([9], items=10)
QUICK = {"epochs": 1, "batch_pairs": 200, "device": "cpu", "progress": False}
paper, causes = partial(cs.CSEFE, DATA.items, 3), partial(cs.Causes, DATA.items, 3)
either = pytest.mark.parametrize("family", [paper, causes], ids=["paper", "causes"])
LATENT = {
    "attribute": lambda: paper(prior=HierarchicalPrior()),
    "pyro.sample": lambda: paper(prior=own.SamplingPrior()),
    "forward": lambda: own.LatentInForward(DATA.items, 3),
    "causes": lambda: causes(own.LatentAmounts(), own.LatentCallers(), terms=[own.LatentTerm()]),
    "a plate": lambda: paper(prior=own.SaliencePrior()),
    "a PyroModule": lambda: paper(terms=[own.BayesianLayer()]),
    "vectors": lambda: paper(latent_vectors=True),
    "causes' vectors": lambda: causes(latent_vectors=True),
}
LOSSES = {
    "stock": lambda: TraceGraph_ELBO(max_plate_nesting=1),
    "vectorized": lambda: TraceGraph_ELBO(num_particles=3, max_plate_nesting=1, vectorize_particles=True),
    "elbo": cs.ELBO,
    "importance": cs.ImportanceLoss,
    "marginal": cs.MarginalLoss,
}


@pytest.fixture(autouse=True)
def _few_draws(monkeypatch):
    monkeypatch.setattr("csefe_pyro.inference.ensemble._MOST_DRAWS", 2)


def score(fit):
    return fit.evaluate(DATA.take([0, 3]), zero_weight=1.0)["log_likelihood"]


def parts_of(model):
    kinds = {kind: type(getattr(model, kind)) for kind in ("prior", "likelihood")}
    return kinds | {"model": type(model), "terms": [type(term) for term in model.terms]}


def gradient_of(parameter, model, guide, loss):
    found = []
    parameter.register_post_accumulate_grad_hook(lambda each: found.append(each.grad.clone()))
    SVI(model, guide, pyro.optim.SGD({"lr": 0.0}), loss).step(next(DATA.batches(0, batch_pairs=100)))
    return found[-1]


def in_a_list(model, hide=("present", "selection", "value")):
    guide = AutoGuideList(model)
    guide.append(AutoNormal(poutine.block(model, hide=list(hide))))
    guide.append(cs.BinningGuide().bind(model))
    return guide


@pytest.mark.parametrize(
    "build",
    [
        own.OwnScores,
        own.OwnForward,
        partial(cs.CSEFE, pooling=LearnedPooling()),
        partial(cs.CSEFE, scorer=own.Distance(), terms=[own.Crowding()]),
        partial(cs.CSEFE, prior=own.MixedInPrior()),
    ],
)
def test_no_shortcut_ignores_a_change_in_rows_too_long_to_sum(build):
    model = scrambled(build(LONG.items, 3))
    exact = float(enumerated(model, LONG).log_likelihood)
    found = cs.Fit(model).evaluate(LONG, zero_weight=1.0, draws=20_000)["log_likelihood"]
    batch = next(LONG.batches(0, zero_weight=1.0))
    with as_it_stands(), torch.no_grad():
        objective = -float(cs.MarginalLoss(20_000)(model, None, batch)) / len(batch)
    assert [found, objective] == pytest.approx([exact, exact], abs=0.01)


def test_the_exact_guide_follows_forward():
    model, batch = scrambled(own.OwnForward(DATA.items, 3)), next(DATA.batches(0))
    # Under the true posterior every draw gives the same ELBO.
    first, second = (cs.ELBO().loss(model, cs.ExactGuide().bind(model), batch) for _ in range(2))
    assert first == pytest.approx(second, rel=1e-5)


class OwnForwardCauses(cs.Causes):
    def forward(self, batch, observe=True):
        return super().forward(batch, observe)


class OwnForwardCallers(cs.Callers):
    def forward(self, batch, log_rates=None):
        return super().forward(batch, 2 * log_rates)


class SamplingTerm(cs.Term):
    def forward(self, batch):
        return pyro.sample("shift", dist.Normal(0.0, 1.0)).expand(len(batch))


class SamplingScorer(cs.Scorer):
    def forward(self, batch, rho, alpha):
        return pyro.sample("gain", dist.Normal(0.0, 1.0)) * batch.dot(rho, alpha)


class SamplingLogit(cs.ConstrainedBernoulliPrior):
    def logit(self, context_size):
        return pyro.sample("pi", dist.Beta(2.0, 2.0)).logit().expand(context_size.shape)


class SamplingLikelihood(cs.Poisson):
    def forward(self, predictor, batch):
        return super().forward(predictor + pyro.sample("noise", dist.Normal(0.0, 1.0)), batch)


class NoisyPrior(cs.Prior):
    def forward(self, batch):
        logits = pyro.sample("logits", dist.Normal(torch.zeros(len(batch)), 1.0).to_event(1))
        return cs.ConstrainedBernoulli(logits[:, None], batch.mask)


class CoinTerm(cs.Term):
    coin = PyroSample(dist.Bernoulli(0.5))

    def forward(self, batch):
        return self.coin.expand(len(batch))


class TorchTerm(CoinTerm):
    coin = PyroSample(torch.distributions.Normal(0.0, 1.0))


class ConstrainedTerm(cs.Term):
    def __init__(self):
        super().__init__()
        self.inner = PyroModule()
        self.inner.gain = PyroParam(torch.ones(()), dist.constraints.positive)


REFUSED = {
    "terms.0.coin must be one of pyro.distributions": lambda: paper(terms=[TorchTerm()]),
    "PyroParam gain.*nn.Parameter": lambda: paper(terms=[ConstrainedTerm()]),
    "site noise for each target.*mixture": lambda: own.NoisyTargets(DATA.items, 3),
    "site noise for each target.*PyroSample": lambda: paper(SamplingLikelihood()),
    "site logits for each target": lambda: paper(prior=NoisyPrior()),
    "forward of its own.*Override rate": lambda: OwnForwardCauses(DATA.items, 3),
    "forward of its own.*Override links": lambda: causes(prior=OwnForwardCallers()),
    "shift.*more than once.*PyroSample": lambda: causes(terms=[SamplingTerm()]),
    "site gain is sampled in a method.*PyroSample": lambda: paper(scorer=SamplingScorer()),
    "site pi is sampled in a method.*PyroSample": lambda: paper(prior=SamplingLogit()),
    r"pyro.param\('pi'\).*nn.Parameter": lambda: paper(prior=own.ParamPrior()),
    "terms.0.coin. Each must be continuous": lambda: paper(terms=[CoinTerm()]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_work_is_refused_before_training(words, tmp_path):
    with pytest.raises(cs.InputError, match=words):
        cs.fit(DATA, REFUSED[words](), out=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


@either
def test_pyro_param_in_a_guide_is_refused_too(family):
    class Stray(cs.Guide):
        def forward(self, evidence):
            return cs.ConstrainedBernoulli(pyro.param("logit", torch.zeros(1)), evidence.batch.mask)

    with pytest.raises(cs.InputError, match=r"pyro.param\('logit'\).*nn.Parameter"):
        cs.fit(DATA, family(), Stray(), **QUICK)


@pytest.mark.parametrize("name", ["attribute", "pyro.sample", "forward", "causes"])
def test_a_global_latent_that_the_guide_lacks_is_refused(name):
    model, batch = LATENT[name](), next(DATA.batches(0))
    for attempt in [
        lambda: LOSSES["stock"]().loss(model, cs.BinningGuide().bind(model), batch),
        lambda: cs.MarginalLoss()(model, None, batch),
        lambda: score(cs.Fit(model)),
    ]:
        with pytest.raises(cs.InputError, match="has the global latent"):
            attempt()


def test_answers_draw_a_global_latent_from_a_guide_that_is_a_function():
    model = scrambled(own.LatentInForward(DATA.items, 3), 1.0)
    bound, few = cs.BinningGuide().bind(model), DATA.take([2, 3])

    def guide(a, b, batch):
        pyro.sample("pi", dist.Beta(a, b))
        bound(batch)

    for a, b in [(1000.0, 10.0), (10.0, 1000.0)]:
        found = cs.Fit(model, partial(guide, a, b)).evaluate(few, zero_weight=1.0)["log_likelihood"]
        near, far = (enumerated(model, few, [{"pi": torch.tensor(x / (a + b))}]).log_likelihood for x in (a, b))
        assert abs(found - near) < 0.1 * abs(found - far)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_factor_in_a_prior_counts_once(loss):
    model = paper(prior=own.FactorPrior())
    guide = None if loss == "marginal" else cs.BinningGuide().bind(model)
    assert gradient_of(model.prior.unused, model, guide, LOSSES[loss]()) == pytest.approx(3)


class Idle(cs.Term):
    def __init__(self):
        super().__init__()
        self.latent = PyroSample(dist.Normal(torch.tensor([5.0, 7.0]), 1.0))

    def forward(self, batch):
        return torch.zeros(len(batch))


@either
@pytest.mark.parametrize("loss", LOSSES)
def test_a_global_latent_counts_once(family, loss):
    model = family(terms=[Idle()])
    bound = cs.BinningGuide().bind(model, latents=AutoDelta)
    (point,) = bound.latents.parameters()
    point.data.zero_()
    found = gradient_of(point, model, bound.latents if loss == "marginal" else bound, LOSSES[loss]())
    assert found.tolist() == pytest.approx([-5, -7])


@pytest.mark.parametrize("name", LATENT)
@pytest.mark.parametrize(
    ("loss", "autoguide"),
    [("stock", AutoNormal), ("vectorized", AutoLowRankMultivariateNormal), ("vectorized", AutoDelta)],
)
def test_autoguides_train_beside_ours_under_stock_svi(name, loss, autoguide):
    model = LATENT[name]()
    guide = cs.BinningGuide().bind(model, latents=autoguide)
    before = [each.clone() for each in guide.latents.parameters()]
    svi = SVI(model, guide, Adam({"lr": 0.05}), LOSSES[loss]())
    assert np.isfinite([svi.step(batch) for batch in DATA.batches(0, batch_pairs=100)]).all()
    assert not any(map(torch.equal, before, guide.latents.parameters()))


@pytest.mark.parametrize("name", LATENT)
def test_an_autoguide_list_trains_under_stock_svi_and_in_fit(name):
    model = LATENT[name]()
    guide = in_a_list(model)
    svi = SVI(model, guide, Adam({"lr": 0.05}), LOSSES["stock"]())
    assert np.isfinite([svi.step(batch) for batch in DATA.batches(0, batch_pairs=100)]).all()
    before = [each.clone() for each in guide[0].parameters()]
    fit = cs.fit(DATA, model, guide, **QUICK)
    assert not any(map(torch.equal, before, guide[0].parameters()))
    assert fit.explain([1, 2, 3], 0, guide=True)["guide"].between(0, 1).all()


def test_an_autoguide_list_with_a_draw_for_each_particle_is_refused():
    model = LATENT["attribute"]()
    with pytest.raises(cs.InputError, match=r"a draw for each particle.*cs\.ELBO"):
        LOSSES["vectorized"]().loss(model, in_a_list(model), next(DATA.batches(0)))


@pytest.mark.parametrize(
    ("name", "objective", "autoguide"),
    [
        ("attribute", "elbo", None),
        ("attribute", "marginal", AutoDelta),
        ("pyro.sample", "elbo", AutoLowRankMultivariateNormal),
        ("pyro.sample", "marginal", None),
        ("forward", "importance", None),
        ("a plate", "elbo", None),
        ("a PyroModule", "elbo", None),
        ("causes", "elbo", None),
        ("causes", "marginal", AutoLowRankMultivariateNormal),
        ("vectors", "elbo", None),
        ("causes' vectors", "importance", AutoLowRankMultivariateNormal),
    ],
)
def test_a_run_with_global_latents_loads_resumes_and_warm_starts(name, objective, autoguide, tmp_path):
    options, parts = QUICK | {"objective": objective, "latents": autoguide, "valid": DATA}, parts_of(LATENT[name]())
    cs.fit(DATA, LATENT[name](), out=tmp_path, **options)
    options |= {"epochs": 2}
    resumed = cs.fit(DATA, LATENT[name](), out=tmp_path, resume=True, **options)
    unbroken, loaded = cs.fit(DATA, LATENT[name](), **options), cs.load(tmp_path, **parts)
    assert resumed.history["objective"].tolist() == pytest.approx(unbroken.history["objective"].tolist())
    assert score(loaded) == score(resumed) == pytest.approx(score(unbroken))
    assert loaded.summary()["validation_log_likelihood"] < 0

    further = cs.fit(DATA, warm_start=loaded, latents=AutoDelta, **QUICK | {"learning_rate": 1e-9})
    before, after = (fit.record.ensemble().centre.draws[0] for fit in (loaded, further))
    torch.testing.assert_close(
        after, before | {name: loaded.model.get_parameter(name) for name in loaded.model.latent_tables}
    )


def test_the_summary_gives_a_latent_pi_which_a_strong_prior_holds():
    means = [
        cs.fit(DATA, paper(prior=HierarchicalPrior(a=a, b=b)), objective="marginal", **QUICK).summary()["pi"]
        for a, b in [(200, 20), (20, 200)]
    ]
    assert means == pytest.approx([0.91, 0.09], abs=0.04)


class Shift(cs.Term):
    shift = PyroSample(dist.Normal(0.0, 3.0))

    def forward(self, batch):
        return self.shift.expand(len(batch))


def test_an_autoguide_finds_the_posterior_of_a_global_latent():
    """With no vectors and a predictor that is the latent alone, the posterior can be had on a grid."""
    model = paper(prior=cs.NoSelection(), terms=[Shift()]).requires_grad_(False)
    model.load_state_dict({name: torch.zeros_like(weight) for name, weight in model.state_dict().items()})
    options = {"zero_weight": 1.0, "objective": "marginal", "learning_rate": 0.1, "epochs": 60}
    found = cs.fit(DATA, model, **QUICK | options).record.latents.quantiles([0.16, 0.84])["terms.0.shift"]
    grid, values = torch.linspace(-2, 2, 2000), torch.tensor(DATA.matrix.toarray()).view(-1, 1)
    log_joint = dist.Poisson(nn.functional.softplus(grid)).log_prob(values).sum(0) - grid.square() / 18
    exact = grid[torch.searchsorted(log_joint.softmax(0).cumsum(0), torch.tensor([0.16, 0.84]))]
    assert found.tolist() == pytest.approx(exact.tolist(), abs=0.08)


def test_resuming_with_another_autoguide_is_refused(tmp_path):
    cs.fit(DATA, LATENT["attribute"](), out=tmp_path, **QUICK)
    with pytest.raises(cs.InputError, match="was AutoNormal and is now AutoDelta"):
        cs.fit(DATA, LATENT["attribute"](), latents=AutoDelta, out=tmp_path, resume=True, **QUICK)


@pytest.mark.parametrize("change", [{"scorer": own.Distance()}, {"pooling": LearnedPooling()}])
def test_under_causes_an_empty_context_pools_to_nothing(change):
    changed, plain = scrambled(causes(**change)), causes()
    plain.load_state_dict(changed.state_dict(), strict=False)
    found, wanted = (cs.Fit(model).explain([1], 0)["without"].item() for model in (changed, plain))
    assert found == pytest.approx(wanted)


def test_two_autoguides_keep_their_own_parameters():
    model, batch = LATENT["attribute"](), next(DATA.batches(0))
    guide = cs.BinningGuide().bind(model, latents=AutoNormal)
    SVI(model, guide, Adam({"lr": 0.5}), LOSSES["stock"]()).step(batch)
    before = [each.clone() for each in guide.latents.parameters()]
    other = cs.fit(DATA, LATENT["attribute"](), **QUICK)
    assert all(map(torch.equal, before, guide.latents.parameters()))
    assert not {*guide.latents.parameters()} & {*other.guide.latents.parameters()}


@either
def test_latent_vectors_come_from_the_autoguide(family):
    model = family(latent_vectors=True)
    guide, batch = cs.BinningGuide().bind(model, latents=AutoDelta), next(DATA.batches(0))
    scrambled(guide.latents, 1.0)
    fixed = family()
    fixed.load_state_dict(model.state_dict() | guide.latents.median(batch))
    fit, wanted = cs.Fit(model, guide), cs.Fit(fixed)
    assert score(fit) == pytest.approx(score(wanted), abs=1e-5)
    assert np.allclose(fit.vectors(), wanted.vectors())
    seen = poutine.trace(guide).get_trace(batch).nodes["selection"]["infer"]["evidence"]
    torch.testing.assert_close(seen.scores, cs.Evidence(fixed, batch).scores)
    torch.testing.assert_close(seen.prior_logits, cs.Evidence(fixed, batch).prior_logits)


def test_answers_around_a_loop_of_ones_own_read_a_trained_pyro_param():
    model = scrambled(paper(prior=own.ParamPrior()))
    SVI(model, None, Adam({"lr": 1.0}), cs.MarginalLoss()).step(next(DATA.batches(0)))
    pi = pyro.param("pi").item()
    assert abs(pi - 0.5) > 0.1
    assert cs.Fit(model).explain([1, 2], 0)["prior"].tolist() == pytest.approx([1 / (2 - pi)] * 2)


@either
def test_a_guide_that_is_a_function_serves_every_answer(family):
    model = scrambled(family())
    bound = scrambled(cs.TiltedGuide(), 0.2).bind(model)
    plain, ours = cs.Fit(model, lambda batch: bound(batch)), cs.Fit(model, bound)
    assert np.allclose(plain.explain([1, 2, 3], 0, guide=True), ours.explain([1, 2, 3], 0, guide=True))
    drawn, wanted = (fit.to_arviz(DATA, targets=20, draws=8).sample_stats["log_q"] for fit in (plain, ours))
    assert np.allclose(drawn, wanted, atol=1e-5)
    with pytest.raises(cs.InputError, match=r"not a plain function.*cs\.Fit\(model, guide\)"):
        cs.fit(DATA, model, plain.guide, **QUICK)


@either
@pytest.mark.parametrize("name", ["intercept", "rho"])
def test_substitute_and_lift_take_the_names_in_the_trace(family, name):
    model, other, batch = scrambled(family()), scrambled(family()), next(DATA.batches(0))
    value = getattr(other, name).data.add_(1.0)
    selection = {"selection": poutine.trace(model).get_trace(batch).nodes["selection"]["value"]}

    def log_joint(program):
        trace = poutine.trace(poutine.condition(program, selection)).get_trace(batch)
        return trace.log_prob_sum(lambda site, _: site in ("present", "selection", "value")).item()

    site = f"csefe_model.{name}"
    substituted, lifted = poutine.substitute(model, {site: value}), poutine.lift(model, {site: dist.Delta(value)})
    assert [log_joint(substituted), log_joint(lifted)] == pytest.approx([log_joint(other)] * 2)
    assert log_joint(model) != pytest.approx(log_joint(other), rel=1e-3)


@either
def test_a_parameter_that_is_not_contiguous_trains(family):
    model = family()
    model.rho = nn.Parameter(torch.tensor(np.asfortranarray(cs.Fit(model).vectors().to_numpy())))
    before = model.rho.detach().clone()
    assert not model.rho.is_contiguous()
    cs.fit(DATA, model, **QUICK)
    assert (model.rho - before).abs().mean() > 0.005


@either
def test_distributions_follow_the_model_to_its_device(family):
    model = family(vector_prior=dist.Laplace(torch.zeros(3), 1.0).to_event(1), terms=[Idle()]).to("meta")
    assert model.vector_prior.base_dist.loc.is_meta
    assert model.terms[0].latent.prior.loc.is_meta
    inverse = dist.transforms.AffineTransform(torch.zeros(()), torch.tensor(2.0)).inv
    prior = family(vector_prior=dist.TransformedDistribution(dist.Normal(0.0, 1.0), [inverse])).double().vector_prior
    assert prior.transforms[0].inv.scale.dtype == prior.sample().dtype == torch.float64


@either
def test_a_guide_that_is_trained_again_gets_a_note(family):
    guide = cs.TiltedGuide()
    notes = [" ".join(cs.fit(DATA, family(), guide, **QUICK).notes) for _ in range(2)]
    assert ["already trained" in each for each in notes] == [False, True]
