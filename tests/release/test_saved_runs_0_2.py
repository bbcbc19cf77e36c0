"""Runs and checkpoints that release 0.2.0 wrote open with the same answers, and resume."""

import json
import shutil

import pytest
import torch

import csefe_pyro as cs
from tests.release.runs_0_2 import FROZEN, RUNS, UNFINISHED, plain, questions, rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# These runs sum the selection out with draws, or draw their vectors anew, so their figures have room for that error.
SAMPLED = {"global-latent": 0.01, "vectors-guide": 0.01, "pooled": 0.01, "paper-unfinished": 0.01}
# An answer of these runs costs one for each draw, so the tests ask the questions that read different parts of them.
ASKED = {
    "posterior": ("complete open one", "explain", "pairs", "similar"),
    "posterior-history": ("complete", "complete nothing"),
    "latent-vectors": ("complete", "complete open one", "explain", "vectors"),
}
# The release took the padding of an empty context for an item that the owner had bought before.
WRONG = {("pooled", "complete nothing"), ("pooled", "explain nothing")}
# The release scored a pair by its link alone, which has no sign. The links are held through the scores of `explain`.
REDEFINED = {(question, column) for question in ("callers", "pairs") for column in ("score", "low", "high")}
# Its interval of a similarity could lie wholly below the estimate.
REDEFINED |= {("similar", "low"), ("similar", "high")}


def stored(run):
    return json.loads((FROZEN / f"{run}.json").read_text(encoding="utf-8"))


def assert_same_answers(fit, run, only=None):
    for question, columns in stored(run)["answers"].items():
        if (only is None or question in only) and (run, question) not in WRONG:
            answer = plain(questions(run)[question](fit))
            for column, figures in columns.items():
                if (question, column) in REDEFINED:
                    continue
                found = {label: answer[column].get(label) for label in figures}
                room = SAMPLED.get(run, 1e-4) if question == "evaluate" else 1e-4
                assert found == pytest.approx(figures, abs=room), (question, column)


@pytest.mark.parametrize("run", RUNS | UNFINISHED)
def test_a_run_opens_with_the_same_answers(run, tmp_path):
    parts = (RUNS | UNFINISHED)[run][1]
    fit = cs.load(FROZEN / run, **parts)
    assert fit.finished == (run in RUNS)
    assert list(fit.history["validation"]) == stored(run)["validation"]
    assert_same_answers(fit, run, ASKED.get(run))
    fit.save(tmp_path / "again")
    assert_same_answers(cs.load(tmp_path / "again", **parts), run, only=("complete",))


@pytest.mark.parametrize("run", UNFINISHED)
def test_the_same_call_goes_on_from_a_checkpoints_weights(run, tmp_path):
    out = shutil.copytree(FROZEN / run, tmp_path / "run")
    assert_goes_on(out, rows("train", run), rows("valid", run), UNFINISHED[run][2])


def assert_goes_on(out, train, valid, options):
    """A step too small to move them shows the weights that it starts from."""
    before = cs.load(out).model
    fit = cs.fit(train, valid=valid, out=out, resume=True, **options | {"learning_rate": 1e-7})
    assert fit.finished and cs.load(out).finished
    for name, weights in before.named_parameters():
        if not name.startswith("questions."):
            torch.testing.assert_close(fit.model.get_parameter(name), weights, atol=1e-4, rtol=0)
