import arviz as az
import numpy as np
import pytest
from scipy.special import logsumexp

import csefe_pyro as cs
from tests.simulate import random_rows, scrambled

BASKET = {"tea": 2, "milk": 1, "jam": 1}


@pytest.fixture(scope="module")
def data():
    return cs.Dataset.from_baskets({"mon": BASKET, "tue": {"ham": 1}})


@pytest.fixture(scope="module")
def fit(data):
    return cs.Fit(scrambled(cs.CSEFE(data.items, 3), 0.8), cs.ExactGuide(), zero_weight=0.2)


@pytest.fixture(scope="module")
def tree(fit, data):
    return fit.to_arviz(data, draws=20_000)


def test_selections_are_labelled_and_follow_the_guide_and_the_prior(fit, tree):
    expected = fit.explain(BASKET, "tea", value=2)
    pairs = [f"mon: tea <- {item}" for item in expected.index]
    assert abs(expected.probability - expected.prior).max() > 0.05
    for group, column in [("posterior", "probability"), ("prior", "prior")]:
        selection = tree[group]["selection"].sel(pair=pairs)
        assert np.allclose(selection.mean(("chain", "draw")), expected[column], atol=0.015)
        assert (selection.sum("pair") == tree[group]["selection_size"].sel(target="mon: tea")).all()
    facts = tree.constant_data.sel(pair=pairs, target="mon: tea")
    assert np.allclose(facts["score"], expected.score, atol=1e-5)
    assert facts["context_item"].values.tolist() == expected.index.tolist()
    assert (facts["row"], facts["item"], facts["context_size"]) == ("mon", "tea", 2)
    assert tree.observed_data["value"].sel(target=["mon: tea", "mon: ham"]).values.tolist() == [2, 0]
    assert "tue: ham" not in tree.observed_data["target"]


def test_log_p_less_log_q_is_the_marginal_for_the_exact_guide(fit, data, tree):
    log_weight = (tree.sample_stats["log_p"] - tree.sample_stats["log_q"]).values[0]
    assert np.allclose(log_weight, fit.diagnose(data).targets.log_marginal, atol=1e-4)


def test_predictive_values_and_the_log_likelihood_undo_the_zero_weight_as_complete_does(fit, tree):
    for item in ("tea", "ham"):
        present = fit.complete(BASKET | {item: 0}).probability[item]
        assert (tree.prior_predictive["value"].sel(target=f"mon: {item}") > 0).mean() == pytest.approx(
            present, abs=0.015
        )
    # The harmonic mean of the likelihood over the posterior is the marginal.
    log_likelihood = tree.log_likelihood["value"].sel(target="mon: ham").values[0]
    assert np.exp(-logsumexp(-log_likelihood, b=1 / 20_000)) == pytest.approx(1 - present, abs=0.015)
    # Each draw gives the observed value with the probability that its log-likelihood states.
    same = (tree.posterior_predictive["value"] == tree.observed_data["value"]).mean(("chain", "draw"))
    assert np.allclose(same, np.exp(tree.log_likelihood["value"]).mean(("chain", "draw")), atol=0.015)


def test_it_repeats_and_survives_netcdf(tmp_path):
    frame = random_rows([2, 5, 20, 30], items=40).to_frame().assign(day="é")
    data = cs.Dataset.from_frame(frame, row=["day", "row"], item="item", value="value")
    fit = cs.Fit(scrambled(cs.CSEFE(data.items, 3)), cs.BinningGuide())
    first, again, other = (fit.to_arviz(data, targets=30, draws=20, seed=seed) for seed in (0, 0, 1))
    first.to_netcdf(str(tmp_path / "draws.nc"))
    loaded = az.from_netcdf(str(tmp_path / "draws.nc"))
    for group in ("posterior", "prior", "sample_stats", "log_likelihood", "posterior_predictive", "constant_data"):
        assert first[group].identical(again[group])
        assert first[group].equals(loaded[group])
        assert not first[group].equals(other[group])
    assert first.constant_data["row"].values[0] == "é / 0"
    assert first.posterior.sizes["pair"] == first.constant_data["context_size"].sum()


@pytest.mark.parametrize(
    ("options", "message"), [({"draws": 0}, "draws must"), ({"targets": 2.5}, "targets must"), ({"draws": 10**9}, "GB")]
)
def test_impossible_sizes_are_refused(fit, data, options, message):
    with pytest.raises(cs.InputError, match=message):
        fit.to_arviz(data, **options)
