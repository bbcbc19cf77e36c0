"""Inputs that other tools write, each with the cells that it holds."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import io, sparse

import csefe_pyro as cs
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.files import read
from csefe_pyro.reading.titles import checked_names, read_names
from tests.data.helpers import cells, refusal, write

WIDE, BASKETS = {"layout": "wide"}, {"layout": "baskets"}
SALES = pd.DataFrame({"row": ["x", "x", "y"], "item": ["a", "b", "a"], "value": [2, 1, 3]})
SOLD = {("x", "a"): 2, ("x", "b"): 1, ("y", "a"): 3}
LISTS = [["a", "b", "c"], ["b"], ["a", "c"]]
PADDED = pd.DataFrame([[*one, None, None][:3] for one in LISTS])


def baskets(data):
    return [sorted(map(str, data.items.repeat(line.astype(int)))) for line in data.matrix.toarray()]


@pytest.mark.parametrize(("name", "how"), [("All", "sum"), ("Summe", "sum"), ("All", "mean")])
def test_the_margins_of_a_cross_table_are_left_out(tmp_path, name, how):
    table = pd.crosstab(SALES["row"], SALES["item"], SALES["value"], aggfunc=how, margins=True, margins_name=name)
    table = table.fillna(0)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv")
    for data in [Dataset.from_frame(table, **WIDE), *(read(path, **WIDE) for path in tmp_path.iterdir())]:
        assert cells(data) == SOLD and data.matrix.shape == (2, 2)


def test_an_id_column_of_a_wide_frame_is_never_an_item():
    frame = pd.DataFrame({"Kunde": [907, 311], "a": [2, 0], "b": [1, 1]})
    expected = {(907, "a"): 2, (907, "b"): 1, (311, "b"): 1}
    assert "`row='Kunde'`" in refusal(Dataset.from_frame, frame, **WIDE)
    assert cells(Dataset.from_frame(frame, row="Kunde", **WIDE)) == expected
    assert cells(Dataset.from_frame(frame.rename(columns={"Kunde": "user_id"}), **WIDE)) == expected


def test_pairs_and_series_are_items_with_amounts():
    assert cells(Dataset.from_baskets([[(0, 2), (5, 1)]])) == {(0, 0): 2, (0, 5): 1}
    assert cells(Dataset.from_baskets([pd.Series({"a": 2}), pd.Series(["b"])])) == {(0, "a"): 2, (1, "b"): 1}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Dataset.from_baskets(pd.Series(["a,b", "c"])), "not a list of items"),
        (lambda: Dataset.from_baskets(pl.from_pandas(SALES)), "from_frame"),
        (lambda: Dataset.from_baskets([SALES]), "cannot be a frame"),
        (lambda: Dataset.from_baskets(np.eye(3)), "from_sparse"),
        (lambda: Dataset.from_baskets([["a", ("b", "c")]]), "itself a list"),
        (lambda: Dataset.from_frame(SALES.assign(item=[("a", "b"), "b", "a"])), "itself a list"),
        (lambda: Dataset.from_frame(SALES.assign(item=LISTS)), "`layout='baskets'`"),
        (lambda: Dataset.from_frame(SALES.assign(item=list(map(str, LISTS)))), "itself a list"),
        (lambda: Dataset.from_frame(SALES, where={"row": "z"}), "they have 'x', 'y'"),
        (lambda: Dataset.from_frame(SALES, transpose=True), "`layout='wide'`"),
    ],
)
def test_no_items_are_invented(call, cause):
    assert cause in refusal(call)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame])
def test_frames_of_polars_and_arrow(convert):
    assert cells(Dataset.from_frame(convert(SALES))) == SOLD
    data = Dataset.from_frame(convert(pd.DataFrame({"order": [7, 8, 9], "goods": LISTS})), **BASKETS)
    assert baskets(data) == LISTS and list(data.rows) == [7, 8, 9]
    assert baskets(Dataset.from_frame(convert(PADDED.add_prefix("c")), **BASKETS)) == LISTS


@pytest.mark.parametrize("options", [{}, {"header": False}, {"row": 1, "item": 2}, {"row": [1, 3], "item": 2}])
def test_four_columns_without_a_header_are_asked_about(tmp_path, options):
    path = write(tmp_path, "1 200 7 1\n1 201 7 2\n")
    assert "`value=4`" in refusal(read, path, sep="space", **options)
    data = read(path, sep="space", row=[1, 3], item=2, value=4)
    assert cells(data) == {(("1", "7"), "200"): 1, (("1", "7"), "201"): 2}


@pytest.mark.parametrize(
    "text",
    [
        PADDED.to_csv(index=False),
        PADDED.to_csv(),
        '"V1","V2","V3"\n"a","b","c"\n"b",NA,NA\n"a","c",NA\n',
        '"","V1","V2","V3"\n"1","a","b","c"\n"2","b",NA,NA\n"3","a","c",NA\n',
        "a,b,c\nb,NA,NA\na,c,NA\n",
    ],
)
def test_the_headings_and_padding_of_pandas_and_r_are_not_items(tmp_path, text):
    assert baskets(read(write(tmp_path, text), **BASKETS)) == LISTS


def test_a_first_line_that_counts_up_may_be_a_basket(tmp_path):
    assert "`header=True`" in refusal(read, write(tmp_path, "0,1,2\n1,5,\n2,,\n"), **BASKETS)
    assert baskets(read(write(tmp_path, "0,1,2\n1,5\n2\n"), **BASKETS))[0] == ["0", "1", "2"]


def test_one_number_in_two_spellings_is_kept_apart_with_a_note(tmp_path):
    path = write(tmp_path, "row,item\n1,12\n2,12.0\n")
    for data in [read(path), Dataset.from_frame(pd.read_csv(path, dtype=str))]:
        assert list(data.items) == ["12", "12.0"] and "'12', '12.0'" in data.notes[-1]


def test_transposed_tables_and_matrices(tmp_path):
    path = write(tmp_path, "species,x,y\na,2,3\nb,1,0\nTotal,3,3\n")
    assert "`transpose=True`" in refusal(read, path, **WIDE)
    assert cells(read(path, transpose=True)) == cells(read(path, transpose=True, item="species")) == SOLD
    assert cells(Dataset.from_frame(pd.read_csv(path), transpose=True, **WIDE)) == SOLD
    io.mmwrite(tmp_path / "a.mtx", sparse.coo_array([[0, 0, 4]]))
    assert cells(read(tmp_path / "a.mtx", transpose=True)) == {(3, 1): 4}
    assert "`transpose=True`" in read(tmp_path / "a.mtx").notes[-1]
    bare = write(tmp_path, "0,0,4\n0,1,0\n")
    assert cells(read(bare, transpose=True, header=False)) == {("3", 1): 4, ("2", 2): 1}


def test_leading_columns_are_named_or_dropped(tmp_path):
    path = write(tmp_path, "label\tGroup\tnumOtus\ta\tb\n0.03\ts\t2\t2\t1\n0.03\ty\t2\t3\t0\n")
    expected = {("s", "a"): 2, ("s", "b"): 1, ("y", "a"): 3}
    for options in [{}, {"row": "Group"}]:
        assert "'label', 'numOtus'" in refusal(read, path, **WIDE, **options)
        assert cells(read(path, drop_columns=["label", "numOtus"], **WIDE, **options)) == expected


def test_absences_are_not_presences_and_lines_can_be_chosen(tmp_path):
    lines = ["eventID,scientificName,n,occurrenceStatus,year", "x,a,2,present,2020", "x,b,,absent,2020"]
    path = write(tmp_path, "\n".join([*lines, "y,a,1,ABSENT,2021", "z,b,5,present,2021"]))
    columns = {"row": "eventID", "item": "scientificName"}
    assert cells(read(path, **columns)) == {("x", "a"): 1, ("z", "b"): 1}
    assert cells(read(path, value="n", **columns)) == {("x", "a"): 2, ("z", "b"): 5}
    assert cells(Dataset.from_frame(pd.read_csv(path), where={"year": 2020}, **columns)) == {("x", "a"): 1}
    data = read(path, where={"occurrenceStatus": "present", "year": [2021]}, **columns)
    assert cells(data) == cells(read(path, **json.loads(json.dumps(data.reading)))) == {("z", "b"): 1}


def test_workbooks(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        SALES.to_excel(book, sheet_name="long", index=False, startrow=2, startcol=1)
        book.sheets["long"]["B1"] = "Sales of March"
        SALES.pivot(index="row", columns="item", values="value").to_excel(book, sheet_name="wide")
        PADDED.to_excel(book, sheet_name="lists", index=False)
    assert "'long', 'wide', 'lists'" in refusal(read, path)
    assert cells(read(path, sheet="long")) == cells(read(path, sheet="wide", **WIDE)) == SOLD
    assert baskets(read(path, sheet="lists", **BASKETS)) == LISTS


@pytest.mark.parametrize("shape", [list, lambda one: {"items": one, "paid": 2}, lambda one: dict.fromkeys(one, 1)])
def test_json_lines_of_baskets(tmp_path, shape):
    text = "".join(json.dumps(shape(one)) + "\n" for one in LISTS)
    assert baskets(read(write(tmp_path, text, "a.jsonl"), **BASKETS)) == LISTS
    assert "Line 4" in refusal(read, write(tmp_path, text + "[1,", "a.jsonl"), **BASKETS)


def test_matrix_market_of_scipy_and_fortran(tmp_path):
    io.mmwrite(tmp_path / "a.mtx", sparse.coo_array(np.array([[0, 3]], dtype=np.uint32)))
    assert cells(read(tmp_path / "a.mtx")) == {(1, 2): 3}
    head = "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 "
    assert cells(read(write(tmp_path, head + "1.5D+02\n", "a.mtx"))) == {(1, 1): 150}
    for value in ["1.5+02", "1_000", "2x"]:
        assert "line 3" in refusal(read, write(tmp_path, head + value, "a.mtx"))


def test_names_from_a_column_follow_the_data():
    frame = pd.DataFrame({"row": [1, 2, 3, 3], "item": [7, 7, 7, 8], "title": ["tee", "Tea", "Tea ", None]})
    data = Dataset.from_frame(frame, name="title")
    for part in [data, data.take([0]), data.split(0.3, 0)[1], data.align([7])[0], data.prepare(presence=True)]:
        assert part.names == {"7": "Tea"}
    assert list(data.prepare(drop_items="Tea").items) == [8]


def test_names_from_any_table(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "year": [1995, 1990], "title": ["Tide", "Ebb"]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for names in [*map(read_names, tmp_path.iterdir()), checked_names(frame, pd.Index([1]))]:
        assert names == {"1": "Tide", "2": "Ebb"}


def test_named_items_go_before_rows_are_measured():
    data = Dataset.from_baskets([["a", "b", "POST"], ["a", "b", "c"]])
    prepared = data.prepare(drop_items=["POST", "PSOT"], max_row_items=2)
    assert baskets(prepared) == [["a", "b"]] and "Found no item to drop called 'PSOT'." in prepared.notes


def test_counts_add_up_and_ratings_do_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"row": [0, *range(99)], "item": "a", "value": [5, 4, *rng.integers(1, 6, 98)]})
    assert "look like ratings" in (message := refusal(Dataset.from_frame, frame)) and "`duplicates='last'`" in message
    assert cells(Dataset.from_frame(frame[:2].rename(columns={"value": "Rating"}), value="rating")) == {(0, "a"): 4}
    assert cells(Dataset.from_frame(frame, duplicates="sum"))[0, "a"] == 9
    assert cells(Dataset.from_frame(frame.assign(value=[5, 4, *rng.geometric(0.6, 98)])))[0, "a"] == 9


def test_a_long_field_in_an_unused_column(tmp_path):
    assert cells(read(write(tmp_path, f'row,item,note\n1,a,"{"x" * 200_000}"\n'), value="none")) == {("1", "a"): 1}


def test_a_quote_may_stay_open_from_one_part_of_a_file_to_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("csefe_pyro.reading.formats.text._CHUNK_CHARACTERS", 50)
    path = write(tmp_path, "row,item,value,note\n" + '1,a,1,"x\n\ny"\n1,a,1,\n' * 40 + "2,b,-1,\n")
    assert "line 162" in refusal(read, path) and cells(read(path, negative="drop")) == {("1", "a"): 80}


@pytest.mark.parametrize(
    "more", ["Total,Total,9\n", ",Total,9\n", "1,TOTAL,5\n2,TOTAL,4\n", "Total,tea,6\nTotal,jam,3\n"]
)
def test_lines_that_sum_up_a_long_table_are_no_items(tmp_path, more):
    (tmp_path / "sales.csv").write_text("row,item,value\n1,tea,2\n1,jam,3\n2,tea,4\n" + more)
    data = cs.read(tmp_path / "sales.csv")
    assert (data.matrix.shape, data.matrix.sum()) == ((2, 2), 9) and "sums up" in " ".join(data.notes)
