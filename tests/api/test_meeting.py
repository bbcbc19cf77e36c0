"""Where two sources meet, a label is the same in any spelling, and what a model cannot know is said."""

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.scales import Scale
from csefe_pyro.data.spelling import matched
from tests.data.helpers import cells, refusal
from tests.shop import QUICK, read, sales

LINES = sales().assign(member=lambda lines: lines["order"] % 2 == 0, heat=lambda lines: lines["order"] % 20)
OLD, NEW = LINES[LINES["order"] < 5100], LINES[LINES["order"] >= 5100]
ABOUT = {"feature": ["member", "heat"], "value": "quantity"}
SPELLINGS = ["{}.0".format, "00{}".format, "X{}".format]


def rewritten(lines, spell):
    return lines.assign(
        **{name: lines[name].map(spell) for name in ("product", "customer")},
        member=lines["member"].map({True: "TRUE", False: "FALSE"}),
    )


@pytest.fixture(scope="module")
def fit():
    """Nobody bought the products 98 and 99."""
    return cs.fit(read(OLD, **ABOUT).align([*range(11, 21), 98, 99])[0], **QUICK)


@pytest.mark.parametrize(
    ("text", "other", "same"),
    [("1e+05", "100000", True), ("TRUE", "1", True), ("Pica.pica", "Pica pica", True), ("1,001", "1001", True)]
    + [(*pair, False) for pair in [("A-", "A"), ("<5", ">5"), ("-1", "1"), ("?", ""), ("10", "1")]],
)
def test_the_rule(text, other, same):
    assert matched([text], [other]).tolist() == [0 if same else -1]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_parts_in_two_spellings_join_to_the_whole(spell):
    later = rewritten(LINES[LINES["order"] >= 5090], spell)
    parts = [read(OLD, **ABOUT), read(later.assign(order=later["order"].map(spell)), **ABOUT)]
    both = cs.Dataset.concat(parts)
    assert both.fingerprint() == read(LINES, **ABOUT).fingerprint()
    assert any("another spelling" in note for note in both.notes)


def test_a_source_that_has_both_spellings_keeps_them_apart():
    both = cs.Dataset.concat({"a": cs.Dataset.from_baskets([["7"]]), "b": cs.Dataset.from_baskets([["7", "007"]])})
    assert cells(both) == {(("a", 0), "7"): 1, (("b", 0), "7"): 1, (("b", 0), "007"): 1}


@pytest.mark.parametrize("spell", SPELLINGS)
def test_questions_in_another_spelling_get_the_same_answers(fit, spell):
    plain, other = read(NEW, **ABOUT), read(rewritten(NEW, spell), **ABOUT)
    with pytest.warns(UserWarning, match="Matched 10 labels in another spelling"):
        assert fit.evaluate(other, draws=2).equals(fit.evaluate(plain, draws=2))
    assert fit.similar(spell(11), exclude=[spell(12)]).equals(fit.similar(11, exclude=[12]))
    found = fit.predict([spell(400)], top=3, exclude={400: [11]})
    assert np.array_equal(found, fit.predict([400], top=3, exclude=[11]))


def test_a_refresh_takes_other_spellings_and_a_larger_quantity(fit):
    week = rewritten(NEW, SPELLINGS[0]).assign(quantity=3)
    with pytest.warns(UserWarning, match="another spelling"):
        later = cs.fit(read(week, **ABOUT), warm_start=fit, **QUICK)
    assert later.model.items.equals(fit.model.items)
    assert later.record.support.items[:10].tolist() == LINES["product"].value_counts().sort_index().tolist()


@pytest.mark.parametrize("values", [["TRUE", "FALSE"], ["1", "0"], ["true", "false"]])
def test_truth_is_one_level_however_it_is_written(values):
    asked, levels = np.array(values, object), ("False", "True")
    for scale in [Scale("category", "x", levels), Scale("number", "x", (0.0, 1.0))]:
        assert np.multiply(*scale.encode(asked)).sum(1).tolist() == [1, 0]
    assert CellScale("category", "x", levels).encode(asked).tolist() == [1, 0]


def test_an_unknown_owner_is_named_among_known_ones(fit):
    with pytest.warns(UserWarning, match=r"No earlier row belongs to '0401', '999'\."):
        fit.predict([400, 401, "0401", 999], top=1)


def test_a_number_far_outside_its_range_is_warned_of_in_any_question(fit):
    for ask in (fit.complete, fit.oddities, fit.explain):
        with pytest.warns(UserWarning, match="'heat' is outside its training range, 0 to 19"):
            ask([11, 12], given={"heat": 400})


def test_items_that_no_row_held_are_not_ranked_by_lift_or_likeness(fit):
    for answer in [
        fit.together(11, None, order="lift"),
        fit.complete([11], None, order="lift", open=True),
        fit.similar(11, None),
        fit.callers(11, None),
        fit.pairs(None),
    ]:
        ranked = set(answer.index.to_frame().to_numpy().ravel())
        assert ranked >= set(range(12, 21)) and not ranked & {98, 99}
    for ask in (lambda: fit.similar(98), lambda: fit.complete([11, 98], open=True), lambda: fit.explain([11], 98)):
        with pytest.warns(UserWarning, match="No training row holds '98'"):
            ask()


@pytest.mark.parametrize("argument", ["exclude", "among"])
def test_a_table_is_not_taken_for_a_list_of_items(fit, argument):
    had = pd.DataFrame({"customer": [400, 401], "product": [11, 12]})
    for table in [had, had.to_numpy(), had.to_numpy().tolist(), {400: 11, 401: 12}, read(NEW)]:
        assert "groupby('customer')" in refusal(fit.predict, [400, 401], top=1, **{argument: table})
    found = fit.predict([400, 401], top=12, **{argument: had.groupby("customer")["product"].agg(list)}).index
    assert found.isin([(400, 11), (401, 12)]).sum() == 2 * (argument == "among")


@pytest.mark.parametrize(("filler", "how"), [(0, "offered"), (999, "offered"), (999, "unobserved"), (0, "neither")])
def test_the_price_of_what_was_not_on_offer_plays_no_part(filler, how):
    lines = LINES.assign(week=LINES["order"] % 4).query("product != 11 or week == 0")
    shelf = pd.DataFrame({"product": np.tile(range(11, 21), 4), "week": np.repeat(range(4), 10)})
    stocked, price = (shelf["product"] != 11) | (shelf["week"] == 0), pd.Series(np.linspace(1, 3, 40))
    options = {"offered": {"offered": "stocked"}, "unobserved": {"unobserved": shelf[~stocked]}, "neither": {}}[how]
    tables = (shelf.assign(price=price.where(stocked, gap), stocked=stocked) for gap in (filler, np.nan))
    first, second = (
        cs.fit(read(lines, owner=None, time=None, cell_table=table, cell_feature="price", **options), **QUICK)
        for table in tables
    )
    assert first.notes == second.notes and first.predict(cells={12: {"price": 2}}).equals(
        second.predict(cells={12: {"price": 2}})
    )
