import math

import numpy as np
import pytest
import torch
from scipy.stats import poisson

import csefe_pyro as cs
from csefe_pyro.analysis.checks import predictive
from csefe_pyro.inference.ensemble import Ensemble
from tests.analysis.fits import trained
from tests.simulate import random_rows, scrambled, themed_baskets

RATES = np.geomspace(0.05, 3, 40)


def predict(model, data, zero_weight):
    model.zero_weight = zero_weight
    return predictive.predict(Ensemble(model), data)


@pytest.fixture(scope="module")
def truth():
    """A model that ignores contexts, and rows whose odds of presence are a tenth of that model's."""
    rng = np.random.default_rng(0)
    masses = poisson.pmf(np.arange(20)[:, None], RATES) * np.where(np.arange(20) > 0, 0.1, 1)[:, None]
    data = cs.Dataset.from_sparse(np.stack([rng.choice(20, 1500, p=mass / mass.sum()) for mass in masses.T], 1))
    model = cs.CSEFE(data.items, 2, prior=cs.NoSelection()).requires_grad_(False)
    model.rho.zero_()
    model.intercept.copy_(torch.tensor(np.log(np.expm1(RATES))))
    return model, data


def test_the_true_model_is_calibrated_once_the_zero_weight_is_undone(truth):
    predictions = predict(*truth, zero_weight=0.1)
    table, frequencies = predictive.calibration(predictions), predictive.frequencies(predictions)
    assert list(table.index) == ["all", "below 0.01", "0.01-0.05", "0.05-0.2", "above 0.2"]
    assert (abs(table.ratio - 1) < 3 * table.error).all()
    assert table.error["all"] < 0.02
    assert table.observed["all"] == table.observed[1:].sum() == pytest.approx(frequencies.observed.sum(), abs=1e-6)
    assert np.allclose(frequencies.predicted[:4], frequencies.observed[:4], rtol=0.08)
    assert predictive.dispersion(predictions)[0] == pytest.approx(1, abs=0.05)
    assert predictive.calibration(predict(*truth, zero_weight=1.0)).ratio["all"] > 2


def test_the_probabilities_are_those_of_complete():
    data = cs.Dataset.from_sparse(np.array([[1, 2, 0, 1, 0]]))
    model = scrambled(cs.CSEFE(data.items, 3, prior=cs.NoSelection()))
    fit, row = cs.Fit(model, zero_weight=0.3), {0: 1, 1: 2, 3: 1}
    expected = sum(fit.complete(row | {item: 0}).probability[item] for item in range(5))
    table = predictive.calibration(predict(model, data, 0.3))
    assert table.loc["all", ["cells", "predicted", "observed"]].tolist() == pytest.approx([5, expected, 3], rel=1e-4)


def test_samples_of_the_rows_and_of_their_zeros_stand_for_them_all(truth, monkeypatch):
    monkeypatch.setattr(predictive, "_MOST_ZEROS", 10)
    monkeypatch.setattr(predictive, "_PAIRS", 100_000)
    predictions = predict(*truth, zero_weight=0.1)
    overall, rows = predictive.calibration(predictions).loc["all"], predictions.cells.row.nunique()
    assert 200 < rows < 600
    assert overall.cells == pytest.approx(40 * rows, rel=0.002)
    assert overall.ratio == pytest.approx(1, abs=3 * overall.error)


def test_even_a_few_rows_are_cut_short_if_they_are_long(monkeypatch):
    monkeypatch.setattr(predictive, "_MOST_BATCHES", 1)
    data = random_rows([400] * 3, items=500)
    model = cs.CSEFE(data.items, 2, prior=cs.AffinityPrior())
    assert 0 < len(predict(model, data, 0.1).cells) < 500


def test_the_sampled_log_likelihood_is_near_that_of_evaluate(truth):
    model, data = truth
    expected = cs.Fit(model).evaluate(data).log_likelihood
    assert predictive.log_likelihood(Ensemble(model), data)[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("values", "likelihood"),
    [([1, 1, 1], cs.Bernoulli), ([1, 3, 90_000], cs.Poisson), ([0.001, 2.5, 700], cs.HurdleLogNormal)],
)
def test_every_value_falls_in_one_of_a_few_bars(values, likelihood):
    data = cs.Dataset.from_sparse(np.array([[*values, 0]] * 5))
    predictions = predict(cs.CSEFE(data.items, 2, likelihood()), data, 0.1)
    table = predictive.frequencies(predictions)
    assert table.index.is_unique
    assert len(table) <= 16
    assert sorted(table.observed[table.observed > 0]) == ([15] if likelihood is cs.Bernoulli else [5, 5, 5])
    assert math.isnan(predictive.dispersion(predictions)[0]) == (likelihood is cs.Bernoulli)


def test_under_causes_the_values_drawn_for_likely_targets_stand_for_all():
    fit = trained("recommended")
    data = themed_baskets(150, themes=4, size=6, seed=1).align(fit.model.items)[0]
    predictions = predictive.predict(fit.record.ensemble(), data)
    table = predictive.frequencies(predictions)
    assert table.predicted.sum() == pytest.approx(predictive.calibration(predictions).predicted["all"], rel=0.03)
    assert table.predicted["1"] / table.predicted.sum() == pytest.approx(0.85**2, abs=0.07)
