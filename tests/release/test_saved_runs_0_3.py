"""Runs and checkpoints in formats 3 and 4 open with the same answers, and resume."""

import json
import shutil

import pandas as pd
import pytest

import csefe_pyro as cs
from tests.release import runs_0_2, runs_0_4
from tests.release.runs_0_2 import plain
from tests.release.runs_0_3 import FROZEN, RUNS, UNFINISHED, questions, rows
from tests.release.test_saved_runs_0_2 import assert_goes_on

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# Version 0.3 measured associations, and the effects of an explanation, in log rates beside a typical item.
REDEFINED = {(question, column) for question in ("callers", "pairs") for column in ("score", "low", "high")}
# An answer of these runs costs one for each draw, so the test asks the questions that read different parts.
ASKED = {
    "posterior-history": ("complete", "predict", "similar"),
    "long-rows": (
        "complete",
        "explain open",
        "similar",
        "complete 8",
        "complete 16",
        "complete 28",
        "complete without",
    ),
}


@pytest.mark.parametrize(
    "folder",
    [*(FROZEN / run for run in RUNS | UNFINISHED), *(runs_0_4.FROZEN / run for run in runs_0_4.NAMES)],
    ids=lambda folder: f"{folder.parent.name}/{folder.name}",
)
def test_a_run_opens_with_the_same_answers(folder):
    run, answers = folder.name, json.loads(folder.with_suffix(".json").read_text(encoding="utf-8"))["answers"]
    fit = cs.load(folder, **(RUNS | UNFINISHED)[run][1])
    assert fit.finished == (run in RUNS)
    for question in ASKED.get(run, answers):
        if (folder, question) == (FROZEN / "causes-unfinished", "evaluate"):
            # The stored figure is off by the error of its 1,000 draws. Commit 0668f2e gives these with 100,000.
            found = fit.evaluate(
                rows("test", run), zero_weight=1, draws=100_000, earlier=[rows("train", run), rows("valid", run)]
            )
            assert [found.log_likelihood, found.standard_error] == pytest.approx([-0.868968, 0.051344], abs=1e-4)
            continue
        answer = plain(questions(run)[question](fit))
        # The paper's model sums the selection out with draws.
        room = 0.01 if question == "evaluate" and isinstance(fit.model, cs.CSEFE) else 1e-4
        for column, figures in answers[question].items():
            if (
                folder.parent == FROZEN
                and (column.startswith("effect") or (question, column) in REDEFINED)
                and question != "effects"
            ):
                continue
            found = {label: answer[column].get(label) for label in figures}
            assert found == pytest.approx(figures, abs=room, rel=1e-4), (question, column)


@pytest.mark.parametrize("run", runs_0_4.OF_NEW_KINDS)
def test_a_run_of_ordered_rows_choices_or_signed_values_opens_with_the_same_answers(run):
    fit = cs.load(runs_0_4.FROZEN / run)
    answers = json.loads((runs_0_4.FROZEN / f"{run}.json").read_text(encoding="utf-8"))["answers"]
    for question, ask in runs_0_4.OF_NEW_KINDS[run].items():
        answer = plain(ask(fit))
        for column, figures in answers[question].items():
            assert answer[column] == pytest.approx(figures, abs=1e-4), (question, column)


@pytest.mark.parametrize("run", UNFINISHED)
def test_the_same_call_goes_on_from_a_checkpoints_weights(run, tmp_path):
    out = shutil.copytree(FROZEN / run, tmp_path / "run")
    assert_goes_on(out, rows("train", run), rows("valid", run), UNFINISHED[run][2])


def test_a_refresh_keeps_the_open_rows_of_an_earlier_format(tmp_path):
    old, lines = cs.load(FROZEN / "history"), pd.read_csv(runs_0_2.FROZEN / "test.csv")
    lines.loc[len(lines) - 1, "item"] = "new"
    new = cs.Dataset.from_frame(lines, row="row", item="item", value="value", **runs_0_2.HISTORY)
    cs.fit(new, warm_start=old, earlier=[], learning_rate=1e-7, epochs=1).save(tmp_path)
    before, after = (fit.complete(["a1", "b1"], None)["probability"] for fit in (old, cs.load(tmp_path)))
    assert after.drop("new").to_dict() == pytest.approx(before.to_dict(), abs=1e-4) and 0 < after["new"] < 0.2
