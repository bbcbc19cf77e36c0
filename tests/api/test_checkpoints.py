"""A run is never lost: kills, Ctrl-C, full disks and losses that are not finite."""

import errno
import os
import signal

import pyro
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.storage import records, runs
from tests.forks import exit_codes
from tests.shortcuts import rough_posterior
from tests.simulate import themed_baskets

OPTIONS = {"preset": "pooled", "dim": 4, "device": "cpu", "progress": False, "baseline": "learned", "epochs": 4}


def train(folder, rows=200, **options):
    data, valid, _ = themed_baskets(rows, themes=4, size=5).split(valid=0.2, test=0)
    return cs.fit(data, valid=valid, out=folder, **OPTIONS | options)


def same_bits(first, second):
    weights = [records.contents(fit.record)["weights"] for fit in (first, second)]
    histories = [fit.history[["objective", "validation"]] for fit in (first, second)]
    return all(torch.equal(value, weights[1][name]) for name, value in weights[0].items()) and histories[0].equals(
        histories[1]
    )


def train_until_signalled(folder, function, nth, number):
    """Trains, and sends this process a signal at the n-th call of a function."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    owner = os if function == "fsync" else pyro.infer.SVI
    original, calls = getattr(owner, function), []

    def hooked(*args):
        calls.append(1)
        if len(calls) == nth:
            if function == "fsync":
                os.ftruncate(args[0], 100)
            os.kill(os.getpid(), number)
        return original(*args)

    setattr(owner, function, hooked)
    return train(folder)


def interrupted(folder, printed):
    with printed.open("w") as file:
        os.dup2(file.fileno(), 2)
    assert not train_until_signalled(folder, "step", 2, signal.SIGINT).finished


@pytest.fixture(scope="module")
def unbroken():
    return train(None)


@pytest.mark.parametrize(
    ("function", "nth"), [("step", 8), ("fsync", 5), ("fsync", 7)], ids=["step", "tensors", "manifest"]
)
def test_a_killed_run_resumes_to_the_same_bits(tmp_path, unbroken, function, nth):
    assert exit_codes(train_until_signalled, (tmp_path, function, nth, signal.SIGKILL)) == [-signal.SIGKILL]
    with pytest.warns(UserWarning, match="unfinished"):
        assert 0 < len(cs.load(tmp_path).history) < 4
    train(tmp_path, resume=True)
    assert same_bits(cs.load(tmp_path), unbroken)
    assert len(list((tmp_path / "checkpoint").iterdir())) == 2


def test_ctrl_c_in_the_first_epoch_leaves_a_usable_model(tmp_path, unbroken):
    run, printed = tmp_path / "run", tmp_path / "stderr.txt"
    assert exit_codes(interrupted, (run, printed)) == [0], printed.read_text()
    assert "`resume=True`" in printed.read_text()
    with pytest.warns(UserWarning, match="unfinished"):
        assert len(cs.load(run).complete("0-0")) == 10
    assert same_bits(train(run, resume=True), unbroken)


@rough_posterior()
def test_a_causes_run_resumes_to_the_same_bits_and_the_same_posterior(tmp_path):
    causes = {"preset": "recommended", "baseline": None}
    train(tmp_path, epochs=2, **causes)
    resumed, whole = (train(folder, resume=bool(folder), uncertainty=True, **causes) for folder in (tmp_path, None))
    assert same_bits(resumed, whole)
    assert "low" in whole.complete("0-0", open=True)
    assert cs.load(tmp_path).pairs().equals(whole.pairs())


def test_a_users_optimiser_resumes_too(tmp_path):
    def adam():
        return pyro.optim.ClippedAdam({"lr": 0.01, "lrd": 0.9})

    train(tmp_path, epochs=2, optim=adam())
    assert same_bits(train(tmp_path, resume=True, optim=adam()), train(None, optim=adam()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 201}, "the training data is different"),
        ({"dim": 5}, "dim was 4 and is now 5"),
        ({"beta": 3}, "prior.beta"),
        ({"seed": 1}, "seed was 0"),
    ],
)
def test_resuming_with_other_data_or_settings_names_the_difference(tmp_path, change, message):
    train(tmp_path, epochs=1)
    with pytest.raises(cs.InputError, match=message):
        train(tmp_path, resume=True, **change)


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path, finished):
    old = train(tmp_path, epochs=1)
    if not finished:
        runs.remove(tmp_path)
    with pytest.raises(cs.InputError, match="overwrite=True"):
        train(tmp_path)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, seed=1, overwrite=True, callbacks=[lambda _: 1 / 0])
    assert same_bits(cs.load(tmp_path), old)
    assert same_bits(train(tmp_path, seed=1, overwrite=True), cs.load(tmp_path))


def test_an_unwritable_folder_is_found_before_training(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delattr(pyro.infer.SVI, "step")
    with pytest.raises(cs.InputError, match="Cannot write"):
        train(tmp_path / "file" / "run")


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, unbroken, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(cs.TrainingError, match=r"No space left.*last good state"):
        train(tmp_path, callbacks=[lambda _: monkeypatch.setattr(os, "fsync", fail)])
    monkeypatch.undo()
    assert same_bits(train(tmp_path, resume=True), unbroken)


@pytest.mark.filterwarnings("ignore:Encountered NaN")
def test_a_loss_that_stays_infinite_stops_the_fit_and_is_not_saved(tmp_path):
    broken = []

    def loss(model, guide, batch):
        return cs.ImportanceLoss(2)(model, guide, batch) * (torch.nan if broken else 1)

    with pytest.raises(cs.TrainingError, match=r"epoch 2.*lower rate did not help.*last good state") as raised:
        train(tmp_path, loss=loss, callbacks=[broken.append])
    assert not runs.holds_run(tmp_path)
    with pytest.warns(UserWarning, match="unfinished"):
        assert cs.load(tmp_path).vectors().equals(raised.value.fit.vectors())


@pytest.mark.filterwarnings("ignore:Encountered NaN")
def test_a_run_that_went_back_resumes_at_its_lower_rate(tmp_path):
    def spoil(fit):
        if len(fit.history) == 1:
            fit.model.rho.data.fill_(torch.nan)

    train(tmp_path, epochs=2, callbacks=[spoil])
    whole = train(None, epochs=3, callbacks=[spoil])
    assert list(whole.history["learning_rate"][:2]) == [0.03, 0.03 / 4]
    assert same_bits(train(tmp_path, epochs=3, resume=True), whole)
