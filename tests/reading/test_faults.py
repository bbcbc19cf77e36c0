"""Small files in ``faults/`` that are easy to misread, each with what it holds. Their values are invented."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.batching.histories import Histories
from csefe_pyro.data.facts import Past
from csefe_pyro.data.scales import dates_of, scales_of
from csefe_pyro.data.tokens import tokens_of
from tests.data.helpers import cells, refusal, unobserved, write

ORDERS = {"row": "order", "item": "product"}
EVENTS = {"row": "eventID", "item": "scientificName", "time": "eventDate"}
SOILS = ["clay", "sand", "peat", "clay", "peat", "sand"]
REGIONS = ["north", "south", "north", "east"]


@pytest.fixture(autouse=True)
def in_the_folder(monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name("faults"))


def features(data):
    return {name: column.tolist() for name, column in data.facts.features.items()}


def times(data):
    return dates_of(data.facts.time).strftime("%Y-%m-%d %H:%M").fillna("").tolist()


def earlier_rows(data):
    own = Past.of(data)
    return Histories(own.owner, own.time, [own, *data.facts.past], data.items).counts.tolist()


def kinds(data):
    return {scale.column: scale.kind for scale in scales_of(data.facts)}


def test_tables_without_labels_are_matched_by_position():
    found = features(cs.read("community-no-labels.csv", layout="wide", row_table="environment-no-labels.csv"))
    assert found["soil"] == SOILS and set(found) == {"moisture", "soil", "depth"}


def test_the_row_names_of_r_are_labels_in_frames_and_in_files():
    files = "community-r-row-names.csv", "environment-r-row-names.csv"
    own, side = (pd.read_csv(file, index_col=0) for file in files)
    for data in [
        cs.Dataset.from_frame(own, layout="wide", row_table=side),
        cs.read(files[0], layout="wide", row_table=files[1]),
    ]:
        assert features(data) == {"nitrogen": ["19", "23", "15", "20", "24", "22"], "soil": SOILS}


def test_a_table_of_owners_is_joined_on_the_owner():
    about = {"owner": "customer", "time": "date", "row_table": "customers.csv"}
    for named in [{"feature": "segment"}, {}]:
        data = cs.read("orders-with-customers.csv", **ORDERS, **about, **named)
        assert data.facts.owner.tolist() == ["3", "1", "3", "2"] and earlier_rows(data) == [0, 0, 1, 0]
        assert features(data) == {"segment": ["family", "trade", "family", "student"]}


def test_the_index_that_pandas_saved_is_neither_a_key_nor_a_feature():
    table = cs.read("baskets-of-numbered-items.csv", item_table="item-table-saved-with-index.csv").facts.item_table
    assert table.to_dict() == {"kind": {"1": "drink", "2": "spread", "3": "grain", "4": "grain"}}


@pytest.mark.parametrize("table", ["row-table-labels-not-first.csv", "row-table-labels-with-point.csv"])
def test_labels_are_found_in_any_column_and_with_a_point(table):
    assert features(cs.read("orders-in-lines.csv", **ORDERS, row_table=table)) == {"region": REGIONS}


def test_the_sampling_file_of_ebird():
    data = cs.read(
        "ebird-observations.txt", layout="ebird", row_table="ebird-sampling.txt", exposure="DURATION MINUTES"
    )
    assert dict(zip(data.rows, data.facts.exposure, strict=True)) == {"S1": 30, "S2": 45, "S4": 20}
    assert "Joined ebird-sampling.txt on 'SAMPLING EVENT IDENTIFIER'. Found no row for 2 lines." in data.notes


def test_lost_zeros_and_the_dots_of_r_make_no_new_items():
    codes = cs.read("codes-with-leading-zeros.csv", item_table="item-table-zeros-lost.csv")
    assert codes.facts.item_table["kind"].to_dict() == {
        "0071": "drink",
        "0450": "spread",
        "1203": "drink",
        "2210": "spread",
    }
    assert "Matched 2 labels in another spelling, such as '71' for '0071'." in codes.notes
    birds = cs.read("species-with-dots.csv", layout="wide", item_table="traits-with-spaces.csv")
    assert birds.facts.item_table["mass"].to_dict() == dict(zip(birds.items, ["18", "23", "210", "500"], strict=True))


def test_side_tables_without_a_header():
    data = cs.read("baskets.csv", row_table="row-table-no-header.dat")
    assert features(data) == {"2": [*REGIONS, "south"], "3": ["25", "35", "18", "45", "25"], "4": list("47427")}
    assert list(features(cs.read("baskets.csv", row_table="row-table-no-header.dat", feature=2))) == ["2"]
    table = cs.read("baskets.csv", item_table="item-table-no-header.dat").facts.item_table
    assert table.loc["tea"].tolist() == ["Green tea", "drink"] and len(table) == 5


def test_a_header_that_is_one_field_short():
    data = cs.read("baskets.csv", row_table="row-table-short-header.txt")
    assert features(data)["soil"] == SOILS[:5] and kinds(data)["depth"] == "number"


def test_tags_are_features_as_lists_or_one_to_a_line():
    lists = pd.read_json("item-tags-as-lists.jsonl", lines=True)
    for table in ["item-tags-as-lists.jsonl", lists, lists.explode("tags")]:
        data = cs.read("baskets.csv", item_table=table)
        tokens, held = tokens_of(data.facts.item_table, data.items)
        assert list(data.items[held.toarray()[:, tokens.index("tags=breakfast")] > 0]) == ["tea", "jam", "oat"]
    table = cs.read("baskets.csv", item_table="item-features-one-to-a-line.csv").facts.item_table
    assert table.loc["tea"].to_dict() == {"origin": "india", "tag": "breakfast|drink"}


def test_unobserved_cells_as_a_grid_or_as_pairs():
    assert unobserved(cs.read("baskets.csv", unobserved="unobserved-as-a-grid.csv")) == {
        ("1", "rye"),
        ("2", "jam"),
        ("3", "tea"),
    }
    data = cs.read("baskets.csv", unobserved=pd.DataFrame({"item": ["rye", "fig"], "row": [1, 2]}))
    assert unobserved(data) == {("1", "rye")} and "`unobserved=` names 1 item that no row holds: 'fig'." in data.notes


def test_milliseconds():
    file, about = "times-in-milliseconds.csv", {"owner": "user", "time": "stamp"}
    for wrong in [None, "seconds"]:
        message = refusal(cs.read, file, time_format=wrong, **about)
        assert "line 2" in message and "`time_format='milliseconds'`" in message
    data = cs.read(file, time_format="milliseconds", **about)
    assert times(data) == [f"2023-{month}-15 10:00" for month in ("01", "04", "07", "10")]


def test_a_date_and_a_clock():
    data = cs.read("date-and-clock.csv", row="sale", item="product", owner="customer", time=["date", "clock"])
    assert times(data) == ["2024-05-02 08:15", "2024-05-02 17:40", "2024-05-03 09:05"]
    assert earlier_rows(data) == [0, 1, 0] and times(cs.read("date-and-clock.csv", **data.reading)) == times(data)


def test_a_row_is_never_its_own_history():
    file, about = "invoice-with-several-stamps.csv", {"row": "invoice", "item": "product", "owner": "customer"}
    goods, whole = (cs.read(file, **about, time="stamp", where=where) for where in [{"kind": "goods"}, None])
    assert earlier_rows(goods.after(whole)) == earlier_rows(whole.after(goods)) == [0, 1, 0]
    assert earlier_rows(goods.take([1]).after(whole, goods)) == [1]


@pytest.mark.parametrize("date", ["9999-12-31", "0001-01-01", "1650-05-01", "now", "today"])
def test_a_placeholder_date(tmp_path, date):
    file = write(tmp_path, Path("placeholder-date.csv").read_text().replace("9999-12-31", date))
    assert "line 4 of data.csv, under 'date'" in refusal(cs.read, file, time="date")
    assert times(cs.read(file, time="date", gaps={"date": date}))[:2] == ["2024-01-05 00:00", ""]


def test_a_year_alone_has_no_season():
    data = cs.read("dates-with-year-alone.csv", **EVENTS)
    assert scales_of(data.facts)[0].labels(data.facts.time).tolist() == ["season=June", "", "", "season=September"]
    assert any("A year alone" in note and "2 lines" in note for note in data.notes)
    years = cs.read("dates-with-year-alone.csv", **EVENTS, where={"eventID": ["e2", "e3"]})
    assert [scale.kind for scale in scales_of(years.facts)] == ["trend"]


def test_a_span_of_time_is_its_start():
    data = cs.read("date-ranges.csv", **EVENTS)
    assert times(data)[1:3] == ["2021-07-10 00:00", "2021-08-02 06:00"]
    assert "Took the start of the span of time on 2 lines." in data.notes


def test_a_status_on_the_first_line_holds_for_the_order():
    data = cs.read("status-on-first-line.csv", **ORDERS, value="quantity", where={"status": "paid"}, time="placed")
    assert cells(data) == {
        ("#501", "tea"): 1,
        ("#501", "milk"): 2,
        ("#501", "jam"): 1,
        ("#503", "rye"): 3,
        ("#503", "jam"): 1,
    }
    assert times(data) == ["2024-03-01 08:10", "2024-03-04 15:45"]


@pytest.mark.parametrize("heading", ["occurrence_status", "status", "seen"])
def test_absences_under_any_heading(tmp_path, heading):
    file = write(tmp_path, Path("absent-in-capitals.csv").read_text().replace("occurrence_status", heading))
    columns, held = (
        {"row": "survey", "item": "species"},
        {("s1", "pike"), ("s2", "perch"), ("s3", "pike"), ("s3", "perch")},
    )
    assert set(cells(cs.read(file, value=heading, **columns))) == held
    if heading == "seen":
        assert "`value='seen'`" in refusal(cs.read, file, **columns)
    else:
        assert set(cells(cs.read(file, **columns))) == held


def test_species_that_were_not_recorded():
    assert "`missing='unobserved'`" in refusal(cs.read, "community-with-gaps.csv", layout="wide")
    data = cs.read("community-with-gaps.csv", layout="wide", missing="unobserved")
    assert unobserved(data) == {("s1", "ash"), ("s2", "elm"), ("s4", "oak")} and data.matrix.nnz == 8


def test_items_joined_in_one_cell():
    file, about = "items-joined-in-one-cell.csv", {"row": "order", "time": "date"}
    assert "`layout='baskets'` with `item='items'`" in refusal(cs.read, file, item="items", **about)
    for data in [
        cs.read(file, layout="baskets", **about),
        cs.read(file, layout="baskets", item="items", row="order"),
        cs.Dataset.from_frame(pd.read_csv(file), layout="baskets", **about),
    ]:
        assert list(data.items) == ["tea", "jam", "rye", "oat"] and data.matrix.nnz == 10


def test_declarations_are_not_baskets():
    data = cs.read("baskets-with-at-lines.txt", layout="baskets", sep="space")
    assert data.matrix.shape == (4, 3) and data.matrix.nnz == 9
    assert "ARFF" in refusal(cs.read, "baskets-with-declarations.arff", layout="baskets")


def test_choices_with_a_price_on_each_line():
    file, columns = "choices-with-prices.csv", {"row": "obs", "item": "brand", "value": "chosen"}
    assert cells(cs.read(file, **columns)) == {("1", "a"): 1, ("2", "b"): 1}
    message = refusal(cs.read, file, feature="price", **columns)
    assert "varies by item" in message and "`row=" not in message and "`cell_table=`" in message
    data = cs.read(file, cell_table=file, offered="avail", **columns)
    assert list(data.facts.cell_features) == ["price"] and unobserved(data) == {("1", "c")}
    prices = data.facts.cell_features["price"].on(data.items).at(np.arange(2)[:, None], np.arange(3))
    assert prices.tolist() == [[1.2, 0.9, 1.5], [1.1, 1.0, 1.4]]


def test_namibia_is_a_country():
    assert features(cs.read("country-code-na.csv", category="country")) == {"country": ["NA", "ZA", "BW", "NA", ""]}
    assert features(cs.read("country-code-na.csv", category="country", gaps={"country": "NA"}))["country"][0] == ""


@pytest.mark.parametrize("word", ["n/a", "#DIV/0!", "inf", "<5"])
def test_one_word_among_numbers(tmp_path, word):
    table = write(tmp_path, Path("row-table-word-among-numbers.csv").read_text().replace("n/a", word))
    gaps = None if word[0] in "n#" else {"depth": word}
    if gaps:
        assert f"'{word}' at line 4" in (message := refusal(cs.read, "baskets.csv", row_table=table))
        assert f"`gaps={gaps}`" in message and "`category='depth'`" in message
        assert kinds(cs.read("baskets.csv", row_table=table, category="depth")) == {"depth": "category"}
    data = cs.read("baskets.csv", row_table=table, gaps=gaps)
    assert features(data) == {"depth": ["11.5", "4.2", "", "12.8", "27.4"]} and kinds(data) == {"depth": "number"}


def test_prices_with_a_currency_sign():
    table = cs.read("baskets.csv", item_table="item-table-prices-with-currency.csv").facts.item_table
    assert table["price"].astype(float).to_dict() == {"tea": 3.5, "jam": 4.1, "rye": 1200, "oat": 2}


def test_guests_as_customer_zero():
    file, about = "guests-as-customer-zero.csv", ORDERS | {"owner": "customer_id", "time": "date"}
    assert "`gaps={'customer_id': '0'}`" in refusal(cs.read, file, **about)
    assert earlier_rows(cs.read(file, **about, gaps={"customer_id": 0})) == [0, 0, 0, 0, 1, 0]
    assert earlier_rows(cs.read(file, **about, gaps={"customer_id": ""})) == [0, 1, 0, 2, 1, 3]


def test_a_very_small_file_is_fitted():
    fit = cs.fit(cs.read("baskets.csv"), epochs=2, device="cpu", progress=False)
    assert set(fit.complete(["tea"]).index) == {"jam", "rye", "oat"}
