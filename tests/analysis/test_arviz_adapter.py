"""Runs on ArviZ 0.23 and 1.x. With ``--noconftest`` it needs no torch."""

import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest

from csefe_pyro.analysis.arviz_adapter import from_groups, pareto_k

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


def test_pareto_k_is_missing_only_for_targets_without_a_tail():
    rng = np.random.default_rng(0)
    smooth = rng.normal(size=500)
    rounding = rng.integers(3, size=500) + 1e-8 * smooth
    some_impossible = np.where(smooth < -1, -np.inf, smooth)
    shapes = pareto_k(np.stack([np.zeros(500), rounding, np.full(500, -np.inf), smooth, some_impossible]))
    assert np.isnan(shapes[:3]).all()
    assert shapes[3] == pytest.approx(shapes[4])
    assert np.isnan(pareto_k(smooth[None, :8])).all()


def test_importing_the_adapter_loads_neither_torch_nor_arviz():
    code = "import sys, csefe_pyro.analysis.arviz_adapter; print({'torch', 'arviz'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stdout == "set()\n", run.stderr
