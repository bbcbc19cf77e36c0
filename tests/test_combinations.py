"""Parts go together in any combination, through fit, evaluate, save and load."""

import math
from itertools import product

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import transforms

import csefe_pyro as cs
from csefe_pyro.storage.registry import find, shipped
from tests.simulate import random_rows

DATA = random_rows([1, 2, 3, 3, 4, 5, 6, 6] * 3, items=12)
QUICK = {"epochs": 1, "batch_pairs": 500, "device": "cpu", "progress": False}
OWN_PARTS = """
import csefe_pyro as cs

class OwnPrior(cs.ConstrainedBernoulliPrior): ...
class OwnLikelihood(cs.Poisson): ...
class OwnGuide(cs.TiltedGuide): ...
class OwnModel(cs.CSEFE): ...
class OwnCauses(cs.Causes): ...
class OwnCallers(cs.Callers): ...
class OwnCounts(cs.Counts): ...

class OwnTerm(cs.Term):
    def forward(self, batch):
        return batch.context_size / 9

class OwnScorer(cs.Scorer):
    def forward(self, batch, rho, alpha):
        return batch.dot(rho, alpha).tanh()

class OwnPooling(cs.Pooling):
    def forward(self, scores, selection, batch):
        return (scores * selection).sum(-1)

class OtherPrior(cs.ConstrainedBernoulliPrior):
    support = cs.Subsets(2, 3)
"""


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "own.py"
    path.write_text(OWN_PARTS)
    return path


def round_trip(fit, folder, data=DATA, **parts):
    """The fit, saved and loaded. It must have trained, and must score the same afterwards."""
    few = data.take([1, 2, 7])
    score = fit.evaluate(few, draws=16)["log_likelihood"]
    fit.save(folder)
    loaded = cs.load(folder, **parts)
    assert math.isfinite(score)
    assert not torch.equal(fit.model.rho, type(fit.model)(data.items, fit.model.rho.shape[1]).rho)
    assert loaded.evaluate(few, draws=16)["log_likelihood"] == score
    assert loaded.options == fit.options
    return loaded


OBJECTIVES = ["elbo", "importance", "marginal"]
AMOUNTS = [name for name, part in shipped("likelihood").items() if issubclass(part, cs.AmountLikelihood)]
POOLED = [name for name in shipped("likelihood") if name not in [*AMOUNTS, "categorical"]]
PRIORS = [name for name, part in shipped("prior").items() if not issubclass(part, cs.Callers)]
# Turning the objective by one at each step brings every two choices together, in a third of the runs.
TRIPLES = [
    (likelihood, prior, OBJECTIVES[(first + second) % 3])
    for (first, likelihood), (second, prior) in product(enumerate(POOLED), enumerate(PRIORS))
]


@pytest.mark.parametrize(("likelihood", "prior", "objective"), [*TRIPLES, *product(AMOUNTS, ["callers"], OBJECTIVES)])
def test_every_likelihood_works_with_every_prior_and_objective(likelihood, prior, objective, tmp_path):
    fractions = likelihood in ("hurdle-lognormal", "amounts")
    data = DATA.prepare(presence=likelihood in ("bernoulli", "presence"), shift=0.5 if fractions else None)
    fit = cs.fit(data, dim=3, likelihood=likelihood, prior=prior, objective=objective, **QUICK)
    options = round_trip(fit, tmp_path, data).options
    assert (options["likelihood"], options["prior"], options["objective"]) == (likelihood, prior, objective)


@pytest.mark.parametrize(
    ("guide", "prior", "objective"), list(product(shipped("guide"), shipped("prior"), ["elbo", "importance"]))
)
def test_every_guide_works_with_every_prior(guide, prior, objective, tmp_path):
    preset = "paper" if prior in PRIORS else "recommended"
    fit = cs.fit(DATA, guide=guide, preset=preset, dim=3, prior=prior, objective=objective, **QUICK)
    loaded = round_trip(fit, tmp_path)
    assert loaded.options["guide"] == guide
    assert loaded.explain([1, 2, 3], 0, guide=True).equals(fit.explain([1, 2, 3], 0, guide=True))


@pytest.mark.parametrize(("prior", "objective"), list(product(shipped("prior"), OBJECTIVES)))
def test_ordered_rows_work_with_every_prior_and_objective(prior, objective, tmp_path):
    data = cs.Dataset.from_baskets([[(first + at) % 12 for at in range(6)] for first in range(96)], ordered=True)
    settings = QUICK | {"epochs": 2, "learning_rate": 0.2, "valid": data}
    fit = cs.fit(data, dim=3, prior=prior, objective=objective, window=(2, 1), **settings)
    assert fit.history["validation"].max() > -math.log(12) + 0.5
    options = round_trip(fit, tmp_path, data).options
    assert (options["likelihood"], options["prior"], options["window"]) == ("categorical", prior, (2, 1))


@pytest.mark.parametrize("guide", ["binning", "tilted"])
def test_a_mismatch_of_supports_is_refused_before_training(guide, own, tmp_path):
    with pytest.raises(cs.InputError, match=r"selects any non-empty subset, but .* selects subsets of size 2 to 3"):
        cs.fit(DATA, guide=guide, prior=f"{own}:OtherPrior", out=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


def test_a_prior_with_its_own_support_gets_the_prior_guide(own):
    assert cs.fit(DATA, prior=f"{own}:OtherPrior", **QUICK).options["guide"] == "prior"


@pytest.mark.parametrize("preset", ["recommended", "pooled"])
def test_the_exact_guide_refuses_long_rows_before_training(preset):
    with pytest.raises(cs.InputError, match="at most 12 items, but the longest row has 13"):
        cs.fit(random_rows([3, 13], items=20), guide="exact", preset=preset, **QUICK)


def test_the_marginal_objective_says_that_it_uses_no_guide():
    with pytest.raises(cs.InputError, match="uses no guide"):
        cs.fit(DATA, guide="binning", objective="marginal", **QUICK)


@pytest.mark.parametrize(
    ("argument", "name"),
    [
        *[(kind, f"Own{kind.title()}") for kind in ("prior", "likelihood", "guide", "model", "scorer", "pooling")],
        *[("terms", "OwnTerm"), ("model", "OwnCauses"), ("prior", "OwnCallers"), ("likelihood", "OwnCounts")],
    ],
)
def test_a_part_of_ones_own_must_be_named_again_at_load(argument, name, own, tmp_path):
    choice = {argument: [f"{own}:{name}"] if argument == "terms" else f"{own}:{name}"}
    fit = cs.fit(DATA, dim=3, **choice, **QUICK)
    assert isinstance(fit.model, cs.Causes) == (name not in ("OwnPrior", "OwnLikelihood", "OwnModel"))
    round_trip(fit, tmp_path / "run", **choice)
    with pytest.raises(cs.InputError, match=f"Name it again, with `{argument}='FILE.py:{name}'`"):
        cs.load(tmp_path / "run")


def test_another_class_or_kind_is_refused_at_load(own, tmp_path):
    cs.fit(DATA, prior=f"{own}:OwnPrior", out=tmp_path / "run", **QUICK)
    with pytest.raises(cs.InputError, match="trained with the prior OwnPrior, not OtherPrior"):
        cs.load(tmp_path / "run", prior=f"{own}:OtherPrior")
    with pytest.raises(cs.InputError, match="OwnGuide is not a prior"):
        cs.load(tmp_path / "run", prior=f"{own}:OwnGuide")


def test_a_file_gives_one_class_until_it_is_edited(own):
    before = find("prior", f"{own}:OtherPrior")
    assert find("prior", f"{own}:OtherPrior") is before
    own.write_text(OWN_PARTS.replace("(2, 3)", "(2, 4)"))
    assert find("prior", f"{own}:OtherPrior").support == cs.Subsets(2, 4)


def test_a_file_that_fails_to_load_says_so_each_time(own):
    own.write_text(OWN_PARTS + "1 / 0")
    for _ in range(2):
        with pytest.raises(cs.InputError, match="failed to load, with ZeroDivisionError"):
            find("prior", f"{own}:OwnPrior")


@pytest.mark.parametrize("preset", ["recommended", "pooled"])
def test_a_warm_start_inherits_a_guide_from_a_file(own, preset):
    old = cs.fit(DATA, guide=f"{own}:OwnGuide", preset=preset, **QUICK)
    new = cs.fit(DATA, guide=f"{own}:OwnGuide", warm_start=old, learning_rate=1e-9, **QUICK)
    torch.testing.assert_close(new.guide.part.state_dict(), old.guide.part.state_dict())


VECTOR_PRIORS = {
    "laplace": lambda: dist.Laplace(0.0, 0.05),
    "student": lambda: dist.StudentT(3.0, 0.1, 0.05),
    "independent": lambda: dist.Normal(torch.zeros(3), torch.tensor([0.01, 0.1, 1.0])).to_event(1),
    "multivariate": lambda: dist.MultivariateNormal(torch.zeros(3), 0.01 * (torch.eye(3) + 0.5)),
    "transformed": lambda: dist.TransformedDistribution(dist.Laplace(0.0, 1.0), [transforms.AffineTransform(0.2, 0.1)]),
    "mixture": lambda: dist.MixtureSameFamily(
        dist.Categorical(torch.tensor([0.8, 0.2])), dist.Normal(torch.zeros(2), torch.tensor([0.02, 1.0]))
    ),
}


@pytest.fixture(scope="module")
def normal_vectors():
    return {family: cs.fit(DATA, family(DATA.items, 3), **QUICK).vectors() for family in (cs.CSEFE, cs.Causes)}


@pytest.mark.parametrize(("name", "family"), [*product(VECTOR_PRIORS, [cs.CSEFE]), ("multivariate", cs.Causes)])
def test_any_pyro_distribution_can_be_the_prior_on_the_vectors(name, family, normal_vectors, tmp_path):
    prior = VECTOR_PRIORS[name]()
    fit = cs.fit(DATA, family(DATA.items, 3, vector_prior=prior), **QUICK)
    loaded = round_trip(fit, tmp_path).model
    torch.testing.assert_close(loaded.vector_prior.log_prob(loaded.rho), prior.log_prob(loaded.rho))
    assert not np.allclose(fit.vectors(), normal_vectors[family], atol=1e-3)


class OwnNormal(dist.Normal):
    pass


@pytest.mark.parametrize(
    "prior",
    [
        OwnNormal(0.0, 1.0),
        dist.TransformedDistribution(dist.Normal(0.0, 1.0), [transforms.AffineTransform(0.0, 2.0).inv]),
    ],
)
def test_a_vector_prior_that_cannot_be_rebuilt_must_be_given_again(prior, tmp_path):
    fit = cs.fit(DATA, cs.CSEFE(DATA.items, 3, vector_prior=prior), **QUICK)
    assert round_trip(fit, tmp_path, vector_prior=prior).model.vector_prior is prior
    with pytest.raises(cs.InputError, match="Name it again, with `vector_prior=`"):
        cs.load(tmp_path)
