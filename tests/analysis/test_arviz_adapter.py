"""Runs on ArviZ 0.23 and 1.x. With ``--noconftest`` it needs no torch."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest

from csefe_pyro.analysis.checks.arviz_adapter import from_groups, held_out_draws, pareto_k, rhat

TARGETS = np.array(["1: thé", "1: <b>$", "2: 茶"], object)
PAIRS = np.array(["1: thé <- a", "1: thé <- b", "1: <b>$ <- a", "2: 茶 <- c"], object)


@pytest.fixture
def groups():
    rng = np.random.default_rng(0)
    selections = {"selection": rng.integers(2, size=(1, 200, 4), dtype=np.int8)}
    values = {"value": rng.poisson(1, (1, 200, 3))}
    return {
        "posterior": selections,
        "prior": selections,
        "sample_stats": {"log_q": rng.normal(size=(1, 200, 3))},
        "log_likelihood": {"value": rng.normal(-1, 0.1, (1, 200, 3))},
        "posterior_predictive": values,
        "prior_predictive": values,
        "observed_data": {"value": np.array([0, 1, 3])},
        "constant_data": {"context_item": np.array(list("abac"), object)},
    }


@pytest.fixture
def tree(groups):
    dims = {"selection": ["pair"], "context_item": ["pair"], "log_q": ["target"], "value": ["target"]}
    return from_groups(groups, {"target": TARGETS, "pair": PAIRS}, dims, {"guide": "binning", "zero_weight": 0.1})


def test_groups_and_labels_survive_netcdf(groups, tree, tmp_path):
    tree.to_netcdf(str(tmp_path / "draws.nc"))
    for found in (tree, az.from_netcdf(str(tmp_path / "draws.nc"))):
        for group, arrays in groups.items():
            assert set(found[group].data_vars) == set(arrays)
            assert found[group].attrs["zero_weight"] == 0.1
            for name, array in arrays.items():
                assert np.array_equal(found[group][name].values, array)
        assert found.posterior["selection"].dims == ("chain", "draw", "pair")
        assert found.observed_data["value"].sel(target="2: 茶") == 3
        assert found.constant_data["context_item"].sel(pair="1: thé <- b") == "b"


def test_arviz_summarises_it(groups, tree):
    table = az.summary(tree, var_names=["selection"], coords={"pair": PAIRS[:2]}, kind="stats")
    assert np.allclose(table["mean"].astype(float), groups["posterior"]["selection"].mean((0, 1))[:2], atol=0.01)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_finds_a_known_tail(shape):
    log_weights = shape * np.random.default_rng(0).exponential(size=(40, 2000))
    assert pareto_k(log_weights).mean() == pytest.approx(shape, abs=0.08)


def test_pareto_k_is_low_for_harmless_ties_and_high_for_a_tied_heavy_tail():
    rng = np.random.default_rng(0)
    rounding = rng.integers(3, size=2000) + 1e-8 * rng.normal(size=2000)
    assert (pareto_k(np.stack([np.zeros(2000), rounding])) < 0.3).all()
    heavy = (0.9 * rng.exponential(size=(40, 2000)) * 2).round() / 2
    assert pareto_k(heavy).mean() == pytest.approx(0.9, abs=0.1)


def test_pareto_k_is_missing_only_for_too_few_possible_draws():
    smooth = np.random.default_rng(0).normal(size=500)
    shapes = pareto_k(np.stack([np.full(500, -np.inf), smooth, np.where(smooth < -1, -np.inf, smooth)]))
    assert np.isnan(shapes[0])
    assert shapes[1] == pytest.approx(shapes[2])
    assert np.isnan(pareto_k(smooth[None, :8])).all()


@pytest.mark.filterwarnings("error::UserWarning")
def test_compare_gives_back_held_out_sums_and_their_paired_error():
    rng = np.random.default_rng(0)
    better = rng.normal(-20, 5, 200)
    totals = {"worse": better - rng.normal(0.5, 1, 200), "better": better}
    trees = {
        name: from_groups(
            {
                "posterior": {"size": rng.integers(3, size=(1, 100, 2))},
                "log_likelihood": {"value": held_out_draws(rows, 100)[None]},
            },
            {},
            {"size": ["target"], "value": ["target"], "log_likelihood/value": ["data_row"]},
            {},
        )
        for name, rows in totals.items()
    }
    table, differences = az.compare(trees), better - totals["worse"]
    assert list(table.index) == ["better", "worse"]
    # 1.x rounds its table.
    assert abs(float(table["elpd_diff"].iloc[1])) == pytest.approx(differences.sum(), rel=0.06)
    assert float(table["dse"].iloc[1]) == pytest.approx(differences.std() * 200**0.5, rel=0.06)
    found = az.loo(trees["better"], pointwise=True)
    assert np.allclose(found.loo_i if az.__version__ < "1" else found.elpd_i, better, atol=1e-5)


def test_rhat_tells_chains_that_disagree():
    draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    draws[0, :, 1] += 3
    same, apart = rhat(draws)
    assert same < 1.03 < 1.3 < apart


def test_importing_the_adapter_loads_neither_torch_nor_arviz():
    code = "import sys, csefe_pyro.analysis.checks.arviz_adapter; print({'torch', 'arviz'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr
