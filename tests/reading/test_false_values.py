"""What is no item, no observation or no true label is never taken for one."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.data import limits
from csefe_pyro.data.value_kinds import pick_likelihood
from csefe_pyro.reading.given import new_rows
from csefe_pyro.reading.queries import as_rows
from tests.data.helpers import cells, refusal, write
from tests.reading.test_typed import workbook

read = cs.Dataset.from_frame
PLOTS = pd.DataFrame({"plot": list("nnss"), "tree": ["elm", "fir"] * 2})
COLUMNS = {"row": "plot", "item": "tree"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("count", [4, 0, 2, 2]),
        ("Anzahl", ["4", "0", "2", "2"]),
        ("cover", [0.5, 0.0, 1.5, 2.0]),
        ("individualCount", [0, 0, 1, 1]),
        ("seen", [True, False, True, True]),
        ("found", ["yes", "no", "yes", "yes"]),
    ],
)
def test_a_zero_in_a_column_that_was_not_named_is_no_presence(name, values):
    lines = PLOTS.assign(**{name: values})
    assert f"`value={name!r}`" in refusal(read, lines, **COLUMNS)
    assert ("n", "fir") not in cells(read(lines, value=name, **COLUMNS))
    assert len(cells(read(lines, value="none", **COLUMNS))) == 4


def test_a_word_among_counts_does_not_hide_their_zero():
    assert "`value='k'`" in refusal(read, PLOTS.assign(k=["3", "0", "-", "2"]), **COLUMNS)


def test_a_late_zero_is_found_and_other_columns_may_hold_zeros():
    long = pd.DataFrame({"plot": np.arange(3000) // 2, "tree": ["elm", "fir"] * 1500, "stems": [1] * 2999 + [0]})
    assert "position 2999" in refusal(read, long, **COLUMNS)
    assert len(cells(read(PLOTS.assign(hour=[0, 0, 9, 9], discount=[0, 0.5, 0, 0], id=range(4)), **COLUMNS))) == 4


@pytest.mark.parametrize(
    ("heading", "top", "kind"),
    [("quantity", 2, "counts"), ("Qty", 5, "counts"), ("Menge", 5, "counts"), ("value", 2, "counts")]
    + [(heading, 5, "ratings") for heading in ("value", "Rating", "stars")],
)
def test_quantities_are_never_taken_for_ratings(heading, top, kind):
    lines = pd.DataFrame({"row": range(200), "item": "tea", heading: np.arange(200) % top + 1})
    data = cs.Dataset.concat(read(lines, value=heading).prepare(cap=9).split())
    assert pick_likelihood(data.matrix.data, heading=data.facts.heading)[0] == kind


def test_repeated_quantities_add_up_though_they_look_like_a_scale():
    lines = pd.DataFrame({"row": [0, *range(99)], "item": "tea", "quantity": np.arange(100) % 5 + 1})
    assert cells(read(lines, value="quantity"))[0, "tea"] == 3


def test_the_columns_of_a_pivot_are_its_items():
    lines = PLOTS.assign(stems=[1, 2, 3, 4])
    pivot = lines.pivot_table(index="plot", columns="tree")
    assert cells(read(pivot, layout="wide")) == cells(read(lines, value="stems", **COLUMNS))
    assert "2 levels" in refusal(read, lines.assign(age=9).pivot_table(index="plot", columns="tree"), layout="wide")


def test_labels_that_lost_digits_as_floats_are_refused(tmp_path):
    text = f"row,item,who,day\n1,tea,{2**62 + 1},2024-01-01\n2,jam,{2**62 + 2},2024-01-02\n3,jam,,2024-01-02\n"
    floats, exact = (pd.read_csv(io.StringIO(text), dtype=dtype) for dtype in (None, str))
    about, plain = {"owner": "who", "time": "day"}, {"value": "none", "missing": "drop"}
    for call in [
        lambda: read(floats, **about),
        lambda: read(floats, row="who", **plain),
        lambda: read(floats, item="who", **plain),
        lambda: read(floats, category="who", **plain),
        lambda: read(floats[:1].set_index("who")[["row"]], layout="wide", row="none"),
        lambda: read(floats.assign(who=np.float32(123_456_789)), **about),
        lambda: read(exact, row_table=floats[["who"]].assign(age=3), **about),
        lambda: cs.read(write(tmp_path, floats.to_csv(index=False)), **about),
        lambda: cs.read(write(tmp_path, "row,item\n1,4.00638E+12\n")),
        lambda: cs.read(workbook(tmp_path, [["row", "item"], [1, 2.0**62]])),
    ]:
        assert "has lost digits" in refusal(call)
    assert read(exact, **about).facts.owner.tolist() == [str(2**62 + 1), str(2**62 + 2), ""]


@pytest.mark.parametrize("heading", ["Item 1,Item 2", "product_01,product_02,product_03", "V1,V2", "Warenkorb"])
def test_a_heading_is_no_basket(tmp_path, heading):
    path = write(tmp_path, f"{heading}\nelm,fir\nelm\nfir,yew\n")
    assert "`header=True`" in refusal(cs.read, path, layout="baskets")
    assert list(cs.read(path, layout="baskets", header=True).items) == ["elm", "fir", "yew"]


@pytest.mark.parametrize("basket", ['"{elm,fir}"', "{elm,fir}", '"[elm, fir]"', "(elm,fir)"])
def test_brackets_are_no_part_of_an_item(tmp_path, basket):
    assert "in brackets" in refusal(cs.read, write(tmp_path, f"{basket}\n" * 2), layout="baskets")
    path = write(tmp_path, '"elm (tall, old)",(fir)\n' * 2)
    assert list(cs.read(path, layout="baskets").items) == ["elm (tall, old)", "(fir)"]


@pytest.mark.parametrize(("stored", "is_stale"), [(b"", True), (b"0", True), (b"8", False)])
def test_a_formula_is_read_only_if_it_was_worked_out(tmp_path, stored, is_stale):
    path = tmp_path / "b.xlsx"
    with zipfile.ZipFile(workbook(tmp_path, [["plot", "elm", "fir"], ["n", 4, "=B2+B2"]])) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, part in parts.items():
            part = part.replace(b"<v />", b"<v></v>").replace(b"<v></v>", b"<v>" + stored + b"</v>")
            new.writestr(name, part if is_stale else part.replace(b'fullCalcOnLoad="1"', b""))
    if is_stale:
        assert "cell C2 of b.xlsx" in refusal(cs.read, path, layout="wide")
    else:
        assert cells(cs.read(path, layout="wide")) == {("n", "elm"): 4, ("n", "fir"): 8}


@pytest.mark.parametrize("line", [0, 1, 2])
def test_a_status_on_any_one_line_holds_for_the_order(line):
    lines = pd.DataFrame({"row": list("aaabbb"), "item": list("xyzxyz"), "state": ""})
    lines.loc[[line, line + 3], "state"] = ["paid", "void"]
    assert cells(read(lines, where={"state": "paid"})) == {("a", item): 1 for item in "xyz"}
    lines.loc[line - 1 if line else 1, "state"] = "void"
    assert cells(read(lines, where={"state": "paid"})) == {("a", "xyz"[line]): 1}


@pytest.mark.parametrize(
    ("name", "head", "options"),
    [("a.mtx.gz", b"%%MatrixMarket matrix coordinate real general\n", {}), ("a.csv.gz", b"a\n", {"layout": "ebird"})],
)
def test_an_endless_line_is_refused_before_it_is_held(tmp_path, monkeypatch, name, head, options):
    path = write(tmp_path, gzip.compress(head + b"1" * 20_000_000, 1), name)
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 1000)
    tracemalloc.start()
    try:
        message, peak = refusal(cs.read, path, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "Line 2" in message and "longer than the limit" in message and peak < 5_000_000


def test_a_question_is_not_advised_to_pass_what_it_cannot():
    carts, items = pd.DataFrame({"row": [1], "item": "elm", "stems": 2, "age": 30}), pd.Index(["elm", "fir"])
    assert "Dataset.from_frame" in refusal(as_rows, carts, items, {})
    assert cells(as_rows(read(carts, value="stems"), items, {}).data) == {(1, "elm"): 2}
    assert "like 2011-12-09" in refusal(new_rows, pd.DataFrame({"day": ["03/04/2020"]}), {"day": "time"}, {})
