import pandas as pd
import pytest

from csefe_pyro.data.catalogue import positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.titles import read_names
from tests.data.helpers import refusal, write


def test_labels_are_matched_by_text_and_never_as_positions():
    assert positions(pd.Index([50, 0, 7]), ["7", 50, 0]).tolist() == [2, 0, 1]
    assert positions(pd.Index(["007", "7"]), [7]).tolist() == [1]
    assert "Unknown item '1'" in refusal(positions, pd.Index(["a", "b"]), [1])


def test_a_bare_string_is_one_label():
    assert positions(pd.Index(["a", "b", "ab"]), "ab").tolist() == [2]


def test_each_unknown_item_is_named_with_its_nearest():
    message = refusal(positions, pd.Index(["CAT FOOD", "CHEESE", "TEA"]), ["cat food", "TEA", "CHEEZE"])
    assert message == (
        "Unknown item 'cat food'; the nearest are 'CAT FOOD'. Unknown item 'CHEEZE'; the nearest are 'CHEESE'."
    )


def test_indexes_that_come_and_go_do_not_share_answers():
    assert [positions(pd.Index([*range(n), "x"]), "x")[0] for n in range(30)] == list(range(30))


@pytest.mark.parametrize(
    "text",
    [
        "1|Tide, The (1995)|01-Jan-1995||0|1\n2|Été (1990)|01-Jan-1990||1|0\n",
        "1::Tide, The (1995)::Drama|War\n2::Été (1990)::Comedy|Drama|War\n",
        'movieId,title,genres\n1,"Tide, The (1995)",Drama|War\n2,Été (1990),Comedy|Drama|War\n',
        "1\tTide, The (1995)\r\n2\tÉté (1990)\r\n3\t\r\n",
        "id;name\n1;Tide, The (1995)\n2;Été (1990)\n",
    ],
)
def test_names(tmp_path, text):
    expected = {"1": "Tide, The (1995)", "2": "Été (1990)"}
    assert read_names(write(tmp_path, text)) == expected
    assert "`encoding=`" in refusal(read_names, write(tmp_path, text.encode("latin-1")))
    assert read_names(tmp_path / "data.csv", encoding="latin-1") == expected


def test_bad_names(tmp_path):
    assert "two fields" in refusal(read_names, write(tmp_path, "a\nb\n"))
    assert "line 2" in refusal(read_names, write(tmp_path, "1,a\n1,b\n"))


def test_a_header_says_where_the_titles_are(tmp_path):
    assert read_names(write(tmp_path, "movie,year,title\n1,1995,Tide\n2,,Ebb\n")) == {"1": "Tide", "2": "Ebb"}


def test_titles_find_items_and_are_suggested():
    items, names = pd.Index([1, 2, 3]), {"1": "Tide (1995)", "2": "Twin", "3": "Twin", "9": "Absent"}
    assert positions(items, ["Tide (1995)", 3], names).tolist() == [0, 2]
    assert "nearest are 'Tide (1995)'" in refusal(positions, items, "tide", names)
    assert "several items: '2'" in refusal(positions, items, "Twin", names)
    assert "Unknown item 'Absent'" in refusal(positions, items, "Absent", names)


def test_ids_that_pandas_made_floats_stay_whole():
    frame = pd.DataFrame({"row": [1, 1, 2], "item": [50, 1, None]})
    items = Dataset.from_frame(frame, missing="drop").items
    assert list(map(str, items)) == ["50", "1"]
    assert positions(items, [1.0]).tolist() == [1]
