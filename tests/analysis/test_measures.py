"""The ranking figures of ``evaluate``, each against a plain reckoning."""

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.analysis.scoring import open_recall as open_rows
from csefe_pyro.analysis.scoring import peers
from csefe_pyro.batching.rows import Rows
from tests.analysis.fits import HELD_OUT, ROWS, as_baskets, trained
from tests.simulate import themed_baskets

PRESENT = pd.DataFrame(ROWS.matrix.toarray() > 0, columns=ROWS.items).astype(float)
FEW = HELD_OUT.take(range(12))


def ease(penalty):
    """Each item's ridge regression on the others, solved by itself."""
    weights = {}
    for item in PRESENT:
        others = PRESENT.drop(columns=item)
        solved = np.linalg.solve(others.T @ others + penalty * np.eye(others.shape[1]), others.T @ PRESENT[item])
        weights[item] = pd.Series(solved, others.columns)
    return pd.DataFrame(weights).fillna(0)


@pytest.mark.parametrize("peer", ["", "popularity_", "ease_"])
def test_recall_ndcg_coverage_and_bands_are_those_of_the_lists(peer):
    fit, counts = trained("recommended"), PRESENT.sum()
    figures = fit.evaluate(FEW, k=[1, 3], zero_weight=1, draws=2)
    weights, lines = ease(figures.ease_penalty), []
    score = {
        "": lambda rest: fit.complete(rest, None, open=False).probability,
        "popularity_": lambda rest: counts.drop(rest),
        "ease_": lambda rest: weights.loc[rest].sum().drop(rest),
    }[peer]
    for basket in as_baskets(FEW).values():
        for item in basket:
            scores = score([other for other in basket if other != item])
            lines.append((item, (scores >= scores[item]).sum(), scores.idxmax()))
    items, ranks, firsts = map(np.array, zip(*lines, strict=True))
    falling = counts.sort_values(ascending=False, kind="stable")
    common = falling.index[falling.cumsum() - falling < falling.sum() / 3]
    assert figures[f"{peer}recall_at_3"] == pytest.approx(np.mean(ranks <= 3))
    assert figures[f"{peer}recall_at_10"] == pytest.approx(np.mean(ranks <= 10))
    assert figures[f"{peer}ndcg_at_3"] == pytest.approx(np.mean((ranks <= 3) / np.log2(ranks + 1)))
    assert figures[f"{peer}recall_at_3_common"] == pytest.approx(np.mean(ranks[np.isin(items, common)] <= 3))
    if peer != "popularity_":  # Its counts tie.
        assert figures[f"{peer}coverage_at_1"] == pytest.approx(len(set(firsts)) / len(counts))


@pytest.mark.parametrize("best", [3, 300, 30_000])
def test_the_penalty_of_ease_climbs_to_the_best(best):
    model = peers.Ease(trained("recommended").record.support)
    pools = Rows(ROWS.matrix).lines(np.arange(1))
    wanted = model.weights(best)[pools.pool_items[0]].sum(0).norm()
    assert model.tuned(lambda scorer: -abs(float((scorer(pools).norm() / wanted).log())))[1] == best


def test_open_recall_and_calibration_are_those_of_complete():
    fit, data = trained("recommended"), HELD_OUT.align(ROWS.items)[0]
    figures, cases = fit.evaluate(data, open=True, k=2, zero_weight=1, draws=2), []
    shares = (PRESENT.T @ PRESENT).div(PRESENT.sum(), axis=0)
    for shown in (1, 3, 8):
        ((pools, _),), model, counting = open_rows._parts(Rows(data.matrix), shown), [], []
        assert pools.row.tolist() == np.flatnonzero(data.lengths > shown).tolist()
        for row, places in zip(pools.row.tolist(), pools.pool_items.numpy(), strict=True):
            part = list(data.items[places])
            left = set(data.items[data.matrix[[row]].indices]) - set(part)
            assert len(left) == data.lengths[row] - shown
            chances = fit.complete(part, None, open=True).probability
            model.append(len(left & set(chances.index[:10])) / min(10, len(left)))
            counting.append(len(left & set(shares.loc[part].sum().drop(part).nlargest(2).index)) / min(2, len(left)))
            cases += [(int(chance * 10), chance, item in left) for item, chance in chances.items()]
        assert figures[f"open_recall_at_10_given_{shown}"] == pytest.approx(np.mean(model))
        assert figures[f"counting_open_recall_at_2_given_{shown}"] == pytest.approx(np.mean(counting), abs=0.03)
    expected = pd.DataFrame(cases).groupby(0).mean()
    assert np.allclose(pd.DataFrame(figures.open_calibration)[["predicted", "observed"]], expected, atol=1e-3)
    assert "recall_at_10" not in figures


def test_the_calibration_error_is_the_worst_of_the_tenths_with_enough_cases():
    figures = trained("recommended").evaluate(themed_baskets(300, 4, 6, 3), open=True, peers=False, draws=2)
    tenths = pd.DataFrame(figures.open_calibration).query("cases >= 1000")
    assert figures.open_calibration_error == (tenths.predicted - tenths.observed).abs().max() < 0.08


def test_peers_that_cannot_be_had_are_left_out_with_the_reason(monkeypatch):
    fit, options = trained("recommended"), {"ranking": True, "zero_weight": 1, "draws": 2}
    assert not fit.evaluate(FEW, peers=False, **options).index.str.startswith(("ease", "popularity")).any()
    with pytest.warns(UserWarning, match="no counts of its training rows"):
        assert "popularity_mrr" not in cs.Fit(fit.model).evaluate(FEW, **options)
    monkeypatch.setattr(peers, "MOST_ITEMS", 10)
    with pytest.warns(UserWarning, match="above 10 items"):
        figures = fit.evaluate(FEW, **options)
    assert "popularity_mrr" in figures and "ease_mrr" not in figures


def test_items_that_a_row_did_not_look_for_are_neither_ranked_nor_counted_as_absent():
    fit, lines = trained("recommended"), FEW.to_frame()
    cells = pd.MultiIndex.from_product([FEW.rows, FEW.items], names=["row", "item"])
    absent = cells.difference(pd.MultiIndex.from_frame(lines[["row", "item"]])).to_frame(index=False)
    assert len(FEW.items) == len(ROWS.items)
    figures = fit.evaluate(FEW.describe(unobserved=absent), open=True, k=2, peers=False, zero_weight=1, draws=2)
    assert figures.open_recall_at_2_given_1 == 1
    assert {line["observed"] for line in figures.open_calibration} == {1}


def test_items_that_the_model_never_saw_are_misses_for_it_and_for_its_peers():
    fit, known = trained("recommended"), [basket for basket in as_baskets(FEW).values() if len(basket) > 1]
    options = {"ranking": True, "open": True, "k": 100, "draws": 2}
    before = fit.evaluate(cs.Dataset.from_baskets(known), **options)
    more = cs.Dataset.from_baskets([basket | {"new": 1} for basket in known] + [{"0-0": 1, "new": 1}, {"new": 1}])
    with pytest.warns(UserWarning, match="has not seen"):
        after, compared = fit.evaluate(more, **options), cs.compare([fit, fit], more, ranking=True, draws=2)
    lengths = np.array([len(basket) for basket in known])
    share = lengths.sum() / (lengths.sum() + len(known) + 2)
    for peer in ("", "popularity_", "ease_"):
        assert after[f"{peer}recall_at_10"] == pytest.approx(before[f"{peer}recall_at_10"] * share)
    for peer in ("", "counting_", "ease_"):
        assert after[f"{peer}open_recall_at_100_given_1"] == pytest.approx((1 - 1 / lengths).sum() / (len(known) + 1))
    assert compared.value["recall_at_10", 0] == pytest.approx(after.recall_at_10)
