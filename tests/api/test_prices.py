"""Facts of cells: what the model learns of them, and the questions about them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from matplotlib.figure import Figure

import csefe_pyro as cs
from csefe_pyro.api import findings
from csefe_pyro.batching import row_facts
from csefe_pyro.batching.rows import Rows
from csefe_pyro.cli import main
from csefe_pyro.data.cell_scales import CellScale
from csefe_pyro.data.partners import partners_of
from experiments.prices import studies
from experiments.prices.shop import Shop
from tests.cli.test_commands import csefe
from tests.data.helpers import refusal

pytestmark = pytest.mark.filterwarnings("ignore:In the training rows", "ignore:Only own effects")
SHOP = Shop(items=14, rows=12_000, pairs=1, seasonal=4)
QUICK = {"dim": 4, "progress": False}


@pytest.fixture(scope="module")
def data():
    sales, shelf = SHOP.tables()
    return cs.Dataset.from_frame(sales, value="none", time="date", cell_table=shelf)


@pytest.fixture(scope="module")
def unsure(data):
    return cs.fit(data, prior=cs.Callers(rank=4), uncertainty=8, **QUICK)


@pytest.fixture(scope="module")
def fit(unsure):
    return cs.Fit.of(replace(unsure.record, posterior=None))


@pytest.fixture(scope="module")
def usual(data):
    return np.exp(np.log(SHOP.tables()[1].pivot(index="week", columns="item", values="price")).mean())


def test_known_elasticities_are_recovered(unsure):
    found = studies.errors(SHOP, unsure)
    assert found["own_error"] < 0.25 and found["caller_error"] < 0.4 and found["largest_stranger"] < 0.1
    assert abs(found["seasonal_bias"]) < 0.25 and found["own_coverage"] > 0.7


def test_a_weak_effect_on_another_item_is_found_in_its_own_direction():
    shop = Shop(items=40, rows=100_000, mean_elasticity=-0.43, spread=0)
    sales, shelf = shop.tables()
    fit = cs.fit(cs.Dataset.from_frame(sales, value="none", cell_table=shelf), prior=cs.Callers(rank=4), **QUICK)
    calls = [(caller, caller + shop.pairs) for caller in range(shop.pairs)]
    truth, found = shop.elasticities()[calls].mean(), fit.effects("price")["effect"]
    assert -0.25 < truth < -0.15 and found[calls].mean() == pytest.approx(truth, abs=0.06)
    assert abs(found[[call[::-1] for call in calls]].mean()) < 0.04


def test_prices_from_the_sales_lines_give_nothing_away():
    shop = Shop(items=40, rows=3000, weeks=20, mean_elasticity=0, spread=0)
    data = cs.Dataset.from_frame(shop.tables()[0], value="none", time="date", cell_feature="paid")
    train, _, test = data.split(valid=0, test=0.3)
    fit = cs.fit(train, prior=cs.Callers(rank=4), epochs=10, **QUICK)
    with pytest.warns(UserWarning, match="'paid', which the data came without"):
        without = fit.evaluate(studies.without_cells(test))["log_likelihood"]
    assert fit.evaluate(test)["log_likelihood"] < without + 2e-4


def test_an_item_whose_price_never_moved_has_no_elasticity(fit):
    with pytest.warns(UserWarning, match="never moved for 1 item, so they are left out: '13'"):
        assert set(fit.effects("Price").index.get_level_values("item")) == set(range(13))
    assert "never moved" in refusal(fit.effects, "price", 13) and "never moved" in refusal(cs.plots.demand, fit, 13)
    assert "It has 'price'" in refusal(fit.effects, "cost")
    assert list(fit.effects("price", 0).index[:2]) == [(0, 0), (0, 1)]
    assert list(fit.effects("price", [0, 3], top=1).index) == [(0, 0), (3, 3)]
    assert list(fit.effects("price", [0], among=[1]).index) == [(0, 1)]


def test_effects_are_the_slopes_of_predictions(fit, usual):
    low, high = (np.log(fit.predict(cells={0: {"price": usual[0] * np.exp(step)}}).iloc[0]) for step in (-0.05, 0.05))
    effects = fit.effects("price", 0)["effect"][0].reindex(low.index, fill_value=0)
    np.testing.assert_allclose((high - low) / 0.1, effects, atol=0.05)


def test_a_partners_price_matters_only_until_the_partner_is_shown(fit, usual):
    def buns(basket, share):
        return fit.complete(basket, open=True, among=[1], cells={0: {"price": usual[0] * share}})["probability"][1]

    assert buns([5], 0.8) > 1.1 * buns([5], 1.2) and buns([0, 5], 0.8) == pytest.approx(buns([0, 5], 1.2))


def test_an_explanation_says_that_it_was_cheap(fit, usual):
    cheap, dear = (fit.explain([3, 4], 5, cells={5: {"price": usual[5] * share}}).loc["price"] for share in (0.8, 1.2))
    assert cheap["score"] > 0.1 and cheap["probability"] > 0.1 and dear["score"] < -0.1 and dear["probability"] == 0
    assert "price" not in fit.explain([3, 4], 5).index


def test_values_that_the_model_cannot_use_are_refused_and_new_ones_are_warned_of(fit):
    assert "above zero" in refusal(fit.complete, [3], cells={5: {"price": 0}})
    assert "`cells=`" in refusal(fit.complete, [3], given={"price": 2})
    for item in (5, 13):
        with pytest.warns(UserWarning, match="never had such a 'price'"):
            fit.complete([3], cells={item: {"price": 100}})


def test_the_demand_curve_falls_inside_its_band(unsure):
    ax, own = cs.plots.demand(unsure, 5, ax=Figure().subplots()), unsure.effects("price", 5)["effect"].iloc[0]
    prices, chances = ax.lines[0].get_data()
    shelf = SHOP.tables()[1].query("item == 5")["price"]
    assert (np.diff(chances) < 0).all() and shelf.min() - 1e-4 < prices[0] < prices[-1] < shelf.max() + 1e-4
    assert ax.collections and f"{own:.2f}" in ax.get_legend().texts[0].get_text()


def test_the_page_has_the_elasticities(fit, data):
    (section,) = findings._cells(findings.Subject(fit.record, data, data.lengths))
    lines = section.table.set_index(["Item", "Effect on"])["Elasticity"]
    assert lines["0", "1"] == f"{fit.effects('price', 0)['effect'][0, 1]:+.2f}" and "13" not in lines
    assert "never moved for 1 item" in section.lead and findings._cells in findings.SECTIONS
    assert section.pictures[0].rendered()["title"] == lines.index[0][0]


def test_a_saved_run_answers_on_the_command_line(fit, usual, tmp_path):
    fit.save(run := tmp_path / "run")
    lines = pd.DataFrame(csefe("effects", run, "price", 0, "--json"))
    np.testing.assert_allclose(lines[["effect"]], fit.effects("price", 0), atol=1e-4)
    cells, flag = {5: {"price": usual[5] * 0.8}}, ["--json", "--cell", f"5:price={usual[5] * 0.8}"]
    for command, answer in [(["complete", run, 3], fit.complete([3], cells=cells)), (["predict", run], None)]:
        answer = fit.predict(top=10, cells=cells) if answer is None else answer
        np.testing.assert_allclose(pd.DataFrame(csefe(*command, *flag))["probability"], answer["probability"], 1e-4)
    assert "ITEM:COL=VALUE" in CliRunner().invoke(main, ["complete", str(run), "3", "--cell", "price=2"]).output


def test_the_papers_model_learns_own_effects(data):
    effects = cs.fit(
        data.take(range(0, len(data), 3)), preset="pooled", prior="none", batch_pairs=4000, epochs=2, **QUICK
    ).effects("price")["effect"]
    assert len(effects) == 13 and effects.max() < 0 and effects.mean() < -1


def test_displays_plain_numbers_groups_of_rows_and_amounts():
    rng, (weeks, rows, items) = np.random.default_rng(0), (40, 4000, 8)
    shown, coupon = rng.random((2, weeks, items)) < 0.3
    week, keen = rng.integers(weeks, size=rows), rng.random(rows) < 0.5
    lift = (0.8 * shown + 0.25 * 2 * coupon)[week] * np.where(keen, 1.5, 0.5)[:, None]
    row, item = np.nonzero(rng.random((rows, items)) < 0.12 * np.exp(lift))
    value = 1 + rng.poisson(np.where(shown, 1.5, 0.3)[week[row], item])
    sales = pd.DataFrame({"row": row, "item": item, "value": value, "week": week[row], "keen": keen[row].astype(str)})
    shelf = pd.DataFrame(list(np.ndindex(weeks, items)), columns=["week", "item"])
    shelf = shelf.assign(display=np.where(shown, "end", "none").ravel(), coupon=2 * coupon.ravel())
    data = cs.Dataset.from_frame(sales, value="value", category="keen", cell_table=shelf)
    fit = cs.fit(data, prior=cs.Callers(rank=4), epochs=14, **QUICK)

    display = fit.effects("display", top=1)
    assert set(display["value"]) == {"end"} and display["effect"].mean() == pytest.approx(0.8, abs=0.2)
    assert fit.effects("coupon", top=1)["effect"].mean() == pytest.approx(0.25, abs=0.08)
    more, less = (fit.effects("display", top=1, given={"keen": each})["effect"].mean() for each in ("True", "False"))
    assert more > 1.5 * less and "'none', 'end'" in refusal(fit.complete, [1], cells={0: {"display": "roof"}})

    batch = fit.model.rows(data).lines(np.arange(1000))
    batch = batch.with_targets(batch.layout.entry_line, batch.layout.items, left_out=_slots(batch.layout))
    with torch.no_grad():
        calls = fit.model.conditional(batch)
        amounts = calls.value(calls.prior.sample((20,))).sample().mean(0).numpy()
    on_display = (
        data.facts.cell_features["display"].on(data.items).at(batch.layout.entry_line.numpy(), batch.item.numpy())
    )
    assert amounts[on_display == "end"].mean() > amounts[on_display == "none"].mean() + 0.7


def _slots(layout):
    return np.arange(len(layout.items)) - layout.starts[layout.entry_line].numpy()


@pytest.mark.parametrize(("most_cells", "grid"), [(0, [1, 4, 5, 9]), (10**6, [1, 4, 9]), (10**6, range(14)), (0, [])])
def test_the_operation_on_cells_matches_plain_loops(data, most_cells, grid, monkeypatch):
    monkeypatch.setattr(row_facts, "_MOST_CELLS", most_cells)
    rng, lines = np.random.default_rng(0), Rows.of(data).lines(np.flatnonzero(data.lengths > 2)[::300])
    partners, weights, layout = (
        (np.arange(14)[:, None] + rng.integers(1, 14, size=(14, 3))) % 14,
        torch.rand(14, 3),
        lines.layout,
    )
    slots = np.where(np.arange(len(layout.items)) % 3, _slots(layout), -1)
    items = layout.items if len(grid) == 14 else rng.integers(14, size=len(slots))
    layout = layout.with_targets(layout.entry_line, items, slots, np.array(grid, int))
    batch, figures = replace(lines, _layout=layout).contexts, lines.facts.cells(CellScale("price", "price"))
    logs = np.log(data.facts.cell_features["price"].on(data.items).at(np.arange(len(data))[:, None], np.arange(14)))
    row, item = batch.row[batch.pool].numpy(), batch.item.numpy()
    np.testing.assert_allclose(batch.of_cells(figures), logs[row, item], atol=1e-6)
    contexts = [set(items[mask].tolist()) for items, mask in zip(batch.context_items, batch.mask, strict=True)]
    sums = [
        sum(float(weights[j, n]) * logs[r, k] for n, k in enumerate(partners[j]) if k not in context)
        for r, j, context in zip(row, item, contexts, strict=True)
    ]
    np.testing.assert_allclose(
        batch.of_cells(figures, (torch.from_numpy(partners), weights)), logs[row, item] + sums, atol=1e-5
    )


def test_counting_links_a_caller_and_no_strangers(data):
    partners, shares = partners_of(data, np.arange(14), 2)
    caller, called = data.items.get_indexer([0, 1])
    assert partners[called, 0] == caller and shares[called, 0] == pytest.approx(0.4, abs=0.15)
    assert np.abs(np.delete(shares, [caller, called], 0)).max() < 0.1


def test_an_item_borrows_from_its_neighbours_and_its_category():
    """One half of the catalogue is sensitive. The price of the first item of each half hardly moves."""
    rng, (weeks, rows, items) = np.random.default_rng(0), (40, 4000, 16)
    logs, half = rng.normal(0, 0.3, (weeks, items)) * np.where(np.arange(items) % 8, 1, 0.01), np.arange(items) // 8
    week, taste = rng.integers(weeks, size=rows), rng.integers(2, size=(rows, 1))
    shelf = pd.DataFrame(np.exp(logs)).rename_axis(index="week", columns="item").stack().rename("price").reset_index()
    table = pd.DataFrame({"item": range(items), "aisle": np.where(half, "wine", "bread")})
    for rates, options in [(np.where(taste == half, 0.3, 0.02), {}), (0.15, {"item_table": table})]:
        row, item = np.nonzero(rng.random((rows, items)) < rates * np.exp(-2 * half * logs[week]))
        sales = pd.DataFrame({"row": row, "item": item, "week": week[row]})
        data = cs.Dataset.from_frame(sales, value="none", cell_table=shelf, **options)
        effects = cs.fit(data, prior=cs.Callers(rank=4), epochs=5, **QUICK).effects("price", [0, 8], top=1)["effect"]
        assert effects[8, 8] < effects[0, 0] - 1
