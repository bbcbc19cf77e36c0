import copy

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from click.testing import CliRunner
from matplotlib.figure import Figure

import csefe_pyro as cs
from csefe_pyro.batching import choices
from csefe_pyro.batching.batch import PADDING
from csefe_pyro.cli import main
from csefe_pyro.testing.examples import scatter

WORDS, FOLLOWS = 20, 0.7
CALLED = np.random.default_rng(0).permutation(WORDS)
BEST = FOLLOWS + (1 - FOLLOWS) / WORDS


def planted(rows, seed=0):
    """Each word is called by the one two before it, or else is any."""
    rng = np.random.default_rng(seed)
    table = rng.integers(WORDS, size=(rows, 10))
    for at in range(2, 10):
        table[:, at] = np.where(rng.random(rows) < FOLLOWS, CALLED[table[:, at - 2]], table[:, at])
    return cs.Dataset.from_baskets([[f"w{word}" for word in row] for row in table], ordered=True)


TRAIN, TEST = planted(700), planted(150, seed=1)
SMALL = cs.Dataset.from_baskets([list(row) for row in ("abcab", "cd", "e", "dbaeec", "bb")], ordered=True)
QUICK = {"dim": 24, "epochs": 8, "learning_rate": 0.06, "progress": False}


@pytest.fixture(scope="module", params=["recommended", "paper"])
def fit(request):
    return cs.fit(TRAIN, preset=request.param, window=(3, 0), **QUICK)


def test_a_planted_caller_is_found_at_its_offset(fit):
    for words in np.random.default_rng(2).permuted(np.tile(np.arange(WORDS), (8, 1)), axis=1)[:, :3]:
        asked, target = [f"w{word}" for word in words], f"w{CALLED[words[1]]}"
        coming = fit.complete(asked, None)["probability"]
        assert coming.sum() == pytest.approx(1, abs=1e-4)
        assert coming[target] == pytest.approx(BEST, abs=0.2)
        first = fit.explain(asked, target, open=True).iloc[0]
        assert (first.name, first["offset"], first["position"]) == (asked[1], -2, 3)
        assert first["probability"] > 0.8


def test_the_prior_learns_each_offset_and_the_guide_follows_the_posterior():
    fit = cs.fit(TRAIN, preset="paper", window=(3, 0), **QUICK | {"epochs": 14})
    lines = fit.explain(TEST.take(range(6)), guide=True).query("position >= 3")
    by_offset = lines.groupby("offset")["prior"].mean()
    assert by_offset[-2] > 2 * max(by_offset[-1], by_offset[-3])
    gaps = lines[["guide", "prior"]].sub(lines["probability"], axis=0).abs().mean()
    assert gaps["guide"] < 0.7 * gaps["prior"]


def test_evaluate_is_near_the_truth_and_agrees_with_complete(fit):
    truth = BEST * np.log(BEST) + (1 - BEST) * np.log((1 - FOLLOWS) / WORDS)
    assert fit.evaluate(TEST)["log_likelihood"] == pytest.approx(0.8 * truth - 0.2 * np.log(WORDS), abs=0.15)
    rows = TEST.to_frame().groupby("row")["item"].agg(list)
    chances = fit.complete([row[:-1] for row in rows], None)["probability"]
    last = np.log([chances[at, row[-1]] for at, row in enumerate(rows)])
    assert fit.evaluate(TEST, next=True)["log_likelihood"] == pytest.approx(last.mean(), abs=1e-4)


def test_a_saved_run_answers_alike_and_exports_its_vectors(fit, tmp_path):
    fit.save(tmp_path / "run")
    loaded = cs.load(tmp_path / "run")
    for ask in (lambda f: f.complete("w1 w2 w1"), lambda f: f.explain("w1 w2 w1"), lambda f: f.similar("w3")):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit))
    loaded.export(tmp_path / "words.txt")
    assert (tmp_path / "words.txt").read_text().startswith(f"{WORDS} 24\n")
    ax = cs.plots.explanation(loaded, "w1 w2 w3 w4", "w4", ax=Figure().subplots())
    assert dict(zip(ax.get_xticks(), (each.get_text() for each in ax.get_xticklabels()), strict=True)) == {
        offset: f"w{offset + 4}" for offset in range(-3, 1)
    }


@pytest.mark.parametrize(
    "ask",
    [
        lambda f: f.together(),
        lambda f: f.pairs(),
        lambda f: f.simulate(3),
        lambda f: f.diagnose(TEST),
        lambda f: f.predict(TEST),
        lambda f: f.complete(["w1"], absent=["w2"]),
        lambda f: f.complete(["w1"], open=False),
        lambda f: f.evaluate(TEST, open=True),
        lambda f: cs.real_pairs(f),
        lambda f: cs.plots.links(f),
    ],
)
def test_a_question_about_presence_is_refused_with_the_reason(fit, ask):
    with pytest.raises(cs.InputError, match="each position holds one item of many"):
        ask(fit)


def test_rows_and_models_of_different_kinds_are_refused(fit):
    baskets = cs.Dataset.from_baskets([["w1", "w2"]] * 3)
    for ask, words in [
        (lambda: fit.evaluate(baskets), "needs ordered rows"),
        (lambda: fit.complete({"w1": 2}), "has no values"),
        (lambda: cs.fit(baskets, window=(1, 1)), "`window=`"),
        (lambda: cs.fit(baskets, likelihood="categorical", epochs=1), "holds 2"),
        (lambda: cs.fit(TRAIN, likelihood="poisson"), "`likelihood='categorical'`"),
        (lambda: cs.fit(TRAIN, cs.Causes(TRAIN.items)), "These rows are ordered"),
        (lambda: cs.fit(TRAIN, window=(0, 0)), "such as"),
    ]:
        with pytest.raises(cs.InputError, match=words):
            ask()


def test_an_epoch_has_each_position_once_with_its_own_window():
    model, seen = cs.CSEFE(SMALL.items, 2, window=(2, 1)), []
    for batch in (each for each in model.batches(SMALL, 0) if each.window.after):
        for at in np.flatnonzero(batch.weight > PADDING):
            slots = zip(batch.offsets[at][batch.mask[at]].tolist(), batch.context_items[at].tolist(), strict=False)
            seen.append((SMALL.items[int(batch.item[at])], [(offset, SMALL.items[item]) for offset, item in slots]))
    rows = SMALL.to_frame().groupby("row")["item"].agg(list)
    wanted = [
        (word, [(offset, row[at + offset]) for offset in (-2, -1, 1) if 0 <= at + offset < len(row)])
        for row in rows
        for at, word in enumerate(row)
    ]
    assert sorted(seen) == sorted(wanted)


def test_the_rates_are_the_documented_formulas():
    model = cs.Causes(SMALL.items, 3, prior=cs.Callers(2), window=(2, 1), pooling=0.5).double()
    scatter(model, 0.5)
    order, callers, rows = model.order, model.prior, model.rows(SMALL)
    batch = rows.at(torch.tensor([3]))
    items, slots = batch.context_items[0], batch.offsets[0] + 2
    scale = model.intercept + model.rho @ (model.alpha[items] * (1 + order.gates.table[1, slots])).sum(0) / 3**0.5
    scale = scale + order.place.table[:, :2] @ (torch.tensor([3.0, 2.0]).double().log() - 1)
    scale = scale.index_add(0, items, 3 * order.again.table[1, slots])
    links = callers.seeks.table @ callers.offers.table[items].T + callers.salience.table[items] - 1
    calls = (links + 3 * callers.by_offset.table[1, slots]).exp().sum(1) / 3**0.5
    wanted = (scale + (calls + (model.background.leak.table - 1).exp()).log()).log_softmax(0)
    found = model.conditional(batch)
    torch.testing.assert_close(found.log_chances(1)[0], wanted)
    torch.testing.assert_close(found.log_marginal(1)[0], wanted[batch.item[0]])
    ours, theirs = (
        torch.autograd.grad(each, [p for p in model.parameters() if p.requires_grad], materialize_grads=True)
        for each in (found.log_marginal(1)[0], wanted[batch.item[0]])
    )
    torch.testing.assert_close(ours, theirs)


def test_the_papers_probabilities_are_a_sum_over_selections_and_its_gradient_is_unbiased():
    model = cs.CSEFE(SMALL.items, 3, window=(2, 1))
    scatter(model, 0.6)
    batch = model.rows(SMALL).at(torch.arange(len(SMALL.entries)))
    found = model.conditional(batch)
    marginal = found.log_marginal(1)
    torch.testing.assert_close(found.log_chances(1).gather(1, batch.item[:, None])[:, 0], marginal)
    torch.testing.assert_close(found.log_chances(1).exp().sum(1), torch.ones(len(batch)))
    wanted = torch.autograd.grad(marginal.sum() + model.log_prior(batch), [model.rho, model.prior.by_offset.table])
    pyro.set_rng_seed(0)
    cs.ELBO(20_000).loss_and_grads(model, cs.ExactGuide().bind(model), batch)
    torch.testing.assert_close((-model.rho.grad, -model.prior.by_offset.table.grad), wanted, atol=0.06, rtol=0)


def test_thinning_and_sampled_rivals_leave_the_probabilities_true(monkeypatch):
    shares = 1 / np.arange(1, 601)
    shares /= shares.sum()
    data = cs.Dataset.from_baskets(np.random.default_rng(0).choice(600, (3000, 20), p=shares).tolist(), ordered=True)
    monkeypatch.setattr(choices, "_PLENTY", 100)
    model = cs.Causes(data.items, 2, prior=cs.Callers(1), window=(1, 0))
    with torch.no_grad():
        model.intercept.fill_(0.01)
    batches = list(model.batches(data, 0))
    assert sum(float(batch.weight.sum()) for batch in batches) < 0.6 * len(data.entries)
    assert batches[0].rivals.items.shape[1] < 600
    fit = cs.fit(data, model, epochs=4, learning_rate=0.1, progress=False)
    found = fit.complete([[item] for item in range(30)], None)["probability"].groupby("item").mean()
    assert found[[0, 1, 2]].tolist() == pytest.approx(shares[:3], rel=0.2)
    assert found.drop(range(100)).sum() == pytest.approx(shares[100:].sum(), rel=0.15)


def test_sampled_rivals_leave_the_probabilities_true_where_a_few_rare_items_hold_them_all():
    rng = np.random.default_rng(0)
    first = rng.integers(100, size=12_000)
    second = 100 + 8 * first + rng.choice(8, len(first), p=[0.5] + [0.5 / 7] * 7)
    data = cs.Dataset.from_baskets(np.c_[first, second].tolist(), ordered=True)
    fit = cs.fit(data, dim=32, window=(1, 0), progress=False)
    assert next(fit.model.batches(data, 0)).rivals.items.shape[1] < len(data.items) / 4
    assert fit.complete([[item] for item in range(100)], 1)["probability"].mean() == pytest.approx(0.5, abs=0.04)


def wandering(rows, seed):
    """Of 600 items in a ring, each is followed by one of the next eight."""
    rng = np.random.default_rng(seed)
    table = (rng.integers(600, size=(rows, 1)) + rng.integers(1, 9, size=(rows, 12)).cumsum(1)) % 600
    return cs.Dataset.from_baskets(table.tolist(), ordered=True)


def test_with_few_positions_for_each_item_the_far_gates_stay_weak_and_new_rows_are_predicted_better():
    train, options = wandering(300, 0), {"dim": 32, "epochs": 12, "learning_rate": 0.03, "progress": False}
    test, fit = wandering(200, 1).align(train.items)[0], cs.fit(train, **options)
    strengths = (1 + fit.model.order.gates.table[0]).square().mean(1).sqrt()
    assert strengths[0] < 0.2 * strengths[10]
    train.is_text = True
    as_text = cs.fit(train, window=(11, 0), **options)
    assert fit.evaluate(test)["log_likelihood"] > as_text.evaluate(test)["log_likelihood"] + 0.2


@pytest.mark.parametrize("preset", ["recommended", "paper"])
def test_a_loaded_model_trains_on_under_the_same_dropout_and_priors(preset, tmp_path):
    train = wandering(30, 0)
    first = cs.fit(train, preset=preset, dim=8, window=(2, 0), epochs=1, out=tmp_path, progress=False).model
    loaded = cs.load(tmp_path).model
    next(loaded.batches(train, seed=0))
    assert loaded.order.dropout.p == first.order.dropout.p > 0
    assert loaded.log_priors_of_all().item() == pytest.approx(first.log_priors_of_all().item())


def test_an_item_that_never_comes_again_is_not_offered_again():
    rng = np.random.default_rng(0)
    data = cs.Dataset.from_baskets([rng.permutation(8)[:5].tolist() for _ in range(200)], ordered=True)
    fit = cs.fit(data, window=(2, 0), dim=2, epochs=1, progress=False)
    coming = fit.complete([3, 5, 1, 0], None)["probability"]
    assert set(coming.index) == {2, 4, 6, 7}
    assert coming.sum() == pytest.approx(1, abs=1e-4)
    repeating = cs.Dataset.from_baskets([[3, 3, 3]] * 20, range(200, 220), ordered=True)
    assert 3 in cs.fit(repeating, warm_start=fit, epochs=1, progress=False).complete([3, 3], None).index


@pytest.mark.parametrize("measure", [None, "recall_at_10"])
def test_tuning_scores_positions(measure):
    train, valid = TRAIN.take(range(50)), TEST.take(range(20))
    best, table = cs.tune(train, valid=valid, seconds=1e-3, measure=measure, dim=2, epochs=1, progress=False)
    name = measure or "log_likelihood"
    assert table[name].tolist() == pytest.approx([best.evaluate(valid)[name]], abs=1e-3)


def test_a_window_that_looks_ahead_still_says_what_comes_next():
    fit = cs.fit(TRAIN, window=(2, 2), **QUICK | {"epochs": 16})
    found = [fit.complete(f"w{word} w0", None)["probability"][f"w{CALLED[word]}"] for word in range(WORDS)]
    assert np.mean(found) == pytest.approx(BEST, abs=0.12)
    assert set(fit.explain("w1 w2 w3 w4 w5", "w3")["offset"]) == {-2, -1, 1, 2}


class Decaying(cs.Prior):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.tensor(-0.1))

    def forward(self, batch):
        return cs.ConstrainedBernoulli(self.slope * batch.offsets.abs(), batch.mask)


def test_a_researchers_prior_sees_the_offsets():
    fit = cs.fit(TRAIN.take(range(60)), prior=Decaying(), dim=2, epochs=1, progress=False)
    assert fit.explain("w1 w2 w3 w4", "w4").sort_values("offset")["prior"].is_monotonic_increasing
    with pytest.raises(cs.InputError, match="only ordered rows"):
        cs.fit(cs.Dataset.from_baskets([["a", "b"]] * 3), prior=Decaying(), epochs=1)


@pytest.mark.parametrize(
    ("family", "guide"), [(cs.Causes, "prior"), (cs.CSEFE, "binning"), (cs.CSEFE, "autoregressive"), (cs.CSEFE, None)]
)
def test_a_step_replays_truly(family, guide):
    model = family(SMALL.items, 3, window=(2, 2))
    cs.testing.check_capture(model, guide, SMALL)


def test_refits_a_refresh_and_a_resumed_run_work(tmp_path):
    options = {"dim": 4, "window": (2, 0), "progress": False}
    first = cs.fit(TRAIN.take(range(80)), epochs=2, uncertainty=2, out=tmp_path, **options)
    line = first.complete("w1 w2").iloc[0]
    assert line["low"] < line["probability"] < line["high"]
    assert {"low", "high"} <= set(first.explain("w1 w2 w3"))
    more = cs.Dataset.from_baskets([["w1", "new", "w2"]] * 30, rows=range(1000, 1030), ordered=True)
    again = cs.fit(more, warm_start=tmp_path, uncertainty=False, progress=False)
    assert again.complete("w1").index[0] == "new"
    both = cs.compare({"a": first, "b": copy.deepcopy(first)}, TEST, ranking=True)
    assert both["difference"].abs().max() == 0


def test_the_commands_go_from_a_text_file_to_an_explanation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "story.txt").write_text("the cat sat on the mat\nthe dog ate the bone\n" * 40)

    def run(*words):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "categorical" in run("inspect", "story.txt", "--layout=text")
    run("fit", "story.txt", "--layout=text", "--window", "2", "1", "--epochs=12", "--dim=8", "--out=run")
    assert run("complete", "run", "on", "the").splitlines()[1].startswith("mat")
    assert "offset" in run("explain", "run", "the cat sat", "--target=sat")
    assert "mrr" in run("evaluate", "run", "story.txt")
    assert len(run("similar", "run", "cat").splitlines()) > 3
