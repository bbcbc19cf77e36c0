"""Side tables are joined by the names of their columns, whatever their order and their format."""

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from tests.data.helpers import refusal, unobserved, write

ORDERS = pd.DataFrame(
    {"order": [1, 1, 2, 3], "customer": [3, 3, 1, 2], "day": "2024-01-05", "product": ["tea", "jam", "tea", "rye"]}
)
COLUMNS = {"row": "order", "item": "product"}
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.reset_index(drop=True).to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "a.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "frame": None,
}


def shop(rng):
    """Sales, and a side table of each kind. Orders, customers, products and weeks all have small numbers."""
    order, days = rng.integers(1, 13, 40), pd.date_range("2024-01-01", periods=3)
    sales = pd.DataFrame(
        {"order": order, "customer": order % 5 + 1, "day": days[order % 3], "product": rng.integers(1, 7, 40)}
    )

    def about(count, **keys):
        size = pd.Series(rng.integers(1, 40, count) / 4).mask(np.arange(count) == 1)
        return pd.DataFrame(
            keys | {"rank": rng.permutation(count) + 1, "size": size, "kind": rng.choice(["a", "b c"], count)}
        )

    key = rng.choice(["order", "customer"])
    return sales, {
        "row_table": about(14, **{key: np.arange(1, 15)}),
        "item_table": about(8, product=np.arange(1, 9)),
        "cell_table": about(18, product=np.arange(18) % 6 + 1, day=days.repeat(6)).rename(
            columns={"rank": "x", "size": "y", "kind": "z"}
        ),
        "unobserved": pd.DataFrame({"order": order[:4], "product": [1, 2, 3, 4]}),
    }


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*WRITERS] * 2)))
def test_the_order_and_the_format_of_side_tables_change_nothing(tmp_path, seed, name):
    rng = np.random.default_rng(seed)
    sales, tables = shop(rng)
    changed = {
        kind: table.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
        for kind, table in tables.items()
    }
    for kind, table in changed.items() if WRITERS[name] else ():
        changed[kind] = tmp_path / f"{kind}-{name}"
        WRITERS[name](table, changed[kind])
    first, second = (
        cs.Dataset.from_frame(sales, **COLUMNS, owner="customer", time="day", **each) for each in (tables, changed)
    )
    assert first.fingerprint() == second.fingerprint() and first.rows.equals(second.rows)
    assert list(second.facts.features) == list(second.facts.item_table) == ["kind", "rank", "size"]
    assert list(second.facts.cell_features) == ["x", "y", "z"] and unobserved(first) == unobserved(second) != set()
    key = tables["row_table"].columns[0]
    ranks = sales.drop_duplicates("order").merge(tables["row_table"], on=key, how="left")["rank"]
    assert second.facts.features["rank"].tolist() == ranks.astype(str).tolist()


def segments(table, orders=ORDERS, **options):
    data = cs.Dataset.from_frame(orders, **COLUMNS, row_table=pd.DataFrame(table | {"segment": list("abc")}), **options)
    return "".join(data.facts.features["segment"])


def test_a_key_is_found_by_its_name_with_or_without_id():
    assert segments({"Order ID": [1, 2, 3]}) == segments({"order_no": [1, 2, 3], "customer": [3, 1, 2]}) == "abc"
    assert (
        segments({"customer_id": [1, 2, 3]})
        == segments({"Customer": [1, 2, 3], "day": "2020-01-01"}, owner="customer", time="day")
        == "cab"
    )


def test_numbers_that_could_be_of_orders_or_of_customers_are_asked_about():
    message = refusal(segments, {"id": [1, 2, 3]})
    assert "`row_columns=" in message and "the data has 'order' ('1'), 'customer' ('3')" in message
    assert segments({"id": [1, 2, 3]}, row_columns={"id": "customer"}) == "cab"
    assert segments({"id": [1, 2, 3]}, row_columns={"id": "order"}) == "abc"
    alone = ORDERS.drop(columns="customer")
    assert segments({"id": [1, 2, 3]}, alone) == "abc"
    assert "`row_columns=" in refusal(segments, {"customer_id": [1, 2, 3]}, alone)
    assert "`row_columns=" in refusal(segments, {}, alone)


def test_numbers_are_asked_about_whatever_the_rows_and_the_customers_are_called():
    table = pd.DataFrame({"cust_no": [1, 2, 3], "segment": list("abc")})
    orders = ORDERS.rename(columns={"order": "row"})
    assert "`row_columns=" in refusal(cs.Dataset.from_frame, orders, item="product", row_table=table)


def test_a_name_that_two_tables_share_by_chance_is_no_key():
    orders, states = ORDERS.assign(status="paid"), {"status": ["paid", "gold", "new"]}
    people = {"customer": [1, 2, 3]} | states
    assert segments(people, orders, owner="customer", time="day") == "cab"
    at_home = people | {"site": list("xyz")}
    assert segments(at_home, orders.assign(site="x"), owner="customer", time="day") == "cab"
    assert "differs from the data in 'status'" in refusal(segments, people, orders)
    assert segments(people, orders, row_columns={"status": "tier"}) == "cab"
    assert segments(people | {"status": "paid"}, orders) == "cab"
    assert "`row_columns=" in refusal(segments, {"id": [1, 2, 3]} | states, orders)


def test_a_table_of_some_visits_is_not_taken_for_one_of_sites():
    visits = pd.DataFrame({"survey": [1, 2, 3], "site": list("nns"), "day": [5, 6, 6], "item": "jay"})
    options = {"row_table": pd.DataFrame({"site": ["n", "s"], "day": [5, 6], "wind": [3, 4]}), "item": "item"}
    assert "Add that to `row=`" in refusal(cs.Dataset.from_frame, visits, row="survey", **options)
    data = cs.Dataset.from_frame(visits, row=["survey", "day"], **options)
    assert data.facts.features["wind"].tolist() == ["3", "", "4"]


def test_numbered_items_are_found_under_any_usual_name_for_items():
    sales, kinds = pd.DataFrame({"row": 1, "sku": [7, 8]}), pd.DataFrame({"kind": ["a", "b"], "product_id": [8, 7]})
    table = cs.Dataset.from_frame(sales, item="sku", item_table=kinds).facts.item_table
    assert table["kind"].to_dict() == {"7": "b", "8": "a"}


@pytest.mark.parametrize("cell", [{"colour": "red"}, [["a", "b"], ["c"]]])
def test_a_nested_cell_is_no_list_of_tags(cell):
    table = pd.DataFrame({"item": ["tea"], "tags": [cell]})
    assert "nested" in refusal(cs.Dataset.from_baskets([["tea"]]).describe, item_table=table)


def test_a_plus_or_a_hash_is_part_of_a_label():
    kinds = pd.DataFrame({"item": ["C#", "A 1"], "kind": ["a", "b"]})
    table = cs.Dataset.from_baskets([["C++", "A-1"]]).describe(item_table=kinds).facts.item_table
    assert table["kind"].to_dict() == {"A-1": "b", "C#": "a"}


def test_a_table_may_be_keyed_by_a_part_of_the_label_or_by_another_column():
    visits = pd.DataFrame({"site": ["n", "n", "s"], "year": [1, 2, 1], "bird": "jay", "sky": ["wet", "dry", "dry"]})
    for table, right in [({"site": ["s", "n"]}, "bba"), ({"sky": ["dry", "wet"]}, "baa"), ({"year": [2, 1]}, "bab")]:
        data = cs.Dataset.from_frame(
            visits, row=["site", "year"], item="bird", row_table=pd.DataFrame(table | {"x": ["a", "b"]})
        )
        assert "".join(data.facts.features["x"]) == right


def test_lines_about_one_row_must_agree():
    assert "'segment' differs within row '1'" in refusal(segments, {"order": [1, 1, 2]})


def test_a_spelling_that_fits_two_items_is_refused_and_an_exact_one_prevails():
    data, kinds = cs.Dataset.from_baskets([["007", "07"]]), pd.DataFrame({"item": ["7"], "kind": "a"})
    assert "'7' could stand for any of '007', '07'" in refusal(data.describe, item_table=kinds)
    both = pd.DataFrame({"item": ["007", "07"], "kind": ["a", "b"]})
    assert data.describe(item_table=both).facts.item_table["kind"].to_dict() == {"007": "a", "07": "b"}


def test_a_sheet_of_a_workbook_is_a_side_table(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "shop.xlsx") as writer:
        ORDERS.to_excel(writer, sheet_name="sales", index=False)
        pd.DataFrame({"customer": [1, 2, 3], "age": [20, 30, 40.5]}).to_excel(writer, sheet_name="people", index=False)
    assert "shop.xlsx#people" in refusal(cs.read, book, sheet="sales", row_table=book, **COLUMNS)
    data = cs.read(book, sheet="sales", row_table=f"{book}#people", **COLUMNS)
    assert data.facts.features["age"].tolist() == ["40.5", "20", "30"]


def test_a_side_table_needs_no_flag_for_its_own_separator_or_title(tmp_path):
    sales = write(tmp_path, "row item\na tea\nb jam\n")
    for text in [
        '"soil" "n"\n"a" "clay" 1\n"b" "sand" 2\n',
        "Soils, 2024\n\nsoil,row\nclay,a\nsand,b\n",
        "row|soil\na|clay\nb|sand\n",
    ]:
        data = cs.read(sales, sep="space", row_table=write(tmp_path, text, "side.txt"))
        assert data.facts.features["soil"].tolist() == ["clay", "sand"]


def test_no_item_is_made_of_a_second_spelling_a_total_or_an_empty_line():
    kinds = pd.DataFrame({"item": ["tea", "TEA", "Total", "fig", "new"], "kind": ["a", "b", "c", None, "a"]})
    data = cs.Dataset.from_baskets([["tea"]]).describe(item_table=kinds)
    assert data.facts.item_table["kind"].to_dict() == {"new": "a", "tea": "a"}
    assert "Left out 1 label in another spelling, such as 'TEA' for 'tea'." in data.notes


def test_a_table_of_days_meets_times_by_their_day():
    stamps = ["2024-01-05 10:00", "2024-01-05 10:01", "2024-01-06 00:00", "2024-01-07 23:59"]
    days = {"day": ["2024-01-07", "2024-01-06", "2024-01-05"]}
    assert segments(days, ORDERS.assign(day=stamps), time="day") == "cba"


@pytest.mark.parametrize("option", ["row_table", "item_table", "cell_table"])
def test_a_side_table_with_a_header_alone(tmp_path, option):
    side = {option: write(tmp_path, "order,product,x\n")}
    assert "no line below its header" in refusal(cs.Dataset.from_frame, ORDERS, **COLUMNS, **side)
