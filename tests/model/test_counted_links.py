from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

import csefe_pyro as cs
from csefe_pyro.api import presets
from csefe_pyro.batching import pair_counts
from csefe_pyro.batching.batch import PADDING
from csefe_pyro.batching.contexts import Question
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.pair_counts import PairCounts
from csefe_pyro.model.spectral import spectral_vectors
from tests.shortcuts import rough_posterior

ITEMS, COMMON = 24, 3


def rows(count=70, seed=0):
    """Two groups of items, of falling popularity, which seldom share a row."""
    rng, item = np.random.default_rng(seed), np.arange(ITEMS)
    held = rng.random((count, ITEMS)) < np.where(rng.integers(2, size=(count, 1)) == item % 2, 0.6, 0.04) * 0.95**item
    return held[held.sum(1) > 1].astype(float)


@pytest.fixture
def large_catalogue(monkeypatch):
    """So few items count as many."""
    monkeypatch.setattr(presets, "_MOST_LEARNED", COMMON)
    monkeypatch.setattr(presets, "_FEWEST_LEARNED", COMMON)


def plain_weights(held):
    """(items, items), where two rows or more hold the pair."""
    weights = held.T @ (held / np.sqrt(held.sum(1, keepdims=True))) * (held.T @ held >= 2)
    return weights * (1 - np.eye(ITEMS))


def table(pairs):
    found = np.zeros((ITEMS, ITEMS))
    np.add.at(found, (np.arange(ITEMS)[:, None], pairs.partner.numpy()), pairs.weight.numpy())
    return found


def started(held, partners=100):
    data = cs.Dataset.from_sparse(sparse.csr_array(held))
    model = cs.Causes(data.items, dim=4, likelihood=cs.Presence(), prior=cs.Callers(4), learned_callers=COMMON)
    model.counted.pairs = PairCounts(ITEMS, COMMON, partners, 1.3, 0.85)
    vars(model.prior)["among"] = model.counted.pairs.common
    model.initialize(data, 1.0)
    return model, data


def finished(model, data, seed=0, **options):
    return next(batch for batch in model.batcher(data, **options).epoch(seed) if not batch.open)


@pytest.mark.parametrize("question", [Question.FINISHED, Question.PART])
def test_a_block_samples_the_zeros_that_its_lines_make_likely_and_they_stand_for_all(question, monkeypatch):
    monkeypatch.setattr("csefe_pyro.batching.grids._BLOCK_LINES", 1)
    held = rows()
    model, data = started(held)
    batcher = GridBatcher(model.rows(data), lines=99, max_zeros=6, counts=model.counted.pairs, questions={question: 1})
    group = held[:, 1::2].sum(1) > held[:, ::2].sum(1)
    stands_for, own_group = np.zeros(ITEMS), []
    for (batch,) in map(batcher.epoch, range(150)):
        grid = batch.layout.grid.numpy()
        assert (np.diff(grid) > 0).all()
        np.add.at(stands_for, grid, batch.grid_weights.columns.numpy() / len(grid) / 150)
        own_group.append(grid % 2 == group[batch.layout.row, None])
    assert stands_for == pytest.approx(1, abs=0.1)
    assert np.mean(own_group) > 0.65  # By popularity alone it is a half.


def test_a_rare_item_keeps_its_best_partners_that_two_rows_hold(monkeypatch):
    monkeypatch.setattr(pair_counts, "_PAIRS_AT_ONCE", (100, 100))
    held = rows()
    pairs, weights = started(held, partners=4)[0].counted.pairs, plain_weights(held)
    merit = weights / np.sqrt(held.sum(0))
    wanted = weights * (merit > np.sort(merit)[:, -5:-4]) * ~pairs.is_common.numpy()[:, None]
    assert held.sum(0)[pairs.is_common].min() >= held.sum(0)[~pairs.is_common].max()
    assert np.allclose(table(pairs), wanted)
    assert ((held.T @ held) == 1).any() and not (pairs.rows == 1).any()


@pytest.mark.parametrize("partners", [4, 100])
def test_a_training_target_has_the_links_that_the_other_rows_give(partners):
    held = rows()
    model, data = started(held, partners)
    pairs, batch = model.counted.pairs, finished(model, data, max_zeros=10)
    links, layout = batch.counted_links(pairs).numpy(), batch.layout
    counts, wanted = held.sum(0), np.zeros_like(links)
    for target, (line, item, _) in enumerate(zip(*layout.targets(), strict=True)):
        seen = np.delete(held, layout.row[line], 0) if target >= layout.cells else held
        context = batch.context_items[target][batch.mask[target]].numpy()
        weights = plain_weights(seen)[context, item] * ~pairs.is_common.numpy()[context]
        weights *= weights / np.sqrt(counts[item]) > pairs.cutoff.numpy()[context] + 1e-6
        wanted[target, : len(context)] = weights**1.3 / counts[context] ** 0.85
    counts = batch.weight.numpy() > PADDING
    assert wanted[layout.cells :].any() and np.allclose(links[counts], wanted[counts], atol=1e-5)
    some = batch.nonzero_targets[::2]
    assert np.allclose(batch.take(some).counted_links(pairs), wanted[some, : batch.take(some).width], atol=1e-5)


def test_a_row_that_was_not_counted_is_not_taken_out():
    model, _ = started(rows())
    new = cs.Dataset.from_sparse(sparse.csr_array(np.vstack([rows()[:1], np.ones(ITEMS)])))
    layout = finished(model, new, min_batches=1).layout
    assert (layout.counted == (layout.row == 0) * rows()[0].sum()).all()


def test_totals_and_their_gradients_are_those_of_the_slots():
    model, data = started(rows())
    batch = finished(model, data, max_zeros=10)
    assert not np.isin(batch.layout.item, batch.layout.grid).all()

    def with_gradients(rate):
        gradients = torch.autograd.grad(rate.log() @ batch.weight, used, materialize_grads=True)
        return [rate[batch.weight > PADDING], *gradients]

    used = [each for each in model.parameters() if each.requires_grad and each is not model.frailty.change]
    plain = replace(batch).contexts
    log_scale = model.log_scale(plain)
    by_slot = sum(caller.rates_by_slot(plain, log_scale) for caller in model.all_callers).sum(-1) * log_scale.exp()
    for found, wanted in zip(with_gradients(model.rate(batch.contexts)), with_gradients(by_slot.log1p()), strict=True):
        assert torch.allclose(found, wanted, rtol=1e-3, atol=1e-3)


def test_items_sampled_by_popularity_stand_for_all_the_zeros():
    model, data = started(rows())
    batcher, total = model.batcher(data, max_zeros=12, min_batches=1), np.zeros(ITEMS)
    for seed in range(300):
        (batch,) = (each for each in batcher.epoch(seed) if not each.open)
        assert batch.layout.grid.shape == (2, 12) and len(batch.nonzero_targets) == data.matrix.nnz
        np.add.at(total, batch.layout.grid.numpy(), batch.layout.apart(batch.weight)[0].sum(1).numpy() / 300)
    assert np.allclose(total, (rows() == 0).sum(0), rtol=0.3) and total.sum() == pytest.approx(
        (rows() == 0).sum(), 0.02
    )


def test_more_rows_add_to_the_pairs_that_were_kept():
    first, later = rows(), rows(seed=1)
    model, _ = started(first)
    model.recount(cs.Dataset.from_sparse(sparse.csr_array(later)), add=True)
    pairs = model.counted.pairs
    kept = (plain_weights(first) > 0) & ~pairs.is_common.numpy()[:, None]
    assert np.allclose(table(pairs)[kept], plain_weights(np.vstack([first, later]))[kept])
    assert (pairs.counts.numpy() == first.sum(0) + later.sum(0)).all()


def test_a_large_catalogue_is_explained_by_counted_links_and_saved_whole(large_catalogue, tmp_path):
    fit = cs.fit(cs.Dataset.from_sparse(sparse.csr_array(rows(200))), dim=4, epochs=2, progress=False)
    why = fit.explain([8, 9, 10], 10)["probability"]
    assert fit.model.counted.pairs.is_common.sum() == COMMON and why[8] > 2 * why[9]
    fit.save(tmp_path / "run")
    for open in (False, True):
        assert cs.load(tmp_path / "run").complete([0, 8], open=open).equals(fit.complete([0, 8], open=open))


def test_spectral_vectors_are_the_singular_ones():
    held = rows()
    _, values, directions = np.linalg.svd(held / np.sqrt(np.outer(held.sum(1), held.sum(0) + 5)), full_matrices=False)
    found = spectral_vectors(sparse.csr_array(held), 20).numpy()
    assert np.allclose(np.abs(found), np.abs(directions.T * values)[:, 1:21], atol=1e-3)


def test_the_start_parts_the_groups_but_leaves_vectors_that_were_set_by_hand():
    data = cs.Dataset.from_sparse(sparse.csr_array(rows()))
    model = cs.Causes(data.items, dim=4)
    model.rho.data.fill_(0.25)
    model.initialize(data, 1.0)
    signs = model.alpha[:, 0].sign()
    assert (model.rho == 0.25).all() and (signs[::2] == signs[0]).all() and (signs[1::2] == -signs[0]).all()


def test_a_refresh_adds_its_rows_once_to_old_items_and_to_new(large_catalogue):
    first, later = rows()[:, :-2], rows(seed=1)
    old = cs.fit(cs.Dataset.from_sparse(sparse.csr_array(first)), dim=4, epochs=1, progress=False)
    new = cs.fit(cs.Dataset.from_sparse(sparse.csr_array(later)), warm_start=old, epochs=1, progress=False)
    assert (new.model.counted.pairs.counts.numpy() == np.append(first.sum(0), [0, 0]) + later.sum(0)).all()
    assert new.model.counted.pairs.is_common.sum() == COMMON and old.model.counted.pairs.counts.sum() == first.sum()


@pytest.mark.parametrize("window", [slice(20, None), slice(5, 50)])
def test_a_window_that_overlaps_counts_each_row_once(large_catalogue, window):
    held = rows()[: window.stop]
    data = cs.Dataset.from_sparse(sparse.csr_array(held))
    old = cs.fit(data.take(range(40)), dim=4, epochs=1, progress=False)
    pairs = cs.fit(data.take(range(len(data))[window]), warm_start=old, epochs=1, progress=False).model.counted.pairs
    kept = table(old.model.counted.pairs) > 0
    assert (pairs.counts.numpy() == held.sum(0)).all() and np.allclose(table(pairs)[kept], plain_weights(held)[kept])


def test_no_link_is_counted_from_one_persons_rows_alone():
    pairs, held = PairCounts(ITEMS, 1, 100, 1.3, 0.85), np.zeros((4, ITEMS))
    held[:, 0], held[:2, 1:3], held[2:, 3:5] = 1, 1, 1
    pairs.count(sparse.csr_array(held), np.array([0, 0, 0, 1]))
    assert np.argwhere(table(pairs)).tolist() == [[3, 0], [3, 4], [4, 0], [4, 3]]


def test_a_step_with_counted_links_reads_nothing_from_the_device():
    model, data = started(rows())
    batch = finished(model, data, max_zeros=10)
    batch = batch.on(torch.device("meta"))
    model.to("meta").rate(batch.contexts).sum().backward()
    assert model.counted.level.grad.is_meta


@rough_posterior()
def test_a_posterior_added_to_a_loaded_run_leaves_each_row_out_of_the_counts(tmp_path):
    data = cs.Dataset.from_baskets([np.flatnonzero(row).tolist() for row in rows()])
    fit = cs.fit(data, cs.Causes(data.items, dim=2, learned_callers=COMMON), epochs=2, progress=False)
    fit.save(tmp_path / "run")
    answers = []
    for each in (fit, cs.load(tmp_path / "run")):
        each.finish(data, uncertainty=True)
        answers.append(each.complete([0, 6], None).sort_index()[["low", "high"]])
    np.testing.assert_allclose(*answers, rtol=1e-4)


def test_a_bystander_leaves_its_counted_link_to_the_cause():
    rng = np.random.default_rng(0)
    held, causes = rng.random((3000, 300)) < 0.01, rng.random((3000, 10)) < 0.02
    held[:, :10], held[:, 30:35] = causes, rng.random((3000, 5)) < 0.2
    held[:, 10:30] |= np.tile(causes, 2) & (rng.random((3000, 20)) < np.repeat([0.6, 0.8], 10))
    model = cs.Causes(range(300), 4, cs.Presence(), cs.Callers(4), themes=0, learned_callers=5)
    fit = cs.fit(cs.Dataset.from_sparse(held * 1.0), model, epochs=6, progress=False)
    found = np.array([fit.explain([k, 20 + k, 100 + k], 10 + k).probability[[k, 20 + k]] for k in range(10)])
    assert found[:, 0].min() > 0.8 and found[:, 1].mean() < 0.1
