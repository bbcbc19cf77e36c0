from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.capture import shape_of
from tests.simulate import random_rows


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    lengths=st.lists(st.integers(0, 25), min_size=1, max_size=12).filter(any),
    pairs=st.sampled_from([40, 300, 10_000]),
    zero_weight=st.sampled_from([0.1, 0.5, 1.0, 2.0]),
    max_zeros=st.sampled_from([None, 2]),
    ranks=st.integers(1, 3),
)
def test_an_epoch_covers_each_nonzero_once_and_weighs_the_zeros(lengths, pairs, zero_weight, max_zeros, ranks):
    data = random_rows(lengths, items=25)
    dense = data.matrix.toarray()
    batcher = ListBatcher(Rows(data.matrix), pairs=pairs, zero_weight=zero_weight, max_zeros=max_zeros)
    batches = [batch for rank in range(ranks) for batch in batcher.epoch(1, rank=rank, ranks=ranks)]
    seen, zeros = Counter(), np.zeros(len(data))
    for batch in batches:
        layout = batch.layout
        assert batch.scale == len(batches)
        assert len(batch) * batch.width <= pairs
        assert not layout.by_line.table(layout.left_out + 1)[:, layout.by_line.leaving_out :].any()
        batch = batch.unpadded()
        for target, row in enumerate(batch.row[batch.pool].tolist()):
            item, mask = int(batch.item[target]), batch.mask[target]
            context = batch.context_items[target, mask].tolist()
            assert batch.value[target] == dense[row, item]
            assert context == [other for other in np.flatnonzero(dense[row]) if other != item]
            assert batch.pool_values[batch.pool[target], mask].tolist() == dense[row, context].tolist()
            assert batch.context_size[target] == len(context) > 0
            if dense[row, item]:
                seen[row, item] += float(batch.weight[target])
            else:
                zeros[row] += float(batch.weight[target])
    assert seen == {(row, item): 1 for row, item in zip(*dense.nonzero(), strict=True) if lengths[row] > 1}
    assert zeros == pytest.approx([zero_weight * (25 - length) * (length > 0) for length in lengths], rel=1e-5)
    assert sum(seen.values()) + zeros.sum() == pytest.approx(batcher.total_weight, rel=1e-5)


def test_each_absent_item_has_the_zero_weight_on_average():
    data = random_rows([7], items=30)
    many = data.take([0]).matrix[[0] * 20_000]
    weights = torch.zeros(30, dtype=torch.float64)
    for batch in ListBatcher(Rows(many), max_zeros=2).epoch(0):
        weights.index_add_(0, batch.item, (batch.weight * (batch.value == 0)).double() / 20_000)
    absent = torch.from_numpy(data.matrix.toarray()[0] == 0)
    assert (weights[absent] - 0.1).abs().max() < 0.01
    assert (weights[~absent] == 0).all()


def test_all_zeros_takes_each_once():
    (batch,) = ListBatcher(Rows(random_rows([7], items=300).matrix), all_zeros=True).epoch(0)
    assert sorted(batch.item.tolist()) == list(range(300))


def test_the_seed_fixes_the_batches_and_leaves_torch_alone():
    data, state = random_rows([3, 4, 9] * 5, items=80), torch.get_rng_state()
    first, again, other = ([batch.item.tolist() for batch in data.batches(seed, batch_pairs=200)] for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("pairs", [None, 60])
@pytest.mark.parametrize("block", [2, 64])
def test_sampled_grids_and_amounts_stand_for_all(pairs, block, monkeypatch):
    monkeypatch.setattr("csefe_pyro.batching.grids._BLOCK_LINES", block)
    data = random_rows([2, 3, 4, 6] * 3, items=40)
    batcher = GridBatcher(Rows(data.matrix), lines=3, zero_weight=0.5, max_zeros=5, amounts=(20, 0.5), pairs=pairs)
    absent, amounts = np.zeros(data.matrix.shape), 0.0
    for batch in (batch for seed in range(300) for batch in batcher.epoch(seed)):
        layout = batch.layout
        cells = layout.in_blocks(layout.row)[..., None].numpy(), layout.grid[:, None].numpy()
        np.add.at(absent, cells, layout.apart(batch.weight)[0].numpy() / 300)
        amounts += sum(float(each.value @ each.weight) for each in batch.amounts) / 300
    assert (absent[data.matrix.toarray() > 0] == 0).all()
    assert absent[data.matrix.toarray() == 0].mean() == pytest.approx(0.5, abs=0.005)
    assert absent[data.matrix.toarray() == 0].std() < 0.09
    assert amounts == pytest.approx(data.matrix.sum(), rel=0.05)


@pytest.mark.parametrize("options", [{}, {"max_zeros": 9}, {"pairs": 4000}, {"min_row_items": 2}], ids=str)
def test_each_question_has_a_few_shapes_and_the_targets_of_its_rows(options):
    data = random_rows([*np.random.default_rng(0).integers(2, 12, 200), 30, 0], items=40)
    dense, asked = data.matrix.toarray(), dict.fromkeys(Question, 0.5)
    batcher = GridBatcher(Rows(data.matrix), lines=32, questions=asked, amounts=(200, 0.5), **options)
    batches = [batch for seed in range(3) for batch in batcher.epoch(seed)]
    assert len({shape_of(batch, []) for batch in batches}) <= len(batcher.streams) * (3 if "pairs" in options else 2)
    for batch in batches:
        counts, held = batch.weight > 0, torch.from_numpy(dense > 0)[batch.row[batch.pool]]
        shown = torch.zeros(len(batch), 40).scatter_add(1, batch.context_items, batch.mask.float())[counts] > 0
        item, held = batch.item[counts, None], held[counts]
        assert torch.equal(batch.present[counts] > 0, held.gather(1, item)[:, 0])
        assert not shown.gather(1, item).any() and not (shown & ~held).any()
        hidden = (held & ~shown).sum(1) - batch.present[counts]
        if batch.question == Question.FINISHED:
            assert not hidden[batch.context_size[counts] >= options.get("min_row_items", 0)].any()
        assert shown.any(1).all() if batch.question != Question.NOTHING else not shown.any()


def test_the_number_shown_says_only_that_the_row_is_longer():
    data = random_rows([2] * 30 + [5] * 10 + [9] * 10, items=12)
    batcher = GridBatcher(Rows(data.matrix), lines=50, questions={Question.PART: 80})
    batches = list(batcher.epoch(0))
    layouts = [batch.layout for batch in batches]
    shown = np.concatenate([layout.lengths for layout in layouts])
    lengths = np.concatenate([data.lengths[layout.row] for layout in layouts])
    assert (shown < lengths).all()
    assert (lengths[shown == 1] == 2).mean() == pytest.approx(0.6, abs=0.04)
    assert (lengths[shown == 3] == 5).mean() == pytest.approx(0.5, abs=0.09)
    first, held = layouts[0], data.matrix[layouts[0].row.numpy()].toarray() > 0
    in_context = np.zeros_like(held)
    in_context[first.entry_line[first.real > 0], first.items[first.real > 0]] = True
    assert (batches[0].present.view(held.shape).numpy() == (held & ~in_context)).all()
    assert batches[0].weight.view(held.shape).numpy() == pytest.approx(~in_context / 80)


@pytest.mark.parametrize(("kind", "options"), [(ListBatcher, {"zero_weight": 1.0}), (GridBatcher, {"lines": 11})])
def test_each_context_that_a_shortest_row_leaves_has_its_zeros(kind, options):
    data = random_rows([3, 5], items=9)
    batcher, zeros = kind(Rows(data.matrix), min_row_items=3, **options), Counter()
    for batch in (batch for seed in range(300) for batch in batcher.epoch(seed)):
        for target in np.flatnonzero((batch.value == 0) & (batch.weight > 1e-9)):
            zeros[frozenset(batch.context_items[target, batch.mask[target]].tolist())] += (
                float(batch.weight[target]) / 300
            )
    assert sorted(map(len, zeros)) == [2, 2, 2, 3, 5]
    assert list(zeros.values()) == pytest.approx([4 if len(context) == 5 else 6 for context in zeros], rel=0.25)
    assert sum(zeros.values()) + 8 == pytest.approx(batcher.total_weight)
