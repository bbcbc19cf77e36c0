"""Runs and checkpoints in format 3 open with the same answers, and resume."""

import json
import shutil

import pytest

import csefe_pyro as cs
from tests.release.runs_0_2 import STOPPED_AFTER, plain
from tests.release.runs_0_3 import FROZEN, RUNS, UNFINISHED, questions, rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# An answer of this run costs one for each draw, so the test asks the questions that read different parts of it.
ASKED = {"posterior-history": ("complete", "predict", "similar")}


def stored(run):
    return json.loads((FROZEN / f"{run}.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("run", RUNS | UNFINISHED)
def test_a_run_opens_with_the_same_answers(run):
    fit, answers = cs.load(FROZEN / run, **(RUNS | UNFINISHED)[run][1]), stored(run)["answers"]
    assert fit.finished == (run in RUNS)
    for question in ASKED.get(run, answers):
        answer = plain(questions(run)[question](fit))
        # The paper's model sums the selection out with draws.
        room = 0.01 if question == "evaluate" and isinstance(fit.model, cs.CSEFE) else 1e-4
        for column, figures in answers[question].items():
            found = {label: answer[column].get(label) for label in figures}
            assert found == pytest.approx(figures, abs=room, rel=1e-4), (question, column)


@pytest.mark.parametrize("run", UNFINISHED)
def test_the_same_call_resumes_a_checkpoint(run, tmp_path):
    out = shutil.copytree(FROZEN / run, tmp_path / "run")
    fit = cs.fit(rows("train", run), valid=rows("valid", run), out=out, resume=True, **UNFINISHED[run][2])
    scores, unbroken = list(fit.history["validation"]), stored(run)["unbroken"]
    assert fit.finished and scores[:STOPPED_AFTER] == unbroken[:STOPPED_AFTER]
    assert scores == pytest.approx(unbroken, abs=0.02)
