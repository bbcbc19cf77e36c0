"""Many answers at once are the single ones, however they are cut up, filtered or written."""

import numpy as np
import pandas as pd
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.analysis.answers import completion, explanation, neighbours
from csefe_pyro.analysis.answers.cuts import top_of
from csefe_pyro.api import delivery
from tests.analysis.fits import HELD_OUT, ROWS, as_baskets, trained

FEW = HELD_OUT.take(range(7))
BASKET = ["0-0", "0-1", "1-2", "1-3"]
PRESETS = ["recommended", "pooled"]


@pytest.fixture
def in_small_parts(monkeypatch):
    monkeypatch.setattr(completion, "_CELLS", 110)
    monkeypatch.setattr(explanation, "_PAIRS_AT_ONCE", 200)
    monkeypatch.setattr(neighbours, "_PRODUCTS_AT_ONCE", 120)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-6)


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize(
    ("preset", "question", "options"),
    [
        *((preset, question, {}) for preset in PRESETS for question in ("complete", "explain", "oddities")),
        ("recommended", "complete", {"open": True}),
        ("recommended", "explain", {"open": True, "target": "0-0"}),
        ("recommended", "complete", {"order": "lift", "exclude": ["0-1", "2-2"]}),
    ],
)
def test_rows_in_bulk_are_answered_as_each_alone(preset, question, options):
    ask = getattr(trained(preset), question)
    many = ask(FEW, **options)
    for row, basket in as_baskets(FEW).items():
        assert_same(many.loc[row], ask(basket, **options))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_non_zero_is_explained_as_if_it_were_the_target(preset):
    fit = trained(preset)
    every = fit.explain(BASKET)
    for target in BASKET:
        assert_same(every.loc[target], fit.explain(BASKET, target))


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("question", ["similar", "callers"])
def test_all_items_are_answered_as_each_alone(preset, question, monkeypatch):
    monkeypatch.setattr("csefe_pyro.analysis.answers.association._ROWS", (4, 4, 4))
    ask = getattr(trained(preset), question)
    every = ask(top=3)
    for item in ROWS.items:
        assert_same(every.loc[item], ask(item, 3))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("question", "asked"), [("complete", BASKET), ("explain", BASKET), ("similar", "0-0"), ("callers", "0-0")]
)
def test_filters_apply_before_the_top_is_cut(preset, question, asked):
    ask, options = getattr(trained(preset), question), {"target": "0-2"} if question == "explain" else {}
    whole = ask(asked, top=None, **options)
    assert_same(ask(asked, top=2, among=whole.index[1:], exclude=[whole.index[2]], **options), whole.iloc[[1, 3]])


@pytest.mark.parametrize(("width", "top"), [(1200, 10), (1013, 3), (997, 1), (500, 400)])
def test_the_sifted_top_is_the_plain_one(width, top):
    keys = torch.rand(300, width, dtype=torch.float64)
    keys[0], keys[1, 5:] = torch.arange(width), -torch.inf
    found, columns = top_of(keys, top)
    assert torch.equal(found, keys.topk(top).values) and torch.equal(keys.gather(1, columns), found)
    assert (columns.sort().values.diff() > 0).all()


def test_lift_is_the_probability_over_the_items_share_of_rows():
    answer = trained("recommended").complete(BASKET, None, order="lift")
    shares = pd.Series((ROWS.matrix > 0).mean(0), ROWS.items)[answer.index]
    assert np.allclose(answer.lift, answer.probability / shares, rtol=0.01)
    assert answer.lift.is_monotonic_decreasing and not answer.probability.is_monotonic_decreasing


def test_oddities_are_the_least_expected_items_and_the_likeliest_missing():
    fit, row = trained("recommended"), ["0-0", "0-1", "0-2", "1-0", "1-1", "3-5"]
    odd = fit.oddities(row, 2)
    assert odd.present.tolist() == [True, True, False, False]
    assert odd.index[0] == "3-5"
    assert odd.probability.iloc[0] == pytest.approx(
        fit.complete(row[:-1], None, open=False).probability["3-5"], rel=1e-4
    )
    assert_same(odd.iloc[2:][["probability"]], fit.complete(row, 2, open=False))


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize(("name", "read"), [("all.csv", pd.read_csv), ("all.parquet", pd.read_parquet)])
def test_a_file_holds_the_frame_and_skipped_rows_are_counted_and_named(tmp_path, name, read):
    fit = trained("recommended")
    baskets = {"gone": ["new"], "empty": []} | {f"r{row}": basket for row, basket in as_baskets(FEW).items()}
    with pytest.warns(UserWarning, match="'new'"), pytest.warns(UserWarning, match="2 rows.*'gone', 'empty'"):
        counts, frame = fit.complete(baskets, 3, out=tmp_path / name).iloc[0], fit.complete(baskets, 3)
    assert counts[["lines", "rows", "empty_rows", "unknown_items"]].tolist() == [21, 7, 2, 1]
    table = read(tmp_path / name)
    assert list(table) == ["row", "rank", "item", "probability"]
    assert table["rank"].tolist() == [1, 2, 3] * 7
    assert list(zip(table.row, table.item, strict=True)) == list(frame.index)
    assert np.allclose(table.probability, frame.probability)


@pytest.mark.usefixtures("in_small_parts")
def test_a_file_is_written_part_by_part_with_progress(tmp_path, monkeypatch, capsys):
    events, complete, write = [], completion.complete, pd.DataFrame.to_csv
    monkeypatch.setattr(completion, "complete", lambda *args, **how: events.append("work") or complete(*args, **how))
    monkeypatch.setattr(pd.DataFrame, "to_csv", lambda *args, **how: events.append("write") or write(*args, **how))
    monkeypatch.setattr(delivery, "_LOGGED", (0, 0))
    trained("recommended").complete(HELD_OUT, out=tmp_path / "all.csv")
    assert len(events) > 20 and events == ["work", "write"] * (len(events) // 2)
    assert "Answering" in capsys.readouterr().err


def test_a_row_label_stays_text_in_a_spreadsheet(tmp_path):
    trained("recommended").complete({"=A1": BASKET}, 1, out=tmp_path / "one.csv")
    assert pd.read_csv(tmp_path / "one.csv").row.tolist() == ["'=A1"]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.complete(BASKET, open=True), "finished rows alone"),
        (lambda fit: fit.together(), "finished rows alone"),
        (lambda fit: fit.evaluate(FEW, open=True), "finished rows alone"),
        (lambda fit: fit.complete(BASKET, among=[]), "No item is left"),
        (lambda fit: fit.complete(BASKET, order="size"), "is one of probability"),
        (lambda fit: fit.complete(BASKET, order="low"), "needs intervals"),
        (lambda fit: fit.complete(BASKET, level=90), "between 0 and 1"),
        (lambda fit: fit.complete(BASKET, out="answer.xlsx"), r"\.csv or \.parquet"),
        (lambda fit: fit.evaluate(FEW, k=[5, 0]), "whole numbers"),
    ],
)
def test_what_cannot_be_answered_is_refused(ask, message):
    with pytest.raises(cs.InputError, match=message):
        ask(trained("pooled"))
