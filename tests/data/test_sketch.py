"""A sketch knows its rows again, and says next to nothing of their items."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import counts_apart_from, share_given, share_seen, sketch
from csefe_pyro.data.support import Support
from tests.data.helpers import refusal


def shop(rows, seed=0):
    held = np.random.default_rng(seed).random((rows, 30)) < 0.2
    held[:, 1] = True
    return Dataset.from_sparse(held)


def as_format_3(data):
    labels = pd.util.hash_array(np.array(list(map(str, data.rows)), object))
    items = (data.matrix.toarray() > 0) @ pd.util.hash_array(np.arange(len(data.items)))
    return np.unique((labels + items).view(np.int64))[:4096]


def test_one_in_sixteen_guesses_at_a_basket_gives_the_same_sketch():
    baskets = np.eye(40)[list(combinations(range(40), 2))].sum(1)
    true, *guesses = (sketch(Dataset.from_sparse(basket[None], ["ann"])).tolist() for basket in baskets)
    assert 30 < guesses.count(true) < 70 and len(set(map(tuple, guesses))) == 16


def test_rows_do_not_show_that_they_hold_the_same():
    assert len(set(sketch(Dataset.from_sparse(np.ones((200, 2))))[:-1] % 16)) == 16


@pytest.mark.parametrize("overlap", [0, 1, 2, 150, 300])
def test_an_overlap_of_any_size_counts_once(overlap):
    for seed in range(10):
        data = shop(600 - overlap, seed)
        first, second = data.take(range(300)), data.take(range(300 - overlap, len(data)))
        counts = counts_apart_from(second, Support.of(first), sketch(first)).plus(Support.of(second))
        assert counts.rows == len(data) and (counts.matrix() != Support.of(data).matrix()).nnz == 0
        assert share_seen(sketch(first), second) == share_given(sketch(first), second) == overlap / 300


@pytest.mark.parametrize("spelling", ["{}.0", "{:06}"])
def test_a_row_is_known_in_another_spelling(spelling):
    data = shop(50)
    assert share_seen(sketch(data), Dataset.from_sparse(data.matrix, list(map(spelling.format, data.rows)))) == 1


def test_files_that_each_number_their_rows_stay_new_however_many_there_are():
    kept, counts = sketch(shop(100)), Support.of(shop(100))
    for week in (shop(100, seed) for seed in range(1, 150)):
        assert share_seen(kept, week) == share_given(kept, week) == 0
        kept, counts = sketch(week, kept), counts_apart_from(week, counts, kept).plus(Support.of(week))
    assert counts.rows == 15_000


def test_the_hashes_of_format_3_are_known_and_give_way_to_traces():
    data = shop(900)
    old, window = data.take(range(600)), data.take(range(300, 900))
    assert counts_apart_from(window, Support.of(old), as_format_3(old)).rows == 300
    kept = sketch(window, as_format_3(old))
    assert share_seen(kept, data) == 1 and share_given(kept, window) == pytest.approx(2 / 3)
    assert not np.isin(as_format_3(window), kept).any()
    assert np.array_equal(sketch(data, kept), sketch(data))


def test_rows_that_are_added_to_a_sample_of_format_3_are_all_traced():
    data = shop(16_000)
    old, new, unseen = (data.take(range(*ends)) for ends in [(12_000,), (12_000, 15_000), (15_000, 16_000)])
    kept, counts = sketch(new, as_format_3(old)), Support.of(old).plus(Support.of(new))
    assert not np.isin(as_format_3(new), kept).any()
    assert [share_seen(kept, part) for part in (old, new, unseen)] == [1, 1, 0]
    assert share_given(kept, new) == pytest.approx(0.2, abs=0.01)
    assert counts_apart_from(new, counts, kept).rows == 12_000
    assert "only the new rows" in refusal(counts_apart_from, old.take(range(100)), counts, kept)
