import time

import numpy as np
import pytest
from scipy import sparse

from csefe_pyro.data import limits
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.files import read
from tests.data.helpers import refusal, write


def test_five_million_items_a_long_row_and_the_largest_value_are_within_the_limits():
    values = np.full(20_000, float(limits.MAX_VALUE))
    data = Dataset.from_sparse(sparse.csr_array((values, np.arange(20_000), [0, 20_000]), shape=(1, 5_000_000)))
    assert data.lengths.tolist() == [20_000] and len(data.items) == 5_000_000
    assert float(np.float32(limits.MAX_VALUE - 1)) == limits.MAX_VALUE - 1


def test_a_row_past_the_limit():
    assert "100,001 items" in refusal(Dataset.from_sparse, np.ones((1, limits.MAX_ROW_ITEMS + 1)))


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("9000000000 5 1", "9,000,000,000 rows"),
        ("5 9000000000 1", "9,000,000,000 items"),
        ("90000 90000 2000000000", "too short"),
    ],
)
def test_a_huge_declared_size_is_refused_before_it_is_allocated(tmp_path, size, cause):
    text = f"%%MatrixMarket matrix coordinate real general\n{size}\n1 1 1\n"
    assert cause in refusal(read, write(tmp_path, text, "a.mtx"))


def test_a_huge_shape_in_npz(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(([1], ([0], [0])), shape=(10**12, 2)))
    assert "1,000,000,000,000 rows" in refusal(read, tmp_path / "a.npz")


def test_a_line_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("csefe_pyro.data.limits.MAX_LINE_CHARACTERS", 100)
    path = write(tmp_path, "a,b\n" + "c," * 100)
    assert "Line 2 of data.csv is longer" in refusal(read, path, layout="baskets")


def seconds(path, **options):
    def once():
        start = time.process_time()
        read(path, **options)
        return time.process_time() - start

    return min(once(), once())


def test_time_grows_with_the_columns_and_not_with_their_square(tmp_path):
    def table(count):
        lines = [["site", *(f"s{at}" for at in range(count))], *([f"r{row}", *"1" * count] for row in range(3))]
        return write(tmp_path, "\n".join(map(",".join, lines)))

    assert seconds(table(10_000), layout="wide") < 12 * seconds(table(1000), layout="wide")


@pytest.mark.parametrize(
    ("text", "layout"), [("row,item\n1,a\n1,b\n1,c\n1,d\n", "long"), ("id,a,b,c,d\n1,1\n", "wide")]
)
def test_too_many_items_are_refused_before_the_rest_is_looked_at(tmp_path, monkeypatch, text, layout):
    monkeypatch.setattr(limits, "MAX_ITEMS", 3)
    assert "4 items in data.csv, and the limit is 3" in refusal(read, write(tmp_path, text + ",a\n"), layout=layout)
