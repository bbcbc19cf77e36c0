import itertools
import math

import mpmath
import pytest
import torch
from pyro.ops.provenance import get_provenance, track_provenance
from scipy import stats

from csefe_pyro import ConstrainedBernoulli
from csefe_pyro.distributions import kernels
from csefe_pyro.distributions.constrained_bernoulli import sample_nonempty, size_log_prob

CONTEXT = torch.tensor([[True, True, False, True, True]])
LOGITS = [
    [0.3, -1.0, 7.0, 2.0, 0.0],
    [-40.0, -41.0, 40.0, -39.5, -40.0],
    [40.0, 40.0, 40.0, 40.0, 40.0],
    [40.0, -40.0, 0.0, 0.5, -0.5],
    [-3.0],
    [-40.0],
    [40.0],
]
# Single precision takes the fused loops, and double precision their plain twins.
both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def brute_force(logits):
    """The probability of each non-empty subset of CONTEXT, to 60 digits."""
    with mpmath.workdps(60):
        odds = [mpmath.exp(logit) for logit in (logits * 5)[:5]]
        patterns = [bits for bits in itertools.product([0, 1], repeat=5) if any(bits) and not bits[2]]
        weights = [mpmath.fprod(odd for odd, bit in zip(odds, bits, strict=True) if bit) for bits in patterns]
        return patterns, [weight / sum(weights) for weight in weights]


@both_paths
@pytest.mark.parametrize("logits", LOGITS)
def test_log_prob_and_mean_match_brute_force(logits, dtype):
    distribution = ConstrainedBernoulli(torch.tensor([logits], dtype=dtype), CONTEXT)
    patterns, mass = brute_force(logits)
    values = torch.tensor(patterns, dtype=dtype)
    expected = [float(mpmath.log(p)) for p in mass]
    assert distribution.log_prob(values[:, None])[:, 0].tolist() == pytest.approx(expected, abs=2e-5, rel=1e-6)
    assert torch.allclose(distribution.mean[0], torch.tensor(list(map(float, mass)), dtype=dtype) @ values, atol=1e-5)
    assert distribution.log_prob(distribution.enumerate_support().to(dtype)).exp().sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("sampler", [sample_nonempty, kernels.sample_nonempty])
@pytest.mark.parametrize("logits", LOGITS)
def test_samples_pass_a_goodness_of_fit_test(logits, sampler):
    draws = sampler(torch.tensor([logits]).sigmoid() * CONTEXT, 40_000)[:, 0]
    patterns, mass = brute_force(logits)
    counts = torch.stack([(draws == torch.tensor(bits)).all(-1).sum() for bits in patterns]).double()
    expected = torch.tensor(list(map(float, mass)), dtype=torch.float64) * len(draws)
    likely = expected > 1e-6
    assert counts[likely].sum() == len(draws)
    statistic = ((counts - expected) ** 2 / expected)[likely].sum()
    assert statistic <= stats.chi2.isf(1e-3, max(1, int(likely.sum()) - 1))


@both_paths
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("width", [1, 5000])
@pytest.mark.parametrize("logit", [-40.0, 40.0])
def test_extreme_logits_are_exact_and_finite(logit, width, shared, dtype):
    logits = torch.full((2, 1 if shared else width), logit, dtype=dtype, requires_grad=True)
    distribution = ConstrainedBernoulli(logits, torch.ones(2, width, dtype=torch.bool))
    draws = distribution.sample((3,))
    log_prob = distribution.log_prob(draws)
    assert (draws.sum(-1) == (1 if logit < 0 else width)).all()
    assert log_prob.view(-1).tolist() == pytest.approx([-math.log(width) if logit < 0 else 0] * 6, abs=2e-5)
    assert distribution.mean.sum(-1).tolist() == pytest.approx([1 if logit < 0 else width] * 2, rel=1e-4)
    assert torch.autograd.grad(1e4 * log_prob.sum(), logits)[0].isfinite().all()


@both_paths
@pytest.mark.parametrize("logits", [*LOGITS, [0.0]])
def test_the_gradient_is_the_selection_less_its_mean(logits, dtype):
    logits = torch.tensor([logits], dtype=dtype, requires_grad=True)
    distribution = ConstrainedBernoulli(logits, CONTEXT)
    draws, weights = distribution.sample((4,)), torch.tensor([1.0, -2.0, 0.5, 3.0], dtype=dtype)[:, None]
    (gradient,) = torch.autograd.grad((weights * distribution.log_prob(draws)).sum(), logits)
    expected = (weights[..., None] * (draws - distribution.mean)).sum(0).sum_to_size(logits.shape)
    assert torch.allclose(gradient, expected, atol=1e-4)


@both_paths
def test_padding_and_the_empty_set_have_no_mass(dtype):
    distribution = ConstrainedBernoulli(torch.zeros(1, 5, dtype=dtype), CONTEXT, validate_args=False)
    values = torch.tensor([[[0, 0, 0, 0, 0]], [[1, 1, 1, 1, 1]], [[0, 0, 1, 0, 0]]], dtype=dtype)
    assert (distribution.log_prob(values) == -math.inf).all()


def test_constraints_are_declared_and_checked():
    with pytest.raises(ValueError, match="support"):
        ConstrainedBernoulli(torch.zeros(3), validate_args=True).log_prob(torch.zeros(3))
    with pytest.raises(ValueError, match="logits"):
        ConstrainedBernoulli(torch.tensor([0.0, math.nan]), validate_args=True)
    with pytest.raises(ValueError, match="at least one"):
        ConstrainedBernoulli(torch.zeros(2), torch.zeros(2, dtype=torch.bool), validate_args=True)
    with pytest.raises(NotImplementedError, match="too many subsets"):
        ConstrainedBernoulli(torch.zeros(30)).enumerate_support()


@pytest.mark.parametrize(
    ("shape", "wider"), [((4,), (50,)), ((1, 4), (7, 50)), ((3, 4), (50, 3)), ((3, 1, 4), (3, 50))]
)
def test_expand_gives_independent_draws_of_the_same_law(shape, wider):
    base = ConstrainedBernoulli(torch.randn(shape))
    expanded = base.expand(wider)
    draws = expanded.sample((400,))
    assert draws.shape == (400, *wider, 4)
    assert expanded.enumerate_support().shape == (15, *wider, 4)
    assert torch.allclose(expanded.log_prob(draws), base.log_prob(draws), atol=1e-5)
    assert (draws.mean(0) - expanded.mean).abs().max() < 0.12
    assert len(draws[0].reshape(-1, 4).unique(dim=0)) > 3


def test_log_prob_keeps_the_provenance_of_a_selection():
    distribution = ConstrainedBernoulli(torch.zeros(2, 3))
    tracked = track_provenance(distribution.sample(), frozenset({"selection"}))
    assert get_provenance(distribution.log_prob(tracked)) == {"selection"}


@pytest.mark.parametrize("logit", [-40.0, -1.0, 40.0])
def test_the_law_of_the_size_matches_enumeration(logit):
    distribution = ConstrainedBernoulli(torch.tensor([[logit]]), CONTEXT)
    subsets = distribution.enumerate_support()
    expected = torch.zeros(5).index_add(0, subsets.sum(-1)[:, 0].long() - 1, distribution.log_prob(subsets)[:, 0].exp())
    assert torch.allclose(size_log_prob(torch.tensor([logit]), torch.tensor([4.0]), 5)[0].exp(), expected, atol=1e-6)
