"""Runs and checkpoints that release 0.1.0 wrote open with the same answers, resume, and warm-start."""

import json
import shutil

import pytest
import torch
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.release.describe import answers
from tests.release.freeze import CALLS, FROZEN, STOPPED_AFTER

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = json.loads((FROZEN / "answers.json").read_text(encoding="utf-8"))
# The stored figures for these came from draws, so each gets room for their error. The rest are exact.
SAMPLED = {"complete": 0.01, "evaluate": 0.002, "explain a long row": 0.004}


def assert_released_options(fit, run, but=()):
    wanted = {name: value for name, value in STORED[run]["options"].items() if name not in but}
    assert {name: str(fit.options.get(name)) for name in wanted} == wanted


@pytest.mark.parametrize("run", STORED)
def test_a_run_opens_with_the_same_answers(run, valid, tmp_path):
    fit = cs.load(FROZEN / run)
    assert fit.finished == (run in CALLS)
    assert list(fit.history["validation"]) == STORED[run]["validation"]
    fit.save(tmp_path / "again")
    for opened in (fit, cs.load(tmp_path / "again")):
        assert_released_options(opened, run)
        for question, columns in answers(opened, valid).items():
            for column, stored in STORED[run][question].items():
                found = {label: columns[column].get(label) for label in stored}
                assert found == pytest.approx(stored, abs=SAMPLED.get(question, 1e-4)), (question, column)


@pytest.mark.parametrize("run", STORED)
def test_the_vectors_give_the_released_scores_of_pairs(run):
    """`pairs` gives the association, and the release gave the mean of two inner products."""
    fit = cs.load(FROZEN / run)
    products = fit.vectors("rho") @ fit.vectors("alpha").T
    found = {str(pair): score for pair, score in ((products + products.T) / 2).stack().items()}
    stored = STORED[run]["pairs"]["score"]
    assert {pair: found[pair] for pair in stored} == pytest.approx(stored, abs=1e-4)


@pytest.mark.parametrize("way", ["python", "command"])
@pytest.mark.parametrize("run", CALLS)
def test_the_same_call_goes_on_from_a_checkpoints_weights(run, way, train, valid, tmp_path):
    out = shutil.copytree(FROZEN / f"{run}-unfinished", tmp_path / "run")
    call = {"preset": "pooled"} | CALLS[run]  # That was the default.
    if way == "python":
        cs.fit(train, valid=valid, out=out, resume=True, **call)
    else:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in call.items()]
        files = [str(FROZEN / "train.csv"), f"--valid={FROZEN / 'valid.csv'}", f"--out={out}"]
        result = CliRunner().invoke(main, ["fit", *files, *flags, "--resume"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    fit, unbroken = cs.load(out), STORED[run]
    assert fit.finished
    assert_released_options(fit, run)
    scores = list(fit.history["validation"])
    # The first epoch of a fresh start is far below this.
    assert scores[0] > unbroken["validation"][STOPPED_AFTER] - 0.04


@pytest.mark.parametrize("run", STORED)
def test_a_run_warm_starts_on_data_with_a_new_item(run, train):
    frame = train.to_frame()
    frame.loc[len(frame)] = [frame["row"][0], "new", 1]
    old = cs.load(FROZEN / run)
    fit = cs.fit(cs.Dataset.from_frame(frame), warm_start=FROZEN / run, epochs=1, learning_rate=1e-5)
    assert list(fit.model.items) == [*old.model.items, "new"]
    assert_released_options(fit, run, but=("epochs", "learning_rate"))
    for name in ("rho", "alpha", "intercept"):
        torch.testing.assert_close(getattr(fit.model, name)[:-1], getattr(old.model, name), atol=1e-3, rtol=0)
