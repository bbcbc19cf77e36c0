import numpy as np
import pytest

import csefe_pyro as cs
from csefe_pyro.analysis.answers.targets import balanced, blind
from tests.simulate import random_rows


@pytest.mark.parametrize("sample", [balanced, blind])
def test_a_small_data_set_gives_each_target_that_has_a_context_once(sample):
    data = random_rows([0, 1, 2, 5, 15, 17, 20], items=20)
    dense, targets = data.matrix.toarray(), sample(data, None, None, 0)
    rows, items = np.nonzero(data.lengths[:, None] - (dense > 0))
    assert (targets.row.tolist(), targets.item.tolist()) == (rows.tolist(), items.tolist())
    seen = []
    for places, batch in targets.batches(cs.CSEFE(data.items, 2), draws=10):
        expected = dense[rows[places]]
        assert batch.value.tolist() == expected[np.arange(len(places)), items[places]].tolist()
        expected[np.arange(len(places)), items[places]] = 0
        contexts = np.zeros_like(expected)
        np.add.at(contexts, (np.arange(len(batch))[:, None], batch.context_items.numpy()), batch.context_values.numpy())
        assert np.array_equal(contexts, expected)
        seen += places.tolist()
    assert sorted(seen) == list(range(len(targets)))


def test_a_balanced_sample_is_half_non_zeros_and_follows_its_seed():
    data = random_rows([3] * 200, items=500)
    first, again, other = (balanced(data, None, 100, seed) for seed in (0, 0, -1))
    assert (len(first), (first.value > 0).sum()) == (100, 50)
    assert first.index.equals(again.index)
    assert not first.index.equals(other.index)


def test_a_blind_sample_does_not_favour_a_cell_for_its_own_value():
    # Most items are in one row or none, where counting a row's own items would multiply its non-zeros.
    data = random_rows([20] * 10, items=200)
    shares = [(blind(data, None, 200, seed).value > 0).mean() for seed in range(30)]
    assert np.mean(shares) == pytest.approx(0.1, abs=0.015)


def test_long_rows_shrink_the_sample_unless_a_number_is_asked_for():
    data = random_rows([1000] * 5, items=2000)
    assert len(balanced(data, None, None, 0)) == 100
    assert len(balanced(data, None, 300, 0)) == 300


@pytest.mark.parametrize("sample", [balanced, blind])
def test_contexts_too_long_for_the_guide_are_left_out(sample):
    data = random_rows([3, 13, 20], items=30)
    guide = cs.ExactGuide()
    assert set(sample(data, guide, None, 0).context_size) == {2, 3, 12}
    with pytest.raises(cs.InputError, match="at most 12 items"):
        sample(data.take([2]), guide, None, 0)
