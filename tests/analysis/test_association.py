"""Signed effects, the association of pairs, and which pairs are real."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import csefe_pyro as cs
from csefe_pyro.analysis.answers import attribution
from csefe_pyro.analysis.answers.chance import surprise
from csefe_pyro.cli import main
from csefe_pyro.data.support import Support
from experiments import harris
from experiments.explanations import discoveries, planted
from tests.simulate import random_rows, scrambled


@pytest.fixture(scope="module")
def fit():
    return cs.fit(planted.planted(3000, 12, seed=0), dim=16, epochs=8, progress=False)


def log_odds(fit, basket, target):
    return special.logit(fit.complete(basket, among=[target], open=False).probability.item())


@pytest.mark.parametrize("model", [cs.Causes, cs.CSEFE])
def test_an_association_is_the_log_odds_ratio_of_rows_with_an_item_and_without(model):
    baskets = [[0, 1, 2], [1], [0, 1], [3, 4], [1, 5, 6], [0, 7, 8], [0, 3]]
    rows, built = cs.Dataset.from_baskets(baskets), model(range(9), 3)
    built.initialize(random_rows([3] * 30, 9, highest=1), 1.0)
    made_up = cs.Fit(scrambled(built, 0.3))
    rests = [rest for basket in baskets if (rest := [item for item in basket if item > 1])]

    def effect(source, target):
        chances = [[special.expit(log_odds(made_up, rest + more, target)) for rest in rests] for more in ([], [source])]
        return np.diff(special.logit(np.mean(chances, 1))).item()

    assert made_up.associations(rows=rows).loc[0, 1] == pytest.approx((effect(0, 1) + effect(1, 0)) / 2, abs=1e-4)
    scores = made_up.callers(0, None).score
    assert list(made_up.callers(0, 8).index) == list(scores.index[scores > 0])
    assert (scores[1] + made_up.callers(1, None).score[0]) / 2 == pytest.approx(
        made_up.associations().loc[0, 1], abs=1e-4
    )


def test_typical_rows_give_what_real_ones_do(fit):
    typical, real = (fit.associations(rows=rows).stack().dropna() for rows in (None, planted.planted(1000, 12, seed=1)))
    assert typical.corr(real) > 0.97 and (typical - real).abs().median() < 0.03


def test_effects_are_shapley_values_against_typical_items(monkeypatch):
    made_up = cs.Fit(scrambled(cs.Causes(range(15), 3)))
    typical = attribution._stand_ins(made_up.record, np.array([0]))[0, :3].tolist()
    basket = [item for item in range(1, 15) if item not in typical][:3]
    orders = np.array(list(permutations(range(3))))
    monkeypatch.setattr(attribution, "_orders", lambda _: (orders, np.zeros(len(orders), int)))

    def reached(own):
        return log_odds(made_up, np.where(own, basket, typical).tolist(), 0)

    expected = [np.mean([reached(o <= o[slot]) - reached(o < o[slot]) for o in orders]) for slot in range(3)]
    assert np.allclose(made_up.explain(basket, 0).effect[basket], expected, atol=1e-4)


def test_the_true_causes_have_the_largest_effects_with_their_signs(fit):
    found = planted.explained(fit, seed=0)
    assert (found["right"].dropna() >= 0.9).all() and found["callers"].min() > 0.4
    assert found["bystanders"].max() < 0.1 and found["inhibitors"].max() < 0.02
    basket = ["bystander 0", "stopper", "first", "second"]
    assert list(fit.explain(basket, "needs both", order="effect", top=3).index[2:]) == ["stopper"]
    assert "stopper" not in fit.callers("needs both", 99).index


def test_twins_share_an_effect_that_taking_out_either_would_miss(fit):
    lines = fit.explain(["twin", "other twin", "bystander 0", "bystander 1"], "called by twins")
    assert (lines.effect[["twin", "other twin"]] > 1).all() and (lines.without > 0.3).all()


def test_rivals_come_first_and_real_pairs_are_the_planted_ones(fit):
    assert planted.rivals_come_first(fit)
    table = cs.real_pairs(fit)
    real = table[table.real]
    assert len(real) >= 6 and set(map(frozenset, real.index)) <= planted.TRUE_PAIRS
    assert table.real.iloc[[0, -1]].all() and set(table.index[-1]) == planted.RIVALS
    assert np.allclose(table.effect, fit.pairs(None).score[table.index], atol=1e-4)
    some = cs.real_pairs(fit, ["called", "caller", "bystander 0"], fdr=0.01)
    assert some.real.tolist() == [True, False, False]


def test_the_command_lists_the_real_pairs(fit, tmp_path):
    fit.save(tmp_path)
    table = cs.real_pairs(fit).query("real")
    for flags, expected in [([], table), (["--repel"], table.query("effect < 0"))]:
        lines = json.loads(CliRunner().invoke(main, ["pairs", str(tmp_path), "--real", "--json", *flags]).stdout)
        assert {(line["item"], line["other"]) for line in lines} == set(expected.index)


@pytest.mark.parametrize(
    "make",
    [
        lambda: discoveries.network(5000, 0),
        lambda: discoveries.shopping(5000, 0, items=60),
        lambda: (random_rows([4] * 3000, 20), set()),
        lambda: (random_rows([2, 20] * 900, 40), set()),
    ],
)
def test_neither_row_lengths_nor_third_items_make_a_pair_real(make):
    data, true = make()
    ends = np.transpose(np.triu_indices(len(data.items), 1))
    p_values = surprise(Support.of(data), np.arange(len(data.items)))[2][*ends.T]
    found = {frozenset(data.items[pair]) for pair in ends[stats.false_discovery_control(p_values) <= 0.05]}
    assert len(found - true) <= 0.07 * len(found) and len(found & true) >= 0.8 * len(true)


@pytest.mark.parametrize(("options", "message"), [({"fdr": 5}, "`fdr=`"), ({"among": ["twin"]}, "from 2 to")])
def test_a_bad_question_about_real_pairs_is_refused(fit, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.real_pairs(fit, **options)


def sites(present, **columns):
    table = pd.DataFrame(present.astype(int)).assign(**columns).rename_axis("site").reset_index()
    roles = {"time": "date"} if "date" in columns else {"feature": list(columns)}
    return cs.Dataset.from_frame(table, layout="wide", row="site", **roles)


def test_a_pair_is_tested_given_the_features_which_have_their_own_effects(tmp_path):
    rng = np.random.default_rng(1)
    heat, noise, slopes = rng.normal(size=1200), rng.logistic(size=(1200, 15)), np.linspace(-1.5, 1.5, 15)
    present = heat[:, None] * slopes + noise > 1
    present[:, 8] |= present[:, 7] & (rng.random(1200) < 0.4)
    data = sites(present, heat=heat)
    cs.fit(data.take(range(900)), dim=4, progress=False, out=tmp_path)
    fit = cs.load(tmp_path)
    assert [tuple(map(int, pair)) for pair in cs.real_pairs(fit).query("real").index] == [(7, 8)]
    effects = fit.effects("heat").effect.rename(int).sort_index()
    assert effects.drop(8).to_numpy() == pytest.approx(np.delete(0.73 * slopes, 8), abs=0.25)
    shares = fit.variation(data.take(range(900, 1200))).rename(int)
    assert np.allclose(shares[["features", "other_items", "unexplained"]].sum(axis=1), 1)
    assert shares.features[0] > 0.15 > 0.03 > shares.features[7] and set(shares.other_items.nlargest(2).index) == {7, 8}


def test_a_season_makes_no_pair_real():
    rng = np.random.default_rng(1)
    date, chance = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(730, size=3000), "D"),
        np.full((3000, 14), 0.2),
    )
    chance[:, :4] = np.where((date.month == 12) & (date.day > 10), 0.7, 0.02)[:, None]
    assert not cs.real_pairs(
        cs.fit(sites(rng.random(chance.shape) < chance, date=date), dim=4, progress=False)
    ).real.any()


def test_no_finding_rests_on_one_row():
    rows = cs.trips().take(range(300))
    fit = cs.fit(rows, dim=4, epochs=3, progress=False)
    held = pd.Series(fit.record.support.items, fit.model.items)
    real = cs.real_pairs(fit).query("q_value < 1").index
    for items in fit.similar().index, fit.together().index, fit.pairs().index, fit.callers().index:
        assert held[items.get_level_values(1)].min() >= 5
    assert fit.pairs(50).support.min() > 1 and all(held[real.get_level_values(end)].ge(3).all() for end in (0, 1))


def test_known_interactions_are_recovered_better_than_by_regressions():
    landscapes = [harris.simulated(400, seed) for seed in range(2)]
    found = harris.recovered(pd.concat(harris.estimates(*each) for each in landscapes))
    assert found["associations"] > found["regression"] + 0.02
