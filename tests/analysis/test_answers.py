import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import csefe_pyro as cs
from csefe_pyro.analysis.answers import neighbours
from csefe_pyro.analysis.scoring.ranking import row_ranks
from csefe_pyro.model import conditional
from tests.simulate import random_rows, scrambled, themed_baskets

ITEMS = [f"item {n}" for n in range(20)]
BASKET = {"item 1": 2, "item 4": 1, "item 9": 3}


def made_up(prior=None, zero_weight=0.1, **options):
    return cs.Fit(scrambled(cs.CSEFE(ITEMS, 3, prior=prior, **options)), cs.BinningGuide(), zero_weight=zero_weight)


def test_complete_undoes_the_zero_weight():
    fit = made_up(cs.NoSelection(), zero_weight=0.25)
    context = fit.vectors("alpha").loc[list(BASKET)].mul(pd.Series(BASKET), axis=0).mean()
    odds = 0.25 * np.exp(fit.vectors() @ context + fit.model.intercept.detach().numpy())
    expected = (odds / (1 + odds)).drop(list(BASKET)).sort_values(ascending=False)
    answer = fit.complete(BASKET, top=None).probability
    assert list(answer.index) == list(expected.index)
    assert np.allclose(answer, expected, atol=1e-5)


def test_explain_and_complete_rest_on_one_model():
    """By Bayes' rule, P(only a is selected | present) = P(only a) P(present | a) / P(present)."""
    fit = made_up(cs.ConstrainedBernoulliPrior(pi=0.4), zero_weight=1.0)
    answer = fit.explain(["item 1", "item 4"], "item 0")
    alone, both = (fit.complete(basket, None).probability["item 0"] for basket in (["item 1"], ["item 1", "item 4"]))
    other = answer.loc["item 4"]
    assert 1 - other.probability == pytest.approx((1 - other.prior) * alone / both, abs=0.005)
    assert abs(other.probability - other.prior) > 0.02


@pytest.mark.parametrize("value", [None, 0, 3])
@pytest.mark.parametrize("prior", [cs.ConstrainedBernoulliPrior, cs.AffinityPrior])
def test_importance_sampling_matches_enumeration_within_its_error(prior, value, monkeypatch):
    fit = made_up(prior())
    exact = fit.explain(ITEMS[:12], "item 19", value=value)
    monkeypatch.setattr(conditional, "MAX_EXACT_CONTEXT", 1)
    sampled = fit.explain(ITEMS[:12], "item 19", value=value).loc[exact.index]
    misses = (sampled.probability - exact.probability) / sampled.error
    assert (exact.error == 0).all()
    assert 0.3 < misses.pow(2).mean() ** 0.5 < 2
    assert sampled.error.max() < 0.01


def test_conditioning_on_absence_turns_the_order_round():
    fit = made_up()
    present, absent = fit.explain(BASKET, "item 0"), fit.explain(BASKET, "item 0", value=0)
    assert present.score.is_monotonic_decreasing
    assert list(absent.index) == list(present.index[::-1])


def test_baskets_come_in_many_forms_and_give_one_answer():
    fit, other = made_up(), ["item 2"]
    one = fit.complete(BASKET)
    listed = ["item 9", "item 1", "item 9", "item 4", "item 1", "item 9"]
    for basket in (listed, pd.Series(BASKET), np.array(listed), iter(listed)):
        assert fit.complete(basket).equals(one)
    assert fit.complete("item 2").equals(fit.complete(other))
    assert fit.complete([other, BASKET]).loc[1].equals(one)
    assert fit.complete({"mine": BASKET, "yours": other}).loc["mine"].equals(one)
    data = cs.Dataset.from_baskets([other, BASKET], rows=["x", "y"])
    assert fit.explain(data, "item 0").loc["y"].equals(fit.explain(BASKET, "item 0"))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.complete(["item 1", "iten 12"]), "Unknown item 'iten 12'.*'item 12'"),
        (lambda fit: fit.similar(3), "Unknown item '3'"),
        (lambda fit: fit.complete([]), "at least one item"),
        (lambda fit: fit.complete({"item 1": -1}), "must be a number from 0"),
        (lambda fit: fit.explain(["item 1"], "item 1"), "nothing but the target"),
        (lambda fit: fit.explain(BASKET, "item 0", value=1.5), "whole numbers"),
    ],
)
def test_a_bad_question_is_named(ask, message):
    with pytest.raises(cs.InputError, match=message):
        ask(made_up())


def test_similar_and_pairs_match_their_formulas(monkeypatch):
    monkeypatch.setattr(neighbours, "_PRODUCTS_AT_ONCE", 60)
    fit = made_up()
    alpha = fit.vectors("alpha")
    unit = alpha.div(np.linalg.norm(alpha, axis=1), axis=0)
    nearest = (unit @ unit.loc["item 3"]).drop("item 3").nlargest(4)
    assert fit.similar("item 3", 4, by="alpha").similarity.to_dict() == pytest.approx(nearest.to_dict(), abs=1e-5)
    scores = fit.associations().where(np.triu(np.ones((20, 20), bool), 1)).stack().dropna()
    assert fit.pairs(5).score.to_dict() == pytest.approx(scores.nlargest(5).to_dict(), abs=1e-5)
    assert fit.pairs(999, repel=True).score.tolist() == pytest.approx(sorted(scores), abs=1e-5)


def test_ranking_hides_each_item_and_counts_ties_against_it():
    data = cs.Dataset.from_sparse(np.eye(14)[[[0, 1, 13], [5, 5, 5]]].max(1))
    falling = row_ranks(lambda items, _: -torch.arange(14.0).expand(len(items), -1), data)
    assert falling.to_numpy().tolist() == [[3, 2, pytest.approx(1 + 1 + 1 / 12)], [0, 0, 0]]
    for score in (0.0, torch.nan):
        tied = row_ranks(lambda items, _, score=score: torch.full((len(items), 14), score), data)
        assert tied.iloc[0].tolist() == [3, 0, pytest.approx(3 / 12)]


def test_recall_is_that_of_complete():
    fit, data = made_up(cs.NoSelection()), cs.Dataset.from_sparse(random_rows([2, 4, 5], 20).matrix, items=ITEMS)
    ranks = []
    for _, row in data.to_frame().groupby("row"):
        basket = row.set_index("item").value
        ranks += [fit.complete(basket.drop(item), None).index.get_loc(item) + 1 for item in basket.index]
    figures = fit.evaluate(data, ranking=True, peers=False)
    assert figures.recall_at_10 == pytest.approx(np.mean(np.array(ranks) <= 10))
    assert figures.mrr == pytest.approx(np.mean(1 / np.array(ranks)))


def test_unknown_items_of_a_test_file_are_counted():
    data = cs.Dataset.from_baskets([["item 1", "item 2", "new"], ["new", "item 3", "newer"]])
    with pytest.warns(UserWarning, match="3 non-zeros of 2 items.*'new'"):
        figures = made_up().evaluate(data)
    assert (figures.unknown_items, figures.unknown_nonzeros, figures.targets_without_context) == (2, 3, 1)


def test_compare_pairs_the_rows():
    data = cs.Dataset.from_sparse(random_rows([2, 9] * 20, 20).matrix, items=ITEMS)
    first, second = made_up(), made_up()
    second.model.intercept.data += 0.05
    table = cs.compare({"a": first, "b": second}, data).loc["log_likelihood"]
    assert table.value["b"] == second.evaluate(data).log_likelihood
    assert table.difference["b"] == pytest.approx(table.value["b"] - table.value["a"])
    assert 0 < table.difference_error["b"] < 0.1 * table.standard_error["b"]


@pytest.mark.parametrize(
    "options", [{"epochs": 4}, {"preset": "pooled", "dim": 16, "epochs": 2, "max_zeros": 20, "batch_pairs": 50_000}]
)
def test_a_fit_explains_a_target_by_its_planted_theme(options):
    train, _, test = themed_baskets(1000).split(valid=0, test=0.04)
    answer = cs.fit(train, progress=False, **options).explain(test).probability
    same = np.array([target.split("-")[0] == item.split("-")[0] for _, target, item in answer.index])
    own, others = answer[same], answer[~same]
    assert stats.mannwhitneyu(own, others).statistic / len(own) / len(others) > 0.95


def test_questions_take_titles(tmp_path):
    fit, path = made_up(), tmp_path / "names.csv"
    path.write_text("item 1,Tea\nitem 2,Milk\n")
    fit.names = path
    assert fit.explain(["Tea", "item 3"], "Milk").equals(fit.explain(["item 1", "item 3"], "item 2"))
    assert fit.similar("Tea", None).loc["item 2", "name"] == "Milk"
    with pytest.raises(cs.InputError, match="label first"):
        fit.names = {"Tea": "item 1"}


def test_a_fit_is_scored_at_its_own_zero_weight():
    data = cs.Dataset.from_baskets([BASKET] * 2)
    for weight in (0.1, 1):
        fit = made_up(zero_weight=weight)
        assert fit.evaluate(data).equals(fit.evaluate(data, zero_weight=weight))
        assert cs.compare([fit, fit], data).value.iloc[1] == fit.evaluate(data).log_likelihood


@pytest.mark.parametrize("kind", [cs.CSEFE, cs.Causes])
def test_fits_of_different_zero_weights_are_compared_on_the_probabilities_of_complete(kind):
    items, row = list("abcde"), list("abc")
    model = scrambled(kind(items, 3, likelihood=cs.Bernoulli() if kind is cs.CSEFE else cs.Presence()), 0.2)
    fits = [cs.Fit(model, zero_weight=weight) for weight in (0.1, 1)]
    table = cs.compare(fits, cs.Dataset.from_baskets([row]))
    for fit, value in zip(fits, table.value, strict=True):
        chances = [fit.complete([k for k in row if k != j], None, open=False).probability[j] for j in items]
        assert value == pytest.approx(np.log([*chances[:3], *(1 - np.array(chances[3:]))]).mean(), rel=1e-4)
