"""Whatever stops a fit, the finished stages are kept, and ``Fit.finish`` runs the others."""

import numpy as np
import pandas as pd
import pytest
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import Adam

import csefe_pyro as cs
from csefe_pyro.inference import bootstrap
from tests.shortcuts import rough_posterior
from tests.simulate import themed_baskets

DATA = themed_baskets(60, themes=3, size=4)
QUICK = {"dim": 2, "prior": cs.Callers(rank=2), "device": "cpu", "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:These probabilities")


def stop(fit):
    return len(fit.history) == 2


@pytest.fixture(scope="module", autouse=True)
def _quick_stages():
    with rough_posterior():
        yield


@pytest.fixture(scope="module")
def whole():
    return cs.fit(DATA, callbacks=[stop], uncertainty=True, **QUICK).complete("0-0", open=True)


@pytest.mark.parametrize(("error", "cause"), [(KeyboardInterrupt, "Interrupted"), (MemoryError, "Out of memory")])
def test_an_interruption_loses_no_finished_refit(monkeypatch, tmp_path, error, cause):
    weights, options = bootstrap.random_weights, QUICK | {"epochs": 2, "uncertainty": True}
    unbroken, made = cs.fit(DATA, **options).complete("0-0"), []

    def two_and_no_more(*arguments):
        made.append(1)
        if len(made) == 3:
            raise error
        return weights(*arguments)

    monkeypatch.setattr(bootstrap, "random_weights", two_and_no_more)
    with pytest.warns(UserWarning, match=f"{cause} after 2 epochs"):
        fit = cs.fit(DATA, out=tmp_path, **options)
    with pytest.warns(UserWarning, match="unfinished"):
        loaded = cs.load(tmp_path)
    assert not fit.finished and loaded.record.refits == 2 and loaded.complete("0-0").equals(fit.complete("0-0"))
    pd.testing.assert_frame_equal(loaded.finish(DATA, uncertainty=True).complete("0-0"), unbroken, rtol=1e-3)
    pd.testing.assert_frame_equal(cs.fit(DATA, out=tmp_path, resume=True, **options).complete("0-0"), unbroken)
    assert loaded.finished and len(made) == 3 + 2 + 2


def test_an_error_in_a_callback_carries_the_fit(whole):
    with pytest.raises(ZeroDivisionError) as raised:
        cs.fit(DATA, callbacks=[lambda fit: stop(fit) and 1 / 0], **QUICK)
    fit = raised.value.fit
    assert not fit.finished and len(fit.history) == 2
    with pytest.raises(cs.InputError, match="trained on 54 rows, and these are 30"):
        fit.finish(DATA.take(range(30)))
    # The optimiser's state is lost with the error, so the last pass is not the same to the bit.
    after = fit.finish(DATA, uncertainty=True).complete("0-0", None).loc[whole.index]
    assert fit.record.rows == len(DATA) and list(after) == list(whole)
    assert list(after.probability) == pytest.approx(list(whole.probability), abs=0.02)


def test_a_model_trained_by_hand_is_finished_by_one_call():
    model, guide = cs.Causes(DATA.items, dim=2), cs.BinningGuide()
    svi = SVI(model, guide.bind(model), Adam({"lr": 0.1}), TraceGraph_ELBO(max_plate_nesting=1))
    for epoch in range(3):
        for batch in DATA.batches(seed=epoch, zero_weight=1.0):
            svi.step(batch)
    fit = cs.Fit(model, guide, zero_weight=1.0)
    with pytest.raises(cs.InputError):
        fit.together("0-0")
    closed = fit.complete("0-0", open=False)
    assert fit.finish(DATA).complete("0-0", open=False).equals(closed)
    found, held = fit.together("0-0", None), pd.DataFrame(DATA.matrix.toarray() > 0, columns=DATA.items)
    assert found["support"].sum() == held[held["0-0"]].drop(columns="0-0").sum().sum()
    assert np.isfinite(fit.complete("0-0", open=True, order="lift")["lift"]).all()


def test_a_part_that_cannot_be_saved_is_refused_before_training(monkeypatch):
    class Curved(cs.ConstrainedBernoulliPrior):
        def __init__(self, curve):
            super().__init__()

    monkeypatch.delattr(SVI, "step")
    with pytest.raises(cs.InputError, match=r"prior\.curve cannot be saved"):
        cs.fit(DATA, prior=Curved(lambda x: x), preset="paper")


def test_resuming_with_another_history_is_refused(tmp_path):
    frame = DATA.to_frame()
    frame = frame.assign(who=frame["row"] % 5, day=pd.to_datetime(frame["row"] + 18000, unit="D"))
    early, late = (
        cs.Dataset.from_frame(part, owner="who", time="day") for _, part in frame.groupby(frame["row"] >= 30)
    )
    cs.fit(late.after(early), epochs=1, out=tmp_path, **QUICK)
    with pytest.raises(cs.InputError, match="the history in the data is different"):
        cs.fit(late, epochs=1, out=tmp_path, resume=True, **QUICK)
    assert cs.fit(late.after(early, early), epochs=1, out=tmp_path, resume=True, **QUICK).finished


def test_validation_rows_are_held_out_of_training():
    valid, rest = DATA.take(range(10)), DATA.take(range(10, 60))
    overlapping, apart = (cs.fit(train, valid=valid, epochs=1, **QUICK) for train in (DATA, rest))
    assert overlapping.vectors().equals(apart.vectors())
    assert "Held out 10 training rows" in overlapping.notes[0]
    with pytest.raises(cs.InputError, match="60 of the 60 training rows are validation rows too"):
        cs.fit(DATA, valid=DATA)
    assert "not a held-out one" in cs.fit(DATA, valid=DATA, epochs=1, **QUICK).notes[0]


def test_rows_of_two_files_that_share_a_number_by_chance_are_kept():
    train = cs.Dataset.from_baskets([["a", "b"], ["b", "c"], ["a", "c"]] * 3)
    valid = cs.Dataset.from_baskets([["a", "b"], ["a", "c"], ["b", "c"]])
    assert cs.fit(train, valid=valid, epochs=1, **QUICK).summary()["rows"] == 9
