import numpy as np
import pandas as pd
import pytest
from pyro import distributions

import csefe_pyro as cs

RNG = np.random.default_rng(0)
LOADINGS, NOISE = RNG.normal(size=(3, 16)), 0.4
CENTRES, UNITS = RNG.normal(0, 3, 16), 10 ** RNG.uniform(-2, 3, 16)
NAMES = [f"x{at}" for at in range(16)]
TABLE = pd.DataFrame(
    (RNG.normal(size=(900, 3)) @ LOADINGS + NOISE * RNG.normal(size=(900, 16)) + CENTRES) * UNITS, columns=NAMES
)
COVARIANCE = LOADINGS.T @ LOADINGS + NOISE**2 * np.eye(16)


def rows(table, **options):
    return cs.Dataset.from_frame(table, layout="wide", row="none", negative="keep", **options)


@pytest.fixture(scope="module")
def fit():
    return cs.fit(rows(TABLE[:800]), progress=False)


def test_kept_signs_pick_it_even_where_most_rows_hold_one_positive_value():
    lines = pd.DataFrame({"row": [*range(60), 0], "item": [*"abc" * 20, "b"], "value": np.linspace(1, 2, 61)})
    data = cs.Dataset.from_frame(lines.assign(age=lines.row), negative="keep", feature="age")
    assert isinstance(cs.fit(data, epochs=1, progress=False).model.likelihood, cs.Normal)


@pytest.mark.parametrize("hidden", [0, 7])
def test_a_low_rank_gaussians_values_are_recovered(fit, hidden):
    test, others = TABLE[800:], np.arange(16) != hidden
    weights = np.linalg.solve(COVARIANCE[others][:, others], COVARIANCE[others, hidden])
    wanted = CENTRES[hidden] + (test / UNITS - CENTRES).to_numpy()[:, others] @ weights
    spread = (COVARIANCE[hidden, hidden] - weights @ COVARIANCE[others, hidden]) ** 0.5
    found = fit.complete(test.drop(columns=NAMES[hidden]).to_dict("records")) / UNITS[hidden]
    assert np.sqrt(np.mean((found["mean"] - wanted) ** 2)) < 0.5 * spread
    assert found["sd"].mean() == pytest.approx(spread, rel=0.2)


@pytest.mark.parametrize("hidden", [4, 15])
def test_items_that_are_left_out_together_get_their_joint_answer(fit, hidden):
    test, weights = TABLE[800:810], np.linalg.solve(COVARIANCE[hidden:, hidden:], COVARIANCE[hidden:, :hidden])
    wanted = CENTRES[:hidden] + (test / UNITS - CENTRES).to_numpy()[:, hidden:] @ weights
    spreads = np.diag(COVARIANCE[:hidden, :hidden] - COVARIANCE[:hidden, hidden:] @ weights) ** 0.5
    found = fit.complete(test[NAMES[hidden:]].to_dict("records"), None)
    mean, sd = (found[name].unstack()[NAMES[:hidden]].to_numpy() / UNITS[:hidden] for name in ("mean", "sd"))
    assert np.sqrt(np.mean(((mean - wanted) / spreads) ** 2)) < 0.3
    assert sd[0] == pytest.approx(spreads, rel=0.2)


def test_zeros_in_a_context_gaps_and_large_means_are_what_they_say():
    rng = np.random.default_rng(0)
    rare, usual = 4.0 * (rng.random((2, 600)) < [[0.3], [0.7]])
    table = pd.DataFrame({"rare": rare, "usual": usual, "sum": 5e5 + rare + usual + rng.normal(size=600)})
    table.loc[:60, "sum"] = np.nan
    fit = cs.fit(rows(table, missing="drop").describe(), progress=False)
    found = fit.complete([{"rare": 0, "usual": 0}, {"rare": 4, "usual": 0}, {"rare": 4, "usual": 4}])
    assert (found["mean"] - 5e5).tolist() == pytest.approx([0, 4, 8], abs=0.4)
    assert found["sd"].tolist() == pytest.approx([1, 1, 1], abs=0.2)


def test_it_is_tuned_by_its_likelihood():
    table = cs.tune(rows(TABLE[:60]), seconds=60, epochs=1, dim=2, penalty=1.0, beta=5.0, progress=False)[1]
    assert len(table) == 1 and "log_likelihood" in table
    with pytest.raises(cs.InputError, match="as they are"):
        cs.fit(rows(TABLE), context_values="log")


def test_a_zero_that_is_given_is_a_value(fit):
    row = TABLE.iloc[800].drop("x0").to_dict()
    zero, tiny = (fit.complete(row | {"x1": value}) for value in (0, 1e-9))
    assert list(zero.index) == ["x0"]
    pd.testing.assert_frame_equal(zero, tiny, rtol=1e-4)


def test_it_is_scored_explained_and_saved(fit, tmp_path):
    figures = fit.evaluate(rows(TABLE[800:]))
    spreads = np.diag(np.linalg.inv(COVARIANCE)) ** -0.5 * UNITS
    assert figures["log_likelihood"] == pytest.approx(-np.log(spreads * (2 * np.pi * np.e) ** 0.5).mean(), abs=0.1)
    assert figures["rmse"] == pytest.approx(np.mean(spreads**2) ** 0.5, rel=0.2)
    fit.save(tmp_path)
    row = TABLE.iloc[800].to_dict()
    pd.testing.assert_frame_equal(cs.load(tmp_path).explain(row, "x0"), fit.explain(row, "x0"))
    for ask in (fit.together, fit.pairs, lambda: fit.evaluate(rows(TABLE), ranking=True), lambda: fit.oddities(row)):
        with pytest.raises(cs.InputError, match="zero is just one"):
            ask()


def test_zeros_count_in_full_and_unobserved_cells_not_at_all():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 5)), columns=list("abcde"))
    table["a"] = np.where(rng.random(400) < 0.5, 0, 4.0)
    table["b"] = np.where(rng.random(400) < 0.5, np.nan, 4 + table["b"])
    fit = cs.fit(rows(table, missing="unobserved"), dim=2, epochs=3, progress=False)
    assert fit.complete({"c": 0.1, "d": -0.2, "e": 0.3})["mean"].to_dict() == pytest.approx({"a": 2, "b": 4}, abs=0.3)


@pytest.mark.parametrize(
    "law",
    [
        lambda x: distributions.Normal(x, 1.0),
        lambda x: distributions.Exponential(x.exp()),
        lambda x: distributions.LogNormal(x, 1.0),
    ],
)
def test_a_likelihood_with_no_mass_at_zero_is_refused_before_training(law):
    class Density(cs.Likelihood):
        def forward(self, predictor, batch):
            return law(predictor)

    with pytest.raises(cs.InputError, match="gives zero no probability"):
        cs.fit(cs.Dataset.from_baskets([{"a": 1.5, "b": 2.0}, {"b": 1.0, "c": 0.5}]), likelihood=Density(), epochs=1)


def test_signed_values_need_the_normal_likelihood():
    with pytest.raises(cs.InputError, match="`negative='keep'`"):
        cs.Dataset.from_frame(TABLE, layout="wide", row="none")
    with pytest.raises(cs.InputError, match="`likelihood='normal'`"):
        cs.fit(rows(TABLE), likelihood="amounts", epochs=1)
    assert rows(TABLE).take([3]).matrix.toarray()[0].tolist() == TABLE.iloc[3].tolist()
    cs.testing.check_capture(cs.CSEFE(NAMES, 2, cs.Normal()), "binning", rows(TABLE[:20]))
