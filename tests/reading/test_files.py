import bz2
import gzip
import inspect
import json
import lzma
import subprocess
import sys
import zipfile

import click
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from csefe_pyro.cli.reading import DESCRIPTION, PREPARATION, READING
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.files import read, trips
from tests.data.helpers import cells, refusal, write

HEAD = "row,item,value\n"
TABLE = {("1", "tea"): 2, ("1", "007"): 1.5, ("2", "NA"): 1, ("2", "tea"): 3, ("3", "7"): 1, ("3", "Tea"): 4}
CLEAN = {
    "long": HEAD + "1,tea,2\n1,007,1.5\n2,NA,1\n2,tea,3\n3,7,1\n3,Tea,4\n",
    "wide": "row,tea,007,NA,7,Tea\n1,2,1.5,0,0,0\n2,3,0,1,0,0\n3,0,0,0,1,4\n",
    "baskets": "tea,007,tea\nNA,tea\n7\n",
}
EXPECTED = {
    "long": TABLE,
    "wide": TABLE,
    "baskets": {(1, "tea"): 2, (1, "007"): 1, (2, "NA"): 1, (2, "tea"): 1, (3, "7"): 1},
}


def quoted(text, sep=","):
    return "".join(sep.join(f'"{field}"' for field in line.split(",")) + "\n" for line in text.splitlines())


EVERYDAY = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "double colons": lambda text: text.replace(",", "::"),
    "bars": lambda text: text.replace(",", "|"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + quoted(text),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n  \n"),
    "title": lambda text: "Sales of March\n\n" + text,
    "padded title": lambda text: "Sales of March,,\n,,\n" + text,
    "header case": lambda text: text.replace("row,", "ROW,").replace("item,value", "Item,VALUE"),
    "spaces": lambda text: " " + text.replace(",", " , ").replace("\n", " \n "),
    "quotes": quoted,
    "quotes and spaces": lambda text: quoted(text, " , "),
    "quotes and tabs": lambda text: quoted(text, "\t"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "no last line ending": str.rstrip,
    "Excel's separator line": lambda text: "sep=|\n" + text.replace(",", "|"),
}


@pytest.mark.parametrize("layout", CLEAN)
@pytest.mark.parametrize("change", EVERYDAY)
def test_everyday_variants_need_no_flag(tmp_path, layout, change):
    assert cells(read(write(tmp_path, EVERYDAY[change](CLEAN[layout])), layout=layout)) == EXPECTED[layout]


@pytest.mark.parametrize("layout", ["long", "wide"])
def test_a_title_may_hold_commas_above_decimal_commas(tmp_path, layout):
    text = "Sales, March\n" + EVERYDAY["decimal commas"](CLEAN[layout])
    assert cells(read(write(tmp_path, text), layout=layout)) == TABLE


@pytest.mark.parametrize("layout", CLEAN)
@pytest.mark.parametrize(("sep", "flag"), [("  ", "space"), (" ", " ")])
def test_other_separators_take_a_flag(tmp_path, layout, sep, flag):
    path = write(tmp_path, CLEAN[layout].replace(",", sep))
    assert "`sep=" in refusal(read, path, layout=layout)
    assert cells(read(path, layout=layout, sep=flag)) == EXPECTED[layout]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, suffix, module):
    packed = module.compress(CLEAN["long"].encode())
    assert cells(read(write(tmp_path, packed, f"a.csv.{suffix}"))) == TABLE
    assert "cut short" in refusal(read, write(tmp_path, packed[:-12], f"b.csv.{suffix}"))


def test_a_zip_holds_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN["long"])
    assert cells(read(tmp_path / "a.zip")) == TABLE
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN["long"])
    assert "exactly one file" in refusal(read, tmp_path / "a.zip")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3002), ("utf-16", 1), ("utf-16-le", 1)])
def test_other_encodings_take_a_flag(tmp_path, encoding, line):
    path = write(tmp_path, (HEAD + "1,tea,1\n" * 3000 + "1,café,2\n").encode(encoding))
    message = refusal(read, path)
    assert f"Line {line} " in message and "`encoding=" in message
    assert cells(read(path, encoding=encoding)) == {("1", "tea"): 3000, ("1", "café"): 2}


A1 = ("1", "a")
WIDE, BASKETS = {"layout": "wide"}, {"layout": "baskets"}
READ_AS = {
    "no header": ("196\t242\t3\t881250949\n22\t242\t1\t878887116\n", {}, {("196", "242"): 3, ("22", "242"): 1}),
    "no header, words": ("ann,tea,3\nbo,jam,1\n", {}, {("ann", "tea"): 3, ("bo", "jam"): 1}),
    "no header or value": ("1,a\n1,b\n", {}, {A1: 1, ("1", "b"): 1}),
    "no header, decimal commas": ("1;a;1,5\n1;b;2,5\n", {}, {A1: 1.5, ("1", "b"): 2.5}),
    "columns by number": ("a,1,2\nb,1,3\n", {"row": 2, "item": "1"}, {A1: 2, ("1", "b"): 3}),
    "numbers under a header": ("who,what,n\n1,a,2\n", {"row": 1, "item": 2, "value": 3}, {A1: 2}),
    "no value column": ("item,row\na,1\na,1\n", {}, {A1: 2}),
    "value ignored": (HEAD + "1,a,5\n", {"value": "none"}, {A1: 1}),
    "an index column": (",row,item,value\n0,1,a,2\n", {}, {A1: 2}),
    "several row columns": (
        "Who,Day,What\n1,23,a\n12,3,a\n1,23,b\n",
        {"row": ["who", "day"], "item": "what"},
        {(("1", "23"), "a"): 1, (("12", "3"), "a"): 1, (("1", "23"), "b"): 1},
    ),
    "files joined end to end": ("row,item\n1,a\nrow,item\n1,b\n", {}, {A1: 1, ("1", "b"): 1}),
    "separators in labels": (HEAD + '1,"a, b",1\n1,c;d,2\n', {}, {("1", "a, b"): 1, ("1", "c;d"): 2}),
    "a colon that ends a line": ("row::item\n1::a:\n1::b\n", {}, {("1", "a:"): 1, ("1", "b"): 1}),
    "spaces before quotes": ('row, item\n1, "a, ""b"""\n', {}, {("1", 'a, "b"'): 1}),
    "quotes between spaces": ('row  item\n 1 \t"a  b" \n', {"sep": "space"}, {("1", "a  b"): 1}),
    "inches": (HEAD + '1,12" pie,1\n1,"9"" pie",2\n', {}, {("1", '12" pie'): 1, ("1", '9" pie'): 2}),
    "stray quotes between tabs": ('row\titem\tvalue\tnote\n1\ta\t1\t"so\n1\ta\t2\tfar"\n', {}, {A1: 3}),
    "grouped thousands": (HEAD + '1,a,"1,200"\n1,b,0.5\n', {}, {A1: 1200, ("1", "b"): 0.5}),
    "thousands by flag": (HEAD + '1,a,"1,200"\n', {"decimal": "."}, {A1: 1200}),
    "grouped with points": ("row;item;value\n1;a;1.200\n1;b;0,5\n", {}, {A1: 1200, ("1", "b"): 0.5}),
    "points beside semicolons": ("row;item;value\n1;a;1.5\n", {}, {A1: 1.5}),
    "exponent": (HEAD + "1,a,1e+03\n", {}, {A1: 1000}),
    "last repeat": (HEAD + "1,a,5\n1,a,2\n", {"duplicates": "last"}, {A1: 2}),
    "last repeat is zero": (HEAD + "1,b,5\n1,a,2\n1,b,0\n", {"duplicates": "last"}, {A1: 2}),
    "largest repeat": (HEAD + "1,a,2\n1,a,5\n1,a,3\n", {"duplicates": "max"}, {A1: 5}),
    "returns": (HEAD + "1,a,2\n1,a,-1\n", {"negative": "drop"}, {A1: 2}),
    "uncounted": (HEAD + "1,a,X\n", {"uncounted": 2}, {A1: 2}),
    "incomplete": (HEAD + "1,a,2\n,b,1\n1,,1\n1,c,NA\n1,d\n", {"missing": "drop"}, {A1: 2}),
    "capped below the limit": (HEAD + "1,a,1e12\n", {"cap": 9}, {A1: 9}),
    "wide, blank corner": (",a,b\n1,2,\n", WIDE, {A1: 2}),
    "wide, from R": ('"a"\t"b"\n"1"\t2\t0\n"2"\t0\t1\n', WIDE, {A1: 2, ("2", "b"): 1}),
    "wide, numbered items": ("user,50,7\n1,2,0\n", WIDE, {("1", "50"): 2}),
    "wide, labels last": ("a,b,place\n2,0,n\n1,0,s\n", WIDE, {("n", "a"): 2, ("s", "a"): 1}),
    "wide, one-hot": ("a,b\nFalse,True\nFalse,False\nTrue,False\n", WIDE, {(1, "b"): 1, (3, "a"): 1}),
    "wide, yes and no": ("id,a,b\n1,Yes,no\n", WIDE, {A1: 1}),
    "wide, no labels": ("a,b\n3,0\n", WIDE | {"row": "none"}, {(1, "a"): 3}),
    "wide, no header": ("0,3\n0,0\n2,0\n", WIDE | {"header": False}, {(1, "2"): 3, (3, "1"): 2}),
    "wide, two keys": ("x,year,a\nn,2020,3\n", WIDE | {"row": ["x", "year"]}, {(("n", "2020"), "a"): 3}),
    "wide, totals": ("id,a,b,Total\n1,2,0,2\n2,0,1,1\nTotal,2,1,3\n", WIDE, {A1: 2, ("2", "b"): 1}),
    "wide, an item called total": ("id,a,b,Total\n1,2,0,5\n", WIDE, {A1: 2, ("1", "Total"): 5}),
    "baskets, labelled": ("1,a\n1,a,b\n", BASKETS | {"row": 1}, {A1: 2, ("1", "b"): 1}),
    "baskets, header of labels": ("id,first\n1,a\n", BASKETS | {"header": True}, {A1: 1}),
    "baskets, header": ("first,second\na,b\n", BASKETS | {"header": True}, {(1, "a"): 1, (1, "b"): 1}),
}


@pytest.mark.parametrize("case", READ_AS)
def test_files_read_to_the_right_cells(tmp_path, case):
    text, options, expected = READ_AS[case]
    assert cells(read(write(tmp_path, text), **options)) == expected


REFUSED = {
    "return": (HEAD + "1,a,1\n\n2,b,-2\n", {}, "line 4", "`negative='drop'`"),
    "after a note of two lines": ('row,item,value,note\n1,a,1,"x\ny"\n2,b,-2,\n', {}, "line 4", "negative"),
    "uncounted": (HEAD + "1,a,1\n2,b,X\n", {}, "line 3", "`uncounted=1`"),
    "no row": (HEAD + "1,a,1\n,b,1\n", {}, "row label is missing at line 3", "`missing='drop'`"),
    "no item": (HEAD + "1,,1\n", {}, "item is missing at line 2", "`missing='drop'`"),
    "no value": (HEAD + "1,a,\n", {}, "value is missing at line 2", "`missing='drop'`"),
    "NaN": (HEAD + "1,a,NaN\n", {}, "value is missing at line 2", "`missing='drop'`"),
    "a spreadsheet's error": (HEAD + "1,a,#DIV/0!\n", {}, "value is missing at line 2", "`missing='drop'`"),
    "infinite": (HEAD + "1,a,inf\n", {}, "infinite at line 2", "Correct"),
    "overflow": (HEAD + "1,a,1e999\n", {}, "infinite at line 2", "Correct"),
    "words": (HEAD + "1,a,1\n1,b,Two\n", {}, "'Two' at line 3", "`value="),
    "underscores": (HEAD + "1,a,1_0\n", {}, "'1_0' at line 2", "not a number"),
    "too large": (HEAD + "1,a,881250949\n", {}, "881250949 at line 2", "`cap="),
    "too small": (HEAD + "1,a,1e-50\n", {}, "line 2", "`min_value="),
    "repeat": (HEAD + "1,a,1\n2,a,1\n1,a,1\n", {"duplicates": "error"}, "line 4", "line 2"),
    "thousands or decimals": (HEAD + '1,a,"1,200"\n', {}, "line 2", "`decimal="),
    "points beside semicolons": ("row;item;value\n1;a;1.200\n", {}, "line 2", "`decimal="),
    "two decimal marks": ("row;item;value\n1;a;1,5\n1;b;2.5\n", {}, "line 3", "decimal mark"),
    "bare decimal comma": (HEAD + "1,a,1,5\n", {}, "Line 2", "quotes"),
    "open quote": (HEAD + '1,"a,1\n2,b,1\n', {}, "line 2", "quote"),
    "open quote after a space": (HEAD + '1,a,1\n1, "a,1\n', {}, "line 3", "quote"),
    "stray quotes in notes": ('row,item,value,note\n1,a,1,"so\n2,b,1,"far\n', {}, "line 2", "quote"),
    "a control character": ("row::item\n1::a\x1fb\n", {}, "Cannot read", "export it as CSV"),
    "two stray quotes": (HEAD + '1,"a,1\n2,b",1\n', {}, "line 2", "quote"),
    "other names": ("user,film,stars\n1,2,3\n", {}, "'user', 'film', 'stars'", "`row="),
    "other value name": ("row,item,count\n1,a,3\n", {}, "'count'", "`value="),
    "header or data": ("who,what\nann,tea\n", {}, "Line 1", "`header=False`"),
    "header sorted down": ("1,a,1\n" + HEAD + "x,b,1\n", {}, "Line 1", "header is on line 2"),
    "one column twice": (HEAD + "1,a,1\n", {"row": "item"}, "different column", "`row="),
    "two columns of one name": ("row,item,item\n1,a,b\n", {}, "Columns 2 and 3", "number"),
    "either separator": ("1;a,b;2\n2;c,d;3\n", {}, "line 1", "`sep=';'`"),
    "baskets as long": ("1,2,3\n4,5\n6,7,8,9\n", {}, "Line 2", "`layout='baskets'`"),
    "short first line": ("1,2\n4,5,6\n6,7,8\n4,7,1\n", {}, "Line 1", "`layout='baskets'`"),
    "wide as long": (CLEAN["wide"], {}, "'tea'", "`layout='wide'`"),
    "numbered wide as long": ("site,1,2\nn,3,4\n", {}, "'site'", "`layout='wide'`"),
    "bare matrix as long": ("1,0,2,0,1\n0,1,1,3,1\n", {}, "line 1", "`layout='wide'`"),
    "long as baskets": (CLEAN["long"], BASKETS, "Line 1", "`layout="),
    "long as wide": (CLEAN["long"], WIDE, "line 2", "`layout="),
    "baskets under a heading": ("Items\na,b\n", BASKETS, "Line 1", "`header=True`"),
    "wide, label or item": ("a,b\n3,0\n1,2\n", WIDE, "`row='a'`", "`row='none'`"),
    "wide, header or data": ("n,3,0,1\ns,1,2,0\n", WIDE, "Line 1", "`header=False`"),
    "wide, yes beside counts": ("id,a,grazed\n1,2,yes\n", WIDE, "'yes' at line 2", "`drop_columns="),
    "wide, NA": ("id,a,b\n1,NA,1\n", WIDE, "line 2", "`missing='drop'`"),
    "wide, short line": ("id,a,b\n1,1,1\n2,1\n", WIDE, "Line 3", "2 fields"),
    "wide, item twice": ("id,a,a\n1,1,1\n", WIDE, "twice", "'a'"),
    "wide, unnamed item": ("id,a,,b\n1,1,1,1\n", WIDE, "Column 3", "line 2"),
    "empty": ("\n", {}, "data.csv", "empty"),
    "header alone": (HEAD, {}, "data.csv", "no value above zero"),
    "wide header alone": ("id,a,b\n", WIDE, "data.csv", "no value above zero"),
    "filtered away": (HEAD + "1,a,1\n", {"min_value": 2}, "leaves nothing", "below 2"),
    "unknown layout": (HEAD, {"layout": "tall"}, "'tall'", "'wide'"),
    "unknown encoding": (HEAD, {"encoding": "klingon"}, "'klingon'", "`encoding="),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause_and_the_way_out(tmp_path, case):
    text, options, cause, way_out = REFUSED[case]
    message = refusal(read, write(tmp_path, text), **options)
    assert cause in message and way_out in message


def test_paths_that_are_not_data(tmp_path):
    assert "no file" in refusal(read, tmp_path / "absent.csv")
    assert "Cannot open" in refusal(read, tmp_path)
    assert "CSV" in refusal(read, write(tmp_path, b"PK", "book.xlsx"))
    assert "from_frame" in refusal(read, pd.DataFrame())


@pytest.mark.parametrize("name", ["a.npz", "a.mtx", "a.mtx.gz", "a.parquet"])
@pytest.mark.parametrize("content", [b"", b"row,item,value\n1,a,1\n"])
def test_damaged_binary_files(tmp_path, name, content):
    assert "Cannot read" in refusal(read, write(tmp_path, content, name))


def test_matrix_market_numbers_from_one_and_npz_from_zero(tmp_path):
    matrix = sparse.coo_array([[0, 2, 0], [1, 0, 0]])
    io.mmwrite(tmp_path / "a.mtx", matrix)
    sparse.save_npz(tmp_path / "a.npz", matrix)
    packed = write(tmp_path, gzip.compress((tmp_path / "a.mtx").read_bytes()), "a.mm.gz")
    assert cells(read(tmp_path / "a.mtx")) == cells(read(packed)) == {(1, 2): 2, (2, 1): 1}
    assert cells(read(tmp_path / "a.npz")) == {(0, 1): 2, (1, 0): 1}
    assert read(packed).matrix.shape == (2, 3)


def test_matrix_market_values_are_never_cut_short(tmp_path):
    head = "%%MatrixMarket matrix coordinate integer general\n% rows, items\n1 1 1\n"
    assert cells(read(write(tmp_path, head + "1 1 1.5\n", "a.mtx"))) == {(1, 1): 1.5}
    assert "line 4" in refusal(read, write(tmp_path, head + "1 1 1,5\n", "a.mtx"))


def test_labels_of_dropped_lines_go_and_those_of_zeros_stay(tmp_path):
    data = read(write(tmp_path, HEAD + "1,a,1\nrefund,b,-1\n2,c,0\n"), negative="drop")
    assert (list(data.rows), list(data.items)) == (["1", "2"], ["a", "c"])


def test_notes_say_what_was_done(tmp_path):
    text = "Till 4\nrow;item;value\n1;a;1,5\n1;a;1\n1;A;X\n2;b;-1\n"
    assert read(write(tmp_path, text), negative="drop", uncounted=1, cap=2).notes == [
        "Read in the long layout, split on semicolons.",
        "Skipped 1 line above the table: 'Till 4'.",
        "Rows from 'row'; items from 'item'; values from 'value'.",
        "Read commas in values as decimal marks.",
        "Took 1 uncounted value (X) as 1.",
        "Items that differ only in how they are written stay apart, such as 'a', 'A'.",
        "Dropped 1 negative value (returns), the first at line 6 of data.csv (row '2', item 'b').",
        "Summed 1 repeated row-item pair.",
        "Capped 1 value at 2.",
    ]


def test_a_cell_is_located_after_every_change(tmp_path):
    data = read(write(tmp_path, HEAD + "1,a,1\n\n2,b,2\n2,a,2.5\n1,c,1\n1,c,4\n"))
    moved = data.take([1, 0]).prepare(min_value=2).align(["c", "b", "a"])[0]
    assert [moved.locate(cell) for cell in range(3)] == [
        "line 4 of data.csv (row '2', item 'b')",
        "line 5 of data.csv (row '2', item 'a')",
        "line 6 of data.csv, summed with its repeats (row '1', item 'c')",
    ]


def test_a_sibling_file_is_read_and_prepared_alike(tmp_path):
    train = write(tmp_path, "u;m;r\n1;a;5\n2;a;4\n2;b;1\n", "train.csv")
    data = read(train, row="u", item="m", value="r", min_value=3, min_item_rows=2).prepare(shift=np.int64(-2))
    reading = json.loads(json.dumps(data.split(0.5, 0)[0].align(["a"])[0].reading))
    assert reading == {"row": ["u"], "item": "m", "value": "r", "min_value": 3, "shift": -2}
    assert cells(read(write(tmp_path, "u,m,r\n9,a,3\n9,b,2\n"), **reading)) == {("9", "a"): 1}
    assert "all the options at once" in refusal(data.prepare, min_value=2)


def test_the_flags_are_the_options_of_read_and_default_to_not_given():
    given = click.Command("any", params=[*READING, *DESCRIPTION, *PREPARATION]).make_context("any", []).params
    assert set(given) == set(inspect.signature(read).parameters) - {"path"}
    assert set(given.values()) == {None, ()}
    assert {flag.name for flag in PREPARATION} == set(inspect.signature(Dataset.prepare).parameters) - {"self"}


def test_reading_does_not_wait_for_torch():
    script = "import sys, csefe_pyro.reading.files; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_built_in_trips():
    data = trips()
    assert data.matrix.shape == (20_000, 251)
    assert 0.3 < np.mean(data.lengths < 3) < 0.35
    assert "CAT FOOD" in data.items and not data.items.str.contains("FUEL|COUPON").any()


@pytest.mark.parametrize("receipts", [["1001", "1002"], [f"T-{number}" for number in range(20)]])
def test_receipt_numbers_are_not_taken_for_items(tmp_path, receipts):
    path = write(tmp_path, "".join(f"{receipt},tea,milk\n" for receipt in receipts))
    assert "`row=1`" in refusal(read, path, layout="baskets")
    assert list(read(path, layout="baskets", row=1).items) == ["tea", "milk"]
    assert len(read(path, layout="baskets", row="none").items) == 2 + len(receipts)


def test_a_year_is_not_taken_for_a_species(tmp_path):
    path = write(tmp_path, "site,Year,oak,ash\na,2020,1,2\na,2021,0,3\n")
    assert "'Year'" in refusal(read, path, layout="wide")
    assert list(read(path, layout="wide", row=["site", "year"]).items) == ["oak", "ash"]


@pytest.mark.parametrize("text", ["oak,ash,site\n0,2,17\n0,3,18\n", "oak,Plot ID,ash\n0,17,2\n0,18,3\n"])
def test_row_numbers_in_a_later_column_are_not_taken_for_a_species(tmp_path, text):
    path = write(tmp_path, text)
    frame = pd.read_csv(path)
    (key,) = set(frame) - {"oak", "ash"}
    for reader, source in [(read, path), (Dataset.from_frame, frame)]:
        assert f"has {key!r}" in refusal(reader, source, layout="wide")
        assert reader(source, layout="wide", row=key).matrix.sum() == 5
        assert reader(source, layout="wide", row="none").matrix.sum() == 40


def test_no_two_baskets_run_together_in_a_long_file_of_long_labels(tmp_path):
    labels = [f"{'a label of many words ' * (1 + number % 4)}{number}" for number in range(50)]
    baskets = [[labels[row % 50], labels[(row + 7) % 50]] for row in range(12_000)]
    data = read(write(tmp_path, "".join(f"{','.join(basket)}\n" for basket in baskets)), layout="baskets")
    assert set(data.items) == set(labels)
    assert data.lengths.tolist() == [2] * len(baskets)
