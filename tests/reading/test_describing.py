import numpy as np
import pandas as pd
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.batching.grids import GridBatcher
from csefe_pyro.batching.histories import Histories
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.facts import Past
from csefe_pyro.data.scales import scales_of
from csefe_pyro.data.tokens import tokens_of

ABOUT = {"feature": "shop", "time": "day", "owner": "who", "exposure": "mins"}
HEAD, FACTS = "shop,day,who,mins", ["north,2020-01-02,7.0,5", "south,2020-01-01,7,", ",2020-03-01,,2.5"]
FILES = {
    "long": f"row,item,{HEAD}\na,tea,{FACTS[0]}\na,jam,{FACTS[0]}\nb,tea,{FACTS[1]}\nc,jam,{FACTS[2]}\n",
    "wide": f"row,{HEAD},tea,jam\na,{FACTS[0]},1,1\nb,{FACTS[1]},1,0\nc,{FACTS[2]},0,1\n",
    "baskets": f"row,{HEAD},items\na,{FACTS[0]},tea,jam\nb,{FACTS[1]},tea,\nc,{FACTS[2]},jam,\n",
}
PLAIN = "row,item\na,tea\na,jam\nb,tea\nc,jam\n"


@pytest.fixture
def write(tmp_path):
    def to(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return to


def check(data):
    assert (list(data.rows), list(data.items)) == (["a", "b", "c"], ["tea", "jam"])
    assert data.matrix.toarray().tolist() == [[1, 1], [1, 0], [0, 1]]
    assert data.facts.features["shop"].tolist() == ["north", "south", ""]
    assert data.facts.owner.tolist() == ["7", "7", ""]
    np.testing.assert_allclose(data.facts.time, [18263, 18262, 18322], rtol=1e-12)
    np.testing.assert_equal(data.facts.exposure, [5, np.nan, 2.5])
    assert "'shop' is missing for 1 row." in data.notes


@pytest.mark.parametrize("layout", FILES)
def test_columns_describe_rows_in_every_layout_of_a_file_and_a_frame(write, layout):
    file = write(FILES[layout])
    data = cs.read(file, layout=layout, row="row", **ABOUT)
    check(data)
    check(cs.read(file, **data.reading))
    file = write(FILES[layout].replace("items", "first,second"))
    check(cs.Dataset.from_frame(pd.read_csv(file, parse_dates=["day"]), layout=layout, row="row", **ABOUT))


def test_a_table_keyed_by_row_describes_any_data(write):
    table = write(f"id,{HEAD}\nc,{FACTS[2]}\nz,{FACTS[0]}\na,{FACTS[0]}\nb,{FACTS[1]}\n", "rows.csv")
    check(cs.read(write(PLAIN), row_table=table, **ABOUT))
    check(cs.read(write("item,a,b,c\ntea,1,1,0\njam,1,0,1\n"), transpose=True, row_table=table, **ABOUT))
    baskets = cs.Dataset.from_baskets({"a": ["tea", "jam"], "b": ["tea"], "c": ["jam"]})
    check(baskets.describe(row_table=pd.read_csv(table, index_col=0), **ABOUT))
    assert list(baskets.describe(row_table=table).facts.features) == sorted(HEAD.split(","))
    with pytest.raises(cs.InputError, match=r"No line of .* is about a row"):
        baskets.describe(row_table=pd.DataFrame({"id": ["x"], "shop": ["north"]}))


def test_facts_follow_their_rows_through_dropped_lines_and_preparation(write):
    file = write("row,item,value,shop\nr,tea,-1,west\na,tea,1,north\nb,tea,1,south\nb,jam,1,\n")
    data = cs.read(file, feature="shop", negative="drop", min_row_items=2)
    assert (list(data.rows), data.facts.features["shop"].tolist()) == (["b"], ["south"])


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("south", {"feature": "x"}, "'x' varies by item"),
        ("2020-01-02", {"time": "x"}, "'x' differs within row 'a': it is '2020-01-01' at line 2 .* at line 3"),
        ("03/04/2020", {"time": "x"}, "line 3 .* never guessed.*`time_format='%d/%m/%Y'`.*'%m/%d/%Y'"),
        ("soon", {"time": "x"}, "'soon' at line 3"),
        ("1", {"exposure": "x"}, "line 2 .* is not a number"),
        ("2020-01-01", {"owner": "x"}, "needs `time=`"),
    ],
)
def test_bad_facts_are_refused_by_name(write, second, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.read(write(f"row,item,x\na,tea,2020-01-01\na,jam,{second}\n"), **options)


def test_formats_of_times_and_numbers(write):
    file = write("row;item;day;unix;depth;code\na;tea;03/04/1970;86400;1,5;1\nb;tea;04/04/1970;0;2,25;2\n")
    data = cs.read(file, value="none", time="day", time_format="%d/%m/%Y", feature="depth", category="code")
    assert data.facts.time.tolist() == [92, 93]
    assert [tuple(scale) for scale in scales_of(data.facts)[:2]] == [
        ("number", "depth", (1.5, 2.25)),
        ("category", "code", ("1", "2")),
    ]
    assert cs.read(file, value="none", time="unix", time_format="seconds").facts.time.tolist() == [1, 0]
    with pytest.raises(cs.InputError, match=r"line 3 .* above 0"):
        cs.read(file, value="none", exposure="unix")


def test_one_word_in_two_encodings_is_one_item_and_one_category(write):
    file = write("row,item,re\u0301gion\n1,thé vert,Île\n1,jam,I\u0302le\n2,the\u0301\xa0vert,Sud\n")
    data = cs.read(file, feature="région")
    assert list(data.items) == ["thé vert", "jam"]
    assert [column.tolist() for column in data.facts.features.values()] == [["Île", "Sud"]]


@pytest.mark.parametrize(("cells", "cause"), [(["$1", "€2", "$3"], "mixes"), (["30", "41", "unknown"], "`gaps=")])
def test_odd_cells_do_not_make_a_category_of_numbers(cells, cause):
    frame = pd.DataFrame({"row": range(3), "item": "a", "x": cells})
    with pytest.raises(cs.InputError, match=f"{cause}.*`category='x'`"):
        cs.Dataset.from_frame(frame, feature="x")
    assert cs.Dataset.from_frame(frame, category="x").facts.features["x"].tolist() == cells


def visits(count=60, seed=0):
    rng = np.random.default_rng(seed)
    about = pd.DataFrame(
        {"row": range(count), "who": rng.choice(["p", "q", ""], count), "day": rng.integers(20, size=count)}
    )
    data = cs.Dataset.from_sparse(rng.random((count, 6)) < 0.5)
    return data.describe(row_table=about, owner="who", time="day", time_format="days")


def recalled(data):
    own, table = Past.of(data), np.zeros(data.matrix.shape)
    histories = Histories(own.owner, own.time, [own, *data.facts.past], data.items)
    found = histories.of(torch.arange(len(data)), (3.0,))
    table[found.line, found.item] = found.counts[:, 0]
    return table


def test_history_is_the_owners_strictly_earlier_rows_with_recent_ones_counting_more():
    data = visits()
    owner, age = data.facts.owner, data.facts.time[:, None] - data.facts.time
    weights = ((owner[:, None] == owner) & (owner != "") & (age > 0)) * 0.5 ** (age / 3)
    np.testing.assert_allclose(recalled(data), weights @ data.matrix.toarray(), rtol=1e-6)  # In single precision.
    np.testing.assert_allclose(recalled(data.after(data, data)), recalled(data))


def test_a_split_by_time_puts_the_latest_last_and_keeps_their_history():
    data = visits()
    train, valid, test = data.split(0.2, 0.2, by="time")
    assert train.facts.time.max() < valid.facts.time.min() <= valid.facts.time.max() < test.facts.time.min()
    assert len(train) + len(valid) + len(test) == 60 and abs(len(test) - 12) <= 3
    np.testing.assert_allclose(recalled(test), recalled(data)[test.rows])
    with pytest.raises(cs.InputError, match="needs the rows' times"):
        cs.Dataset.from_baskets([["a"], ["b"], ["c"]]).split(by="time")


def test_unobserved_cells_are_neither_zeros_nor_context():
    pairs = pd.DataFrame({"row": [0, 0, 1, 9], "item": ["c", "d", "a", "a"]})
    data = cs.Dataset.from_baskets([["a", "b", "c"], ["c", "d"]]).describe(unobserved=pairs)
    assert data.matrix.toarray().tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    assert "Left out 1 value in unobserved cells." in data.notes
    listed, grid = ListBatcher(Rows.of(data), all_zeros=True, zero_weight=1), GridBatcher(Rows.of(data), lines=2)
    (batch,), (crossed,) = listed.epoch(0), grid.epoch(0)
    batch = batch.unpadded()
    zeros = batch.value == 0
    assert (batch.row[batch.pool[zeros]].tolist(), batch.item[zeros].tolist()) == ([1], [1])
    on_grid = crossed.layout.apart(crossed.weight)[0][0]
    assert on_grid[crossed.layout.row.argsort()].tolist() == [
        [0, 0, 0, 0],
        [0, 1, 0, 0],
    ]
    assert listed.total_weight == grid.total_weight == 5


def test_items_share_their_categories_and_the_words_of_their_names(write):
    table = write("item,name,aisle\ntea,Green tea,drinks\njam,Plum jam,\nnew,GREEN plum,drinks\n", "items.csv")
    data = cs.read(write(PLAIN), item_table=table)
    tokens, held = tokens_of(data.facts.item_table, pd.Index(["new", "tea", "other"]))
    assert tokens == ["aisle=drinks", "name: green"]
    assert held.toarray().tolist() == [[1, 1], [1, 1], [0, 0]]
    assert list(data.prepare(drop_items="jam").facts.item_table.index) == ["new", "tea"]
