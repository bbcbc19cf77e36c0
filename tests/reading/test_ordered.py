import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csefe_pyro as cs
from csefe_pyro.reading.formats import text, words


def lists(data):
    return data.to_frame().groupby("row", sort=False)["item"].agg(list).to_dict()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text('ab é"\t\n', min_size=1, max_size=40).filter(str.split), st.integers(1, 9))
def test_text_is_split_as_python_does_however_it_is_cut_into_chunks(tmp_path_factory, content, chunk):
    path = tmp_path_factory.mktemp("text") / "story.txt"
    path.write_text(content, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_CHUNK_CHARACTERS", chunk)
        found = lists(cs.read(path, layout="text"))
    assert found == {number: line.split() for number, line in enumerate(content.split("\n"), 1) if line.split()}


def test_a_corpus_on_one_line_is_cut_into_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("csefe_pyro.data.limits.MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(text, "_CHUNK_CHARACTERS", 500)
    tokens = [f"w{at % 7}" for at in range(words._LONGEST + 1)]
    (tmp_path / "all.gz").write_bytes(gzip.compress(" ".join(tokens).encode()))
    data = cs.read(tmp_path / "all.gz", layout="text")
    assert data.lengths.tolist() == [1000] * 10 + [1]
    assert data.to_frame()["item"].tolist() == tokens


@pytest.mark.parametrize(
    "when", [[10, 2, 1.5, 7, 3], ["2020-10-01", "2020-02-01", "2020-01-15", "2021-01-07", "2020-03-01"]]
)
def test_a_column_puts_the_items_in_order_and_they_may_come_again(tmp_path, when):
    pd.DataFrame({"row": list("aaabb"), "item": list("xyxzx"), "when": when}).to_csv(tmp_path / "a.csv", index=False)
    data = cs.read(tmp_path / "a.csv", position="when")
    assert lists(data) == {"a": ["x", "y", "x"], "b": ["x", "z"]}
    assert data.matrix.toarray().tolist() == [[2, 1, 0], [1, 0, 1]]
    assert cs.read(tmp_path / "a.csv", **data.reading).fingerprint() == data.fingerprint()


def test_ties_keep_the_files_order_and_a_gap_is_refused():
    lines = pd.DataFrame({"row": 1, "item": list("cab"), "position": [2, 2, 1]})
    data = cs.Dataset.from_frame(lines, position="position")
    assert (lists(data), "same position" in data.notes[-1]) == ({1: list("bca")}, True)
    with pytest.raises(cs.InputError, match="The position is missing"):
        cs.Dataset.from_frame(lines.assign(position=[1, None, 3]), position="position")


def test_every_method_keeps_the_order():
    data = cs.Dataset.from_baskets({"p": list("cabca"), "q": list("bdb"), "r": list("ac")}, ordered=True)
    assert lists(data.take([2, 0])) == {"r": list("ac"), "p": list("cabca")}
    assert lists(data.align(list("ba"))[0]) == {"p": list("aba"), "q": list("bb"), "r": ["a"]}
    assert lists(data.prepare(min_item_rows=2, drop_items="c")) == {"p": list("aba"), "q": list("bb"), "r": ["a"]}
    more = cs.Dataset.from_baskets({"r": list("ac"), "s": list("ebe")}, ordered=True)
    assert lists(cs.Dataset.concat([data, more])) == lists(data) | {"s": list("ebe")}
    described = data.describe(item_table=pd.DataFrame({"item": list("abcd"), "kind": list("xxyy")}))
    assert lists(described) == lists(data)
    turned = cs.Dataset.from_baskets({"p": list("cabac"), "q": list("bdb"), "r": list("ac")}, ordered=True)
    assert turned.fingerprint() != data.fingerprint()


def test_what_has_no_order_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a b\n")
    (tmp_path / "blank.txt").write_text(" \n")
    data = cs.read(tmp_path / "a.txt", layout="text")
    for ask, message in [
        (lambda: cs.read(tmp_path / "a.txt", layout="text", item=2), "no columns"),
        (lambda: cs.read(tmp_path / "blank.txt", layout="text"), "no word"),
        (lambda: cs.read(tmp_path / "a.txt", layout="baskets", sep="space", position=1), "long layout"),
        (lambda: cs.Dataset.from_baskets([{"a", "b"}], ordered=True), "no order"),
        (lambda: cs.Dataset.concat([data, cs.Dataset.from_baskets([["a"]])]), "Some of these"),
        (lambda: data.prepare(cap=1), "no values"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            ask()


def test_whole_positions_that_a_float_cannot_tell_apart_keep_their_order():
    lines = pd.DataFrame({"row": 1, "item": list("cab"), "at": [17 * 10**17 + each for each in (3, 1, 2)]})
    assert cs.Dataset.from_frame(lines, position="at").to_frame()["item"].tolist() == list("abc")
