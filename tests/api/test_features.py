import json

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.batching.batch import PADDING
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.cli import main
from experiments.features import simulated
from tests.shortcuts import rough_posterior

ABOUT = {"owner": "who", "time": "day", "feature": "shop", "exposure": "minutes"}
QUICK = {"dim": 4, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:These probabilities")


def lines(count=600):
    """Each of 30 owners has a favourite among items 0 to 9, the north buys 10, and 11 goes with 12."""
    rng = np.random.default_rng(0)
    who, north, minutes = rng.integers(30, size=count), rng.random(count) < 0.5, rng.integers(1, 9, count)
    held = rng.random((count, 14)) < 0.12
    held[np.arange(count), who % 10] |= rng.random(count) < 0.8
    held[:, 10] = rng.random(count) < np.where(north, 0.7, 0.03)
    held[:, 12] |= held[:, 11]
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count) // 2, "D")
    about = {"who": [f"customer-{n}" for n in who], "day": day, "shop": np.where(north, "north", "south")}
    row, item = held.nonzero()
    return pd.DataFrame(about | {"minutes": minutes}).iloc[row].assign(row=row, item=[f"i{n}" for n in item])


@pytest.fixture(scope="module")
def data():
    return cs.Dataset.from_frame(lines(), **ABOUT)


@pytest.fixture(scope="module", params=["recommended", "pooled", "paper"])
def fit(request, data):
    return cs.fit(data, preset=request.param, epochs=8 if request.param == "recommended" else 6, **QUICK)


def test_an_empty_basket_is_completed_from_a_feature_or_a_history(fit):
    north, south = (fit.complete([], None, given={"shop": shop})["probability"] for shop in ("north", "south"))
    assert north["i10"] > 1.5 * south["i10"]
    for item in ("i3", "i7"):
        assert fit.complete([], 1, history=[[item], [item]], exclude="i10").index[0] == item
    with pytest.raises(cs.InputError, match="at least one item"):
        fit.complete([])


def test_a_recent_row_counts_for_more(fit):
    lately, long_ago = (
        fit.complete(["i11"], None, history=past)["probability"]["i3"]
        for past in ([["i5"], ["i5"], ["i3"]], [["i3"], ["i5"], ["i5"]])
    )
    assert lately > long_ago


def test_explain_has_a_line_for_each_fact_that_is_given(fit):
    assert list(fit.explain(["i11"], "i10").index) == ["i11"]
    found = fit.explain(["i11"], "i10", given={"shop": "north", "day": "2020-06-15"}, history=["i1"])
    assert set(found.index) == {"i11", "shop=north", "season=June", "trend", "history"}
    assert found["probability"].drop("i11").idxmax() == "shop=north"
    rest = fit.complete(["i11"], None, given={"day": "2020-06-15"}, history=["i1"], open=False)["probability"]["i10"]
    assert found.loc["shop=north", "without"] == pytest.approx(rest, rel=1e-3)
    assert fit.explain([], "i3", history=["i3"], given={"shop": "south"}).index[0] == "history"


def test_nothing_from_a_rows_own_time_or_later_reaches_its_answer(fit):
    frame = lines()
    last = frame[frame["row"] == 301]
    same_time = last.iloc[:1].assign(row=-1, item="i13")
    answers = [
        fit.complete(
            cs.Dataset.from_frame(part, **ABOUT).take([at]).after(cs.Dataset.from_frame(past, **ABOUT)), earlier=[]
        )
        for part, at, past in [
            (last, 0, frame[frame["day"] < last["day"].iloc[0]]),
            (last, 0, pd.concat([frame, same_time])),
            (last, 0, last),
        ]
    ]
    pd.testing.assert_frame_equal(answers[0], answers[1])
    pd.testing.assert_frame_equal(answers[0], fit.complete(cs.Dataset.from_frame(last, **ABOUT)))
    assert not answers[0].equals(answers[2])


def test_bulk_answers_match_single_ones_and_take_frames(fit):
    given = {"shop": "north"}
    many = fit.complete([["i1"], [], ["i11", "i2"]], 3, given=given)
    for at, basket in enumerate([["i1"], [], ["i11", "i2"]]):
        pd.testing.assert_frame_equal(many.loc[at], fit.complete(basket, 3, given=given), rtol=1e-4)
    frame = lines(6)
    pd.testing.assert_frame_equal(fit.explain(frame), fit.explain(cs.Dataset.from_frame(frame, **ABOUT)))


def test_a_saved_run_answers_alike_and_holds_no_ones_rows(fit, data, tmp_path):
    fit.save(tmp_path / "run")
    fit.export(tmp_path / "run.npz")
    assert not any(b"customer-" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    some = data.take(range(500, 510))
    pd.testing.assert_frame_equal(
        cs.load(tmp_path / "run").complete(some, earlier=data), fit.complete(some, earlier=data)
    )


def test_new_categories_and_missing_columns_are_counted(fit, data):
    with pytest.warns(UserWarning, match="'shop' has a category that the model has not seen in 1 row: 'west'"):
        pd.testing.assert_frame_equal(fit.complete(["i1"], given={"shop": "west"}), fit.complete(["i1"]))
    with pytest.warns(UserWarning, match="trained with .*'shop'.* came without"):
        fit.evaluate(cs.Dataset.from_baskets([["i1", "i2"]]), draws=8)
    with pytest.raises(cs.InputError, match="'colour', which is no feature"):
        fit.complete(["i1"], given={"colour": "red"})


def test_later_rows_have_the_training_rows_as_history_and_a_loaded_run_must_be_told(fit, data, tmp_path):
    later = cs.Dataset.from_frame(lines(8).assign(day=pd.Timestamp("2020-11-01")), **ABOUT)
    fit.save(tmp_path / "run")
    loaded = cs.load(tmp_path / "run")
    for ask in (cs.Fit.complete, lambda *what, **how: cs.Fit.evaluate(*what, draws=8, **how)):
        assert ask(fit, later).equals(ask(loaded, later, earlier=data))
        assert ask(fit, later, earlier=[]).equals(ask(loaded, later, earlier=[]))
        assert not ask(fit, later).equals(ask(fit, later, earlier=[]))
    for ask in (loaded.complete, loaded.evaluate, loaded.diagnose, lambda rows: cs.compare([fit, loaded], rows)):
        with pytest.raises(cs.InputError, match=r"`earlier=\[\]`"):
            ask(later)
    with pytest.warns(UserWarning, match="No earlier row belongs to 'customer-99'") as caught:
        fit.complete(["i1"], given={"who": "customer-99", "day": "2021-01-01"})
    assert {each.filename for each in caught} == {__file__}


def test_every_argument_of_a_bulk_question_is_matched_by_key(fit):
    baskets, given = {"a": ["i1"], "b": ["i11"], "c": ["i2"]}, {"b": {"shop": "north", "day": "2020-06-15"}}
    history, exclude = {"b": [["i5"], ["i3"]], "a": ["i7"]}, {"c": ["i10"], "a": "i7"}
    target = {"c": "i10", "a": "i7", "b": "i3"}
    for form in (given, pd.DataFrame(given).T, pd.DataFrame(given).T.to_dict()):
        many = fit.complete(baskets, None, given=form, history=history, exclude=exclude)
        for key, basket in baskets.items():
            own = {"given": given.get(key), "history": history.get(key)}
            alone = fit.complete(basket, None, exclude=exclude.get(key), **own)
            pd.testing.assert_frame_equal(many.loc[key], alone, rtol=1e-4)
    why = fit.explain(baskets, target, given=given, history=history, value={"a": 1, "b": 1, "c": 0})
    pd.testing.assert_frame_equal(why.loc["a", "i7"], fit.explain(["i1"], "i7", history=["i7"], value=1), rtol=1e-4)
    pd.testing.assert_frame_equal(why.loc["c", "i10"], fit.explain(["i2"], "i10", value=0), rtol=1e-4)
    empty = fit.complete({"a": [], "b": []}, 1, history={"b": [["i3"]] * 2, "a": [["i7"]] * 2}, exclude="i10")
    assert list(empty.index) == [("a", "i7"), ("b", "i3")]
    last = {"c": ["i4"], "a": ["i7"]}
    assert fit.complete(baskets, given=given, history=cs.Dataset.from_baskets(last)).equals(
        fit.complete(baskets, given=given, history=last)
    )
    assert list(fit.similar(["i1", "i2"], among={"i2": ["i3"], "i1": ["i4"]}).index) == [("i1", "i4"), ("i2", "i3")]
    for wrong, why in [({"d": ["i1"]}, "has no 'd'"), ([["i1"], ["i2"], ["i3"]], "one for each")]:
        with pytest.raises(cs.InputError, match=why):
            fit.complete(baskets, history=wrong)


def test_a_grid_gives_what_a_list_does(fit, data):
    batch = next(GridBatcher(fit.model.rows(data.take(data.lengths > 1)), lines=20).epoch(0))
    counting = np.flatnonzero(batch.weight > PADDING)
    for targets in np.split(counting, [np.searchsorted(counting, batch.layout.cells)]):
        mixed, listed = (fit.model.conditional(each) for each in (batch, batch.take(targets)))
        for name in ["rate"] if fit.model.exact_presence else ["intercepts"]:
            torch.testing.assert_close(getattr(mixed, name)[targets], getattr(listed, name))


@rough_posterior()
def test_a_report_and_a_warm_start_take_facts(data, tmp_path):
    first = cs.fit(data.take(range(100)), epochs=1, uncertainty=True, **QUICK)
    found = first.explain(["i1"], "i10", given={"shop": "north"})
    assert found.loc["shop=north", "low"] < found.loc["shop=north", "high"]
    first.report(data.take(range(30)), tmp_path / "report.html", targets=20, draws=50)
    more = cs.Dataset.from_frame(lines(100).replace({"i13": "new", "south": "west"}), **ABOUT)
    with pytest.warns(UserWarning, match="'west'"):
        second = cs.fit(more, warm_start=first, epochs=1, progress=False)
    assert "new" in second.complete([], None, history=["new"]).index


def test_fit_learns_from_the_rows_that_it_holds_out_and_without_facts_adds_no_term(data):
    fit = cs.fit(data, callbacks=[lambda _: True], **QUICK)
    assert any("tenth" in note for note in fit.notes)
    assert fit.record.support.items.sum() == data.matrix.nnz
    plain = cs.fit(cs.Dataset.from_frame(lines(), value="none"), epochs=1, **QUICK)
    assert not [name for name in plain.model.state_dict() if "terms" in name or ".nothing." in name]


def test_a_season_takes_the_place_of_a_false_link_and_a_power_of_exposure_is_recovered():
    found = simulated(rows=3000, epochs=8)
    assert found["lift_without_time"] > 2 and found["lift_with_time"] < 1.3
    assert found["explained_by"] == "season=December"
    assert found["power"] == pytest.approx(found["planted_power"], abs=0.1)


@pytest.mark.parametrize("preset", ["recommended", "pooled"])
def test_an_item_that_no_row_holds_is_ranked_and_explained_by_its_features(preset):
    rng = np.random.default_rng(0)
    kinds = ["red", "blue", "green"]
    baskets = [[f"{kind}{n}" for n in rng.choice(8, 3, replace=False)] for kind in rng.choice(kinds, 400)]
    names = pd.DataFrame(
        [(f"{kind}{n}", f"{kind} thing") for kind in kinds for n in range(9)], columns=["item", "name"]
    )
    fit = cs.fit(cs.Dataset.from_baskets(baskets).describe(item_table=names), preset=preset, epochs=10, **QUICK)
    for open in {False, fit.model.answers_open_rows}:
        chances = fit.complete(["red0", "red1"], None, open=open)["probability"]
        assert chances["red8"] > max(3 * chances["blue8"], chances["blue0"], chances["red2"] / 3)
    assert fit.explain(["red0", "blue0"], "red8")["score"].idxmax() == "red0"
    more = cs.Dataset.from_baskets(baskets).describe(item_table=names.replace({"blue8": "newest"}))
    later = cs.fit(more, warm_start=fit, epochs=1, progress=False)
    beside, apart = (
        later.complete([f"{kind}0", f"{kind}1"], among="newest")["probability"] for kind in ("blue", "red")
    )
    assert beside.item() > 3 * apart.item()


def test_an_item_that_no_row_holds_is_about_as_likely_as_its_kin():
    rng, items = np.random.default_rng(0), np.arange(160).reshape(40, 4)
    families = [items[rng.choice(40, 2, replace=False)] for _ in range(3000)]
    baskets = [[item for item in some[rng.random(some.shape) < 0.6] if item % 16] for some in families]
    table = pd.DataFrame({"item": items.ravel(), "family": [f"f{item // 4}" for item in items.ravel()]})
    fit = cs.fit(cs.Dataset.from_baskets(baskets).describe(item_table=table), epochs=12, progress=False)
    for open in (False, True):
        chances = fit.complete([[first + 1, first + 2] for first in range(0, 160, 4)], 2, open=open)["probability"]
        fourth = chances[chances.index.get_level_values("item") % 4 == 0]
        new = fourth.index.get_level_values("item") % 16 == 0
        assert new.sum() == 10 and fourth[new].mean() > 0.7 * fourth[~new].mean()

    # Such an item has no direct links, so an item that stands for one in a step of training must have none either.
    model, new = fit.model, torch.tensor(fit.model.items.astype(int) % 16 == 0)
    assert model.direct.links()[~new].any() and not model.direct.links()[new].any()
    model.item_features.alone = 1.0
    assert not model.drawn(next(model.batches(cs.Dataset.from_baskets(baskets)))).direct.links().any()


def test_the_command_line_remembers_the_columns(tmp_path):
    def run(*words):
        result = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    frame, early, late, out = lines(), tmp_path / "early.csv", tmp_path / "late.csv", tmp_path / "run"
    frame[frame["row"] < 570].to_csv(early, index=False)
    frame[frame["row"] >= 570].to_csv(late, index=False)
    run("fit", early, "--out", out, "--epochs", 6, "--dim", 4, *(f"--{role}={name}" for role, name in ABOUT.items()))
    run("fit", early, "--out", tmp_path / "plain", "--epochs", 6, "--dim", 4, "--value", "none")
    alone, informed = (
        run("evaluate", out, late, *more)["log_likelihood"] for more in (["--no-earlier"], ["--earlier", early])
    )
    assert informed > alone
    assert "or use --no-earlier" in " ".join(CliRunner().invoke(main, ["diagnose", str(out), str(late)]).output.split())
    assert run("compare", tmp_path / "plain", out, "--on", late, "--earlier", early)[1]["value"] == pytest.approx(
        informed
    )
    chances = [
        {line["item"]: line["probability"] for line in run("complete", out, "--history", item, "--top", 14)}
        for item in ("i4", "i5")
    ]
    assert chances[0]["i4"] > chances[1]["i4"] and chances[0]["i5"] < chances[1]["i5"]
    assert run("explain", out, "i1", "--target", "i10", "--given", "shop=north")[0]["item"] == "shop=north"

    pd.DataFrame({"row": [1, 1], "item": ["i1", "i11"]}).to_csv(tmp_path / "carts.csv", index=False)
    (tmp_path / "carts.txt").write_text("i1,i11\n")
    north = "--given", "shop=north"
    expected = [line["probability"] for line in run("complete", out, "i1", "i11", *north)]
    for rows in ([tmp_path / "carts.csv"], [tmp_path / "carts.txt", "--layout", "baskets"]):
        assert [line["probability"] for line in run("complete", out, "--rows", *rows, *north)] == pytest.approx(
            expected
        )
    day_first = run("complete", out, "i1", "--given", "day=01/02/2020", "--time-format", "%d/%m/%Y")
    assert day_first == run("complete", out, "i1", "--given", "day=2020-02-01")
    assert (
        run("explain", out, "--rows", late, "--earlier", early, "--out", tmp_path / "why.csv")["rows"]
        == frame.loc[frame["row"] >= 570, "row"].nunique()
    )
    assert "history" in set(pd.read_csv(tmp_path / "why.csv")["item"])
