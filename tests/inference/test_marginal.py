import math

import pyro
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble
from tests.simulate import random_rows, scrambled


@pytest.mark.parametrize("pairs", [60, 10_000])
@pytest.mark.parametrize(
    "prior",
    [
        cs.ConstrainedBernoulliPrior(2.0, 0.6),
        cs.ConstrainedBernoulliPrior(2.0, 1e-12),
        cs.ConstrainedBernoulliPrior(math.inf, 1 - 1e-12),
        cs.AffinityPrior(),
        cs.NoSelection(),
    ],
)
def test_the_estimate_matches_enumeration(prior, pairs, monkeypatch):
    monkeypatch.setattr("csefe_pyro.model.conditional.SUMMED_WIDTH", 0)
    data = random_rows([1, 2, 3, 5, 7], items=9)
    model = scrambled(cs.CSEFE(data.items, 3, cs.Binomial(), prior, pooling=0.5), 0.4)
    for batch in ListBatcher(Rows(data.matrix), pairs=pairs, all_zeros=True).epoch(0):
        with torch.no_grad():
            listed = model.conditional(batch)
            exact = listed.log_joint(listed.prior.enumerate_support()).logsumexp(0)
            assert torch.allclose(model.conditional(batch).log_marginal(30_000), exact, atol=0.04)
    assert not list(pyro.get_param_store().keys())


def test_a_subclass_with_a_new_forward_loses_the_shortcut():
    class Changed(cs.ConstrainedBernoulliPrior):
        def forward(self, batch):
            return cs.ConstrainedBernoulli(batch.pool_values[batch.pool], batch.mask)

    assert Ensemble(cs.CSEFE("ab")).shares_draws
    assert not Ensemble(cs.CSEFE("ab", prior=Changed())).shares_draws
