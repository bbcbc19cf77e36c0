"""Data whose short rows were cut, and data that is mostly rows of one item."""

import numpy as np
import pytest

import csefe_pyro as cs


@pytest.mark.parametrize("preset", ["recommended", "pooled"])
@pytest.mark.parametrize("shortest", [3, 8])
def test_a_context_shorter_than_every_row_lacks_about_one_item(shortest, preset):
    rng = np.random.default_rng(0)
    rows = rng.random((1500, 30)) < np.linspace(0.3, 0.02, 30) * shortest / 4
    data = cs.Dataset.from_sparse(rows).prepare(min_row_items=shortest)
    fit = cs.fit(data, preset=preset, dim=4, epochs=8 if preset == "recommended" else 2, progress=False)
    chances = fit.complete(list(range(1, shortest)), None, open=False).probability
    assert chances.sum() == pytest.approx(1, abs=0.35)
    assert 3 * chances[29] < chances[0] < 0.3


def test_long_rows_that_thin_out_are_not_taken_to_be_cut():
    data = cs.Dataset.from_sparse(np.random.default_rng(0).random((50, 200)) < 0.4)
    model = cs.Causes(data.items, 2)
    model.initialize(data, 1.0)
    assert model.min_row_items == 1


def test_rows_that_are_all_of_one_length_still_teach_which_item():
    fit = cs.fit(cs.Dataset.from_baskets([["tea", "milk"], ["bread", "jam"]] * 30), dim=2, epochs=15, progress=False)
    chances = fit.complete(["bread"], None).probability
    assert chances["jam"] > 0.8 and chances.drop("jam").max() < 0.1


@pytest.mark.parametrize(
    "rows",
    [[["a", "b"], ["b", "c"], ["a"], ["c"], ["a", "c"], ["b"]], [["a"], ["b"], ["c"]] * 60 + [{"a": 2, "b": 1}] * 20],
)
def test_a_batch_may_hold_only_rows_of_one_item(rows):
    fit = cs.fit(cs.Dataset.from_baskets(rows), dim=2, epochs=2, progress=False)
    assert np.isfinite(fit.history["objective"]).all() and fit.complete(["a"]).probability.between(0, 1).all()
