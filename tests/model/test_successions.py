from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.batching.batch import PADDING

ITEMS, AHEAD = 12, 3
QUICK = {"epochs": 12, "learning_rate": 0.08, "progress": False}


def started(rows, **options):
    data = cs.Dataset.from_baskets(rows, ordered=True).align(range(ITEMS))[0]
    model = cs.Causes(data.items, 2, prior=cs.Callers(2), window=(AHEAD, 1), successors=ITEMS, **options)
    model.initialize(data, 1.0)
    return model, data


def drawn(repeats, count=25):
    rng = np.random.default_rng(0)
    return [rng.choice(ITEMS, rng.integers(1, 9), replace=repeats).tolist() for _ in range(count)]


def plain_weights(rows):
    """(items, items), where two rows or more have the second item soon after the first."""
    held = np.zeros((len(rows), ITEMS, ITEMS))
    for table, row in zip(held, rows, strict=True):
        for at, item in enumerate(row):
            table[item, row[at + 1 : at + 1 + AHEAD]] = len(row) ** -0.5
    return held.sum(0) * ((held > 0).sum(0) >= 2) * (1 - np.eye(ITEMS))


def table(pairs):
    found = np.zeros((len(pairs.partner),) * 2)
    np.add.at(found, (np.arange(len(found))[:, None], pairs.partner.numpy()), pairs.weight.numpy())
    return found


@pytest.mark.parametrize("repeats", [False, True])
def test_a_row_counts_once_for_each_item_that_comes_soon_after_another(repeats):
    rows = drawn(repeats)
    np.testing.assert_allclose(table(started(rows)[0].successions), plain_weights(rows), atol=1e-5)


@pytest.mark.parametrize("max_zeros", [None, 5])
def test_a_training_positions_links_are_those_of_the_other_rows(max_zeros):
    rows = drawn(repeats=False)
    (model, data), seen = started(rows), 0
    for batch in model.batcher(data, max_zeros=max_zeros).epoch(0):
        layout = model.conditional(batch)._all._layout
        (line, item, _), offsets = layout.targets(), layout.by_slot(layout.offsets)
        wanted = np.zeros((len(item), layout.width))
        others = [plain_weights(rows[:row] + rows[row + 1 :]) for row in layout.row.tolist()]
        for target, slot in product(range(len(item)), range(layout.width)):
            if (distance := -int(offsets[line[target], slot])) > 0:
                caller = int(layout.padded[0][line[target], slot])
                damping = sum(caller in row for row in rows) ** 0.85 * distance
                wanted[target, slot] = others[line[target]][caller, item[target]] ** 1.3 / damping
        np.testing.assert_allclose(model.successions.by_slot(layout).detach(), wanted, atol=1e-5)
        np.testing.assert_allclose(model.successions.sums(layout).detach(), wanted.sum(1), atol=1e-5)
        seen += (wanted > 0).sum()
    assert seen > 100


def test_some_of_a_batchs_targets_keep_their_rates():
    model, data = started(drawn(repeats=False))
    batch = next(model.batches(data, 0))
    some = (batch.weight > PADDING).nonzero()[::2, 0]
    model.eval()
    torch.testing.assert_close(model.log_rate(batch.take(some).contexts), model.log_rate(batch.contexts)[some])


def test_no_successor_is_counted_from_one_persons_rows_alone():
    lines = pd.DataFrame({"row": np.arange(8) // 2, "item": [0, 1, 0, 1, 2, 3, 2, 3], "position": [0, 1] * 4})
    lines = lines.assign(owner=lines["row"] // 3, day=lines["row"])
    data = cs.Dataset.from_frame(lines, position="position", owner="owner", time="day", time_format="days")
    model = cs.Causes(data.items, 2, window=(1, 0), successors=4)
    model.initialize(data, 1.0)
    assert np.argwhere(table(model.successions)).tolist() == [[2, 3]]


def test_a_step_with_successors_replays_truly():
    model, data = started(drawn(repeats=True))
    cs.testing.check_capture(model, "prior", data)


def followed(rows, seed):
    """Half of the time, each of 600 items is followed by one of its own, which no few dimensions can tell."""
    rng, successor = np.random.default_rng(seed), np.random.default_rng(0).permutation(600)
    table = rng.integers(600, size=(rows, 6))
    for at in range(1, 6):
        table[:, at] = np.where(rng.random(rows) < 0.5, successor[table[:, at - 1]], table[:, at])
    return cs.Dataset.from_baskets(table.tolist(), range(seed * rows, (seed + 1) * rows), ordered=True), successor


@pytest.fixture(scope="module")
def fit():
    return cs.fit(followed(1500, 1)[0], dim=8, **QUICK)


def test_counting_finds_the_successors_that_vectors_miss_and_names_the_caller(fit):
    (test, successor), best = followed(500, 5), (np.log(0.5) + np.log(0.5 / 600)) / 2
    plain = cs.fit(followed(1500, 1)[0], cs.Causes(fit.model.items, 8, window=(5, 0)), **QUICK)
    found, without = (each.evaluate(test, next=True)["log_likelihood"] for each in (fit, plain))
    assert found > best - 0.3 > without + 0.5
    shares = [fit.explain([7, item], successor[item], open=True)["probability"][item] for item in range(10, 30)]
    assert np.median(shares) > 0.9


def test_successors_are_saved_and_a_refresh_adds_to_them(fit, tmp_path):
    fit.save(tmp_path / "run")
    pd.testing.assert_frame_equal(cs.load(tmp_path / "run").complete([3, 4]), fit.complete([3, 4]))
    more = cs.Dataset.from_baskets([[3, 600, 9]] * 20, range(9000, 9020), ordered=True)
    again = cs.fit(more, warm_start=tmp_path / "run", epochs=2, progress=False)
    before, after = (table(each.model.successions) for each in (fit, again))
    assert after[600, again.model.items.get_loc(9)] == pytest.approx(20 / 3**0.5, rel=1e-4)
    assert (after[:600, :600] >= before - 1e-6).all()
