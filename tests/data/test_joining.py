import numpy as np
import pandas as pd
import pytest

from csefe_pyro.data.dataset import Dataset
from tests.data.helpers import cells, refusal

SALES = pd.DataFrame(
    {
        "row": ["a", "a", "b", "c", "d"],
        "item": ["tea", "jam", "tea", "rye", "jam"],
        "value": [1, 2, 3, 4, 5],
        "shop": ["n", "n", "s", "n", ""],
        "who": ["p", "p", "q", "p", "q"],
        "day": ["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"],
    }
)


def of(lines, **options):
    return Dataset.from_frame(lines, **{"feature": "shop", "owner": "who", "time": "day"} | options)


@pytest.mark.parametrize("second", [3, 2])
def test_parts_join_to_the_whole_and_a_row_given_twice_counts_once(second):
    both = Dataset.concat([of(SALES[:3]), of(SALES[second:])])
    assert both.fingerprint() == of(SALES).fingerprint() and both.rows.equals(of(SALES).rows)
    assert both.matrix.has_canonical_format


def test_items_are_matched_by_text_and_numbered_rows_are_numbered_again():
    both = Dataset.concat([Dataset.from_baskets([[7, 8]]), Dataset.from_baskets([["9", "7"], ["8"]])])
    assert cells(both) == {(0, 7): 1, (0, 8): 1, (1, 7): 1, (1, "9"): 1, (2, 8): 1}
    assert len(Dataset.concat([Dataset.from_baskets([["a"]])] * 2)) == 2


@pytest.mark.parametrize("change", [{"value": 9}, {"day": "2024-02-01"}])
def test_different_rows_of_one_label_are_refused_unless_keys_set_them_apart(change):
    old, new = of(SALES), of(SALES[:2].assign(**change))
    assert "row 'a'" in refusal(Dataset.concat, [old, new])
    both = Dataset.concat({"old": old, "new": new})
    assert list(both.rows[-2:]) == [("old", "d"), ("new", "a")] and both.matrix.nnz == 7


def test_what_a_part_lacks_is_missing_and_tables_are_merged():
    kinds = pd.DataFrame({"item": ["tea", "jam"], "kind": ["drink", "food"]})
    first = of(SALES[:3], item_table=kinds, unobserved=pd.DataFrame({"row": ["b"], "item": ["jam"]}))
    second = Dataset.from_frame(
        SALES[3:], item_table=pd.DataFrame({"item": ["jam", "rye"], "kind": ["sweet", "grain"]})
    )
    both = Dataset.concat([first, second])
    assert both.facts.owner.tolist() == ["p", "q", "", ""] and np.isnan(both.facts.time[2:]).all()
    assert both.facts.item_table["kind"].to_dict() == {"tea": "drink", "jam": "sweet", "rye": "grain"}
    assert both.facts.unobserved.on(both.items).toarray().tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("parts", [[], [SALES], of(SALES)])
def test_only_data_sets_are_joined(parts):
    assert "list or a dict" in refusal(Dataset.concat, parts)
