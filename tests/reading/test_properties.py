import csv

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import io, sparse

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.files import read
from csefe_pyro.reading.queries import as_rows
from tests.data.helpers import cells

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
labels = st.one_of(
    st.sampled_from(["007", "7", "7.0", "NA", "nan", "X", "True", "=SUM(A1)", "#1"]),
    st.text("abA1é鳥 ,;|:\"'.-", min_size=1, max_size=6).map(str.strip).filter(bool),
)
fractions = st.one_of(st.just(0), st.integers(1, 80_000), st.integers(1, 400).map(lambda n: n / 4))


@st.composite
def datasets(draw, values=fractions):
    rows, items = (draw(st.lists(labels, min_size=2, max_size=6, unique=True)) for _ in range(2))
    dense = draw(arrays(float, (len(rows), len(items)), elements=values))
    dense[0, :2] = 1
    return Dataset.from_sparse(dense, rows, items)


def without_padding(data):
    """At the end of equally long lines of baskets, these are padding."""
    return not data.items.isin(["NA", "nan"]).any()


def if_in_doubt(data, sep):
    """A wide file whose heading holds another separator may fit both, and is then refused until one is named."""
    return sep if data.items.str.contains("[,;|:]").any() else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


@quick
@given(data=datasets(), sep=st.sampled_from(",;\t"), ending=st.sampled_from(["\n", "\r\n"]))
def test_tables_read_back_the_same(folder, data, sep, ending):
    style = {"sep": sep, "lineterminator": ending, "decimal": "," if sep == ";" else "."}
    data.to_frame().to_csv(folder / "long.csv.gz", index=False, **style)
    assert cells(read(folder / "long.csv.gz")) == cells(data)
    pd.DataFrame(data.matrix.toarray(), data.rows, data.items).to_csv(folder / "wide.csv", **style)
    wide = read(folder / "wide.csv", layout="wide", sep=if_in_doubt(data, sep))
    assert wide.fingerprint() == data.fingerprint() and list(wide.rows) == list(data.rows)


@quick
@given(data=datasets(st.integers(0, 3)).filter(without_padding), sep=st.sampled_from(",;\t"))
def test_baskets_read_back_the_same(folder, data, sep):
    data = data.take(data.lengths > 0)
    baskets = [list(data.items.repeat(counts.astype(int))) for counts in data.matrix.toarray()]
    with (folder / "baskets.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=sep).writerows(baskets)
    from_file = read(folder / "baskets.csv", layout="baskets", sep=sep, header=False)
    for back in [from_file, Dataset.from_baskets(baskets)]:
        assert back.align(data.items)[0].fingerprint() == data.fingerprint()


@quick
@given(data=datasets())
def test_binary_formats_read_back_the_same(folder, data):
    io.mmwrite(folder / "a.mtx", data.matrix)
    sparse.save_npz(folder / "a.npz", data.matrix)
    for name in ["a.mtx", "a.npz"]:
        assert np.array_equal(read(folder / name).matrix.toarray(), data.matrix.toarray())
    data.to_frame().to_parquet(folder / "long.parquet")
    pd.DataFrame(data.matrix.toarray(), data.rows, data.items).to_parquet(folder / "wide.parquet")
    assert cells(read(folder / "long.parquet")) == cells(data)
    assert cells(read(folder / "wide.parquet", layout="wide")) == cells(data)


@quick
@given(data=datasets(), layout=st.sampled_from(["long", "wide"]))
def test_a_file_a_frame_and_a_query_give_the_same_rows(folder, data, layout):
    data = data.take(data.lengths > 0)
    wide = pd.DataFrame(data.matrix.toarray(), data.rows.rename("row"), data.items).reset_index()
    frame = data.to_frame() if layout == "long" else wide
    frame.to_csv(folder / "same.csv", index=False)
    frame.to_parquet(folder / "same.parquet")
    frame.to_json(folder / "same.jsonl", orient="records", lines=True)
    ways = [read(folder / "same.csv", layout=layout, sep=if_in_doubt(data, ","))]
    ways += [read(folder / f"same.{suffix}", layout=layout) for suffix in ("parquet", "jsonl")]
    for table in [frame, pl.from_pandas(frame)]:
        ways += [Dataset.from_frame(table, layout=layout), as_rows(table, data.items, {}).data]
    for way in ways:
        assert cells(way) == cells(data) and list(way.rows) == list(data.rows)


shares = st.sampled_from([0, 0.01, 0.2, 0.49])


@quick
@given(st.lists(st.integers(0, 9), max_size=40), shares, shares, st.integers(0, 99), st.booleans())
def test_splits_partition_the_rows(groups, valid, test, seed, grouped):
    groups = np.array([0, 1, 2, *groups])
    data = Dataset.from_sparse(np.arange(3 * len(groups)).reshape(-1, 3))
    parts = data.split(valid, test, seed, by=groups if grouped else None)
    assert sorted(row for part in parts for row in part.rows) == list(data.rows)
    assert cells(parts[0]) | cells(parts[1]) | cells(parts[2]) == cells(data)
    assert [len(part) > 0 for part in parts] == [True, valid > 0, test > 0]
    assert all(part.items is data.items for part in parts)
    if grouped:
        assert sum(len(set(groups[part.rows])) for part in parts) == len(set(groups))
