import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from csefe_pyro.data.catalogue import positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.queries import as_rows
from tests.data.helpers import cells, refusal

LETTERS, NUMBERS, FROM_ZERO = pd.Index(["a", "b", "c"]), pd.Index([12, 11, 10, 1]), pd.Index(range(20))
NAMES = {"a": "Apple"}
SALES = pd.DataFrame({"row": ["x", "y", "y"], "item": [12, 10, 11]})
ONE = {
    "a label": ("b", LETTERS, {"b": 1}),
    "a title, and a repeat": (["c", "Apple", "a"], LETTERS, {"a": 2, "c": 1}),
    "amounts": ({"b": 2.5, "a": 0}, LETTERS, {"b": 2.5}),
    "NumPy's truth values": ({"a": np.True_, "b": np.False_}, LETTERS, {"a": 1}),
    "nothing": ([], LETTERS, {}),
    "an iterator": (iter("ab"), LETTERS, {"a": 1, "b": 1}),
    "a whole float": (12.0, NUMBERS, {12: 1}),
    "a tensor": (torch.tensor([10, 11]), NUMBERS, {10: 1, 11: 1}),
    "tensors": ([torch.tensor(10), torch.tensor(11.0)], NUMBERS, {10: 1, 11: 1}),
    "a Series of items": (pd.Series([10, 11]), NUMBERS, {10: 1, 11: 1}),
    "part of a column": (SALES.loc[SALES["row"] == "y", "item"], FROM_ZERO, {10: 1, 11: 1}),
    "a Series of words": (pd.Series(["a", "c"]), LETTERS, {"a": 1, "c": 1}),
    "a Series of amounts": (pd.Series({"a": 2, "c": 1}), LETTERS, {"a": 2, "c": 1}),
    "amounts of numbered items": (pd.Series({10: 2, 11: 3}), NUMBERS, {10: 2, 11: 3}),
    "value counts": (pd.Series([3, 3, 4]).value_counts(), FROM_ZERO, {3: 2, 4: 1}),
    "a polars column": (pl.Series([10, 11]), NUMBERS, {10: 1, 11: 1}),
    "pairs": ([("a", 2), ("c", 1)], LETTERS, {"a": 2, "c": 1}),
    "a frame of items": (pd.DataFrame({"item": ["a", "c"], "value": [2, 1]}), LETTERS, {"a": 2, "c": 1}),
}


@pytest.mark.parametrize("case", ONE)
def test_one_basket(case):
    basket, items, expected = ONE[case]
    query = as_rows(basket, items, NAMES)
    assert query.single and query.data.items is items and query.unknown.empty and len(query.data) == 1
    assert cells(query.data) == {(0, item): value for item, value in expected.items()}
    assert query.data.matrix.has_sorted_indices


HOT = {"a": [1, 0, 0], "c": [0, 0, 2], "new": [0, 1, 1]}
MANY = {
    "lists": [["Apple"], "new", ["c", "new", "c"]],
    "pairs": [[("a", 1)], [("new", 1)], [("c", 2), ("new", 1)]],
    "a Series": pd.Series([["a"], ["new"], {"c": 2, "new": 1}]),
    "a data set": Dataset.from_frame(pd.DataFrame(HOT), layout="wide"),
    "a data set of titles": Dataset.from_baskets([["Apple"], ["new"], {"c": 2, "new": 1}]),
    "wide": pd.DataFrame(HOT),
    "wide, with labels": pd.DataFrame({"id": [0, 1, 2], **HOT}),
    "polars": pl.DataFrame(HOT),
    "Arrow": pa.table(HOT),
    "long": pd.DataFrame({"row": [0, 1, 2, 2], "item": ["a", "new", "c", "new"], "value": [1, 1, 2, 1]}),
}


@pytest.mark.parametrize("case", MANY)
def test_many_baskets_keep_empty_rows_and_count_unknown_items(case):
    query = as_rows(MANY[case], LETTERS, NAMES)
    assert not query.single and query.data.items is LETTERS and list(query.data.rows) == [0, 1, 2]
    assert cells(query.data) == {(0, "a"): 1, (2, "c"): 2} and query.unknown.to_dict() == {"new": 2}


def test_a_one_hot_line_holds_only_what_is_hot():
    assert cells(as_rows(pd.DataFrame({"a": [1], "b": [0], "c": [0]}), LETTERS, {}).data) == {(0, "a"): 1}


def test_keys_matrices_and_arrays_of_labels():
    assert list(as_rows({"z": [], ("y", 1): ["a"]}, LETTERS, {}).data.rows) == ["z", ("y", 1)]
    assert cells(as_rows(sparse.csr_array([[0, 0, 3]]), LETTERS, {}).data) == {(0, "c"): 3}
    assert cells(as_rows(torch.tensor([[10], [12]]), NUMBERS, {}).data) == {(0, 10): 1, (1, 12): 1}
    assert cells(as_rows([[10], ["10"]], NUMBERS, {}).data) == {(0, 10): 1, (1, 10): 1}


@pytest.mark.parametrize(
    ("baskets", "items", "cause"),
    [
        (["a", "Appel"], LETTERS, "Unknown item 'Appel'; the nearest are 'Apple'"),
        (pd.Series([10, 11]), FROM_ZERO, "series.tolist()"),
        (pd.Series([10, 99]), NUMBERS, "Unknown item '99'"),
        ([(0, 2), (5, 1)], FROM_ZERO, "dict(pairs)"),
        (np.array([[1, 0, 0]]), LETTERS, "labels or amounts"),
        (sparse.csr_array((3, 5)), LETTERS, "5 columns, but the model has 3 items. Transpose it"),
        ({"a": -1}, LETTERS, "must be a number from 0"),
        ([{"a": np.nan}], LETTERS, "must be a number from 0"),
        ([["a", None]], LETTERS, "label is missing"),
        (pd.DataFrame({"who": [1], "what": ["a"]}), LETTERS, "Dataset.from_frame"),
        (Dataset.from_baskets([["a"]]).take([]), LETTERS, "no baskets"),
    ],
)
def test_doubtful_questions_are_refused(baskets, items, cause):
    assert cause in refusal(as_rows, baskets, items, NAMES)


@pytest.mark.parametrize("label", [12.0, np.float32(12), torch.tensor(12), "12"])
def test_a_number_finds_its_item_in_any_type(label):
    assert positions(NUMBERS, label).tolist() == positions(NUMBERS.astype(str), [label]).tolist() == [0]


def test_a_float_finds_an_item_that_a_file_spelled_with_a_point():
    assert positions(pd.Index(["7", "12.0"]), 12.0).tolist() == [1]
