import copy

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import csefe_pyro as cs
from tests.simulate import random_rows, scrambled

DATA = random_rows([0, 1, 2, 3, 5, 8, 14, 20], items=24)
SETUPS = [
    (cs.Poisson, cs.ConstrainedBernoulliPrior, cs.BinningGuide),
    (cs.Poisson, cs.NoSelection, cs.BinningGuide),
    (cs.Binomial, cs.NoSelection, None),
    (cs.Bernoulli, cs.ConstrainedBernoulliPrior, cs.ExactGuide),
    (cs.NegativeBinomial, cs.AffinityPrior, cs.TiltedGuide),
    (cs.BetaBinomial, cs.ConstrainedBernoulliPrior, cs.PriorGuide),
    (cs.Hurdle, cs.AffinityPrior, None),
    (cs.HurdleLogNormal, cs.ConstrainedBernoulliPrior, None),
]


def build(likelihood, prior, guide, device="cpu"):
    model = scrambled(cs.CSEFE(DATA.items, 4, likelihood(), prior(), size_effect=True, pooling=0.5), 0.3)
    return cs.Fit(model.to(device), guide and scrambled(guide(), 0.1)), DATA.prepare(
        presence=likelihood is cs.Bernoulli
    )


@pytest.mark.parametrize("setup", SETUPS)
def test_every_part_is_diagnosed_the_same_twice_and_global_state_is_left_alone(setup):
    fit, data = build(*setup)
    state, weights = torch.get_rng_state(), copy.deepcopy(fit.model.state_dict())
    first, again = (fit.diagnose(data, targets=60, draws=100) for _ in range(2))
    tree = fit.to_arviz(data, targets=40, draws=20)
    assert torch.equal(state, torch.get_rng_state())
    assert not pyro.get_param_store().keys()
    assert all(torch.equal(weights[name], weight) for name, weight in fit.model.state_dict().items())
    pd.testing.assert_frame_equal(first.targets, again.targets, check_exact=True)
    assert str(first) == str(again)
    assert np.isfinite(first.targets.drop(columns=["distance", "pareto_k"])).all(axis=None)
    assert (first.targets.distance.notna() == (first.targets.context_size <= 12)).all()
    assert first.targets.ess.between(1, 100.001).all()
    assert first.calibration.observed["all"] == data.matrix.nnz - 1
    kinds = {tree[group]["value"].dtype.kind for group in ("observed_data", "posterior_predictive", "prior_predictive")}
    assert kinds == {"f" if setup[0] is cs.HurdleLogNormal else "i"}
    for group in ("sample_stats", "log_likelihood", "posterior_predictive", "prior_predictive"):
        assert all(np.isfinite(array).all() for array in tree[group].data_vars.values())


@pytest.mark.cuda
@pytest.mark.parametrize("setup", SETUPS)
def test_diagnostics_on_cuda_match_the_cpu(setup, tmp_path):
    (here, data), (there, _) = build(*setup), build(*setup, device="cuda")
    on_cpu, on_gpu = here.diagnose(data), there.report(data, tmp_path / "page.html")
    short = on_cpu.targets.context_size <= 12
    columns = ["log_marginal", "gap", "prior_gap", "distance"]
    assert np.allclose(on_gpu.targets[short][columns], on_cpu.targets[short][columns], atol=2e-3)
    assert on_gpu.calibration.ratio["all"] == pytest.approx(on_cpu.calibration.ratio["all"], rel=0.05)
    shares = [float((fit.to_arviz(data).posterior_predictive["value"] > 0).mean()) for fit in (here, there)]
    assert shares[0] == pytest.approx(shares[1], abs=0.01)


@pytest.mark.parametrize(
    ("setup", "words"),
    [(SETUPS[1], "whole context"), (SETUPS[6], "no guide"), (SETUPS[3], "at most 12"), (SETUPS[0], "no training")],
)
def test_notes_say_what_was_not_checked(setup, words):
    fit, data = build(*setup)
    assert words in " ".join(fit.diagnose(data, targets=10, draws=50).notes)


def test_pareto_k_is_given_and_is_low_where_selections_are_few():
    fit, _ = build(*SETUPS[0])
    diagnosis = fit.diagnose(DATA, targets=80)
    shapes, sizes = diagnosis.targets.pareto_k, diagnosis.targets.context_size
    assert (shapes[sizes <= 3] < 0.5).all()
    assert shapes[sizes >= 19].notna().mean() > 0.5
    assert diagnosis.summary.pareto_k_targets == shapes.count()


def test_the_text_and_the_cell_end_with_the_warnings():
    fit, _ = build(*SETUPS[0])
    fit.finished = False
    diagnosis = fit.diagnose(DATA, targets=10, draws=50)
    last = list(diagnosis.warnings.values())[-1]
    assert " ".join(str(diagnosis).split()).endswith(f"Warning: {last}")
    assert "Go on with `resume=True`." in diagnosis._repr_html_()


def test_a_fit_shows_its_settings_notes_and_trouble_in_a_cell(themed_fit):
    fit = cs.Fit.of(copy.copy(themed_fit.record))
    fit.notes, fit.finished = ["<script>$x$"], False
    cell = fit._repr_html_()
    assert "<td>poisson</td>" in cell
    assert "<p>&lt;script&gt;$x$</p>" in cell
    assert "Training was not finished after 8 epochs" in cell


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.to_frame(), {}, "Expected a Dataset"),
        (DATA.take([]), {}, "has rows"),
        (DATA, {"draws": 10}, "draws must be a whole number from 50 up"),
        (DATA, {"targets": 0}, "targets must"),
        (cs.Dataset.from_baskets([{0: 0.5, 1: 1}]), {}, "whole numbers"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(cs.InputError, match=message):
        build(*SETUPS[0])[0].diagnose(data, **options)


def test_unknown_items_are_warned_of_and_one_item_rows_still_have_zeros():
    with pytest.warns(UserWarning, match="'new'"):
        diagnosis = build(*SETUPS[0])[0].diagnose(cs.Dataset.from_baskets([["3", "new"]]))
    assert (len(diagnosis.targets), diagnosis.calibration.observed["all"]) == (23, 0)
