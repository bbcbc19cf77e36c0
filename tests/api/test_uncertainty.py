"""The posterior over parameters, and what is asked of it."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, Predictive
from pyro.infer.autoguide import init_to_value

import csefe_pyro as cs
from csefe_pyro.inference.bootstrap import random_weights
from experiments.laws import Law
from experiments.uncertainty import covered
from tests import shop
from tests.shortcuts import rough_posterior
from tests.simulate import random_rows, scrambled, themed_baskets

QUICK = {"dim": 4, "epochs": 6, "uncertainty": 6, "progress": False, "device": "cpu"}


@pytest.fixture(scope="module")
def data():
    return themed_baskets(600, themes=6, size=4).prepare(presence=True)


@pytest.fixture(scope="module", params=["recommended", "pooled"])
def fit(request, data):
    options = (
        {"prior": cs.Callers(4), "epochs": 15} if request.param == "recommended" else {"prior": "none", "epochs": 2}
    )
    with rough_posterior():
        return cs.fit(data, preset=request.param, **QUICK | options)


@pytest.mark.filterwarnings("ignore:These probabilities are for a finished row")
def test_answers_have_intervals_that_survive_saving(fit, tmp_path):
    def answers(fit):
        return [
            fit.complete(["0-0", "0-1"], order="low"),
            fit.similar("0-0", order="low"),
            fit.pairs(order="low"),
            fit.explain(["0-1", "3-1"], "0-0"),
        ]

    fit.save(tmp_path)
    before = answers(fit)
    for answer, again in zip(before, answers(cs.load(tmp_path)), strict=True):
        assert answer.equals(again)
        estimate = answer[next(name for name in ("probability", "similarity", "score") if name in answer)]
        assert ((answer.low <= estimate) & (estimate <= answer.high)).all()
        # With no selection, every item of a context is certain to count.
        assert ((answer.low < answer.high) | (estimate == 1)).all()
    assert ((before[0].low < before[0].probability) & (before[0].probability < before[0].high)).all()
    assert before[0].low.is_monotonic_decreasing


def test_bulk_answers_work_each_draw_out_once_and_are_the_single_ones(fit, data, monkeypatch):
    rows, calls, conditional = data.take(np.flatnonzero(data.lengths == 5)[:30]), [], type(fit.model).conditional
    single = fit.complete(list(data.items[rows.matrix[[3]].indices]))
    monkeypatch.setattr(type(fit.model), "conditional", lambda *args: calls.append(1) or conditional(*args))
    pd.testing.assert_frame_equal(fit.complete(rows).loc[rows.rows[3]], single, rtol=1e-4)
    # The pooled model also asks each draw, once, what its prior costs.
    assert len(calls) == (1 + fit.record.refits) * (1 if fit.model.exact_presence else 2)


def test_a_similarity_lies_well_inside_its_interval(fit):
    near = fit.similar(top=1)
    assert ((near.low < near.similarity) & (near.similarity < near.high)).all()


def test_a_similaritys_interval_says_something_where_items_are_as_many_as_their_numbers():
    with rough_posterior():
        fit = cs.fit(cs.trips().take(range(3000)).prepare(presence=True), epochs=8, uncertainty=True, progress=False)
    found = fit.similar(["CHEESE", "EGGS", "SOUP", "BEEF"])
    assert (found["high"] - found["low"]).median() < 0.6


def test_arviz_gets_the_links_and_the_themes(fit):
    drawn = fit.to_arviz(
        themed_baskets(10, themes=6, size=4, seed=5).prepare(presence=True), targets=4, draws=2
    ).posterior
    for name in ["rho", *["link_seeks", "link_offers", "link_salience", "theme_effect"] * fit.model.exact_presence]:
        assert drawn[name].dims[2] == "model_item" and drawn[name].std("draw").max() > 0


def test_refits_change_no_estimate(fit, data):
    plain = cs.Fit.of(replace(fit.record, posterior=None))
    for ask in (lambda f: f.complete(["0-0"]), lambda f: f.explain(["0-1", "3-1"], "0-0"), lambda f: f.callers("0-0")):
        pd.testing.assert_frame_equal(ask(fit)[ask(plain).columns], ask(plain))


def test_intervals_hold_the_truth_and_narrow_with_the_rows_and_a_refresh_keeps_them():
    law, options = Law("ising", 5, items=10), {"dim": 4, "progress": False, "uncertainty": 8}
    few, many = (cs.fit(cs.Dataset.from_sparse(law.sample(rows)), **options) for rows in (300, 6000))
    more = cs.Dataset.from_frame(pd.DataFrame(law.sample(100), index=range(6000, 6100)), layout="wide")
    found = [covered(fit, law) for fit in (few, many, cs.fit(more, warm_start=many, progress=False))]
    assert all(each["closed"] > 0.75 and each["open"] > 0.75 for each in found)
    assert found[1]["closed width"] < found[0]["closed width"] / 2
    assert found[2]["closed width"] == pytest.approx(found[1]["closed width"], rel=0.25)
    with pytest.raises(cs.InputError, match="which has only 8"):
        cs.fit(more, warm_start=many, uncertainty=True)


def test_the_rows_of_an_owner_and_of_a_day_share_their_weight():
    data, rng = shop.read(shop.sales(600)), np.random.default_rng(0)
    logs = np.log([random_weights(data, rng) for _ in range(300)])
    together, day = np.corrcoef(logs.T), np.floor(data.facts.time)
    same_owner, apart = data.facts.owner[:, None] == data.facts.owner, abs(day[:, None] - day)
    assert together[same_owner & (apart > 10)].mean() > 0.35 and together[~same_owner & (apart == 0)].mean() > 0.35
    assert abs(together[~same_owner & (apart > 10)].mean()) < 0.1


@rough_posterior()
def test_counted_links_have_the_error_of_their_counts(data):
    some = data.take(range(150))
    model = cs.Causes(some.items, 2, cs.Presence(), cs.Callers(2), themes=0, learned_callers=4)
    record = cs.fit(some, model, epochs=1, uncertainty=12, progress=False).record
    rows = record.model.counted.pairs.rows
    logs = torch.stack([each.counted.pairs.weight[rows > 0].log() for each in record.ensemble().spread.models()])
    assert (logs.var(0, correction=0) * rows[rows > 0]).mean() == pytest.approx(1, abs=0.15)


def test_pairs_of_a_theme_are_real(fit):
    table = cs.real_pairs(fit)
    same = np.array([item[0] == other[0] for item, other in table.index])
    attract = table.real & (table.effect > 0)
    assert len(table) == 24 * 23 // 2
    assert attract[same].mean() > 0.8
    assert attract[~same].mean() < 0.05
    assert same[0]


@rough_posterior()
def test_every_table_can_be_latent_and_no_interval_leaves_any_out(data):
    fit = cs.fit(data.take(range(100)), dim=2, prior=cs.Callers(2), latent_vectors=True, epochs=2, progress=False)
    assert {"intercept", "rho", "prior.seeks.table", "direct.link.table"} <= set(fit.record.sites.latents)
    assert "low" in fit.explain(["0-1", "1-1"], "0-0") and "low" in fit.complete("0-0", open=False)
    assert "low" not in fit.complete("0-0") and "low" not in fit.together("0-0")
    assert "low" in fit.finish(data.take(range(100)), uncertainty=True).complete("0-0")


@rough_posterior()
def test_feature_effects_vary_between_refits(data):
    some = data.take(range(120))
    shops = pd.DataFrame({"row": some.rows, "shop": np.resize(["north", "south"], len(some))})
    kinds = pd.DataFrame({"item": some.items, "kind": [f"kind{item[0]}" for item in some.items]})
    fit = cs.fit(some.describe(row_table=shops, item_table=kinds), prior=cs.Callers(4), **QUICK | {"epochs": 2})
    draws = fit.record.ensemble().spread.draws
    spreads = {name: torch.stack([draw[name] for draw in draws]).std(0).mean() for name in draws[0]}
    assert all(spreads[name] > 0 for name in spreads if name.endswith(("vectors", "response.table")))
    assert sum(name.endswith(("vectors", "response.table")) for name in spreads if name.startswith("terms")) == 2
    assert spreads["intercept"] > 0


@rough_posterior()
def test_seeds_are_chains(data):
    options = QUICK | {"prior": cs.Callers(4), "epochs": 12}
    fits = [cs.fit(data, seed=seed, **options) for seed in (0, 1)]
    table, tree = cs.stability(fits, ["0-0"], top=3), cs.chains(fits, ["0-0"], top=3)
    assert set(table.loc["neighbour", "0-0"].query("share == 1").index) == {"0-1", "0-2", "0-3"}
    line = table.loc["link", "0-0", "0-1"]
    assert line["mean"] == pytest.approx(np.mean([fit.callers("0-0").score["0-1"] for fit in fits]), abs=1e-4)
    assert line.rhat == pytest.approx(float(az.rhat(tree)["score"].sel(link="0-0 <- 0-1")))


def test_what_needs_a_posterior_or_several_fits_says_so(data):
    plain = cs.Fit(cs.CSEFE(data.items, 2))
    for ask, message in [
        (lambda: cs.chains([plain, plain]), "uncertainty=True"),
        (lambda: cs.stability([plain]), "two or more"),
        (lambda: cs.program(plain, data, latent=["rh"]), "no parameter rh"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            ask()


@pytest.mark.parametrize("family", [cs.CSEFE, cs.Causes])
def test_a_program_predicts_as_complete_does_and_counts_each_target_once(family):
    data = random_rows([3, 2], items=5, highest=1)
    parts = (cs.Bernoulli(),) if family is cs.CSEFE else (cs.Presence(), cs.Callers(2))
    fit = cs.Fit(scrambled(family(data.items, 2, *parts), 0.25), zero_weight=0.1)
    program, dense = cs.program(fit, data), data.matrix.toarray()
    chances = np.array(
        [
            fit.complete([k for k in np.flatnonzero(dense[row]) if k != item], open=False).probability[item]
            for row, item in program.targets
        ]
    )
    drawn = Predictive(program, num_samples=300)(observe=False)["value"]
    assert float(drawn.mean()) == pytest.approx(chances.mean(), abs=0.025)
    expected = np.log(np.where(program.observed > 0, chances, 1 - chances)).sum()
    assert float(poutine.trace(program).get_trace().log_prob_sum()) == pytest.approx(expected, abs=1e-3)


def test_nuts_runs_on_a_program_under_the_models_prior():
    data = random_rows([3, 2, 2], items=4, highest=1)
    fit = cs.Fit(scrambled(cs.CSEFE(data.items, 1, cs.Bernoulli(), penalty=3.0)), zero_weight=1)
    program = cs.program(fit, data, latent=["rho"])
    at = {
        size: poutine.trace(poutine.condition(program, {"rho": torch.full((4, 1), size)})).get_trace()
        for size in (0.0, 1.0)
    }
    priors = [float(trace.log_prob_sum(lambda name, _: name != "value")) for trace in at.values()]
    assert priors[0] - priors[1] == pytest.approx(4 * 3.0 / 2)
    sampler = MCMC(
        NUTS(program, init_strategy=init_to_value(values=program.estimates), max_tree_depth=2),
        8,
        8,
        disable_progbar=True,
    )
    sampler.run()
    assert sampler.get_samples()["rho"].std(0).min() > 0
    assert Predictive(program, sampler.get_samples())(observe=False)["value"].shape == (8, 12)
