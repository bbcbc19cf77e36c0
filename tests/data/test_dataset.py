import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from csefe_pyro.data.dataset import Dataset
from tests.data.helpers import cells, refusal

DENSE = np.array([[2, 0, 1], [0, 0, 0], [0, 3, 5]])
CELLS = {("x", "a"): 2, ("x", "c"): 1, ("z", "b"): 3, ("z", "c"): 5}
ROWS, ITEMS = ["x", "y", "z"], ["a", "b", "c"]


@pytest.fixture
def data():
    return Dataset.from_sparse(DENSE, ROWS, ITEMS)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_sparse_format(layout, kind):
    data = Dataset.from_sparse(getattr(sparse, f"{layout}_{kind}")(DENSE), ROWS, ITEMS)
    assert cells(data) == CELLS
    assert isinstance(data.matrix, sparse.csr_array) and data.matrix.dtype == np.float64


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, object])
def test_arrays_of_any_number_type(dtype):
    assert cells(Dataset.from_sparse(DENSE.astype(dtype), ROWS, ITEMS)) == CELLS


def test_a_matrix_is_tidied_in_a_copy():
    values, indices = np.array([200, 0, 200, 1], dtype=np.uint8), np.array([2, 1, 2, 0])
    matrix = sparse.csr_array((values, indices, [0, 4]), shape=(1, 3))
    data = Dataset(matrix, pd.Index(["x"]), pd.Index(ITEMS))
    assert (data.matrix.indices.tolist(), data.matrix.data.tolist()) == ([0, 2], [1, 400])
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 1, 2, 0], [200, 0, 200, 1])


def test_frames_long_and_wide(data):
    long = data.to_frame()
    wide = pd.DataFrame(DENSE, ROWS, ITEMS)
    untouched = long.copy(), wide.copy()
    for frame in [long, long.astype("category"), long.convert_dtypes(), long.set_index(["row", "item"])]:
        assert cells(Dataset.from_frame(frame)) == CELLS
    for frame in [wide, wide.astype("Int64"), wide.astype(str), wide.astype(pd.SparseDtype(int, 0))]:
        assert cells(Dataset.from_frame(frame, layout="wide")) == CELLS
    assert cells(Dataset.from_frame(wide.reset_index(), layout="wide", row="index")) == CELLS
    assert long.equals(untouched[0]) and wide.equals(untouched[1])


def test_several_columns_identify_a_row_and_come_back():
    frame = pd.DataFrame({"site": ["n", "n", "s"], "year": [1, 2, 1], "item": [7, 7, 8], "value": [1.0, 2, 3]})
    assert Dataset.from_frame(frame, row=["site", "year"]).to_frame().equals(frame)


def test_row_columns_without_a_name_of_their_own_are_numbered():
    rows = pd.MultiIndex.from_tuples([(1, 2, 3, 4)], names=["site", "site", "item", "day"])
    columns = Dataset.from_sparse([[1]], rows).to_frame().columns
    assert list(columns) == ["row_1", "row_2", "row_3", "day", "item", "value"]


def test_baskets():
    data = Dataset.from_baskets([["b", "a", "b"], [], {"c": 2.5}, {"c", "a"}])
    assert cells(data) == {(0, "b"): 2, (0, "a"): 1, (2, "c"): 2.5, (3, "a"): 1, (3, "c"): 1}
    assert data.lengths.tolist() == [2, 0, 1, 2]
    assert repr(data) == "<Dataset: 4 rows, 3 items, 5 non-zeros>"
    for labelled in [{"x": ["a"]}, pd.Series({"x": ["a"]})]:
        assert cells(Dataset.from_baskets(labelled)) == {("x", "a"): 1}


def test_labels_are_str_or_int():
    items = Dataset.from_baskets([[np.int64(7), "007", 2.5]]).items
    assert [(label, type(label)) for label in items] == [
        (7, int),
        ("007", str),
        ("2.5", str),
    ]


LONG = pd.DataFrame({"row": [1, 2], "item": ["a", "b"], "value": [1, 2]})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Dataset.from_baskets(["tea", "milk"]), "Basket 0 is 'tea'"),
        (lambda: Dataset.from_baskets("tea"), "list of lists"),
        (lambda: Dataset.from_baskets([]), "no value above zero"),
        (lambda: Dataset.from_baskets([["a", None]]), "item is missing"),
        (lambda: Dataset.from_baskets([[["a"]]]), "itself a list"),
        (lambda: Dataset.from_baskets([[7, "7"]]), "same text: '7'"),
        (lambda: Dataset.from_baskets([{"a": -1}]), "negative"),
        (lambda: Dataset.from_baskets([["a"]], rows=[1, 2]), "2 row labels for 1 basket"),
        (lambda: Dataset.from_sparse(DENSE, items="abc"), "must be a list"),
        (lambda: Dataset.from_sparse(DENSE, items=["a", "b"]), "shape (3, 3)"),
        (lambda: Dataset.from_sparse(DENSE, items=["a", "b", "a"]), "more than once: 'a'"),
        (lambda: Dataset.from_sparse(DENSE, items=["a", "b", None]), "position 2 is missing"),
        (lambda: Dataset.from_sparse(DENSE[0]), "2 dimensions"),
        (lambda: Dataset.from_sparse(DENSE * 1j), "real numbers"),
        (lambda: Dataset.from_sparse([["a"], ["b", "c"]]), "from_baskets"),
        (lambda: Dataset.from_sparse(-DENSE), "negative"),
        (lambda: Dataset.from_sparse([[1, np.inf]]), "infinite at the matrix (row '0', item '1')"),
        (lambda: Dataset.from_sparse([[1, np.nan]]), "value is missing"),
        (lambda: Dataset.from_sparse(np.ma.masked_equal(DENSE, 5)), "value is missing"),
        (lambda: Dataset.from_frame(LONG.assign(value=[1, None])), "missing at position 1"),
        (lambda: Dataset.from_frame(LONG.assign(item=["a", None])), "item is missing at position 1"),
        (lambda: Dataset.from_frame(LONG.assign(item=["", "b"])), "item is missing at position 0"),
        (lambda: Dataset.from_frame(LONG.assign(value=["1", "X"])), "`uncounted="),
        (lambda: Dataset.from_frame(LONG, item="product"), "'product'"),
        (lambda: Dataset.from_frame(LONG.pivot(index="row", columns="item"), layout="wide"), "is missing"),
        (lambda: Dataset.from_frame(LONG, duplicates="mean"), "'mean'"),
    ],
)
def test_bad_objects_are_refused(call, cause):
    assert cause in refusal(call)


def test_take(data):
    assert cells(data.take([2])) == {("z", "b"): 3, ("z", "c"): 5}
    assert list(data.take(data.lengths > 0).rows) == ["x", "z"]
    assert data.take([]).matrix.shape == (0, 3)
    assert "3 rows" in refusal(data.take, [3])
    assert "more than once" in refusal(data.take, [0, 0])


def test_align_matches_by_text_and_counts_what_it_drops():
    data = Dataset.from_baskets([["50", "7", "x"], ["x"], ["007"]])
    aligned, unknown = data.align(pd.Index([7, 9, 50]))
    assert aligned.matrix.toarray().tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert aligned.matrix.indices.tolist() == [0, 2] and list(aligned.items) == [7, 9, 50]
    assert unknown.to_dict() == {"x": 2, "007": 1}


def test_the_fingerprint_follows_items_and_cells_alone(data):
    assert Dataset.from_sparse(DENSE, items=ITEMS).fingerprint() == data.fingerprint()
    others = [data.take([2, 1, 0]), data.prepare(cap=4), Dataset.from_sparse(DENSE, ROWS, ["a", "b", "C"])]
    assert len({part.fingerprint() for part in [data, *others]}) == 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min_value": 3, "shift": -2}, [[0, 0, 0], [0, 0, 0], [0, 1, 3]]),
        ({"shift": 1, "cap": 4}, [[3, 0, 2], [0, 0, 0], [0, 4, 4]]),
        ({"shift": -2, "presence": True}, [[0, 0, 0], [0, 0, 0], [0, 1, 1]]),
        ({"min_item_rows": 2}, [[1], [0], [5]]),
        ({"min_value": 2, "min_row_items": 2}, [[0, 3, 5]]),
    ],
)
def test_preparation(data, options, expected):
    prepared = data.prepare(**options)
    assert prepared.matrix.toarray().tolist() == expected and prepared.matrix.data.all()
    assert cells(data) == CELLS and prepared.reading == {}


def test_both_least_counts_hold_together():
    data = Dataset.from_baskets([["a", "b"], ["a", "b"], ["b", "c"], ["c", "d"]])
    prepared = data.prepare(min_item_rows=2, min_row_items=2)
    assert (list(prepared.rows), list(prepared.items)) == ([0, 1], ["a", "b"])


@pytest.mark.parametrize("options", [{"cap": 0}, {"shift": np.nan}, {"min_row_items": -1}, {"min_value": "3"}])
def test_senseless_preparation_is_refused(data, options):
    assert f"`{next(iter(options))}=`" in refusal(data.prepare, **options)


def test_split_sizes_and_seeds():
    data = Dataset.from_sparse(np.ones((200, 2)))
    assert [len(part) for part in data.split()] == [172, 18, 10]
    assert [len(part) for part in data.split(0.1, 0)] == [180, 20, 0]
    assert data.split(seed=1)[2].rows.equals(data.split(seed=1)[2].rows)
    assert not data.split(seed=1)[2].rows.equals(data.split(seed=2)[2].rows)


def test_every_way_to_give_groups_agrees():
    frame = pd.DataFrame({"site": np.arange(60) % 12, "visit": np.arange(60), "item": "a"})
    data = Dataset.from_frame(frame, row=["site", "visit"], item="item")
    by_label = pd.Series(frame["site"].to_numpy(), data.rows)
    ways = ["site", list(frame["site"]), by_label[::-1], by_label.to_dict()]
    assert len({tuple(data.split(0.25, 0.25, by=by)[2].rows) for by in ways}) == 1
    assert len(data.split(0.25, 0.25, by="site")[2].rows.unique("site")) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"valid": 0.6, "test": 0.4}, "less than 1"),
        ({"valid": -0.1}, "0 or more"),
        ({"by": "site"}, "'site'"),
        ({"by": [1, 2]}, "2 group labels for 3 rows"),
        ({"by": {"x": 1, "y": 2}}, "'z'"),
        ({"by": [1, 1, 2]}, "2 groups cannot be split"),
    ],
)
def test_impossible_splits_are_refused(data, options, cause):
    assert cause in refusal(data.split, **options)
