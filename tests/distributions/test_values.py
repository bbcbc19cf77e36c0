import numpy as np
import pytest
import torch
from scipy import special, stats

from csefe_pyro.distributions import values

ETA, X = np.array([[-3.0], [0.2], [4.0]]), np.arange(4.0)
P, RATE = special.expit(ETA), np.logaddexp(0, ETA)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (values.SoftplusPoisson, stats.poisson(RATE)),
        (lambda eta: values.BinomialCounts(3, eta), stats.binom(3, P)),
        (
            lambda eta: values.BetaBinomialCounts(3, eta, torch.tensor(2.0).log()),
            stats.betabinom(3, 2 * P, 2 * (1 - P)),
        ),
        (
            lambda eta: values.NegativeBinomialCounts(values.log_softplus(eta), torch.tensor(2.0).log()),
            stats.nbinom(2, 2 / (2 + RATE)),
        ),
    ],
)
def test_log_prob_and_mean_match_scipy(make, reference):
    distribution = make(torch.tensor(ETA).float())
    assert np.allclose(distribution.log_prob(torch.tensor(X).float()), reference.logpmf(X), atol=1e-4)
    assert np.allclose(distribution.mean, reference.mean(), atol=1e-5)


def test_a_count_far_above_its_rate_has_a_finite_log_prob_and_gradient():
    eta = torch.tensor([-1e5], requires_grad=True)
    log_prob = values.SoftplusPoisson(eta).log_prob(torch.tensor([2.0]))
    assert log_prob.item() == pytest.approx(-2e5 - np.log(2))
    assert torch.autograd.grad(log_prob, eta)[0].item() == pytest.approx(2)
