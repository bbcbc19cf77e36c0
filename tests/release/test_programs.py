from pathlib import Path

import numpy as np

import csefe_pyro as cs
from docs.examples import run
from tests.simulate import short_trips


def test_the_parts_that_the_last_release_showed_still_train(tmp_path, monkeypatch):
    trips = short_trips()
    monkeypatch.setattr(cs, "trips", lambda: trips)
    monkeypatch.chdir(tmp_path)
    run(Path(__file__).with_name("extending_0_3.md").read_text(encoding="utf-8"), names := {})
    assert names["loaded"].model.callers[0].level.shared == names["stocking"].model.callers[0].level.shared != -2
    assert names["bulk"].model.prior.slope != 0
    assert names["by_hand"].model.answers_open_rows and names["changed"].model.answers_open_rows
    assert names["comparison"].loc[("log_likelihood", "stocking"), "difference_error"] > 0
    assert names["leaning"].guide.part.strength > 0
    assert names["log_likelihood"].shape == names["selected"].shape[:1] == names["values"].batch_shape
    assert names["changed"].model.terms[0].slope.table.any()
    assert names["latent"].record.sites.latents == ("prior.pi",)
    assert not np.allclose(names["with_latents"].vectors(), names["model"].rho.detach())
    assert isinstance(names["copying"].model, cs.Causes)
    for fit in ("sparse", "geometric", "mixed", "copying"):
        assert np.isfinite(names[fit].history["objective"]).all()
