"""Items that were held out of the training rows are ranked, given the rest of those rows."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.data.helpers import refusal
from tests.simulate import themed_baskets

read = cs.Dataset.from_frame
LINES = themed_baskets(120, themes=6, size=6).to_frame().assign(value=1)
TEST = LINES[LINES["row"].duplicated()].sample(frac=0.4, random_state=0)
TRAIN = LINES.drop(TEST.index)


@pytest.fixture(scope="module", params=["recommended", "pooled"])
def fit(request):
    return cs.fit(read(TRAIN), preset=request.param, dim=2, epochs=1, progress=False)


@pytest.mark.parametrize("test", [TEST, TEST.drop_duplicates("row")], ids=["some", "one"])
def test_the_figures_are_those_of_complete(fit, test):
    top = fit.complete(read(TRAIN), 3, open=fit.model.answers_open_rows).reset_index()
    hits = top.assign(row=top["basket"], gain=1 / np.log2(top.groupby("basket").cumcount() + 2)).merge(test)
    sizes = test.groupby("row").size().clip(upper=3)
    ideal = sizes.map(lambda size: (1 / np.log2(np.arange(size) + 2)).sum())
    found = fit.evaluate(read(test.astype({"row": float}).astype({"row": str})), shown=read(TRAIN), k=3)
    assert found["recall_at_3"] == len(hits) / len(test) and found["rows"] == len(sizes)
    assert found["row_recall_at_3"] == pytest.approx((hits.groupby("row").size() / sizes).sum() / len(sizes))
    assert found["ndcg_at_3"] == pytest.approx((hits.groupby("row")["gain"].sum() / ideal).sum() / len(sizes))
    assert found["ease_recall_at_3"] > found["popularity_recall_at_3"] > 0


def test_unknown_items_are_misses_and_what_cannot_be_ranked_is_left_out(fit):
    row = TEST["row"].iloc[0]
    odd = pd.DataFrame({"row": [row, row, 999], "item": ["new", TRAIN.set_index("row")["item"][[row]].iloc[0], "0-0"]})
    with pytest.warns(UserWarning) as caught:
        found = fit.evaluate(read(pd.concat([TEST, odd.assign(value=1)])), shown=read(TRAIN), k=99, peers=False)
    assert found["recall_at_99"] == len(TEST) / (len(TEST) + 1) and len(caught) == 3
    assert "has every item" in refusal(fit.evaluate, read(TRAIN), shown=read(TRAIN))


def test_the_training_rows_are_not_passed_over_in_silence(fit):
    with pytest.warns(UserWarning, match="`shown=`"):
        fit.evaluate(read(TEST), draws=2)
    with pytest.warns(UserWarning, match="trained on most of these rows"):
        fit.evaluate(read(TRAIN), draws=2)
    assert "`shown=`" in refusal(fit.evaluate, read(TEST.drop_duplicates("row")), ranking=True)


def test_the_flag(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("run")
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    figures = json.loads(CliRunner().invoke(main, "evaluate run test.csv --shown train.csv --json").stdout)
    assert figures["recall_at_10"] == fit.evaluate(read(TEST), shown=read(TRAIN))["recall_at_10"]
