import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from tests.simulate import scrambled

FIXTURES = Path(__file__).parent / "saved"


@pytest.fixture
def saved(tmp_path):
    model = scrambled(cs.CSEFE([7, "007", "NA", "é"], 3, prior=cs.ConstrainedBernoulliPrior(math.inf)))
    fit = cs.Fit(model, scrambled(cs.BinningGuide(bins=5, hidden=(4, 3))), zero_weight=0.5)
    fit.save(tmp_path)
    return fit, tmp_path


def test_a_loaded_fit_is_the_saved_one(saved):
    fit, folder = saved
    loaded = cs.load(folder)
    assert list(loaded.model.items) == [7, "007", "NA", "é"]
    assert loaded.options == fit.options
    assert loaded.complete([7]).equals(fit.complete([7]))
    assert loaded.explain([7, "NA"], "é", guide=True).equals(fit.explain([7, "NA"], "é", guide=True))
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors"]
    json.loads((folder / "run.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.json", lambda data: data[:200]),
        ("*.json", lambda data: data.replace(b"0.5", b"0.6")),
        ("*.json", lambda data: b"[]"),
        ("*.safetensors", lambda data: data[:-1]),
        ("*.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
    ],
)
def test_a_damaged_run_is_refused(saved, pattern, damage):
    (path,) = saved[1].glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(cs.InputError, match="damaged or incomplete"):
        cs.load(saved[1])


def test_a_newer_format_and_a_missing_run_are_named(saved):
    (saved[1] / "run.json").write_text('{"format": 5}')
    with pytest.raises(cs.InputError, match=r"format 5.*Upgrade"):
        cs.load(saved[1])
    with pytest.raises(cs.InputError, match="no run in"):
        cs.load(saved[1] / "other")


@pytest.mark.parametrize("name", ["format-1-paper", "format-1-affinity"])
def test_a_run_in_format_1_gives_the_answers_it_gave_when_saved(name):
    """These folders must never be regenerated: they stand for users' files."""
    fit, expected = cs.load(FIXTURES / name), json.loads((FIXTURES / f"{name}.json").read_text())
    basket = {"0-0": 2, "0-1": 1, "2-3": 1}
    assert fit.options.items() >= expected["options"].items()
    assert len(fit.history) == 5
    for answer, key, tolerance in [
        (fit.similar("0-0"), "similar", 1e-5),
        (fit.explain(basket, "0-2", guide=True), "explain", 1e-4),
        (fit.complete(basket, None), "complete", 0.02),
    ]:
        for column, values in expected[key].items():
            assert np.allclose(answer[column][list(values)], list(values.values()), atol=tolerance)


def answers_of_causes(fit):
    facts = {"given": {"shop": "north", "day": "2020-06-01", "minutes": 3}, "history": [["i3"], ["i5"]]}
    return {
        "complete": fit.complete({"i1": 2, "i11": 1}, None, open=False, **facts),
        "open": fit.complete(["i11"], None, open=True, **facts),
        "next": fit.complete([], None, open=False, **facts),
        "explain": fit.explain({"i1": 2, "i11": 3}, "i12", value=3, guide=True, **facts),
        "similar": fit.similar("i11"),
        # The saved scores of pairs were links alone, with no sign. The links are held through those of `explain`.
    }


def answers_of_latents(fit):
    return {"similar": fit.similar("0-0"), "explain": fit.explain({"0-0": 2, "0-1": 1, "2-3": 1}, "0-2", guide=True)}


@pytest.mark.parametrize(("name", "ask"), [("causes", answers_of_causes), ("latents", answers_of_latents)])
def test_a_run_in_format_2_gives_the_answers_it_gave_when_saved(name, ask):
    """These folders must never be regenerated either. The first has every kind of feature, and a posterior."""
    fit = cs.load(FIXTURES / f"format-2-{name}")
    expected = json.loads((FIXTURES / f"format-2-{name}.json").read_text())
    assert fit.options.items() >= expected["options"].items()
    assert len(fit.history) == 8
    for key, answer in ask(fit).items():
        assert list(map(str, answer.index)) == expected[key]["index"]
        saved = pd.DataFrame(expected[key]["columns"], answer.index)
        if key == "similar":  # The saved intervals lay below their own similarity.
            saved = saved.drop(columns=["low", "high"], errors="ignore")
        pd.testing.assert_frame_equal(answer[saved.columns], saved, check_dtype=False, rtol=2e-3, atol=1e-4)
