"""Whole rows: their law, their facts, their amounts, and the checks that set them against real ones."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.analysis.answers import simulation
from csefe_pyro.analysis.checks import whole_rows
from csefe_pyro.cli import main
from csefe_pyro.data.support import Support
from tests.analysis.fits import ROWS, trained
from tests.simulate import random_rows

SUBSETS = (np.arange(1, 16)[:, None] >> np.arange(4) & 1).astype(float)
VECTORS, FIELDS = np.array([[1.3], [1.0], [-1.0], [0.3]]), np.array([-1.5, -1.0, -0.3, -0.8])
unsettled = pytest.mark.filterwarnings("ignore:The rows were still changing")


def ising(zero_weight=1.0):
    """A fit whose conditionals are those of one joint law, and the mass that this gives each row that is not empty."""
    mass = np.exp(SUBSETS @ FIELDS + (SUBSETS @ np.triu(VECTORS @ VECTORS.T, 1) * SUBSETS).sum(1))
    model = cs.CSEFE(range(4), 1, cs.Bernoulli(), cs.NoSelection(), pooling=0.0)
    with torch.no_grad():
        model.rho.copy_(torch.tensor(VECTORS)), model.alpha.copy_(torch.tensor(VECTORS))
        model.intercept.copy_(torch.tensor(FIELDS - np.log(zero_weight)))
    fit = cs.Fit(model, zero_weight=zero_weight)
    rows = SUBSETS.repeat((5000 * mass / mass.sum()).round().astype(int), 0)
    fit.record.support = Support.of(cs.Dataset.from_sparse(rows))
    return fit, mass / mass.sum()


@pytest.mark.parametrize("zero_weight", [1.0, 0.1])
def test_conditionals_that_agree_give_their_joint_law(zero_weight):
    fit, mass = ising(zero_weight)
    codes = fit.simulate(6000, sweeps=8).matrix @ 2 ** np.arange(4)
    assert np.bincount(codes.astype(int), minlength=16) / 6000 == pytest.approx([0, *mass], abs=0.015)


@unsettled
@pytest.mark.parametrize("preset", ["recommended", "pooled"])
def test_rows_are_as_long_as_the_training_rows_have_amounts_and_follow_the_seed(preset):
    fit = trained(preset)
    rows, again, other = (fit.simulate(200, sweeps=2, seed=seed) for seed in (0, 0, 1))
    assert len(rows) == 200 and rows.items.equals(fit.model.items)
    assert rows.lengths.mean() == pytest.approx(ROWS.lengths.mean(), rel=0.1)
    assert rows.matrix.data.mean() == pytest.approx(ROWS.matrix.data.mean(), rel=0.25)
    assert not (rows.matrix != again.matrix).nnz and (rows.matrix != other.matrix).nnz


@unsettled
def test_no_row_is_shorter_than_the_training_rows_were_cut_to():
    data = random_rows([3] * 30 + [4] * 10, items=8, highest=1)
    model = cs.Causes(data.items, 2, cs.Presence(), cs.Callers(2))
    model.initialize(data, 1.0)
    fit = cs.Fit(model)
    fit.record.support = Support.of(data)
    assert fit.simulate(200, sweeps=10).lengths.min() == model.min_row_items == 3


@unsettled
def test_rows_follow_their_features_and_hold_nothing_that_was_not_looked_for():
    rng, north = np.random.default_rng(0), np.arange(400) % 2 == 0
    chances = np.where(north[:, None], [0.8, 0.1, 0.7, 0.7, 0.7], [0.1, 0.6, 0.3, 0.3, 0.3])
    data = cs.Dataset.from_sparse((rng.random(chances.shape) < chances) * 1.0)
    data = data.describe(row_table=pd.DataFrame({"row": data.rows, "shop": np.where(north, "north", "south")}))
    fit = cs.fit(data, dim=2, prior=cs.Callers(2), epochs=8, progress=False)
    rows = fit.simulate(200, given={"shop": "north"}, sweeps=6)
    assert rows.matrix.mean(0) == pytest.approx(chances[0], abs=0.15)
    table = fit.simulate(pd.DataFrame({"shop": ["north", "south"] * 100}), sweeps=6)
    assert table.facts.features["shop"].tolist() == ["north", "south"] * 100
    assert table.matrix[::2, [0]].mean() > 0.6 > 0.3 > table.matrix[1::2, [0]].mean()
    unasked = data.take(range(100)).describe(
        unobserved=pd.DataFrame({"row": np.flatnonzero(data.matrix[:100, [2]].toarray() == 0), "item": 2})
    )
    assert (fit.simulate(unasked, sweeps=2).matrix[:, [2]].toarray() <= unasked.matrix[:, [2]].toarray()).all()


def test_chains_that_still_move_are_told_from_settled_ones(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(2, 10, 300))
    settled = simulation.Simulation(None, np.exp(noise[0]), noise[1], 0.0)
    assert (
        settled.drift < simulation.MOST_DRIFT < replace(settled, cohesion=noise[1] + np.arange(10)[:, None] / 8).drift
    )
    monkeypatch.setattr(simulation.Simulation, "drift", 1.0)
    with pytest.warns(UserWarning, match="still changing after 2 sweeps"):
        ising()[0].simulate(3, sweeps=2)


def test_the_check_of_whole_rows_passes_the_models_own_and_fails_others(monkeypatch):
    monkeypatch.setattr(whole_rows, "_SWEEPS", 8)
    fit, mass = ising()
    own = SUBSETS[np.random.default_rng(0).choice(15, 300, p=mass)]
    found = [fit.diagnose(cs.Dataset.from_sparse(rows), targets=8).rows for rows in (own, own[:, [0, 2, 1, 3]])]
    misses = [((table.observed - table.simulated).abs() / table.error) for table in found]
    assert misses[0].max() < 3 < misses[1]["pair_agreement"]


def test_arviz_gets_the_lengths_the_prevalence_and_the_pairs():
    fit, mass = ising()
    rows = SUBSETS[np.random.default_rng(0).choice(15, 100, p=mass)]
    tree = fit.to_arviz(cs.Dataset.from_sparse(rows), targets=4, draws=20, whole_rows=True)
    seen, drawn = tree.observed_data, tree.posterior_predictive
    assert seen["prevalence"].values.tolist() == rows.sum(0).tolist()
    assert seen["pair_count"].sum() == (rows.sum(1) * (rows.sum(1) - 1) / 2).sum()
    assert drawn["row_length"].shape == (1, 20, 100)
    assert (drawn["row_length"].sum("whole_row") == drawn["prevalence"].sum("model_item")).all()


@unsettled
def test_the_command_writes_rows_that_read_back(tmp_path):
    (fit := trained("recommended")).save(tmp_path / "run")
    words = [
        "simulate",
        str(tmp_path / "run"),
        "--out",
        str(tmp_path / "rows.csv"),
        "-n",
        "7",
        "--sweeps",
        "2",
        "--json",
    ]
    assert json.loads(CliRunner().invoke(main, words).stdout)["rows"] == 7
    assert not (cs.read(tmp_path / "rows.csv").align(fit.model.items)[0].matrix != fit.simulate(7, sweeps=2).matrix).nnz
    assert "--overwrite" in CliRunner().invoke(main, words).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "from 1 up"),
        ({"n": 2.5}, "whole number"),
        ({"n": 10**9}, "Draw fewer"),
        ({"n": 5, "sweeps": 0}, "`sweeps=`"),
        ({"n": 5, "given": {"shop": "north"}}, "shop"),
    ],
)
def test_what_cannot_be_simulated_is_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        ising()[0].simulate(**options)
