"""Each operation on contexts against its plain twin, which works slot by slot."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.link_sums import Among
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from tests.simulate import random_rows

DATA = random_rows([1, 2, 3, 5, 8, 4], items=11)
ROWS = Rows(DATA.matrix)
PARTS = {Question.PART: 1}
BATCHES = {
    "a list": lambda: next(ListBatcher(ROWS, all_zeros=True).epoch(0)),
    "a grid and its non-zeros": lambda: next(GridBatcher(ROWS, lines=9).epoch(0)),
    "a sampled grid": lambda: next(GridBatcher(ROWS, lines=9, max_zeros=3, pairs=999).epoch(0)),
    "parts of rows": lambda: next(GridBatcher(ROWS, lines=9, questions=PARTS).epoch(0)),
    "parts and a sampled grid": lambda: next(GridBatcher(ROWS, lines=9, max_zeros=3, questions=PARTS).epoch(0)),
    "blocks": lambda: in_blocks(),
    "parts in blocks": lambda: in_blocks(questions=PARTS),
    "few lines": lambda: next(GridBatcher(ROWS, lines=2, max_zeros=3).epoch(0)),
    "a grid alone": lambda: ROWS.lines(np.arange(6)).crossed(np.array([0, 3, 4, 9])),
    "empty lines": lambda: ROWS.lines(np.arange(2), np.zeros(3, bool)).crossed(np.arange(11)),
}


@patch("csefe_pyro.batching.grids._BLOCK_LINES", 2)
def in_blocks(**options):
    batch = next(GridBatcher(ROWS, lines=9, max_zeros=3, **options).epoch(0))
    assert len(batch.layout.grid) == 3
    return batch


def twins(batch, u, v):
    """Pairs of a fast result and a plain one."""
    mask, sought, offered = batch.mask.float(), u[batch.item], v[batch.context_items]
    products, share = (sought[:, None] * offered).sum(-1), batch.pool_size.clamp(min=1) ** -0.4
    sums = (offered * batch.context_values[..., None]).sum(1)
    vectors = lambda items: batch.lookup(u, items), lambda items: batch.lookup(v, items)
    yield batch.spread(batch.context_sum(v, torch.clone)), sums
    yield batch.of_rows(lambda rows: u[rows]), u[batch.row]
    yield batch.pair_products(*vectors) * mask, products * mask
    yield batch.dot(sought, v[batch.pool_items]) * mask, products * mask
    yield batch.inner(u[:, 0].clone(), share, share), (sought[:, 0] + 1) * share[batch.pool]
    yield batch.combined(torch.mul, sought[:, 0], share), sought[:, 0] * share[batch.pool]
    # The sum is asked only for targets that are not in their context.
    others = ~((batch.context_items == batch.item[:, None]) & batch.mask).any(-1)
    yield batch.link_sum(*vectors, 30.0) * others, (products.exp() * mask).sum(-1) * others
    some = Among(torch.arange(11) % 3 == 0, 4)
    yield batch.link_sum(*vectors, 30.0, some) * others, (products.exp() * batch.mask_of(some)).sum(-1) * others


@pytest.mark.parametrize("dense", [0, 100])
@pytest.mark.parametrize("layout", BATCHES)
def test_each_operation_has_the_value_and_the_gradient_of_its_twin(layout, dense, monkeypatch):
    monkeypatch.setattr("csefe_pyro.batching.link_sums._DENSE_GAIN", (dense,))
    tables = [(0.5 * torch.randn(shape)).requires_grad_() for shape in [(11, 19), (11, 19)]]
    batch = BATCHES[layout]()
    for fast, plain in twins(batch.contexts, *tables):
        mix = torch.randn(plain.shape)
        if len(mix) == len(batch):
            mix[batch.weight == 0] = 0  # Padding.
        found, wanted = (
            [
                each,
                *torch.autograd.grad(
                    (each * mix).sum() + 0 * tables[0].sum(), tables, retain_graph=True, materialize_grads=True
                ),
            ]
            for each in (fast, plain)
        )
        torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-4)


def test_a_huge_link_from_an_item_to_itself_leaves_the_rest_exact():
    batch = next(GridBatcher(Rows(random_rows([2], items=2).matrix), lines=9).epoch(0))
    vectors = 15**0.5 * torch.eye(2)
    assert batch.link_sum(vectors.__getitem__, vectors.__getitem__, 30.0)[2:4].tolist() == [1.0, 1.0]


@pytest.mark.parametrize("layout", ["a list", "a grid and its non-zeros"])
def test_a_present_targets_context_looks_like_that_of_an_absent_one(layout):
    batch = BATCHES[layout]()
    contexts, present = batch.contexts, batch.nonzero_targets
    line, item, slot = (each[present].numpy() for each in batch.layout.targets())
    absent = ROWS.lines_without(batch.layout.row.numpy()[line], slot).with_targets(np.arange(len(line)), item).contexts
    for name in ("mask", "context_items", "context_values"):
        assert torch.equal(getattr(contexts, name)[present, : absent.width], getattr(absent, name))
    assert torch.equal(contexts.pool_size[contexts.pool][present], absent.context_size)
    for name in ("value", "weight", "present", "left_out", "layout"):
        with pytest.raises(cs.InputError, match="would give away"):
            getattr(contexts, name)
