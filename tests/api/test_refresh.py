"""A warm start on new rows adds to what a fit knows."""

import numpy as np
import pytest

import csefe_pyro as cs
from csefe_pyro.data.sketch import counts_apart_from, sketch
from csefe_pyro.data.support import Support
from tests.simulate import themed_baskets

OLD, TEST = themed_baskets(900, themes=6, size=5), themed_baskets(300, themes=6, size=5, seed=1)


@pytest.fixture(scope="module")
def old():
    return cs.fit(OLD, dim=4, epochs=15, progress=False)


@pytest.fixture(scope="module")
def week():
    """Few rows, none of theme 0, with a new item that goes with theme 1."""
    cells = themed_baskets(120, themes=6, size=5, seed=2).to_frame()
    cells = cells[~cells["row"].isin(cells["row"][cells["item"].str.startswith("0-")])]
    new = cells[cells["item"].str.startswith("1-")].drop_duplicates("row").assign(item="new")
    return cs.Dataset.from_frame(cells.merge(new, how="outer"))


def test_new_rows_add_to_a_saved_run_and_take_nothing_away(old, week, tmp_path):
    old.save(tmp_path)
    fit = cs.fit(week, warm_start=tmp_path, progress=False)
    assert fit.summary()["rows"] == len(OLD) + len(week)
    both = cs.Dataset.concat({"old": OLD, "new": week}).align(fit.model.items)[0]
    assert np.array_equal(fit.record.support.items, np.bincount(both.matrix.indices))
    for open in (False, True):
        before, after = (
            each.complete(["0-0", "0-1", "3-0", "3-1"], None, open=open).probability for each in (old, fit)
        )
        assert (after / before)[["0-2", "0-3", "0-4"]].between(0.75, 1.25).all()
    assert fit.explain(["1-0", "2-0", "3-0"], "new").index[0] == "1-0"
    assert fit.model.earlier_rows is None


def test_a_few_new_rows_do_not_overfit(old):
    fit = cs.fit(themed_baskets(20, themes=6, size=5, seed=3), warm_start=old, progress=False)
    assert fit.evaluate(TEST, draws=8).log_likelihood > old.evaluate(TEST, draws=8).log_likelihood - 0.002


@pytest.mark.parametrize("kept", [900, 450])
def test_rows_that_a_fit_has_seen_count_once(old, kept):
    fit = cs.fit(OLD.take(range(kept)), warm_start=old, epochs=1, progress=False)
    assert fit.summary()["rows"] == len(OLD)
    assert (fit.record.support.matrix() != old.record.support.matrix()).nnz == 0


@pytest.mark.parametrize("rows", [4096, 6000])
def test_windows_that_overlap_give_the_counts_of_all_their_rows(rows):
    data = cs.Dataset.from_sparse(np.random.default_rng(0).random((rows + 2000, 12)) < 0.2)
    support, known = Support.of(data.take(range(rows))), sketch(data.take(range(rows)))
    for window in map(data.take, [range(1000, rows + 1000), range(rows + 990, rows + 2000)]):
        support, known = counts_apart_from(window, support, known).plus(Support.of(window)), sketch(window, known)
    assert support.rows == len(data) and (support.matrix() != Support.of(data).matrix()).nnz == 0


def test_rows_that_agree_in_their_number_and_items_by_chance_are_new():
    old, new = (cs.Dataset.from_sparse(np.random.default_rng(seed).random((500, 4)) < 0.3) for seed in (0, 1))
    assert counts_apart_from(new, Support.of(old), sketch(old)).rows == 500


def test_a_run_that_kept_only_a_sample_of_its_rows_refuses_an_overlap():
    data = cs.Dataset.from_sparse(np.random.default_rng(0).random((5000, 30)) < 0.2)
    with pytest.raises(cs.InputError, match="only the new rows"):
        counts_apart_from(data.take(range(100)), Support.of(data), sketch(data)[:4096])
