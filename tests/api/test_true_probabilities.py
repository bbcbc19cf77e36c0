"""The default's probabilities, against rows whose law is known."""

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.model.terms.launches import launches
from tests.simulate import themed_baskets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"dim": 8, "prior": cs.Callers(rank=8), "progress": False}


def wide(present, first=0, **columns):
    table = pd.DataFrame(present.astype(int)).add_prefix("i").assign(row=first + np.arange(len(present)), **columns)
    roles = {role: role for role in ("owner", "time") if role in columns} or {"feature": list(columns) or None}
    return cs.Dataset.from_frame(table, layout="wide", row="row", **roles)


def parts(data, shown, rng):
    """Random parts of the rows that have more, and the (parts, items) table of what else those held."""
    rest = data.matrix[data.lengths > shown].toarray() > 0
    chosen = np.argsort(-(rest + rng.random(rest.shape)))[:, :shown]
    np.put_along_axis(rest, chosen, False, 1)
    return [list(data.items[some]) for some in chosen], rest


def chances(answer, data):
    return answer["probability"].unstack(fill_value=0).reindex(columns=data.items, fill_value=0).to_numpy()


@pytest.fixture(scope="module")
def carts():
    """Rows of very unlike lengths, and a fit to 600. Half of the items are so rare that those hold some in no row."""
    rng = np.random.default_rng(0)
    rates = np.append(np.geomspace(0.4, 0.02, 60), np.full(60, 0.001)) * rng.gamma(2, 0.5, (8000, 1))
    data = wide(rng.random(rates.shape) < -np.expm1(-rates))
    train = data.take(range(600))
    return cs.fit(train, **QUICK), train, data.take(range(600, 8000))


def test_a_fit_to_few_rows_is_not_too_sure_of_a_short_cart():
    train, _, test = cs.trips().prepare(presence=True).split(valid=0.01, test=0.96, seed=0)
    test = test.take(range(4000))
    baskets, rest = parts(test, 3, np.random.default_rng(0))
    top = chances(cs.fit(train, **QUICK).complete(baskets), test)
    assert top.sum() / rest[top > 0].sum() == pytest.approx(1, abs=0.1)


def test_a_few_long_rows_do_not_make_the_top_of_a_cart_too_sure():
    rng = np.random.default_rng(0)
    taste = rng.normal(size=(2300, 6)) @ rng.normal(0, 0.4, (6, 300)) + rng.normal(-2.5, 1, 300)
    data = wide(rng.logistic(size=taste.shape) < taste)
    fit, test = cs.fit(data.take(range(300)), **QUICK), data.take(range(300, 2300))
    baskets, rest = parts(test, 8, rng)
    top = chances(fit.complete(baskets), test)
    assert top.sum() / rest[top > 0].sum() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("shown", [1, 3, 8])
def test_complete_expects_as_much_of_a_cart_as_comes(carts, shown):
    fit, _, test = carts
    baskets, rest = parts(test, shown, np.random.default_rng(0))
    top = chances(fit.complete(baskets), test)
    assert top.sum() / rest[top > 0].sum() == pytest.approx(1, abs=0.1)


def test_an_item_that_no_training_row_holds_has_about_its_chance(carts):
    fit, train, test = carts
    baskets, rest = parts(test, 2, np.random.default_rng(0))
    unseen = train.matrix.sum(0) == 0
    expected = chances(fit.complete(baskets, None), test)[:, unseen].sum()
    assert unseen.sum() > 20 and 0.6 < expected / rest[:, unseen].sum() < 1.6


def test_predict_is_right_for_guests_first_orders_and_regulars():
    rng = np.random.default_rng(0)
    owner, day = rng.integers(500, size=2400).astype(str).astype(object), np.sort(rng.integers(700, size=2400))
    owner[rng.random(2400) < 0.2] = None
    kind = np.where(pd.isna(owner), "guest", np.where(pd.Series(owner).duplicated(), "regular", "first"))
    level = pd.Series(kind).map({"guest": 0.5, "first": 1.6, "regular": 1.0}).to_numpy()
    present = rng.random((2400, 20)) < level[:, None] * np.linspace(0.4, 0.05, 20)
    data = wide(present, owner=owner, time=pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"))
    expected = cs.fit(data, **QUICK).predict(data).sum(axis=1).groupby(kind).sum()
    assert (expected / pd.Series(present.sum(1)).groupby(kind).sum()).to_numpy() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("effect", "least_gain"), [(0, -0.005), (1, 0.03)])
def test_features_of_noise_cost_little_and_do_not_hide_a_real_one(effect, least_gain):
    rng = np.random.default_rng(0)
    columns = {f"x{at}": each for at, each in enumerate(rng.normal(size=(12, 1000)))}
    present = rng.random((1000, 30)) < 1 / (1 + np.exp(1.5 - effect * columns["x0"][:, None] * rng.normal(size=30)))
    data = wide(present, **columns)
    ours = cs.fit(data.take(range(400)), **QUICK).predict(data.take(range(400, 1000)))[data.items]
    found, frequencies = (np.log(np.where(present[400:], p, 1 - p)).mean() for p in (ours, present[:400].mean(0)))
    assert found - frequencies > least_gain


def test_the_copies_of_a_row_stay_on_one_side_of_a_split():
    once = themed_baskets(200)
    thrice = cs.Dataset.from_sparse(once.matrix[np.tile(np.arange(200), 3)])
    sides = [set(part.rows.astype(int) % 200) for part in thrice.split(valid=0.1, test=0.1)]
    assert sum(map(len, sides)) == 200 and min(map(len, sides)) >= 15


def test_a_refresh_ends_where_a_fit_to_all_rows_would():
    data = themed_baskets(2200, themes=8, size=6).prepare(presence=True)
    early, late, both, test = (data.take(range(*ends)) for ends in [(500,), (500, 1000), (1000,), (1000, 2200)])
    stale = cs.fit(early, **QUICK)
    fits = stale, cs.fit(late, warm_start=stale, progress=False), cs.fit(both, **QUICK)
    before, refreshed, whole = (fit.evaluate(test, peers=False, draws=2).log_likelihood for fit in fits)
    assert refreshed > before and refreshed > whole - 0.005


def test_an_item_is_not_absent_before_it_went_on_sale():
    rng = np.random.default_rng(0)
    present, days = rng.random((1400, 12)) < 0.3, pd.to_timedelta(np.arange(1400) // 4, "D")
    present[:1050, 0] = False
    lines = pd.DataFrame(np.argwhere(present), columns=["row", "item"])
    data = cs.Dataset.from_frame(lines.assign(day=pd.Timestamp("2020-01-02") + days[lines["row"]]), time="day")
    assert list(data.items[launches(data).any(1)]) == [0]
    fit = cs.fit(data, **QUICK)
    before, after = (fit.complete([1], None, given={"day": day}).probability[0] for day in ("2020-03-01", "2021-03-01"))
    assert before < 0.02 and after == pytest.approx(0.3, abs=0.1)
