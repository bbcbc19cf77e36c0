"""Each warning of ``diagnose``, provoked, beside a near case that must not provoke it."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pyro.optim import Adam

import csefe_pyro as cs
from csefe_pyro.reporting.advice import on_history, on_training
from tests.simulate import random_rows, scrambled, themed_baskets

SHORT, LONG = random_rows([2, 4, 6] * 4, items=12, highest=1), random_rows([25] * 6, items=40, highest=1)
# Every setting that matters is given, so that no test moves with the presets.
TRAINING = {"preset": "paper", "learning_rate": 0.05, "batch_pairs": 20_000, "device": "cpu", "progress": False}


def warned(fit, data):
    """The warnings but that on calibration, which any made-up model earns, and which has a test of its own."""
    found = fit.diagnose(data, targets=200, draws=100).warnings
    return {name: sentence for name, sentence in found.items() if name != "miscalibrated"}


def built(data, guide=None, spread=0.0, **options):
    return cs.Fit(scrambled(cs.CSEFE(data.items, 4, cs.Bernoulli(), **options), spread), guide)


@pytest.mark.parametrize(
    ("options", "targets"), [({}, None), ({"preset": "pooled", "dim": 8, "batch_pairs": 100_000, "max_zeros": 40}, 500)]
)
def test_a_fit_on_the_trips_is_healthy(options, targets):
    train, valid, test = cs.trips().take(range(2000)).split(valid=0.15, test=0.2)
    fit = cs.fit(train, valid=valid, device="cpu", progress=False, **options)
    assert fit.diagnose(test, targets=targets).warnings == {}


@pytest.mark.parametrize("data", [SHORT, LONG])
def test_an_untrained_guide_has_collapsed_only_if_there_is_something_to_learn(data):
    assert "removes 0%" in warned(built(data, cs.TiltedGuide(), 1.2), data)["guide_collapsed"]
    assert warned(built(data, cs.TiltedGuide(), 0.2), data) == {}


def test_the_prior_guide_has_collapsed_but_not_the_exact_guide_or_none():
    assert "`guide='binning'`" in warned(built(SHORT, cs.PriorGuide(), 1.2), SHORT)["guide_collapsed"]
    assert warned(built(SHORT, cs.ExactGuide(), 1.2), SHORT) == warned(built(SHORT, None, 1.2), SHORT) == {}


def test_a_trained_guide_removes_much_of_the_gap():
    data = random_rows([3, 4, 6] * 40, items=12, highest=1)
    model = built(data, spread=1.2).model.requires_grad_(False)
    options = {"epochs": 8, "learning_rate": 0.02, "batch_pairs": 2000, "device": "cpu", "progress": False}
    diagnosis = cs.fit(data, model, cs.TiltedGuide(), **options).diagnose(data, targets=200, draws=100)
    assert diagnosis.summary.gap_removed > 0.2
    assert not {"guide_collapsed", "guide_astray"} & set(diagnosis.warnings)


@pytest.mark.parametrize("data", [SHORT, LONG])
def test_a_guide_worse_than_the_prior_is_astray(data):
    assert list(warned(built(data, scrambled(cs.TiltedGuide()), 0.2), data)) == ["guide_astray"]


@pytest.mark.parametrize(
    ("beta", "pi", "words"),
    [
        (5, 0.002, "single item"),
        (math.inf, 0.9999, "plain EFE"),
        (5, 0.999, "Raise `beta=`"),
        (5, 0.99, None),
        (50, 0.99, None),
        (50, 0.997, None),
        (50, 0.05, None),
        (0.01, 0.5, None),
    ],
)
def test_pi_is_at_a_boundary_where_it_changes_the_model(beta, pi, words):
    found = warned(built(LONG, prior=cs.ConstrainedBernoulliPrior(beta, pi)), LONG)
    assert words in found["pi_at_boundary"] if words else found == {}


def test_scores_beyond_the_bins():
    assert "scores_outside_bins" in warned(built(SHORT, cs.BinningGuide(), 2.0), SHORT)
    assert "scores_outside_bins" not in warned(built(SHORT, cs.BinningGuide(spacing=1.5), 2.0), SHORT)
    assert warned(built(SHORT, cs.BinningGuide(), 2.0, prior=cs.NoSelection()), SHORT) == {}


@pytest.mark.parametrize("validated", [True, False])
def test_a_fit_stopped_early_has_not_converged(themed, validated):
    options = TRAINING | {"learning_rate": 0.01, "prior": "none", "dim": 8, "epochs": 3}
    fit = cs.fit(themed[0], valid=themed[1] if validated else None, **options)
    assert ("validation" if validated else "training objective") in warned(fit, themed[2])["not_converged"]


def test_a_fit_to_too_few_rows_has_overfitted():
    train, valid, test = themed_baskets(240).split(valid=0.3, test=0.5)
    options = TRAINING | {"prior": "none", "dim": 30, "penalty": 0.001, "epochs": 30}
    validated, unvalidated = (cs.fit(train, valid=rows, optim=Adam({"lr": 0.05}), **options) for rows in (valid, None))
    assert "while the training objective rose" in warned(validated, train)["overfitted"]
    assert "against a training objective" in warned(unvalidated, test)["overfitted"]
    assert "overfitted" not in warned(unvalidated, train)


@pytest.mark.parametrize(
    ("validation", "finished", "expected"),
    [
        ([], True, []),
        ([-1.0], True, ["not_converged"]),
        ([-1.2, -1.1, -1.05, -1.02], True, ["not_converged"]),
        ([-1.2, -1.0, -0.9995, -0.9992], True, []),
        ([-1.2, -1.0, -0.9995, -0.9992], False, ["not_converged"]),
        ([-1.2, -1.0, -1.002, -1.005], True, []),
        ([-1.2, -1.0, -1.02, -1.05], True, ["overfitted"]),
    ],
)
def test_what_a_history_shows(validation, finished, expected):
    history = pd.DataFrame({"objective": np.linspace(-1.3, -0.9, len(validation)), "validation": validation})
    assert list(on_history(history, finished)) == expected


@pytest.mark.parametrize(("epochs", "expected"), [(None, []), (4, ["not_converged"])])
def test_a_fit_that_stopped_by_its_own_rule_is_not_told_to_go_on(epochs, expected):
    record = cs.Fit(cs.Causes(["a", "b"], 2)).record
    record.settings = replace(record.settings, epochs=epochs)
    scores = enumerate([-1.08, -1.011, -1.004, -1.0], 1)
    record.epochs, record.finished = [{"epoch": n, "objective": each, "validation": each} for n, each in scores], True
    assert list(on_training(record)) == expected


def test_negative_binomial_counts_are_too_dispersed_for_poisson_alone():
    data = cs.Dataset.from_sparse(np.random.default_rng(0).negative_binomial(1, 1 / 5, (150, 10)))
    found = {}
    for likelihood in (cs.Poisson(), cs.NegativeBinomial()):
        model = cs.CSEFE(data.items, 2, likelihood)
        torch.nn.init.constant_(model.intercept, 4.0)
        found[likelihood.name] = warned(cs.Fit(model, zero_weight=1.0), data)
    assert "`likelihood='negative-binomial'`" in found["poisson"]["overdispersed"]
    assert found["negative-binomial"] == {}


@pytest.mark.parametrize(("shift", "off"), [(0.0, False), (0.3, True), (-0.3, True)])
def test_probabilities_that_are_too_high_or_too_low_are_miscalibrated(shift, off):
    """The true model of independent items, in which only the background calls, and then that model shifted."""
    rates = np.geomspace(0.03, 1, 30)
    rows = cs.Dataset.from_sparse(np.random.default_rng(0).poisson(rates, (600, 30)).clip(0, 1))
    model = cs.Causes(rows.items, 2, cs.Presence(), size_effect=False, themes=0).requires_grad_(False)
    model.frailty.start.fill_(-20)
    model.rho.zero_(), model.prior.salience.table.fill_(-20), model.background.leak.table.fill_(1)
    model.intercept.copy_(torch.tensor(np.log(rates) + shift))
    fit = cs.Fit(model, zero_weight=1.0)
    diagnosis = fit.diagnose(rows, targets=20, draws=50)
    assert ("miscalibrated" in diagnosis.warnings) == off
    if off:
        assert (diagnosis.summary.predicted_over_observed > 1) == (shift > 0)
        assert f"{diagnosis.calibration.observed['all']:,} are there" in diagnosis.warnings["miscalibrated"]
