import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.distributions import constraints

from csefe_pyro.distributions.amounts import LogLogisticMixture


@pytest.mark.parametrize("narrowest", [0.5, 0.002])
@pytest.mark.parametrize("support", [constraints.positive, constraints.integer_interval(1, 6)], ids=["density", "mass"])
def test_the_mixture_equals_scipys_logistic_far_into_its_tails(support, narrowest):
    logits, loc = torch.randn(3, 1), torch.tensor([[0.1], [0.8], [1.2]])
    scale, value = narrowest * torch.tensor([[1.0], [1.5], [2.0]]), torch.arange(1.0, 7.0)
    law, x = stats.logistic(loc.double().numpy(), scale.double().numpy()), value.double().numpy()
    if support.is_discrete:
        lower, upper = np.where(x > 1, np.log(x - 0.5), -np.inf), np.where(x < 6, np.log(x + 0.5), np.inf)
        right = np.log(x) > loc.numpy()
        more = np.where(right, law.logsf(lower), law.logcdf(upper))
        less = np.where(right, law.logsf(upper), law.logcdf(lower))
        each = more + np.log1p(-np.exp(less - more))
    else:
        each = law.logpdf(np.log(x)) - np.log(x)
    expected = special.logsumexp(each + logits.log_softmax(0).numpy(), 0)
    found = LogLogisticMixture(logits, loc, scale, support).log_prob(value)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
