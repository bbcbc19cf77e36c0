import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs

BRANDS, LIKING, SENSITIVITY = list("abcd"), np.array([0.5, 0.0, -0.3, 0.2]), -2.5


def chances(prices, offered=1):
    rates = np.exp(LIKING + SENSITIVITY * np.log(prices)) * offered
    return rates / rates.sum(-1, keepdims=True)


def visits(count, on_offer=1.0):
    """A multinomial logit, in which the last brand is not always on offer."""
    rng = np.random.default_rng(0)
    prices, offered = np.exp(rng.normal(0, 0.25, (count, 4))).round(3), np.ones((count, 4), int)
    offered[:, -1] = rng.random(count) < on_offer
    chosen = (chances(prices, offered).cumsum(1) > rng.random((count, 1))).argmax(1)
    table = pd.DataFrame({"visit": np.arange(count).repeat(4), "brand": BRANDS * count, "price": prices.ravel()})
    table = table.assign(chosen=np.eye(4, dtype=int)[chosen].ravel(), stocked=offered.ravel())
    roles = {"cell_table": table, "cell_feature": "price", "offered": "stocked"}
    return cs.Dataset.from_frame(table, row="visit", item="brand", value="chosen", **roles)


@pytest.fixture(scope="module", params=[None, "paper"])
def fit(request):
    return cs.fit(visits(24_000, on_offer=0.5), preset=request.param, progress=False)


def test_the_elasticities_are_those_of_the_logit(fit):
    shares = chances(np.ones(4))
    wanted = SENSITIVITY * (np.eye(4) - shares[:, None])
    assert fit.effects("price")["effect"].unstack().loc[BRANDS, BRANDS].to_numpy() == pytest.approx(wanted, abs=0.2)


def test_a_brand_is_not_held_to_lose_where_it_was_not_on_offer(fit):
    prices = np.array([1.2, 1.0, 0.8, 1.0])
    found = fit.predict(cells={brand: {"price": price} for brand, price in zip(BRANDS, prices, strict=True)})
    assert found[BRANDS].to_numpy()[0] == pytest.approx(chances(prices), abs=0.025)
    rows = visits(40, on_offer=0.0)
    assert fit.predict(rows)["d"].max() < 1e-9
    assert fit.predict(rows).sum(axis=1).tolist() == pytest.approx([1] * 40, abs=1e-4)


def test_it_is_scored_saved_and_says_what_it_cannot_answer(fit, tmp_path):
    rows = visits(300)
    own = fit.predict(rows)[rows.items].to_numpy()[np.arange(300), rows.entries]
    assert fit.evaluate(rows)["log_likelihood"] == pytest.approx(np.log(own).mean(), abs=1e-4)
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(cs.load(tmp_path).effects("price"), fit.effects("price"))
    for ask in (fit.complete, fit.explain, fit.callers):
        with pytest.raises(cs.InputError, match="choice"):
            ask(["a"])


def test_features_and_histories_move_a_choice():
    rng = np.random.default_rng(0)
    who, north = np.arange(1200) % 60, rng.random(1200) < 0.5
    brand = np.where(rng.random(1200) < 0.5, who % 4, 4 + north)
    lines = pd.DataFrame({"row": range(1200), "item": brand, "who": who, "day": np.arange(1200) // 60, "north": north})
    data = cs.Dataset.from_frame(lines, value="none", owner="who", time="day", time_format="days", feature="north")
    fit = cs.fit(data, epochs=12, progress=False)
    found = fit.predict(pd.DataFrame({"who": [1, 2], "day": 20, "north": [True, False]}))
    assert [set(line.nlargest(2).index) for _, line in found.iterrows()] == [{1, 5}, {2, 4}]
    cs.testing.check_capture(fit.model, "prior", data)


def test_an_alternative_with_no_line_was_not_on_offer():
    table = pd.DataFrame(
        {"row": [1, 1, 2, 2, 2], "item": list("ababc"), "value": [1, 0, 0, 0, 1], "price": range(1, 6)}
    )
    fit = cs.fit(rows := cs.Dataset.from_frame(table, cell_table=table), epochs=1, progress=False)
    assert (fit.predict(rows)["c"] > 1e-9).tolist() == [False, True]
    table = pd.DataFrame({"row": range(40), "item": list("ab") * 20, "shop": "north"}).iloc[[0, *range(40)]]
    stray = cs.Dataset.from_frame(table.assign(item=["b", *table["item"][1:]]), feature="shop")
    assert any("not taken as choices" in note for note in cs.fit(stray, dim=2, epochs=1, progress=False).notes)
