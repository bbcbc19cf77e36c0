import json

import numpy as np
import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from experiments.causes import measures, tables
from experiments.causes.__main__ import main


def planted(rows, pairs, others):
    """Each row has one caller and 20 bystanders. Caller n brings target n six times in ten, and one row in five has
    some target by chance."""
    rng, baskets = np.random.default_rng(0), []
    for pair in rng.integers(pairs, size=rows):
        targets = {pair} if rng.random() < 0.6 else set()
        targets |= {rng.integers(pairs)} if rng.random() < 0.2 else set()
        bystanders = [f"bystander {item}" for item in rng.choice(others, 20, replace=False)]
        baskets.append([f"caller {pair}", *(f"target {target}" for target in sorted(targets)), *bystanders])
    return cs.Dataset.from_baskets(baskets)


def true_caller_first(fit, data):
    """Over the targets of ``planted`` rows that have their caller: the share it explains best, and their number."""
    first = fit.explain(data, top=1).reset_index()
    first = first[first["target"].str.startswith("target")]
    wanted, cells = first["target"].str.replace("target", "caller"), data.to_frame()
    held = set(zip(cells["row"], cells["item"], strict=True))
    has_caller = np.array([cell in held for cell in zip(first["basket"], wanted, strict=True)])
    return float((first["item"] == wanted)[has_caller].mean()), int(has_caller.sum())


def test_a_planted_caller_comes_first_among_twenty_bystanders():
    train, test, _ = planted(1200, pairs=10, others=80).split(valid=0.15, test=0)
    share, count = true_caller_first(cs.fit(train, epochs=8, progress=False), test)
    assert count > 80
    assert share >= 0.9


def test_the_study_finds_that_callers_pay_where_they_are_planted(tmp_path, monkeypatch):
    parts = planted(500, pairs=6, others=40).split(valid=0.1, test=0.2)
    for name, part in zip(("train", "valid", "test"), parts, strict=True):
        frame = part.to_frame()
        # A whole row is bought in one amount or another.
        frame.assign(value=12 ** (frame["row"] % 2) + frame["item"].str.startswith("by")).to_csv(
            tmp_path / f"made-{name}.csv.gz", index=False
        )
    (tmp_path / "made-names.csv").write_text("caller 0,Tea\n")
    fit = cs.fit
    monkeypatch.setattr(cs, "fit", lambda *args, **options: fit(*args, epochs=5, **options), raising=False)
    monkeypatch.setattr(measures, "_CONTROL_PENALTIES", (15.0,))
    monkeypatch.setattr(measures.example, "__defaults__", (22,))
    arguments = [str(tmp_path), "made", "--seeds", "1", "--amounts", "made", "--out", str(tmp_path / "out.json")]
    CliRunner().invoke(main, arguments, catch_exceptions=False)
    found = json.loads((tmp_path / "out.json").read_text())["made"]
    assert found["presence_gain"][0] == pytest.approx(found["presence"][0] - found["presence_without_callers"][0])
    assert found["presence_gain"][0] > 0
    assert found["sharpness"]["first"] > found["sharpness"]["random"]
    assert found["amounts"][0] < 0 < found["recall"][0]


def test_the_picture_is_drawn_from_the_stored_example(tmp_path):
    answer = {
        "name": ["Tea", "Jam"],
        "probability": [0.9, 0.1],
        "error": [0, 0],
        "prior": [0.1, 0.01],
        "effect": [0.1, 0.01],
    }
    tables.picture({"Milk": answer, "Bread": answer}, tmp_path / "basket.png")
    assert (tmp_path / "basket.png").read_bytes().startswith(b"\x89PNG")
