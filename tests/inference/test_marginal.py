import math

import pyro
import pytest
import torch
from csefe_pyro.inference.marginal import log_marginal, shares_draws

import csefe_pyro as cs
from csefe_pyro.data.batching import Batcher
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.guide.reference import log_joint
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
def test_the_estimate_matches_enumeration(prior, pairs):
    data = random_rows([1, 2, 3, 5, 7], items=9)
    model = scrambled(cs.CSEFE(data.items, 3, cs.Binomial(), prior, pooling=0.5), 0.4)
    for batch in Batcher(data.matrix, pairs=pairs, all_zeros=True).epoch(0):
        exact = log_joint(Evidence(model, batch)).logsumexp(0)
        assert torch.allclose(log_marginal(model, batch, 30_000), exact, atol=0.04)
    assert not list(pyro.get_param_store().keys())


def test_a_subclass_with_a_new_forward_loses_the_shortcut():
    class Changed(cs.ConstrainedBernoulliPrior):
        def forward(self, batch):
            return cs.ConstrainedBernoulli(batch.pool_values[batch.pool], batch.mask)

    assert shares_draws(cs.CSEFE("ab"))
    assert not shares_draws(cs.CSEFE("ab", prior=Changed()))
