import json

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.data.catalogue import Catalogue
from csefe_pyro.reading.given import given_cells
from tests.data.helpers import refusal, unobserved, write

SALES = pd.DataFrame(
    {
        "row": ["a", "a", "b", "c", "d"],
        "item": ["tea", "jam", "tea", "rye", "jam"],
        "week": [1, 1, 2, 1, 3],
        "store": ["n", "n", "n", "n", "s"],
    }
)
SHELF = pd.DataFrame(
    {
        "price": [2.0, 3.0, 2.5, 0.0, 9.0],
        "week": [1, 1, 2, 2, 2],
        "item": ["tea", "jam", "tea", "jam", "fig"],
        "display": ["end", None, "aisle", "end", "end"],
        "store": "n",
    }
)
PRICES = {("a", "tea"): 2, ("a", "jam"): 3, ("b", "tea"): 2.5, ("b", "jam"): 0, ("c", "tea"): 2, ("c", "jam"): 3}


def figures(data, name="price"):
    feature = data.facts.cell_features[name].on(data.items)
    grid = feature.at(np.arange(len(data))[:, None], np.arange(len(data.items)))
    return {(data.rows[r], data.items[i]): value for (r, i), value in np.ndenumerate(grid) if value == value != ""}


@pytest.fixture(scope="module")
def data():
    return cs.Dataset.from_frame(SALES, value="none", cell_table=SHELF)


def test_a_cell_table_is_joined_on_the_item_and_the_columns_that_it_shares(data, tmp_path):
    assert figures(data) == PRICES and figures(data, "display")["b", "tea"] == "aisle"
    assert data.facts.cell_features["price"].table.shape == (3, 3) and not data.facts.features
    described = cs.Dataset.from_frame(SALES, category=["week", "store"]).describe(cell_table=SHELF)
    by_row_table = cs.Dataset.from_frame(SALES[["row", "item"]], row_table=SALES.drop(columns="item"), cell_table=SHELF)
    assert figures(described) == figures(by_row_table) == PRICES
    files = write(tmp_path, SALES.to_csv(index=False)), write(tmp_path, SHELF.to_csv(index=False), "shelf.csv")
    read = cs.read(files[0], value="none", cell_table=files[1], cell_feature="price")
    again = cs.read(files[0], **json.loads(json.dumps(read.reading)))
    assert figures(again) == PRICES and list(again.facts.cell_features) == ["price"]


def test_features_of_cells_follow_their_rows_and_items(data):
    assert figures(data.take([1])) == {cell: value for cell, value in PRICES.items() if cell[0] == "b"}
    assert figures(data.prepare(drop_items="jam")) == {cell: v for cell, v in PRICES.items() if cell[1] == "tea"}
    assert figures(data.align(["fig", "new"])[0]) == {("b", "fig"): 9}
    assert figures(cs.Dataset.concat(data.split(0.25, 0.25))) == PRICES
    later = cs.Dataset.from_frame(SALES[:2].assign(row="e"), value="none", cell_table=SHELF.assign(price=7))
    joined = cs.Dataset.concat([cs.Dataset.from_baskets({"z": ["tea"]}), data, later])
    assert figures(joined) == PRICES | {("e", "tea"): 7, ("e", "jam"): 7}
    other = cs.Dataset.from_frame(SALES, value="none", cell_table=SHELF.replace(2.5, 2.6))
    assert other.fingerprint() != data.fingerprint() and other.fingerprint(facts=False) == data.fingerprint(facts=False)


def test_a_list_of_cells_and_a_grid_agree():
    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"row": range(300), "item": range(300), "week": rng.integers(9, size=300)})
    shelf = pd.DataFrame({"item": np.arange(2000) % 290, "week": np.arange(2000) // 290, "price": rng.random(2000)})
    data = cs.Dataset.from_frame(sales, value="none", cell_table=shelf)
    feature, (rows, items) = data.facts.cell_features["price"].on(data.items), rng.integers(280, 300, size=(2, 20))
    right = shelf.pivot(index="week", columns="item", values="price").reindex(index=sales["week"], columns=range(300))
    np.testing.assert_allclose(feature.at(np.arange(300)[:, None], np.arange(300)), right)
    np.testing.assert_allclose(feature.at(rows, items), right.to_numpy()[rows, items])
    item, code, count = feature.entries()
    np.testing.assert_allclose(np.bincount(item, feature.values[code] * count, 300), right.sum())


def test_an_item_that_is_not_on_offer_is_unobserved():
    shelf = SHELF.assign(stocked=["yes", "yes", "yes", "no", "yes"])
    data = cs.Dataset.from_frame(SALES, value="none", cell_table=shelf, offered="stocked")
    assert unobserved(data) == unobserved(cs.Dataset.concat(data.split(0.25, 0.25))) == {("b", "jam")}
    assert list(data.facts.cell_features) == ["display", "price"]


def test_a_question_overrides_some_cells(data):
    known, kinds = Catalogue(data.items, {"tea": "Green tea"}), {"price": False, "display": True}
    asked = data.take([0, 3])
    asked.facts = given_cells(asked.facts, {"Green tea": {"Price": "1.5", "display": "end"}}, 2, known, kinds)
    assert figures(asked) == {("a", "tea"): 1.5, ("d", "tea"): 1.5, ("a", "jam"): 3}
    bare = cs.Dataset.from_baskets([["tea", "jam"]])
    bare.facts = given_cells(bare.facts, {"jam": {"price": 4}}, 1, known, kinds)
    assert figures(bare) == {(0, "jam"): 4}
    for cells, cause in [({"tee": {}}, "Unknown item"), ({"tea": {"cost": 1}}, "'cost'"), ({"tea": 2}, "a dict")]:
        assert cause in refusal(given_cells, bare.facts, cells, 1, known, kinds)
    assert "not a number" in refusal(given_cells, bare.facts, {"tea": {"price": "low"}}, 1, known, kinds)


def test_tables_without_a_header_and_with_bare_carriage_returns(tmp_path):
    sales = write(tmp_path, "1\t100\t1\t1\r1\t101\t1\t1\r1\t100\t2\t1\r2\t101\t2\t1\r", "train.tsv")
    prices = write(tmp_path, "100\t1\t1.0\r100\t2\t5.0\r101\t1\t2.0\r101\t2\t3.0\r", "prices.tsv")
    options = {"row": [1, 3], "item": 2, "value": 4, "cell_table": prices}
    assert "`cell_columns=['item', '3', 'price']`" in refusal(cs.read, sales, **options)
    data = cs.read(sales, cell_columns=["item", 3, "price"], **options)
    assert list(figures(data).values()) == [1, 2, 5, 3, 5, 3]


@pytest.mark.parametrize(
    ("shelf", "cause"),
    [
        (SHELF.drop(columns="week"), "differs within the cell 'tea' / 'n'"),
        (SHELF.drop(columns=["week", "store"]), "`cell_columns="),
        (SHELF.assign(week=SHELF["week"] + 10), "under 'week' it has '11', '12', and the rows have '1', '2', '3'"),
        (SHELF.assign(item=list("vwxyz")), "is about an item"),
    ],
)
def test_a_cell_table_that_does_not_fit_is_refused(shelf, cause):
    assert cause in refusal(cs.Dataset.from_frame, SALES, value="none", cell_table=shelf)


@pytest.fixture(scope="module")
def lines():
    """Sales that do not depend on the price. The price changes each day, and each line has its own discount."""
    rng = np.random.default_rng(0)
    row, item = np.nonzero(rng.random((2000, 20)) < np.geomspace(0.005, 0.5, 20))
    shelf = rng.uniform(1, 3, (20, 20))[row // 100, item]
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(row // 100, "D")
    return pd.DataFrame(
        {"row": row, "item": item, "day": day, "shelf": shelf, "paid": shelf - rng.random(len(row)) / 10}
    )


def test_a_price_on_the_sales_lines_comes_from_other_rows_alone(lines):
    def of_row(frame):
        data = cs.Dataset.from_frame(frame, value="none", time="day", feature="paid")
        return figures(data.take(data.rows == row), "paid")

    row = lines["row"].value_counts().index[0]
    own = lines["row"] == row
    assert len(of_row(lines)) == 20
    assert (
        of_row(lines)
        == of_row(lines.assign(paid=lines["paid"].mask(own, 99)))
        == of_row(lines[~own | (own.cumsum() == 1)])
    )


def test_it_is_near_the_shelf_price_and_known_whether_or_not_the_item_is_present(lines):
    data = cs.Dataset.from_frame(lines, value="none", time="day", cell_feature="paid")
    found, common = figures(data, "paid"), lines[lines["item"] >= 15]
    assert len(found) == len(data) * 20
    assert abs([found[cell] for cell in zip(common["row"], common["item"], strict=True)] - common["shelf"]).max() < 0.1


def test_the_sales_lines_are_refused_as_a_cell_table_or_without_a_time(lines):
    sales = lines[["row", "item"]]
    assert "give each presence away" in refusal(cs.Dataset.from_frame, sales, cell_table=lines[["row", "item", "paid"]])
    assert "`time=`" in refusal(cs.Dataset.from_frame, lines, value="none", feature="paid")


def test_a_feature_that_differs_in_few_rows_is_a_mistake_unless_it_is_named_as_of_cells(lines):
    marked = lines.assign(coupon=np.where(np.arange(len(lines)) % 50, "none", "used"))
    assert "`cell_feature='coupon'`" in refusal(
        cs.Dataset.from_frame, marked, time="day", value="none", feature="coupon"
    )
    data = cs.Dataset.from_frame(marked, time="day", value="none", cell_feature="coupon")
    assert pd.Series(figures(data, "coupon").values()).value_counts().index[0] == "none"
