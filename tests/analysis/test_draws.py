import arviz as az
import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from guides.normal_vectors import NormalVectorsGuide
from tests.simulate import random_rows, scrambled, themed_baskets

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


def test_predictive_values_undo_the_zero_weight_as_complete_does(fit, tree):
    for item in ("tea", "ham"):
        present = fit.complete(BASKET | {item: 0}).probability[item]
        assert (tree.prior_predictive["value"].sel(target=f"mon: {item}") > 0).mean() == pytest.approx(
            present, abs=0.015
        )
    # Over the posterior's selections, the harmonic mean of the chance of a zero is that chance under the prior.
    absent = (tree.posterior_predictive["value"].sel(target="mon: ham") == 0).values[0]
    selected = tree.posterior["selection"].sel(pair=[f"mon: ham <- {item}" for item in BASKET]).values[0]
    chance = pd.Series(absent).groupby(selected @ [1, 2, 4]).transform("mean")
    raw = chance * 0.2 / (chance * 0.2 + 1 - chance)
    assert 1 / (1 / raw).mean() == pytest.approx((1 - present) * 0.2 / ((1 - present) * 0.2 + present), abs=0.015)


@pytest.mark.parametrize("length", [3, 15])
def test_with_no_guide_the_posterior_is_not_the_prior(length):
    data = random_rows([length], items=length)
    fit, basket = cs.Fit(scrambled(cs.CSEFE(data.items, 3), 0.8)), dict(enumerate(data.matrix.data))
    expected = fit.explain(basket, 0, value=basket[0])
    found = (
        fit.to_arviz(data, draws=3000).posterior["selection"].sel(pair=[f"0: 0 <- {item}" for item in expected.index])
    )
    assert abs(expected.probability - expected.prior).max() > 0.1
    assert np.allclose(found.mean(("chain", "draw")), expected.probability, atol=0.05)


def test_under_causes_only_a_present_target_selects(data):
    fit = cs.Fit(scrambled(cs.Causes(data.items, 3, prior=cs.Callers(2))), cs.ExactGuide(), zero_weight=0.5)
    tree, expected = fit.to_arviz(data, draws=8000), fit.explain(BASKET, "tea", value=2)
    posterior = tree.posterior.mean(("chain", "draw"))
    pairs = [f"mon: tea <- {item}" for item in expected.index]
    assert np.allclose(posterior["selection"].sel(pair=pairs), expected.probability, atol=0.02)
    assert np.allclose(posterior["background"].sel(target="mon: tea"), expected.background, atol=0.02)
    assert np.allclose(tree.constant_data["score"].sel(pair=pairs), expected.score, atol=1e-5)
    assert posterior["selection_size"].sel(target="mon: ham") == posterior["background"].sel(target="mon: ham") == 0
    present = (tree.posterior_predictive["value"].sel(target="mon: ham") > 0).mean()
    assert present == pytest.approx(fit.complete(BASKET, open=False).probability["ham"], abs=0.02)


def test_a_wider_posterior_over_the_vectors_shows_in_its_draws_and_its_predictions(data):
    trees = []
    for start in (0.1, 2.0):
        model = scrambled(cs.CSEFE(data.items, 3, latent_vectors=True))
        trees.append(cs.Fit(model, NormalVectorsGuide(start)).to_arviz(data, draws=400))
        assert trees[-1].posterior["rho"].sel(model_item="tea").std("draw").mean() == pytest.approx(start, rel=0.25)
    narrow, wide = (tree.posterior_predictive["value"].std() for tree in trees)
    assert wide > 2 * narrow


@pytest.fixture(scope="module")
def trained():
    train, test = (themed_baskets(rows, themes=4, size=4, seed=rows) for rows in (80, 40))
    options = {"dim": 2, "epochs": 2, "progress": False}
    fits = {
        "efe": cs.fit(train, preset="paper", prior="none", **options),
        "marginal": cs.fit(train, preset="paper", objective="marginal", **options),
        "unsure": cs.fit(train, preset="paper", prior="none", uncertainty=True, **options),
    }
    return fits, train, test


def test_az_compare_agrees_with_ours_on_held_out_rows(trained):
    fits, _, test = trained
    trees = {name: fit.to_arviz(test, targets=5, draws=100) for name, fit in fits.items()}
    theirs, ours = az.compare(trees), cs.compare(fits, test, zero_weight=1).loc["log_likelihood"]
    assert list(theirs.index) == list(ours.value.sort_values(ascending=False).index)
    weight = float(trees["efe"].constant_data["row_weight"].sum())
    assert np.allclose(theirs["elpd_loo"][ours.index] / weight, ours.value)
    assert trees["efe"].log_likelihood["value"].dims == ("chain", "draw", "data_row")


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_training_rows_are_never_taken_for_held_out_ones(trained, tmp_path):
    fits, train, test = trained
    fits["efe"].save(tmp_path)
    mixed = cs.Dataset.from_frame(
        pd.concat([train.take(range(40)).to_frame(), test.to_frame().eval("row = row + 100")]),
        row="row",
        item="item",
        value="value",
    )
    by_hand = cs.CSEFE(train.items, 2)
    next(by_hand.batches(train))
    for fit, rows, why in [
        (cs.load(tmp_path), train, "about 100%"),
        (fits["unsure"], train, "nor refits"),
        (fits["unsure"], mixed, "about 50%"),
        (cs.Fit(by_hand), train, "about 100%"),
        (cs.Fit(cs.load(tmp_path).model), test, "does not know"),
    ]:
        with pytest.warns(UserWarning, match=why):
            assert "log_likelihood" not in fit.to_arviz(rows, targets=5, draws=10).groups()
    tree = fits["unsure"].to_arviz(test, targets=1, draws=60)
    assert len(np.unique(tree.posterior["rho"][0, :, 0, 0])) == fits["unsure"].record.refits


def test_it_repeats_and_survives_netcdf(tmp_path):
    frame = random_rows([2, 5, 20, 30], items=40).to_frame().assign(day="é")
    data = cs.Dataset.from_frame(frame, row=["day", "row"], item="item", value="value")
    fit = cs.Fit(scrambled(cs.CSEFE(data.items, 3)), cs.BinningGuide())
    first, again, other = (fit.to_arviz(data, targets=30, draws=20, seed=seed) for seed in (0, 0, 1))
    first.to_netcdf(str(tmp_path / "draws.nc"))
    loaded = az.from_netcdf(str(tmp_path / "draws.nc"))
    assert first.log_likelihood.equals(loaded.log_likelihood)
    for group in ("posterior", "prior", "sample_stats", "posterior_predictive", "constant_data"):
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
