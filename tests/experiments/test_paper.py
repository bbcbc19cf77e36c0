import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy import stats

import csefe_pyro as cs
from experiments.paper import peers, tasks
from experiments.paper.__main__ import main
from experiments.paper.cells import Cells
from experiments.paper.genres import agreement
from experiments.paper.summary import summarise
from experiments.paper.tasks import Task
from tests.simulate import random_rows


def test_the_quick_mode_runs_and_a_second_run_trains_nothing(tmp_path, monkeypatch):
    task = tasks.load("journey", 0, None, quick=True)
    fewer = {
        "train": task.train.take(range(120)),
        "valid": task.valid.take(range(10)),
        "test": task.test.take(range(30)),
    }
    monkeypatch.setattr(tasks, "load", lambda *_: replace(task, **fewer))
    words = ["--quick", "--work", str(tmp_path)]
    first = CliRunner().invoke(main, words, catch_exceptions=False).stdout
    result = json.loads((tmp_path / "paper.json").read_text())["journey"]
    assert result["peers"]["Popularity"]["recall"][0] > 0.2
    assert result["paper"]["K=50, EFE"]["log_likelihood"][2:] == [0, 0]
    monkeypatch.setattr(cs, "fit", None, raising=False)
    assert first.endswith(CliRunner().invoke(main, words, catch_exceptions=False).stdout)


@pytest.mark.parametrize("best", [0.1111, 1, 27])
def test_tuning_walks_to_the_best_penalty(tmp_path, monkeypatch, best):
    cells = Cells(Task("made-up", 0, *[random_rows([2], 3)] * 3), tmp_path, "cpu")
    monkeypatch.setattr(cells, "validation", lambda options: -abs(np.log(options.get("penalty", 1) / best)))
    assert cells.tuned({}).get("penalty", 1) == best


def test_a_summary_is_the_mean_over_splits():
    def study(rows, totals, weights):
        cell = {"options": {}, "cpu_seconds": 1, "rows": {"row": rows, "total": totals, "weight": weights}}
        return {
            "base": (cell, "base"),
            "half": (cell | {"rows": cell["rows"] | {"total": np.divide(totals, 2)}}, "base"),
        }

    figures = summarise([study(["a", "b"], [-1, -3], [1, 1]), study(["b", "c"], [-10, -30], [4, 6])])
    assert figures["base"]["log_likelihood"][0] == -3
    assert figures["half"]["log_likelihood"][2] == 1.5


def test_genre_agreement_matches_scipy():
    rng = np.random.default_rng(0)
    genres, similarity = np.eye(4)[rng.integers(4, size=(30, 2))].max(1), rng.random((30, 30))
    shared = np.array([[a @ b / max(a.sum(), b.sum()) for b in genres] for a in genres])
    lines = [(np.delete(similarity[item], item), np.delete(shared[item], item)) for item in range(30)]
    expected = [(stats.spearmanr(ours, theirs)[0], theirs[np.argsort(ours)[-5:]].mean()) for ours, theirs in lines]
    assert agreement(similarity, genres) == pytest.approx(np.mean(expected, 0))


def test_ease_is_a_ridge_regression_on_the_other_items():
    data = random_rows([3, 5] * 10, items=8)
    present, candidate = np.sign(data.matrix.toarray()), next(peers.ease(data))
    others = present[:, 1:]
    weights = np.linalg.solve(others.T @ others + candidate.options["ridge"] * np.eye(7), others.T @ present[:, 0])
    assert candidate.scorer(torch.tensor([[2, 5]]), None)[0, 0] == pytest.approx(weights[1] + weights[4], abs=1e-6)
