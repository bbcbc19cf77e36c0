import itertools

import numpy as np
import pytest
import torch
from scipy.stats import poisson

import csefe_pyro as cs
from csefe_pyro.analysis.answers.targets import balanced
from csefe_pyro.analysis.checks import posterior
from tests.simulate import random_rows, scrambled


class Fixed(cs.Guide):
    def forward(self, evidence):
        return cs.ConstrainedBernoulli(evidence.scores / 2 - 0.3, evidence.batch.mask)


def compare(model, guide, *more):
    return posterior.compare(cs.Fit(model, guide).record, *more)


def by_hand(model, targets, target):
    cells, item = targets.context(target), targets.item[target]
    rho, alpha, intercept = (part.detach().double().numpy() for part in (model.rho, model.alpha, model.intercept))
    scores = targets.data.matrix.data[cells] * (alpha[targets.data.matrix.indices[cells]] @ rho[item])
    subsets = np.array(list(itertools.product([0, 1], repeat=len(cells)))[1:])

    def masses(p):
        free = np.where(subsets, p, 1 - p).prod(1)
        return free / free.sum()

    prior, q = masses(model.prior.pi * min(1, 5 / len(cells))), masses(1 / (1 + np.exp(0.3 - scores / 2)))
    rate = np.logaddexp(0, intercept[item] + subsets @ scores / subsets.sum(1))
    joint = prior * poisson.pmf(targets.value[target], rate)
    exact = joint / joint.sum()
    return {
        "log_marginal": np.log(joint.sum()),
        "elbo": q @ np.log(joint / q),
        "gap": q @ np.log(q / exact),
        "prior_gap": prior @ np.log(prior / exact),
        "distance": abs(q - exact).sum() / 2,
        "prior_size": prior @ subsets.sum(1),
        "posterior_size": exact @ subsets.sum(1),
        "ess": 1 / (exact**2 / q).sum(),
    }


@pytest.mark.parametrize(("lengths", "tolerance"), [([1, 2, 4, 7], 1e-4), ([14], 0.05)])
def test_the_measures_match_a_sum_over_every_subset(lengths, tolerance):
    data, draws = random_rows(lengths, items=16, highest=2), 10_000
    model, targets = scrambled(cs.CSEFE(data.items, 3)), balanced(data, None, 12, 0)
    table = compare(model, Fixed().bind(model), targets, draws, 0).targets
    for target in range(len(targets)):
        expected, found = by_hand(model, targets, target), table.iloc[target]
        assert found.ess / draws == pytest.approx(expected.pop("ess"), abs=0.1)
        if lengths == [14]:
            del expected["distance"]
            assert np.isnan(found.distance)
        assert found[list(expected)].to_dict() == pytest.approx(expected, abs=tolerance, rel=tolerance)


def test_the_exact_guide_has_no_gap_and_no_guide_has_the_priors():
    data = random_rows([2, 4, 6], items=10)
    model, targets = scrambled(cs.CSEFE(data.items, 3), 1.0), balanced(data, None, None, 0)
    exact, none = (compare(model, guide, targets, 100, 0) for guide in (cs.ExactGuide().bind(model), None))
    assert exact.targets.gap.max() < 1e-5 < 0.1 < exact.targets.prior_gap.mean()
    assert np.allclose(exact.targets.ess, 100)
    assert np.allclose(exact.pairs.guide, exact.pairs.exact, atol=1e-5)
    assert np.allclose(none.targets.gap, exact.targets.prior_gap)
    assert np.allclose(none.pairs.guide, none.pairs.prior)


def test_pairs_agree_with_explain():
    data = cs.Dataset.from_baskets([{"a": 1, "b": 2, "c": 1}])
    model = scrambled(cs.CSEFE(data.items, 3), 1.0)
    pairs = compare(model, None, balanced(data, None, None, 0), 50, 0).pairs
    expected = cs.Fit(model).explain({"b": 2, "c": 1}, "a", value=1).loc[["b", "c"], ["probability", "prior"]]
    assert np.allclose(pairs[["exact", "prior"]][:2], expected, atol=1e-5)


def test_draws_of_a_very_long_context_are_made_a_few_at_a_time(monkeypatch):
    data, largest = random_rows([300], items=400), []
    model, draw = cs.CSEFE(data.items, 2), cs.ConstrainedBernoulli.draw
    monkeypatch.setattr(posterior, "ELEMENTS_AT_ONCE", 10_000)
    monkeypatch.setattr(
        cs.ConstrainedBernoulli, "draw", lambda self, shape: largest.append(shape.numel()) or draw(self, shape)
    )
    found = compare(model, None, balanced(data, None, 2, 0), 101, 0)
    assert max(largest) <= 10_000
    assert torch.tensor(found.log_weights).isfinite().sum() == 2 * 101
