import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.regression import Regression
from csefe_pyro.cli import main
from csefe_pyro.data.splitting import folds_of
from tests.api.test_features import lines
from tests.shortcuts import rough_posterior

QUICK = {"dim": 4, "progress": False}


def orders(frame):
    return cs.Dataset.from_frame(frame, owner="who", time="day", value="none")


@pytest.fixture(scope="module")
def shop():
    """A fit, its training rows and later ones."""
    frame = lines()
    train, test = orders(frame[frame["row"] < 480]), orders(frame[frame["row"] >= 480])
    return cs.fit(train, epochs=10, **QUICK), train, test


def community(count, seed):
    """Species with optima along the heat, of which the last also needs rain. Some sites are empty."""
    rng = np.random.default_rng(seed)
    sites = pd.DataFrame({"heat": rng.uniform(0, 30, count), "rain": rng.uniform(0, 1, count)})
    chance = 0.8 * np.exp(-(((sites[["heat"]].to_numpy() - [8, 10, 14, 18, 20]) / 4) ** 2))
    chance[:, -1] *= sites["rain"] > 0.5
    sites[["ash", "=beech", "cedar", "elm", "fir"]] = (rng.random(chance.shape) < chance).astype(int)
    return sites.set_axis(pd.Index([f"site {seed}-{n}" for n in range(count)], name="site"))


def surveyed(sites):
    return cs.Dataset.from_frame(sites, layout="wide", feature=["heat", "rain"])


@pytest.fixture(scope="module")
@rough_posterior()
def forest():
    return cs.fit(surveyed(community(400, 0)), epochs=20, uncertainty=True, **QUICK)


def test_each_owners_next_row_has_their_favourite(shop):
    fit, train, _ = shop
    table = fit.predict(earlier=train)
    assert table.shape == (30, 14) and table.index.name == "who"
    assert all(item == f"i{int(who[9:]) % 10}" for who, item in table.drop(columns="i10").idxmax(axis=1).items())
    pd.testing.assert_frame_equal(fit.predict(["customer-3"]), table.loc[["customer-3"]], rtol=1e-4)
    best = fit.predict(top=2)["probability"]
    assert best.index.names == ["who", "item"]
    np.testing.assert_allclose(best["customer-3"], table.loc["customer-3"].nlargest(2), rtol=1e-4)


def test_a_prediction_sees_earlier_rows_and_never_its_own_items(shop):
    fit, _, test = shop
    table, last = fit.predict(test), test.take([-1])
    asked = pd.DataFrame({"who": last.facts.owner, "day": pd.to_datetime(last.facts.time, unit="D")})
    alone = fit.predict(asked, earlier=test.take(np.arange(len(test) - 1)))
    np.testing.assert_allclose(table.iloc[-1], alone.iloc[0], rtol=1e-4)
    assert not np.allclose(table.iloc[-1], fit.predict(asked).iloc[0], rtol=1e-3)


def test_new_rows_are_no_history_for_each_other(shop):
    asked = pd.DataFrame({"who": "customer-3", "day": ["2021-01-01", "2021-02-01"]})
    pd.testing.assert_frame_equal(shop[0].predict(asked)[1:], shop[0].predict(asked[1:]), rtol=1e-4)


def test_the_next_recall_and_the_frequency_peer_are_those_counted_by_hand(shop):
    fit, train, test = shop
    figures, table = fit.evaluate(test, next=True, k=2), fit.predict(test)
    every = pd.concat([part.to_frame().assign(at=np.arange(len(part)).repeat(part.lengths)) for part in (train, test)])
    every = every.merge(lines()[["row", "who", "day"]].drop_duplicates())
    popular, ours, theirs = train.to_frame()["item"].value_counts() / 1e4, [], []
    for row, own in every[every["row"] >= 480].groupby("row"):
        before = every[(every["who"] == own["who"].iloc[0]) & (every["day"] < own["day"].iloc[0])]
        counts = before["item"].value_counts().add(popular, fill_value=0)
        for found, scores in ((ours, table.loc[row]), (theirs, counts)):
            found.append(own["item"].isin(scores.nlargest(2).index).sum() / min(2, len(own)))
    assert figures["next_recall_at_2"] == pytest.approx(np.mean(ours))
    assert figures["frequency_next_recall_at_2"] == pytest.approx(np.mean(theirs))
    assert figures["ease_next_recall_at_2"] > figures["popularity_next_recall_at_2"] + 0.1


def test_the_decayed_frequency_follows_a_change_of_habit():
    visits = [(who, day, 10 * (day >= 6) + n) for who in range(5) for day in range(9) for n in range(10)]
    frame = pd.DataFrame(visits, columns=["who", "day", "item"]).eval("row = 9 * who + day")
    frame["day"] = pd.to_datetime(10 * frame["day"], unit="D")
    last = frame["day"] == frame["day"].max()
    figures = cs.fit(orders(frame[~last]), epochs=1, **QUICK).evaluate(orders(frame[last]), next=True)
    assert (figures["frequency_next_recall_at_10"], figures["decayed_next_recall_at_10"]) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*training range")
def test_new_sites_are_predicted_and_scored_with_the_empty_ones(forest):
    sites = community(300, 1).assign(
        heat=lambda frame: frame["heat"].clip(1, 29), rain=lambda f: f["rain"].clip(0.1, 0.9)
    )
    table, scores = forest.predict(sites), forest.evaluate_items(surveyed(sites))
    assert table.index.equals(sites.index) and (sites[table.columns].sum(axis=1) == 0).sum() > 50
    for item, chance in table.items():
        held, lacked = chance[sites[item] == 1], chance[sites[item] == 0]
        auc = stats.mannwhitneyu(held, lacked).statistic / len(held) / len(lacked)
        expected = [auc, held.mean() - lacked.mean(), len(held), 300]
        assert scores.loc[item, ["auc", "tjur", "support", "rows"]].tolist() == pytest.approx(expected, abs=1e-3)
    figures = forest.evaluate(surveyed(sites), next=True)
    assert figures["next_auc"] == pytest.approx(scores["auc"].mean()) and figures["next_auc"] > 0.85
    assert figures["popularity_next_auc"] == 0.5
    assert figures["next_log_likelihood"] > figures["popularity_next_log_likelihood"] + 0.1


def test_items_may_be_scored_from_the_rest_of_their_rows(shop):
    scores = shop[0].evaluate_items(shop[2], next=False)
    assert scores.loc["i12", "auc"] > shop[0].evaluate_items(shop[2]).loc["i12", "auc"] + 0.1


def test_an_absent_item_lowers_its_companion_and_raises_its_rival():
    rng = np.random.default_rng(0)
    meals = [["toast", "jam"], ["rice", "beans"]]
    baskets = [["water", "salt", *meals[n % 2], *rng.choice(list("abcdef"), 2, False).tolist()] for n in range(600)]
    fit = cs.fit(cs.Dataset.from_baskets(baskets), epochs=8, **QUICK)
    unknown, lacking = (fit.complete(["water"], None, absent=absent)["probability"] for absent in ([], ["toast"]))
    assert lacking["jam"] < 0.5 * unknown["jam"] and lacking["rice"] > 1.3 * unknown["rice"]
    assert "toast" not in lacking and lacking["a"] == pytest.approx(unknown["a"], abs=0.1)
    both = fit.complete({"x": ["water"], "y": ["water"]}, None, absent={"y": "toast"})["probability"]
    pd.testing.assert_series_equal(both["x"], unknown, rtol=1e-4)
    pd.testing.assert_series_equal(both["y"], lacking, rtol=1e-4)
    with pytest.raises(cs.InputError, match="which the basket holds"):
        fit.complete(["water"], absent="water")


def test_empty_rows_count_and_one_number_depends_on_another(forest):
    chance = forest.predict(pd.DataFrame({"heat": [28, 20, 20, 8, 8], "rain": [0.5, 0.2, 0.8, 0.2, 0.8]}))
    assert chance.iloc[0].sum() < 0.25
    assert chance["fir"][2] > 0.5 > 0.2 > chance["fir"][1]


def test_a_history_knows_an_items_rhythm_and_the_newest_rows_are_learned():
    """Each owner has their staple in every third row, and a novelty appears in the rows that are held out."""
    lines = [
        (f"{who} {day}", who, day, item)
        for who in range(40)
        for day in range(20)
        for item in ["bread", f"other {(who + day) % 2}", f"staple {who % 4}", "novelty"]
        if (day + who) % 3 == 0 or not item.startswith("staple")
        if day >= 18 or item != "novelty"
    ]
    frame = pd.DataFrame(lines, columns=["row", "who", "day", "item"])
    fit = cs.fit(cs.Dataset.from_frame(frame, value="none", owner="who", time="day", time_format="days"), **QUICK)
    due, just_had = (fit.predict([who]).iloc[0] for who in (4, 8))
    assert due["staple 0"] > 0.7 > 0.3 > just_had["staple 0"]
    assert due["novelty"] > 0.5


def test_intervals_ranges_and_the_response(forest):
    asked = pd.DataFrame({"heat": [10, 45, 60], "rain": 0.5})
    with pytest.warns(UserWarning, match="'heat' is outside its training range.* in 2 rows"):
        table, low, tidy = forest.predict(asked), forest.predict(asked, bound="low"), forest.predict(asked, 5)
    np.testing.assert_allclose(table.iloc[1], table.iloc[2], rtol=1e-4)
    np.testing.assert_allclose(tidy["low"].unstack()[low.columns], low, rtol=1e-4)
    assert (tidy["low"] < tidy["probability"]).all() and (tidy["probability"] < tidy["high"]).all()
    axes = cs.plots.response(forest, "cedar", "heat", given={"rain": 0.7})
    heat, chance = axes.lines[0].get_data()
    assert abs(heat[chance.argmax()] - 14) < 3 and len(axes.collections) == 1


def test_the_regression_is_the_ridge_optimum():
    sites = community(200, 0)
    data = surveyed(sites)
    standard = stats.zscore(sites[["heat", "rain"]].to_numpy())
    design, held = np.c_[np.ones(200), standard, standard**2], sites["fir"].to_numpy()
    best = optimize.minimize(
        lambda w: (np.logaddexp(0, design @ w) - held * (design @ w)).sum() + 2 * w[1:] @ w[1:], np.zeros(5)
    )
    peer = Regression(data)
    found = peer.logits(peer.design(data.facts, 200))[:, data.items.get_loc("fir")]
    np.testing.assert_allclose(found, design @ best.x, atol=0.02)


@pytest.mark.parametrize("by", [None, "row", "owner", "block", "time"])
def test_folds_hold_each_row_out_once_and_keep_groups_apart(shop, by):
    data = shop[1]
    folds, facts = folds_of(data, 4, by, 0), data.facts
    held = np.concatenate([held for _, held in folds])
    assert len(folds) == 4 and len(set(held)) == len(held) and (by == "time" or len(held) == len(data))
    for train, test in folds:
        assert not set(train) & set(test) and len(test) > len(data) / 8
        assert (facts.time[train].max() < facts.time[test].min()) >= (by == "time")
        assert set(facts.owner[train]).isdisjoint(facts.owner[test]) == (by == "owner")
        assert (np.ptp(test) == len(test) - 1) == (by in ("block", "time"))


def test_what_cannot_be_predicted_is_refused(shop, forest):
    for ask, message in [
        (lambda: cs.Fit(cs.CSEFE([1, 2])).predict(pd.DataFrame({"heat": [1]})), "knows nothing of a row"),
        (lambda: forest.predict(), "columns 'heat'"),
        (lambda: forest.predict(pd.DataFrame({"snow": [1]})), "predicts from 'heat'"),
        (lambda: forest.predict(pd.DataFrame({"heat": []})), "no rows"),
        (lambda: shop[0].predict(bound="low"), "needs intervals"),
        (lambda: cs.cross_validate(shop[1], 31, "owner"), "30 groups"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            ask()


def run(*words):
    result = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.filterwarnings("ignore:.*training range")
def test_the_commands_on_sites(tmp_path, forest):
    forest.save(tmp_path / "run")
    (sites := community(240, 1)).to_csv(file := tmp_path / "sites.csv")
    sites[["heat", "rain"]].to_csv(tmp_path / "new.csv")
    run("predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", index_col="site")
    assert "'=beech" in written and written.index.equals(sites.index)
    np.testing.assert_allclose(written, forest.predict(sites), rtol=1e-4)
    reading = ["--layout=wide", "--feature=heat", "--feature=rain"]
    assert run("evaluate", tmp_path / "run", file, *reading, "--next", "--earlier", file)["regression_next_auc"] > 0.8
    assert len(run("evaluate", tmp_path / "run", file, *reading, "--items")) == 5
    folded = pd.DataFrame(run("cross-validate", file, *reading, "--folds=2", "--epochs=8", "--dim=4"))
    assert (folded["rows"] == 240).all() and folded["auc"].mean() > 0.75


def test_the_command_on_owners(tmp_path, shop):
    shop[0].save(tmp_path / "run")
    lines().query("row < 480").to_csv(file := tmp_path / "orders.csv", index=False)
    (tmp_path / "owners.csv").write_text("who\ncustomer-3\n")
    flags = ["--earlier", file, "--owner=who", "--time=day", "--value=none", "--top=1"]
    assert len(run("predict", tmp_path / "run", *flags)) == 30
    (line,) = run("predict", tmp_path / "run", tmp_path / "owners.csv", *flags)
    chance = shop[0].predict().loc["customer-3", "i3"]
    assert line == {"who": "customer-3", "item": "i3", "probability": pytest.approx(chance, rel=1e-4)}
