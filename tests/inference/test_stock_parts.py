"""Pyro's own losses, optimisers and autoguides train, or are refused before training. So do bad rates."""

import numpy as np
import pyro
import pytest
import torch
from pyro import infer
from pyro.infer import autoguide

import csefe_pyro as cs
from tests.simulate import themed_baskets

DATA = themed_baskets(40, themes=3, size=4)
QUICK = {"epochs": 1, "device": "cpu", "progress": False}


def paper(**options):
    return cs.CSEFE(DATA.items, dim=2, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": infer.TraceMeanField_ELBO()}, "a selection is discrete"),
        ({"loss": infer.EnergyDistance()}, "a selection is discrete"),
        ({"loss": infer.ReweightedWakeSleep()}, "whole batch as one"),
        ({"loss": infer.RenyiELBO()}, "whole batch as one"),
        ({"loss": infer.JitTraceGraph_ELBO()}, "batches vary"),
        ({"loss": infer.Trace_ELBO}, "not its class"),
        ({"loss": infer.Trace_ELBO(), "objective": "marginal"}, "needs a guide"),
        ({"latents": autoguide.AutoNormalMessenger}, "runs the whole model itself"),
        ({"latents": autoguide.AutoHierarchicalNormalMessenger}, "runs the whole model itself"),
        ({"latents": autoguide.AutoRegressiveMessenger(paper())}, "runs the whole model itself"),
        ({"latents": autoguide.AutoLaplaceApproximation}, "all the data in one batch"),
    ],
)
def test_what_cannot_train_is_refused_first(monkeypatch, options, cause):
    monkeypatch.delattr(infer.SVI, "step")
    with pytest.raises(cs.InputError, match=cause):
        cs.fit(DATA, paper(latent_vectors="latents" in options), **options, **QUICK)


@pytest.mark.parametrize("family", [cs.CSEFE, cs.Causes])
@pytest.mark.parametrize("loss", [infer.Trace_ELBO, infer.TraceGraph_ELBO, infer.TraceEnum_ELBO, infer.TraceTMC_ELBO])
def test_the_other_stock_losses_train_the_model_and_the_guide(family, loss):
    model, guide = family(DATA.items, dim=2), cs.TiltedGuide()
    before = [model.rho.detach().clone(), torch.nn.utils.parameters_to_vector(guide.parameters()).detach()]
    cs.fit(DATA, model, guide, loss=loss(max_plate_nesting=1), **QUICK | {"epochs": 2})
    assert not torch.equal(model.rho, before[0])
    assert not torch.equal(torch.nn.utils.parameters_to_vector(guide.parameters()), before[1])


def test_a_flow_over_the_vectors_trains_and_is_saved(tmp_path):
    fit = cs.fit(DATA, paper(latent_vectors=True), latents=autoguide.AutoIAFNormal, out=tmp_path, **QUICK)
    draws = torch.stack([draw["rho"] for draw in fit.record.draws])
    assert draws.std(0).min() > 0
    torch.testing.assert_close(fit.model.rho.detach(), draws.mean(0))
    assert cs.load(tmp_path).complete("0-0").equals(fit.complete("0-0"))


@pytest.mark.parametrize(
    ("kind", "arguments", "rate"),
    [
        ("ExponentialLR", {"gamma": 0.5}, 0.01 / 8),
        ("ReduceLROnPlateau", {"factor": 0.5, "patience": 0, "threshold": 1e9, "threshold_mode": "abs"}, 0.01 / 4),
    ],
)
def test_a_scheduler_is_stepped_after_each_epoch_and_resumes(tmp_path, kind, arguments, rate):
    for epochs in (1, 3):
        optim = getattr(pyro.optim, kind)({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.01}, **arguments})
        cs.fit(DATA, paper(), optim=optim, out=tmp_path, resume=epochs > 1, **QUICK | {"epochs": epochs})
    assert {each.optimizer.param_groups[0]["lr"] for each in optim.optim_objs.values()} == {rate}


def test_neither_no_grad_nor_a_numpy_seed_changes_the_fit():
    plain = cs.fit(DATA, dim=2, seed=8, **QUICK)
    with torch.no_grad():
        other = cs.fit(DATA, dim=2, seed=np.int64(8), **QUICK)
    assert other.complete("0-0", open=True).equals(plain.complete("0-0", open=True))
    with torch.inference_mode(), pytest.raises(cs.InputError, match="inference_mode"):
        cs.fit(DATA)


@pytest.mark.filterwarnings("ignore:Encountered")
@pytest.mark.parametrize("preset", ["recommended", "paper"])
def test_a_rate_that_diverges_is_lowered(preset):
    start, fit = (
        cs.fit(DATA, preset=preset, dim=2, learning_rate=rate, **QUICK | {"epochs": 3}) for rate in (1e-9, 10.0)
    )
    assert any("went back to its best state" in note for note in fit.notes)
    assert fit.history["learning_rate"].iloc[-1] < 10
    before, after = (each.evaluate(DATA, draws=20)["log_likelihood"] for each in (start, fit))
    assert after > 2 * before
